//! MicroPython's `run-tests.py`: `pass  basics/fun1.py`.

use std::sync::LazyLock;

use crate::testlog::glued::Edges;
use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};

pub static EDGES: LazyLock<Edges> =
    LazyLock::new(|| Edges::starting_at(r"(?:pass|FAIL|skip)  ").ending_at(r"^\w+ +[\w/-]+\.py"));

pub fn read(line: &str) -> Option<Report<'_>> {
    let (word, name) = line.split_once(char::is_whitespace)?;
    let status = match word {
        "pass" => Passed,
        "FAIL" => Failed,
        "skip" => Skipped,
        _ => return None,
    };
    Some(Report::new(name.trim_start(), status))
}
