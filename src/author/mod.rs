//! Making a benchmark: a recipe for a project, rows from its history, and their lists of tests.

mod build_files;
pub mod collect;
pub mod detect;
mod file_kinds;
pub mod harbor;
mod project;
pub mod prompts;
pub mod validate;

pub use project::{Project, Trial, best_parser};

/// Returns the fields of `row`, which must be a JSON object.
fn columns(row: serde_json::Value) -> crate::dataset::Columns {
    let serde_json::Value::Object(columns) = row else {
        unreachable!("a row is written as an object")
    };
    columns
}
