//! What a run records of its own command line.

use serde::{Deserialize, Serialize};

use crate::cli::workload::DatasetFlags;
use crate::report::{Layout, Roster};

/// Each writer keeps this in its manifest, so that a run can be reported on later.
#[derive(Serialize, Deserialize)]
pub struct Context {
    pub layout: Layout,
    pub roster: Roster,
    pub dataset: DatasetFlags,
    pub is_check: bool,
    pub is_strict: bool,
}
