//! A record, addressed to the caller who asked for it.

use serde::Serialize;
use serde_json::{Value, json};

use super::room::Seat;
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::grade::Outcome;
use crate::recipe::Compilers;

/// Unbounded, since each answer in it holds a seat.
pub type Reply = tokio::sync::mpsc::UnboundedSender<Answer>;

/// Keeps its seat until it is dropped, so that a slow reader holds up the input instead of filling our memory.
pub struct Answer {
    pub line: String,
    pub(super) _seat: Seat,
}

/// Why a candidate has no verdict, other than a fault in grading it: the record's `error`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    BadLine,
    TooLarge,
    UnknownInstance,
    Cancelled,
    Interrupted,
    Crashed,
}

impl Refusal {
    pub const ALL: [Self; 6] = [
        Self::BadLine,
        Self::TooLarge,
        Self::UnknownInstance,
        Self::Cancelled,
        Self::Interrupted,
        Self::Crashed,
    ];
}

/// The keys of a record that are the caller's own, as far as they could be read.
#[derive(Default)]
pub struct Label {
    pub index: usize,
    pub id: Option<Value>,
    pub instance_id: Option<String>,
    pub model: Option<String>,
    pub cost: Option<f64>,
}

impl Label {
    pub fn put_on(self, mut record: Value) -> Value {
        record["instance_id"] = json!(self.instance_id);
        record["model_name_or_path"] = json!(self.model);
        record["index"] = json!(self.index);
        if let (Some(id), Some(keys)) = (self.id, record.as_object_mut()) {
            let after_index = keys.keys().position(|key| key == "index").map_or(0, |at| at + 1);
            keys.shift_insert(after_index, "id".into(), id);
        }
        if let Some(cost) = self.cost {
            record["cost"] = json!(cost);
        }
        record
    }
}

pub fn refused(blank: &Value, refusal: Refusal, reason: &str, patch: Option<Digest>) -> Value {
    let mut record = blank.clone();
    record["outcome"] = json!(Outcome::InfraError);
    record["resolved"] = Value::Null;
    record["reason"] = one_line(reason, 600).into();
    record["tests"] = json!({});
    // These are of the instance that the blank was made with.
    record["dialect"] = Value::Null;
    record["compiler"] = json!(Compilers::default());
    record["digests"]["patch"] = json!(patch);
    record["error"] = json!(refusal);
    record
}

/// The record for one more caller of the same job, who cost nothing.
pub fn shared(record: &Value) -> Value {
    let mut record = record.clone();
    if !record["isolation"].is_null() {
        record["seconds"] = json!({"cpu": 0.0, "total": 0.0});
        record["reused"] = json!({"result": true, "commands": 0, "compiler_runs": 0});
    }
    record
}
