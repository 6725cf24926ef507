//! The ways in which a grading can end.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Resolved,
    TestsFailed,
    BuildFailed,
    PatchFailed,
    EmptyPatch,
    Timeout,
    OutOfMemory,
    LimitExceeded,
    InfraError,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}
