//! Deriving a row's lists of tests, by running them at its base, with its test patch, and with its fix too.

mod observations;
mod output;
mod phase;
mod rejection;
mod script;
mod subject;
mod trials;

pub use output::Output;
pub use rejection::Ground;
pub use subject::{Subject, tasks};
pub use trials::{Finding, Trials};
