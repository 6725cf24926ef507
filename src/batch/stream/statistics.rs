//! Running totals of the results that a stream has handed out. Their size does not grow with the stream.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

/// The upper bounds of the latency histogram's buckets, in seconds.
pub const LATENCY_BUCKETS: [f64; 11] = [0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 150.0, 600.0, 1800.0, 7200.0];

#[derive(Clone, Default)]
pub struct Statistics {
    /// Counts the candidates that were graded.
    pub by_outcome: BTreeMap<String, u64>,
    /// Counts the candidates that were refused or cancelled.
    pub by_error: BTreeMap<String, u64>,
    /// Counts the candidates that the benchmark's own rules resolve.
    pub benchmark_resolved: u64,
    pub reused: u64,
    pub cpu_seconds: f64,
    /// For each of [`LATENCY_BUCKETS`], how many graded candidates had their result within that time.
    pub latency_counts: [u64; LATENCY_BUCKETS.len()],
    pub latency_seconds: f64,
}

impl Statistics {
    pub(super) fn add(&mut self, result: &Value, latency: Duration) {
        if let Some(error) = result["error"].as_str() {
            *self.by_error.entry(error.into()).or_default() += 1;
            return;
        }
        let outcome = result["outcome"].as_str().unwrap_or_default();
        *self.by_outcome.entry(outcome.into()).or_default() += 1;
        self.benchmark_resolved += u64::from(result["benchmark_resolved"] == true);
        self.reused += u64::from(result["reused"]["result"] == true);
        self.cpu_seconds += result["seconds"]["cpu"].as_f64().unwrap_or_default();
        self.latency_seconds += latency.as_secs_f64();
        for (count, bound) in self.latency_counts.iter_mut().zip(LATENCY_BUCKETS) {
            *count += u64::from(latency.as_secs_f64() <= bound);
        }
    }

    pub fn graded(&self) -> u64 {
        self.by_outcome.values().sum()
    }

    pub fn with_outcome(&self, outcome: &str) -> u64 {
        self.by_outcome.get(outcome).copied().unwrap_or_default()
    }

    /// Says whether a candidate that its caller still wanted has no verdict.
    pub fn has_failures(&self) -> bool {
        self.with_outcome("infra_error") > 0 || self.by_error.keys().any(|error| error != "cancelled")
    }
}
