//! `meson test`: ` 3/21 calc:unit / parses    FAIL    0.02s   exit status 1`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};

pub fn read(line: &str) -> Option<Report<'_>> {
    static RESULT: LazyLock<Regex> = LazyLock::new(|| {
        let words = "OK|FAIL|SKIP|IGNORED|EXPECTEDFAIL|UNEXPECTEDPASS|TIMEOUT|INTERRUPT|ERROR";
        Regex::new(&format!(r"^[0-9]+/[0-9]+ +(\S.*\S|\S) +({words}) +[0-9.]+ ?s\b")).unwrap()
    });
    let (_, [name, word]) = RESULT.captures(line)?.extract();
    let status = match word {
        "OK" | "EXPECTEDFAIL" => Passed,
        "SKIP" | "IGNORED" => Skipped,
        _ => Failed,
    };
    Some(Report::new(name, status))
}
