//! Turns a test step's output into test results. Everything here is pure.
//!
//! To add a format, write one file in `formats/` and one row in the table of `formats/mod.rs`.

mod format;
mod formats;
mod glued;
mod namer;
mod parser;
mod pattern;
mod program;
mod python;
mod report;
mod results;
mod text;
mod xml;

pub use parser::{CaseParser, Parser};
pub use pattern::Patterns;
pub use program::{Answer, Convention, Function, Source};
pub use report::TestStatus;
pub use results::Results;
pub use text::{first_error, plain_text};

#[cfg(test)]
mod tests;
