//! JUnit XML, in any number of documents among other output. A test is named `classname.name`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};
use crate::testlog::report::{Report, Sink};
use crate::testlog::xml::{ATTRIBUTES, MAX_PREFIX_LENGTH, attribute, unescape};

/// What a test printed is quoted in these sections. One that is never closed takes the rest of the log.
const QUOTED: &str = r"<!\[CDATA\[(?s:.*?)(?:\]\]>|\z)|<!--(?s:.*?)(?:-->|\z)";

/// Reads each test case once it is closed.
pub fn read(log: &str, sink: Sink) {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(
            r"{QUOTED}|</?(?:testsuite|testcase|failure|error|skipped){ATTRIBUTES}"
        ))
        .unwrap()
    });
    let mut suite = "";
    let mut open: Option<Report> = None;
    for tag in TAG.find_iter(log).map(|tag| tag.as_str()) {
        let mut is_closed = false;
        match (element(tag), &mut open) {
            ("testsuite", _) => {
                suite = attribute(tag, "name")
                    .filter(|name| name.len() <= MAX_PREFIX_LENGTH)
                    .unwrap_or("");
            }
            ("testcase", _) => {
                open = begin_case(tag, suite);
                is_closed = tag.ends_with("/>");
            }
            ("/testcase", _) => is_closed = true,
            ("failure" | "failure/" | "error" | "error/", Some(case)) => case.status = Failed,
            ("skipped" | "skipped/", Some(case)) if case.status == Passed => case.status = Skipped,
            _ => {}
        }
        if is_closed && let Some(case) = open.take() {
            sink(case);
        }
    }
}

/// Returns the first word of `tag`, with any slash that touches it.
fn element(tag: &str) -> &str {
    let mut words = tag[1..].split(|c: char| c.is_whitespace() || c == '>');
    words.next().unwrap_or_default()
}

fn begin_case(tag: &str, suite: &str) -> Option<Report<'static>> {
    let name = attribute(tag, "name")?;
    let class = attribute(tag, "classname").unwrap_or(suite);
    let name = if class.is_empty() || class == name {
        unescape(name)
    } else {
        unescape(&format!("{class}.{name}"))
    };
    // CTest and GoogleTest add this attribute.
    let status = match attribute(tag, "status") {
        Some("fail") => Failed,
        Some("notrun" | "disabled") => Skipped,
        _ => Passed,
    };
    Some(Report::new(name, status))
}
