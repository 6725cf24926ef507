//! The Test Anything Protocol: `not ok 3 - parses # TODO`, and automake's account of it: `FAIL: t/a.sh 3 - parses`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};

const TEST_POINT: &str = concat!(
    r"^(?:(?<word>ok|not ok)|(?<automake_word>X?PASS|X?FAIL|SKIP): (?<script>\S+))",
    r"(?:\s+(?<number>[0-9]+))?(?:\s+-)?",
    r"(?:\s+(?<description>.*?))??",
    r"(?:\s+#\s*(?<directive>(?i:skip|todo)).*)?$",
);

pub fn read(line: &str) -> Option<Report<'_>> {
    static POINT: LazyLock<Regex> = LazyLock::new(|| Regex::new(TEST_POINT).unwrap());
    let found = POINT.captures(line)?;
    let part = |group| found.name(group).map(|part| part.as_str());
    let word = part("word").or(part("automake_word"))?;
    let directive = part("directive").map(str::to_ascii_lowercase);
    let status = match (word, directive.as_deref()) {
        ("SKIP" | "XFAIL", _) | ("ok", Some("skip")) | ("not ok", Some("todo")) => Skipped,
        ("ok" | "PASS", _) => Passed,
        _ => Failed,
    };
    // A number moves when a test is inserted, so it names only a test that has no description.
    let title = part("description").or(part("number"));
    match (part("script"), title) {
        // Automake numbers every test point, so this is some other sentence.
        (Some(_), Some(_)) if part("number").is_none() => None,
        (Some(script), Some(title)) => Some(Report::new(format!("{script}: {title}"), status)),
        (script, title) => Some(Report::new(script.or(title)?, status)),
    }
}
