//! cmocka: `[       OK ] test_add`.

use std::sync::LazyLock;

use crate::testlog::glued::Edges;
use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};

pub static EDGES: LazyLock<Edges> =
    LazyLock::new(|| Edges::starting_at(r"\[ +(?:OK|FAILED|SKIPPED) \s*\] ").even_after_a_space());

pub fn read(line: &str) -> Option<Report<'_>> {
    let (word, name) = line.strip_prefix('[')?.split_once("] ")?;
    let status = match word {
        "       OK " => Passed,
        "  FAILED  " | "  ERROR   " => Failed,
        "  SKIPPED " => Skipped,
        _ => return None,
    };
    // Messages and totals have the same marks as tests.
    if name.starts_with("--- ") || name.contains(" test(s)") || name.starts_with("GROUP ") {
        return None;
    }
    Some(Report::new(name, status))
}
