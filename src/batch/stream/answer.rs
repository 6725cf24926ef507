//! Results as callers get them: with the caller's own keys, or with an `error` where nothing was graded.

use serde::Serialize;
use serde_json::{Value, json};

use super::capacity::Permit;
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::recipe::Compilers;

/// The channel needs no bound of its own, since each answer in it holds a permit.
pub type AnswerSender = tokio::sync::mpsc::UnboundedSender<Answer>;

/// One result as a line of JSON. Its candidate takes up a place in the queue until this is dropped.
pub struct Answer {
    pub line: String,
    pub(super) _permit: Permit,
}

/// Why a candidate has no verdict, other than a fault in grading it. This is the result's `error`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    BadLine,
    TooLarge,
    UnknownInstance,
    Cancelled,
    Interrupted,
    Crashed,
}

impl RefusalKind {
    pub const ALL: [Self; 6] = [
        Self::BadLine,
        Self::TooLarge,
        Self::UnknownInstance,
        Self::Cancelled,
        Self::Interrupted,
        Self::Crashed,
    ];

    pub fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }
}

pub(super) struct Refusal {
    pub kind: RefusalKind,
    reason: String,
}

impl Refusal {
    pub fn new(kind: RefusalKind, reason: impl AsRef<str>) -> Self {
        Self {
            kind,
            reason: one_line(reason.as_ref(), 600),
        }
    }

    /// Returns a result with all the keys of `template`, less what that says of its own instance.
    pub fn to_result(&self, template: &Value, patch: Option<Digest>) -> Value {
        let mut result = template.clone();
        result["outcome"] = json!(Outcome::InfraError);
        result["resolved"] = Value::Null;
        result["benchmark_resolved"] = Value::Null;
        result["counts"] = Value::Null;
        result["reason"] = json!(self.reason);
        result["tests"] = json!({});
        result["dialect"] = Value::Null;
        result["compiler"] = json!(Compilers::default());
        result["digests"]["patch"] = json!(patch);
        result["error"] = json!(self.kind);
        result
    }
}

/// The keys of a result that come from the caller's line, as far as that could be read.
#[derive(Clone, Default)]
pub(super) struct CallerKeys {
    pub index: usize,
    pub id: Option<Value>,
    pub instance_id: Option<String>,
    pub model: Option<String>,
    pub cost: Option<f64>,
}

impl CallerKeys {
    pub fn write_into(self, result: &mut Value) {
        result["instance_id"] = json!(self.instance_id);
        result["model_name_or_path"] = json!(self.model);
        result["index"] = json!(self.index);
        if let Some(id) = self.id
            && let Some(keys) = result.as_object_mut()
        {
            let after_index = keys.keys().position(|key| key == "index").map_or(0, |at| at + 1);
            keys.shift_insert(after_index, "id".into(), id);
        }
        if let Some(cost) = self.cost {
            result["cost"] = json!(cost);
        }
    }
}

/// Marks the result of a caller who shared another's job, and so cost nothing.
pub(super) fn mark_as_shared(result: &mut Value) {
    let used_a_sandbox = !result["isolation"].is_null();
    if used_a_sandbox {
        result["seconds"] = json!({"cpu": 0.0, "total": 0.0});
        result["reused"] = json!({"result": true, "commands": 0, "compiler_runs": 0});
    }
}
