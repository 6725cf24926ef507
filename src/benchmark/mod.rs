//! All that a benchmark means: how its rows are detected, read and written, its rules, its images and its reports.
//!
//! No other module tells one benchmark from another. To add one, write a file that implements [`Benchmark`], and add a
//! row to `table.rs`.

mod carried;
mod columns;
mod definition;
mod dialect;
mod draft;
mod export;
mod image;
mod instance;
mod lists;
pub mod markers;
mod multi_swe_bench;
mod outcome;
mod own_commands;
mod predictions;
mod python_source;
mod query;
mod reporting;
mod reversed;
mod swe_bench;
mod swe_bench_4;
mod swe_bench_4_python;
mod swe_bench_5;
mod swe_bench_c;
mod swe_bench_live;
pub mod swe_bench_report;
mod swe_rebench_2;
mod swe_smith;
mod table;
mod transcript;

pub use carried::{Adjustment, CarriedRecipe};
pub use columns::{ROW_FORMAT, is_repo};
pub use dialect::{ApplyMethod, Dialect};
pub use draft::{Draft, read_drafts, read_drafts_with_rows, statement};
pub use export::write_rows;
pub use image::{ImageCommands, ImageNaming, ImageScripts};
pub use instance::{Expected, Instance, Stage};
pub use lists::Lists;
pub use outcome::Outcome;
pub use own_commands::SetUp;
pub use predictions::{Prediction, Predictions, gold, read_predictions};
pub use python_source::LogParsers;
pub use query::{Dataset, Query, Selection, plain_id, read};
pub use reporting::{CandidateReport, Conclusion};
