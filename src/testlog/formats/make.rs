//! `make -k --trace`, where each target is a test.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed};

/// Reads a line. Make announces a target before running it, so a pass only means that the target was begun.
pub fn read(line: &str) -> Option<Report<'_>> {
    static FAILED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"make(?:\[\d+\])?: \*+ \[[^\s:]+(?::\d+)?: (\S+)\]").unwrap());
    static BEGUN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r":\d+: update target '([^']+)' due to:").unwrap());
    let find = |pattern: &Regex, status| Some(Report::new(pattern.captures(line)?.get(1)?.as_str(), status));
    find(&FAILED, Failed).or_else(|| find(&BEGUN, Passed))
}
