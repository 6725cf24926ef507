//! What an analysis takes from a dataset's row.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::dataset::Draft;
use crate::report::localise::{Footprint, Size};

/// By instance id.
pub type Rows = HashMap<String, Row>;

/// Each with the columns that may hold it, best first.
const LABELS: [(&str, &[&str]); 2] = [
    ("difficulty", &["difficulty"]),
    ("issue_type", &["issue_type", "issue_types", "task_type", "category"]),
];

pub struct Row {
    pub repo: String,
    pub base_commit: String,
    pub version: String,
    pub gold: Option<String>,
    pub gold_size: Option<Size>,
    pub statement_words: Option<usize>,
    columns: BTreeMap<String, Vec<String>>,
}

impl Row {
    /// Keeps the usual labels, and the columns in `asked_for`.
    pub fn new(Draft { instance, columns }: Draft, asked_for: &[String]) -> Self {
        let values = |name: &str| columns.get(name).map(texts).filter(|values| !values.is_empty());
        let labels = LABELS.map(|(label, names)| (label.to_owned(), names.iter().find_map(|name| values(name))));
        let kept = labels
            .into_iter()
            .chain(asked_for.iter().map(|name| (name.clone(), values(name))));
        let statement = columns
            .get("problem_statement")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let gold = instance.gold_patch.filter(|gold| !gold.trim().is_empty());
        Self {
            repo: instance.repo,
            base_commit: instance.base_commit,
            version: instance.version,
            gold_size: gold.as_deref().map(|gold| Footprint::of(gold).size),
            gold,
            statement_words: Some(statement.split_whitespace().count()).filter(|words| *words > 0),
            columns: kept.filter_map(|(name, values)| Some((name, values?))).collect(),
        }
    }

    /// Several, if the column holds a list.
    pub fn values(&self, column: &str) -> &[String] {
        self.columns.get(column).map_or(&[], Vec::as_slice)
    }
}

fn texts(value: &Value) -> Vec<String> {
    let mut texts = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.trim().to_owned()],
        Value::Array(values) => values.iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    };
    texts.retain(|text| !text.is_empty());
    texts.sort();
    texts.dedup();
    texts
}
