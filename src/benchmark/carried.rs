//! The recipe that a validated row carries, so that it is graded as it was validated.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::dataset::Row;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CarriedRecipe {
    /// The name of its file, without the folder.
    pub name: String,
    pub text: String,
    /// The text of a lock file with the packages that this row adds to its toolchain.
    pub lock: String,
    /// Whether it came with proofbox, and so stands for a benchmark's own script.
    pub is_shipped: bool,
    #[serde(flatten)]
    pub adjustment: Adjustment,
}

/// How one row departs from its recipe, as when an old commit needs an older toolchain.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Adjustment {
    /// Replaces the recipe's root filesystem and its compiler.
    pub rootfs: Option<String>,
    /// A command that runs before the recipe's build commands.
    pub set_up: Option<String>,
}

impl CarriedRecipe {
    pub const COLUMN: &str = "proofbox_recipe";

    pub fn of(row: &Row) -> Result<Option<Self>> {
        if !row.has(Self::COLUMN) {
            return Ok(None);
        }
        row.nested(Self::COLUMN, "a recipe as `proofbox validate` writes it")
    }
}
