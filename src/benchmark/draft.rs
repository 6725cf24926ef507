//! Rows that are about to be validated. They get SWE-bench's columns, and lose what they said about their tests.

use anyhow::Result;
use serde_json::json;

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
}

pub fn read_drafts(store: &Store, query: &Query) -> Result<Vec<Draft>> {
    let query = Query {
        dialect: None,
        ..*query
    };
    let mut rows = Vec::new();
    let dataset = query::read_edited(store, &query, strip, |row, dialect| rows.push((row.fields, dialect)))?;
    let drafts = dataset
        .instances
        .into_iter()
        .zip(rows)
        .map(|(instance, (columns, dialect))| Draft {
            instance: Instance { dialect, ..instance },
            columns,
        });
    Ok(drafts.collect())
}

/// Returns the dialect that the row had, since afterwards it cannot be told.
fn strip(row: &mut Row) -> Result<Dialect> {
    let benchmark = table::benchmark_of(row);
    if !benchmark.dialect().rules().rows_can_be_written {
        let name = benchmark.dialect().name();
        return Err(row.error(format_args!(
            "is a row of {name}, whose lists cannot be derived anew; try it with `proofbox eval --check`"
        )));
    }
    benchmark.to_swe_bench_columns(row)?;
    let empty_lists = json!({"FAIL_TO_PASS": [], "PASS_TO_PASS": []});
    columns::replace(&mut row.fields, &DERIVED_COLUMNS, empty_lists);
    Ok(benchmark.dialect())
}
