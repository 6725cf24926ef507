//! The columns of the table of log formats.

use std::fmt;
use std::sync::LazyLock;

use serde::{Serialize, Serializer};

use super::glued::Edges;
use super::report::{Report, Sink};

/// How a format's reports are found.
#[derive(Clone, Copy)]
pub enum Reader {
    /// Each line is read by itself.
    Line(fn(&str) -> Option<Report<'_>>),
    /// The whole text is read, since a report spans lines.
    Text(fn(&str, Sink)),
    /// The log is ignored. There is one test, which passes if the step exits with 0.
    ExitStatus,
}

/// How a log's bytes are prepared for its reader.
#[derive(Clone, Copy, PartialEq)]
pub enum Decoding {
    /// Colour codes are removed. Lines are trimmed, and those of a compiler are dropped.
    Plain,
    /// The text is what a benchmark's Python code sees. Some suites print other suites' logs, in colour or indented,
    /// and their benchmarks do not take those for results.
    Python,
}

/// Which report decides for a test that both passed and failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Winner {
    Failure,
    /// The benchmarks' own parsers work this way.
    Last,
}

/// When a format is offered.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// It is tried on a log of unknown format.
    Guessable,
    /// It is used only where it is named.
    Named,
    /// It reads a Python test runner, and is used only where it is named.
    Python,
    /// It can only be named for a recipe's `cases`.
    Cases,
}

pub struct Format {
    /// The name in recipes and results.
    pub name: &'static str,
    /// Its names in the `log_parser` column of SWE-bench's rows. The first is the one that we write.
    pub swe_bench_names: &'static [&'static str],
    pub reader: Reader,
    pub scope: Scope,
    pub decoding: Decoding,
    pub winner: Winner,
    /// Whether one test is reported several times as a matter of course. Its reports then contradict nothing.
    pub repeats_names: bool,
    /// How to find a report that shares its line with other output. This needs a [`Reader::Line`].
    pub edges: Option<&'static LazyLock<Edges>>,
    /// Returns the name that a failed test would have had if it had passed.
    pub listed_name: fn(&str) -> &str,
}

impl Format {
    /// Returns a row with the usual value in every other column.
    pub const fn new(name: &'static str, reader: Reader) -> Self {
        Self {
            name,
            swe_bench_names: &[],
            reader,
            scope: Scope::Named,
            decoding: Decoding::Plain,
            winner: Winner::Failure,
            repeats_names: false,
            edges: None,
            listed_name: |name| name,
        }
    }

    /// Returns a row for one of SWE-bench's parsers of Python test runners.
    pub const fn python(name: &'static str, reader: Reader, swe_bench_names: &'static [&'static str]) -> Self {
        Self {
            swe_bench_names,
            scope: Scope::Python,
            decoding: Decoding::Python,
            winner: Winner::Last,
            ..Self::new(name, reader)
        }
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
