//! What a run records of its own command line.

use serde::{Deserialize, Serialize};

use crate::cli::workload::DatasetFlags;
use crate::report::{Layout, Roster};

/// The settings of a run. Each process that writes to the journal saves them there, for `proofbox report` to read.
#[derive(Serialize, Deserialize)]
pub struct Context {
    pub layout: Layout,
    pub roster: Roster,
    pub dataset: DatasetFlags,
    pub is_check: bool,
    pub is_strict: bool,
}
