//! GoogleTest, perhaps behind `ctest -V`: `12: [       OK ] format_test.width (0 ms)`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::glued::Edges;
use crate::testlog::report::{Report, TestStatus};

pub static EDGES: LazyLock<Edges> = LazyLock::new(|| {
    Edges::starting_at(r"\[ +(?:OK|FAILED) +\] ")
        .ending_at(r" \(\d+ ms\)")
        .even_after_a_space()
});

/// Reads a line as SWE-bench does. A skipped test goes unseen, and so does the closing list, which has no times.
pub fn read(line: &str) -> Option<Report<'_>> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[\s*(?:OK|FAILED)\s*\]\s").unwrap());
    let line = line.strip_suffix(')')?;
    let mut openings = line.rmatch_indices('(');
    let untimed = openings.find_map(|(at, _)| line[..at].strip_suffix(char::is_whitespace))?;
    let mark = MARK.find_iter(untimed).last()?;
    let status = TestStatus::passed_if(mark.as_str().contains("OK"));
    Some(Report::new(&untimed[mark.end()..], status))
}
