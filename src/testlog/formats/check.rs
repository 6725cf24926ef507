//! Check, under `CK_VERBOSITY=verbose`: `calc.c:12:P:Core:test_add:0: Passed`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::{Report, TestStatus};

/// Reads a line. Its file and number are those of the last assertion reached, so they stay out of the name.
pub fn read(line: &str) -> Option<Report<'_>> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[^\s:]+:-?[0-9]+:([PFE]):([^:]*:[^:\s]+:-?[0-9]+):").unwrap());
    let (_, [letter, name]) = RESULT.captures(line)?.extract();
    // The last number is a loop's index, and a test without a loop has 0.
    let name = name.strip_suffix(":0").unwrap_or(name);
    Some(Report::new(name, TestStatus::passed_if(letter == "P")))
}
