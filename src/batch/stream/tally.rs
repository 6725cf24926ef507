//! Counts of the records handed out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Default)]
pub struct Tally {
    /// Of the candidates that were graded.
    pub by_outcome: BTreeMap<String, u64>,
    /// Of the others.
    pub by_error: BTreeMap<String, u64>,
    pub reused: u64,
    pub cpu_seconds: f64,
    /// From taking a graded candidate in to its record: how many took at most each of [`Self::BOUNDS`], and the sum.
    pub within: [u64; Self::BOUNDS.len()],
    pub seconds: f64,
}

impl Tally {
    pub const BOUNDS: [f64; 11] = [0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 150.0, 600.0, 1800.0, 7200.0];

    pub(super) fn add(&mut self, record: &Value, waited: Duration) {
        if let Some(error) = record["error"].as_str() {
            *self.by_error.entry(error.into()).or_default() += 1;
            return;
        }
        *self
            .by_outcome
            .entry(record["outcome"].as_str().unwrap_or_default().into())
            .or_default() += 1;
        self.reused += u64::from(record["reused"]["result"] == true);
        self.cpu_seconds += record["seconds"]["cpu"].as_f64().unwrap_or_default();
        self.seconds += waited.as_secs_f64();
        for (count, bound) in self.within.iter_mut().zip(Self::BOUNDS) {
            *count += u64::from(waited.as_secs_f64() <= bound);
        }
    }

    /// Whether some candidate has no verdict that its caller still wanted.
    pub fn has_failures(&self) -> bool {
        self.by_outcome.contains_key("infra_error") || self.by_error.keys().any(|error| error != "cancelled")
    }
}
