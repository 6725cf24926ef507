//! Results as files and tables.

mod swe_bench;
mod table;

pub use swe_bench::Files;
pub use table::closing_table;

use crate::grade::{Audit, Outcome, Record};

/// What is kept of each result until the run ends.
pub struct Summary {
    pub index: usize,
    pub instance_id: String,
    pub model: String,
    pub outcome: Outcome,
    pub reason: String,
    pub audit: Option<Audit>,
    pub seconds: f64,
    pub label: Option<String>,
}

impl Summary {
    pub fn of(record: &Record, label: Option<&serde_json::Value>) -> Self {
        Self {
            index: record.index,
            instance_id: record.instance_id.clone(),
            model: record.model_name_or_path.clone(),
            outcome: record.verdict.outcome,
            audit: record.verdict.audit,
            reason: record.verdict.reason.clone(),
            seconds: record.verdict.seconds.get("total").copied().unwrap_or_default(),
            label: label.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned)),
        }
    }
}
