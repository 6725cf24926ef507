//! Automake's harness: `PASS: tests/jqtest`.

use std::sync::LazyLock;

use crate::testlog::glued::Edges;
use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};

/// Make's own messages start no result, but they end one.
pub static EDGES: LazyLock<Edges> =
    LazyLock::new(|| Edges::starting_at(r"(?:X?PASS|X?FAIL|SKIP|ERROR): |make(?:\[\d+\])?: "));

/// Reads a line as SWE-bench-C does, where an expected failure is a success.
pub fn read(line: &str) -> Option<Report<'_>> {
    let (word, name) = line.split_once(':')?;
    let status = match word {
        "PASS" | "XFAIL" => Passed,
        "FAIL" | "XPASS" | "ERROR" => Failed,
        "SKIP" => Skipped,
        _ => return None,
    };
    Some(Report::new(one_word(name.trim_start())?, status))
}

/// Reads a line as SWE-bench does: a name may hold spaces, and a skipped test goes unseen.
pub fn read_swe_bench(line: &str) -> Option<Report<'_>> {
    let (word, name) = line.split_once(':')?;
    let status = match word {
        "PASS" => Passed,
        "FAIL" => Failed,
        _ => return None,
    };
    Some(Report::new(name.strip_prefix(char::is_whitespace)?, status))
}

/// Reads a line as Multi-SWE-bench does, which knows only three statuses.
pub fn read_multi_swe_bench(line: &str) -> Option<Report<'_>> {
    let (word, name) = line.split_once(": ")?;
    let status = match word {
        "PASS" => Passed,
        "FAIL" => Failed,
        "SKIP" => Skipped,
        _ => return None,
    };
    Some(Report::new(one_word(name)?, status))
}

fn one_word(text: &str) -> Option<&str> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return None;
    }
    Some(text)
}
