//! Deriving a row's lists of tests, by running them at its base, with its test patch, and with its fix too.

mod edited_tests;
mod findings;
mod interface;
mod observations;
mod output;
mod phase;
mod rejection;
mod row_state;
mod script;
mod search;
mod subject;
mod toolchain;
mod trials;

pub use findings::{Concluder, Finding};
pub use output::Output;
pub use rejection::Ground;
pub use subject::Subject;
pub use trials::Trials;
