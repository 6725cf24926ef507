//! Reading benchmarks' rows and models' predictions.

pub mod diff;
mod instance;
mod predictions;
mod rows;

pub use instance::{Dialect, Instance, read_instances};
pub use predictions::{Candidate, gold, read_predictions};
