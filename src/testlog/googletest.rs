//! GoogleTest, perhaps behind `ctest -V`: `12: [       OK ] format_test.width (0 ms)`.

use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed};

/// The closing list of failures has no times, and a skipped test goes unseen.
pub fn swe_bench(line: &str) -> Option<(&str, TestStatus)> {
    static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[\s*(?:OK|FAILED)\s*\]\s").unwrap());
    let line = line.strip_suffix(')')?;
    let mut openings = line.rmatch_indices('(');
    let untimed = openings.find_map(|(at, _)| line[..at].strip_suffix(char::is_whitespace))?;
    let mark = MARK.find_iter(untimed).last()?;
    Some((
        &untimed[mark.end()..],
        if mark.as_str().contains("OK") { Passed } else { Failed },
    ))
}
