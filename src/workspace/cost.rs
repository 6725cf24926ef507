//! Finds what an agent's attempt cost, in US dollars.

use std::path::Path;

use serde_json::Value;

use crate::base::text::decode;

/// Reads a file that holds one number, such as `0.42` or `$0.42`.
pub fn from_file(path: &Path) -> Option<f64> {
    let bytes = std::fs::read(path).ok()?;
    let cost = decode(&bytes).trim().trim_start_matches('$').parse().ok()?;
    checked(cost)
}

/// Returns the cost in the last line of `transcript` that is a JSON object with one.
pub fn from_transcript(transcript: &str) -> Option<f64> {
    let mut objects = transcript.lines().rev().filter(|line| line.starts_with('{'));
    objects.find_map(|line| {
        let object: Value = serde_json::from_str(line).ok()?;
        checked(object["total_cost_usd"].as_f64().or(object["cost"].as_f64())?)
    })
}

fn checked(cost: f64) -> Option<f64> {
    (cost.is_finite() && cost >= 0.0).then_some(cost)
}
