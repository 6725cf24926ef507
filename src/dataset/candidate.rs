//! A candidate: one patch for one instance.

use serde_json::Value;

use super::patch::Patch;

pub struct Candidate {
    /// Its position in the input, from 0.
    pub index: usize,
    /// The position of its instance among those read.
    pub instance: usize,
    pub model: String,
    pub patch: Patch,
    /// The caller's own name for it.
    pub id: Option<Value>,
    /// What making it cost, in US dollars.
    pub cost: Option<f64>,
    /// The absolute path or the web address of the transcript of the agent that made it.
    pub transcript: Option<String>,
}

impl Candidate {
    /// Returns a candidate with no id, cost or transcript.
    pub fn new(index: usize, instance: usize, model: impl Into<String>, patch: Patch) -> Self {
        Self {
            index,
            instance,
            model: model.into(),
            patch,
            id: None,
            cost: None,
            transcript: None,
        }
    }
}
