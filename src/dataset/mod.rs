//! Files of rows and predictions, wherever they are and however they are saved, and diffs.
//!
//! What the columns of a row mean is left to `benchmark`.

mod candidate;
pub mod completion;
pub mod diff;
pub mod files;
mod hub;
mod layout;
mod parquet;
mod patch;
pub mod rows;
pub mod source;
mod tasks;
mod writer;

pub use candidate::Candidate;
pub use patch::{Patch, Spool};
pub use rows::{Row, from_line as row_from_line};
pub use writer::{Columns, RowWriter};
