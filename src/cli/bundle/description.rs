//! The description that a bundle carries: which flags it was made with, and what each instance is graded on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::dataset::Dialect;
use crate::rootfs::{Frozen, FrozenKernel};

/// The chosen rows, among a bundle's files.
pub const ROWS: &str = "rows.jsonl";

/// What a bundle says of itself. Paths are among its files.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub dialect: Option<Dialect>,
    pub recipe: Option<String>,
    pub rootfs: Option<ChosenRootfs>,
    #[serde(default, skip_serializing_if = "ChosenImages::is_default")]
    pub images: ChosenImages,
    pub kernel: Option<FrozenKernel>,
    pub root_filesystems: BTreeMap<Digest, Frozen>,
    pub instances: BTreeMap<String, Environment>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChosenRootfs {
    Shipped(String),
    File(String),
    Image(String),
}

/// `--images`, `--namespace` and `--image-tag`.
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
    /// `None` on an image.
    pub sources: Option<Digest>,
    pub recipe: Digest,
    /// A copy of its recipe if that was a shipped one, for a release that ships another.
    pub shipped_recipe: Option<String>,
}
