//! Rows that are about to be validated. They get SWE-bench's columns, and lose what they said about their tests.

use anyhow::Result;
use serde_json::{Value, json};

use super::carried::CarriedRecipe;
use super::dialect::Dialect;
use super::instance::Instance;
use super::query::{self, Query};
use super::{columns, table};
use crate::dataset::{Columns, Row};
use crate::store::Store;

/// Validation derives these columns, so their old values are dropped.
const DERIVED_COLUMNS: [&str; 16] = [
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
    /// It keeps the dialect that the row came in.
    pub instance: Instance,
    pub columns: Columns,
    /// What an agent or a model is told: the problem, and the interface that the tests expect. It may be blank.
    pub statement: String,
}

impl Draft {
    pub fn recipe(&self) -> Result<Option<CarriedRecipe>> {
        let column = self.columns.get_key_value(CarriedRecipe::COLUMN);
        CarriedRecipe::of(&Row {
            place: self.instance.place.clone(),
            fields: column
                .into_iter()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        })
    }
}

/// Returns a row's `problem_statement`, followed by its `interface` if it has both.
pub fn statement(row: &Columns) -> String {
    let text = |key| row.get(key).and_then(Value::as_str).unwrap_or_default();
    let problem = text("problem_statement");
    let interface = text("interface").trim();
    if problem.trim().is_empty() || interface.is_empty() {
        return problem.to_owned();
    }
    format!(
        "{}\n\nThe tests expect this interface:\n\n{interface}\n",
        problem.trim_end()
    )
}

pub fn read_drafts(store: &Store, query: &Query) -> Result<Vec<Draft>> {
    let drafts = read_beside(store, query, |_| ())?;
    Ok(drafts.into_iter().map(|(draft, ())| draft).collect())
}

/// Returns each draft with its row as it was written.
pub fn read_drafts_with_rows(store: &Store, query: &Query) -> Result<Vec<(Draft, Columns)>> {
    read_beside(store, query, |row| row.fields.clone())
}

/// Returns each draft with what `keep` takes from its row, before that is changed.
fn read_beside<T>(store: &Store, query: &Query, keep: impl Fn(&Row) -> T) -> Result<Vec<(Draft, T)>> {
    let query = Query {
        dialect: None,
        ..*query
    };
    let mut rows = Vec::new();
    let edit = |row: &mut Row| Ok((keep(row), strip(row)?));
    let dataset = query::read_edited(store, &query, edit, |row, edited| rows.push((row.fields, edited)))?;
    let draft = |(instance, (columns, (kept, dialect)))| {
        let instance = Instance { dialect, ..instance };
        let statement = statement(&columns);
        (
            Draft {
                instance,
                columns,
                statement,
            },
            kept,
        )
    };
    Ok(dataset.instances.into_iter().zip(rows).map(draft).collect())
}

/// Returns the dialect that the row had, since afterwards it cannot be told.
fn strip(row: &mut Row) -> Result<Dialect> {
    let benchmark = table::benchmark_of(row);
    // Such a row cannot be validated, but its statement can still be read.
    if !benchmark.dialect().rules().rows_can_be_written {
        return Ok(benchmark.dialect());
    }
    benchmark.to_swe_bench_columns(row)?;
    let empty_lists = json!({"FAIL_TO_PASS": [], "PASS_TO_PASS": []});
    columns::replace(&mut row.fields, &DERIVED_COLUMNS, empty_lists);
    Ok(benchmark.dialect())
}
