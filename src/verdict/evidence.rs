//! What was seen of one run, from outside the code under test. The cache holds this, and verdicts are derived from it.

use serde::{Deserialize, Serialize};

use crate::environment::{FileChanges, Logs, Progress, TestOutlines};
use crate::reuse::Processes;
use crate::sandbox::{Isolation, Limit, Peak};
use crate::testlog::Answer;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub progress: Progress,
    /// The logs are raw bytes, so the cache stores and loads them separately.
    #[serde(skip)]
    pub logs: Logs,
    /// What the parser made of the tests' output, if it is a program. It is not stored here, since parsers can change.
    #[serde(skip)]
    pub answer: Option<Answer>,
    pub files: FileChanges,
    pub outlines: TestOutlines,
    pub processes: Processes,
    /// Whether some command ran with no observer, so that `processes` is incomplete.
    pub ran_unwatched: bool,
    /// Whether the observer died in every try at this run, so that it was made without one.
    pub observer_kept_dying: bool,
    /// The limit that ended the run.
    pub exceeded_limit: Option<Limit>,
    pub peak: Option<Peak>,
    /// The CPU time that the run took, plus what its replayed commands had taken when they were recorded.
    pub cpu_seconds_from_scratch: f64,
    pub isolation: Option<Isolation>,
}

impl Evidence {
    pub fn test_output(&self) -> &[u8] {
        match &self.progress.test {
            Some(step) => &self.logs.output[step.output.clone()],
            None => &[],
        }
    }
}
