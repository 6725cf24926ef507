//! Unity: `test/calc.c:12:test_add:PASS`, and its fixtures under `-v`: `TEST(calc, add) PASS`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::TestStatus::{self, Failed, Passed, Skipped};
use crate::testlog::report::{Report, Sink};
use crate::testlog::text::lines;

/// Reads a log. A fixture's test is named before it runs, so what it prints stands between its name and its result.
pub fn read(text: &str, sink: Sink) {
    let mut running = None;
    for line in lines(text) {
        if let Some(name) = fixture_name(line) {
            running = Some(name);
        } else if let Some(report) = read_plain_test(line) {
            sink(report);
            continue;
        }
        if let Some(name) = running
            && let Some(status) = fixture_status(line)
        {
            sink(Report::new(name, status));
            running = None;
        }
    }
}

fn read_plain_test(line: &str) -> Option<Report<'_>> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([^\s/:]+):[0-9]+:(\w+(?:\([^:]*\))?):(PASS|FAIL|IGNORE)\b").unwrap());
    let (_, [file, name, word]) = RESULT.captures(line)?.extract();
    if name.starts_with("TEST(") {
        return None;
    }
    Some(Report::new(format!("{file}:{name}"), status_of(word)))
}

fn fixture_name(line: &str) -> Option<&str> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:\S+:[0-9]+:)?(?:IGNORE_)?(TEST\(\w+, \w+\))").unwrap());
    let (_, [name]) = NAME.captures(line)?.extract();
    Some(name)
}

fn fixture_status(line: &str) -> Option<TestStatus> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r":(FAIL|IGNORE)\b|^(IGNORE)_TEST|(?:^|[ :])(PASS)(?: \(.*\))?$").unwrap());
    let (_, [word]) = RESULT.captures(line)?.extract();
    Some(status_of(word))
}

fn status_of(word: &str) -> TestStatus {
    match word {
        "PASS" => Passed,
        "FAIL" => Failed,
        _ => Skipped,
    }
}
