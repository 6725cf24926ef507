//! JUnit XML, any number of reports among other output. A test is named `classname.name`.

use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed, Skipped};
use super::xml::{ATTRIBUTES, LONGEST_PREFIX, attribute, unescape};

/// A case counts once it is closed.
pub fn cases(log: &str) -> Vec<(String, TestStatus)> {
    // What a test printed is quoted in these sections. One that is never closed takes the rest.
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r"<!\[CDATA\[(?s:.*?)(?:\]\]>|\z)|<!--(?s:.*?)(?:-->|\z)";
        Regex::new(&format!(
            r"{quoted}|</?(?:testsuite|testcase|failure|error|skipped){ATTRIBUTES}"
        ))
        .unwrap()
    });
    let (mut all, mut suite, mut open) = (Vec::new(), "", None);
    for tag in TAG.find_iter(log).map(|tag| tag.as_str()) {
        match (
            tag[1..]
                .split(|c: char| c.is_whitespace() || c == '>')
                .next()
                .unwrap_or_default(),
            &mut open,
        ) {
            ("testsuite", _) => {
                suite = attribute(tag, "name")
                    .filter(|it| it.len() <= LONGEST_PREFIX)
                    .unwrap_or("")
            }
            ("testcase", _) => {
                open = begin(tag, suite);
                all.extend(open.take_if(|_| tag.ends_with("/>")));
            }
            ("/testcase", _) => all.extend(open.take()),
            ("failure" | "failure/" | "error" | "error/", Some((_, status))) => *status = Failed,
            ("skipped" | "skipped/", Some((_, status @ Passed))) => *status = Skipped,
            _ => {}
        }
    }
    all
}

fn begin(tag: &str, suite: &str) -> Option<(String, TestStatus)> {
    let (name, class) = (attribute(tag, "name")?, attribute(tag, "classname").unwrap_or(suite));
    let name = if class.is_empty() || class == name {
        unescape(name)
    } else {
        unescape(&format!("{class}.{name}"))
    };
    // CTest and GoogleTest have this too.
    let status = match attribute(tag, "status") {
        Some("fail") => Failed,
        Some("notrun" | "disabled") => Skipped,
        _ => Passed,
    };
    Some((name, status))
}
