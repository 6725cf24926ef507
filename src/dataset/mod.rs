//! Reading benchmarks' rows and models' predictions.

pub mod diff;
mod draft;
mod export;
mod files;
mod hub;
mod instance;
mod layout;
mod parquet;
mod patch;
mod predictions;
mod query;
mod rows;
mod source;
mod tasks;
mod writer;

pub use draft::{Draft, read_drafts};
pub use export::write_rows;
pub use instance::{Dialect, Expected, Instance, ROW_FORMAT, Stage, is_repo};
pub use patch::Patch;
pub use predictions::{Candidate, Prediction, Predictions, gold, read_predictions};
pub use query::{Dataset, Query, Selection, read};
pub use rows::{Row, from_line as row_from_line};
pub use writer::{Columns, RowWriter};
