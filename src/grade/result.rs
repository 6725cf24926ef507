//! What is reported for one candidate. Scripts are written against its keys: add to them, and change none.

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::benchmark::Instance;
use crate::dataset::Candidate;
use crate::verdict::Verdict;

const FORMAT: u32 = 1;
/// No more than this much of the failing step's output is kept for [`Graded::log_tail`].
const MAX_LOG_TAIL: usize = 1 << 20;

/// All but `patch` are `None` where the grading did not get that far.
#[derive(Serialize, Deserialize)]
pub struct Digests {
    pub rootfs: Option<Digest>,
    pub recipe: Option<Digest>,
    pub sources: Option<Digest>,
    pub patch: Digest,
}

impl Digests {
    pub fn of_patch(patch: Digest) -> Self {
        Self {
            rootfs: None,
            recipe: None,
            sources: None,
            patch,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct CandidateResult {
    format: u32,
    pub instance_id: String,
    pub model_name_or_path: String,
    pub index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<serde_json::Value>,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub digests: Digests,
    /// What making the patch cost in US dollars, as its prediction says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The absolute path or the web address of the agent's transcript.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
}

impl CandidateResult {
    pub fn new(instance: &Instance, candidate: &Candidate, verdict: Verdict, digests: Digests) -> Self {
        Self {
            format: FORMAT,
            instance_id: instance.id.clone(),
            model_name_or_path: candidate.model.clone(),
            index: candidate.index,
            id: candidate.id.clone(),
            verdict,
            digests,
            cost: candidate.cost,
            transcript: candidate.transcript.clone(),
        }
    }

    /// Returns `None` for a torn line, or for one that a later release wrote.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        let result: Self = serde_json::from_slice(line).ok()?;
        (result.format == FORMAT).then_some(result)
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a result is plain data") + "\n"
    }
}

/// Raw bytes, as the sandboxes of one grading wrote them.
#[derive(Default)]
pub struct GradingLogs {
    /// What our own commands printed, such as those that apply the patches.
    pub internal_output: Vec<u8>,
    /// What the build and the tests printed.
    pub output: Vec<u8>,
    /// The same for the run with the patch's test files put back, if that run decided.
    pub with_tests_restored: Option<Vec<u8>>,
    /// What the failed tests of the deciding run printed into their harness's files.
    pub failed_tests: Vec<u8>,
    /// The `output` of each attempt before the last.
    pub earlier_attempts: Vec<Vec<u8>>,
    failing_step: Option<Vec<u8>>,
}

impl GradingLogs {
    pub(super) fn set_failing_step(&mut self, output: &[u8]) {
        self.failing_step = Some(tail(output, MAX_LOG_TAIL).to_vec());
    }
}

pub struct Graded {
    pub result: CandidateResult,
    pub logs: GradingLogs,
}

impl Graded {
    /// Returns the end of what the failing step printed, in at most `most_bytes`. Returns `None` if no step failed.
    pub fn log_tail(&self, most_bytes: usize) -> Option<String> {
        // A harness such as automake's prints only the names of failed tests, so their own output gets up to half.
        let of_tests = tail(&self.logs.failed_tests, most_bytes / 2);
        let of_step = tail(self.logs.failing_step.as_ref()?, most_bytes - of_tests.len());
        let bytes = [of_step, of_tests].concat();
        let text = String::from_utf8_lossy(&bytes);
        // Replacing bytes that are not UTF-8 can make the text longer.
        let start = (text.len().saturating_sub(most_bytes)..).find(|&at| text.is_char_boundary(at))?;
        Some(text[start..].to_owned())
    }
}

fn tail(bytes: &[u8], length: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(length)..]
}
