//! A local file of a repository's issues and pull requests, as GitHub's API, `gh` or GitLab's API gives them.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::Value;

use super::statement::{Comment, Issue};
use crate::base::error::bad_input;
use crate::dataset::{Row, rows};

/// An entry with any of these keys is a pull request.
const PULL_KEYS: [&str; 6] = [
    "pull_request",
    "merged_at",
    "mergedAt",
    "headRefName",
    "closingIssuesReferences",
    "source_branch",
];

#[derive(Default)]
pub struct Dump {
    issues: HashMap<u64, Entry>,
    pulls: HashMap<u64, Entry>,
}

pub struct Entry {
    pub title: String,
    pub body: String,
    comments: Vec<Comment>,
    /// The issues that a pull request is linked to, whatever its text says.
    pub linked_issues: Vec<u64>,
}

impl Dump {
    pub fn read(path: &Path) -> Result<Self> {
        let mut dump = Self::default();
        rows::read(path, |row| {
            // A table has every column in every row, so a gap is no sign of a pull request.
            let is_pull = PULL_KEYS.iter().any(|key| row.has(key));
            let entries = if is_pull { &mut dump.pulls } else { &mut dump.issues };
            entries.insert(number(&row)?, Entry::read(&row)?);
            Ok(())
        })?;
        if dump.issues.is_empty() {
            return Err(bad_input!(
                "{}: holds no issue; give rows with `number`, `title` and `body`",
                path.display()
            ));
        }
        Ok(dump)
    }

    pub fn pull(&self, number: u64) -> Option<&Entry> {
        self.pulls.get(&number)
    }

    /// Returns an issue, and the text of its comments from before `time`.
    pub fn issue(&self, number: u64, time: SystemTime) -> Option<(Issue, String)> {
        let entry = self.issues.get(&number)?;
        let issue = Issue {
            number,
            title: entry.title.clone(),
            body: entry.body.clone(),
        };
        Some((issue, Comment::text_before(&entry.comments, time)))
    }
}

fn number(row: &Row) -> Result<u64> {
    let key = if row.has("iid") { "iid" } else { "number" };
    let in_text = row.fields.get(key).and_then(Value::as_str);
    match in_text.and_then(|text| text.trim().trim_start_matches('#').parse().ok()) {
        Some(number) => Ok(number),
        None => row.required(key, "the issue's number"),
    }
}

impl Entry {
    fn read(row: &Row) -> Result<Self> {
        let body_key = if row.has("description") { "description" } else { "body" };
        // GitHub's API gives only the number of comments here.
        let comments = match row.fields.get("comments") {
            Some(Value::Array(_)) => row.required("comments", "a list of objects with `body` and `created_at`")?,
            _ => Vec::new(),
        };
        let linked = row.fields.get("closingIssuesReferences").and_then(Value::as_array);
        let linked_issues = linked
            .into_iter()
            .flatten()
            .filter_map(|issue| issue["number"].as_u64());
        Ok(Self {
            title: row.required("title", "a string")?,
            body: row.optional(body_key, "a string")?.unwrap_or_default(),
            comments,
            linked_issues: linked_issues.collect(),
        })
    }
}
