//! Rows that are about to be validated: in SWE-bench's columns, and without what they said of their tests.

use anyhow::Result;
use serde_json::{Value, json};

use super::instance::{self, Dialect, Instance};
use super::query::{self, Query};
use super::rows::Row;
use super::writer::Columns;
use crate::store::Store;

const DERIVED: [&str; 16] = [
    "validated",
    "test_unit",
    "flaky_tests",
    "eval_script",
    "eval_type",
    "log_parser",
    "image",
    "fixed_tests",
    "p2p_tests",
    "f2p_tests",
    "s2p_tests",
    "n2p_tests",
    "run_result",
    "test_patch_result",
    "fix_patch_result",
    "PASS_TO_FAIL",
];

pub struct Draft {
    /// In the dialect that the row came in.
    pub instance: Instance,
    pub columns: Columns,
}

pub fn read_drafts(store: &Store, query: &Query) -> Result<Vec<Draft>> {
    let (query, mut kept) = (
        Query {
            dialect: None,
            selection: query.selection,
            ..*query
        },
        Vec::new(),
    );
    let dataset = query::read_edited(store, &query, strip, |row, dialect| kept.push((row.fields, dialect)))?;
    let draft = |(instance, (columns, dialect)): (Instance, (Columns, Option<Dialect>))| Draft {
        instance: Instance {
            dialect: dialect.unwrap_or(instance.dialect),
            ..instance
        },
        columns,
    };
    Ok(dataset.instances.into_iter().zip(kept).map(draft).collect())
}

/// Returns the row's dialect, if that can no longer be told.
fn strip(row: &mut Row) -> Result<Option<Dialect>> {
    let mut dialect = row.has("eval_script").then_some(Dialect::SweBench5);
    if instance::is_multi_swe_bench(row) {
        dialect = Some(Dialect::MultiSweBench);
        rename_columns(row)?;
    }
    row.fields.retain(|key, _| !DERIVED.contains(&key.as_str()));
    row.fields
        .extend(["FAIL_TO_PASS", "PASS_TO_PASS"].map(|list| (list.to_owned(), json!([]))));
    Ok(dialect)
}

/// From Multi-SWE-bench's.
fn rename_columns(row: &mut Row) -> Result<()> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (org, name): (String, String) = (row.required("org", "a string")?, row.required("repo", "a string")?);
    let issues: Vec<Value> = row.nested("resolved_issues", "a list").unwrap_or_default();
    let statement: String = issues
        .iter()
        .map(|it| format!("{}\n{}\n", text(&it["title"]), text(&it["body"])))
        .collect();
    let base: Value = row.nested("base", "an object with sha")?;
    let renamed = [
        ("instance_id", instance::instance_id(row)?.into()),
        ("repo", format!("{}/{}", org.trim(), name.trim()).into()),
        ("base_commit", base["sha"].clone()),
        ("base", base),
        ("problem_statement", statement.into()),
        (
            "issue_numbers",
            issues.iter().map(|issue| issue["number"].to_string()).collect(),
        ),
        ("resolved_issues", issues.into()),
    ];
    row.fields.extend(renamed.map(|(key, value)| (key.to_owned(), value)));
    row.fields.shift_remove("org");
    for (theirs, ours) in [
        ("number", "pull_number"),
        ("fix_patch", "patch"),
        ("number_interval", "version"),
    ] {
        let value = row.fields.shift_remove(theirs);
        row.fields.extend(value.map(|value| (ours.to_owned(), value)));
    }
    Ok(())
}
