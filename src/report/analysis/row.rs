//! What an analysis takes from a dataset's row.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::benchmark::Draft;
use crate::report::localise::{Footprint, Size};

/// A dataset's rows, by instance id.
pub type Rows = HashMap<String, Row>;

/// The columns that are always kept, each with the names that datasets give it, best first.
const DEFAULT_COLUMNS: [(&str, &[&str]); 2] = [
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
    /// Keeps the default columns of `draft` and those in `extra_columns`.
    pub fn new(draft: Draft, extra_columns: &[String]) -> Self {
        let Draft { instance, columns, .. } = draft;
        let values_of = |name: &str| columns.get(name).map(as_texts).filter(|values| !values.is_empty());
        let mut kept = BTreeMap::new();
        for (column, names) in DEFAULT_COLUMNS {
            if let Some(values) = names.iter().find_map(|name| values_of(name)) {
                kept.insert(column.to_owned(), values);
            }
        }
        for column in extra_columns {
            if let Some(values) = values_of(column) {
                kept.insert(column.clone(), values);
            }
        }
        let statement = columns.get("problem_statement").and_then(Value::as_str);
        let statement_words = statement.map(|text| text.split_whitespace().count());
        let gold = instance
            .fix()
            .and_then(|fix| fix.text().ok())
            .map(|text| text.to_string());
        Self {
            repo: instance.repo,
            base_commit: instance.base_commit,
            version: instance.version,
            gold_size: gold.as_deref().map(|gold| Footprint::of(gold).size),
            gold,
            statement_words: statement_words.filter(|words| *words > 0),
            columns: kept,
        }
    }

    /// Returns the values in `column`. There are several if it holds a list.
    pub fn values(&self, column: &str) -> &[String] {
        self.columns.get(column).map_or(&[], Vec::as_slice)
    }
}

/// Flattens `value` into sorted, distinct and non-empty texts.
fn as_texts(value: &Value) -> Vec<String> {
    let mut texts = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.trim().to_owned()],
        Value::Array(values) => values.iter().flat_map(as_texts).collect(),
        other => vec![other.to_string()],
    };
    texts.retain(|text| !text.is_empty());
    texts.sort();
    texts.dedup();
    texts
}
