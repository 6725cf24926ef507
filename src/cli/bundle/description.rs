//! The description that a bundle carries: which flags it was made with, and what each instance is graded on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::benchmark::Dialect;
use crate::rootfs::{Frozen, FrozenKernel};

/// The name of the bundle's file that holds the chosen rows.
pub const ROWS: &str = "rows.jsonl";

/// The flags that a bundle was made with, and each instance's environment. Each path names a file in the bundle.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub dialect: Option<Dialect>,
    pub recipe: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_parsers: Option<String>,
    pub rootfs: Option<ChosenRootfs>,
    /// Where parsers that are programs run, if any instance has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rootfs_of_parsers: Option<Frozen>,
    #[serde(default, skip_serializing_if = "ChosenImages::is_default")]
    pub images: ChosenImages,
    pub kernel: Option<FrozenKernel>,
    pub root_filesystems: BTreeMap<Digest, Frozen>,
    pub instances: BTreeMap<String, Environment>,
}

/// The value of `--rootfs`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChosenRootfs {
    Shipped(String),
    File(String),
    Image(String),
}

/// The values of `--images`, `--namespace` and `--image-tag`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct ChosenImages {
    pub always: bool,
    pub namespace: Option<String>,
    pub tag: Option<String>,
}

impl ChosenImages {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What one instance is graded on.
#[derive(Serialize, Deserialize)]
pub struct Environment {
    /// A key of [`Description::root_filesystems`].
    pub rootfs: Digest,
    /// The layer that holds the sources. An instance that is graded on an image has none.
    pub sources: Option<Digest>,
    pub recipe: Digest,
    /// The path of a copy of the recipe, if that is a shipped one. A later release may ship a different one.
    pub shipped_recipe: Option<String>,
}
