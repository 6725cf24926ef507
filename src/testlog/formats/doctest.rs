//! doctest's XML reporter (`-s -r=xml`). To SWE-bench each subcase is a test, named `case > subcase`.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::report::TestStatus::{self, Failed, Passed, Skipped};
use crate::testlog::report::{Report, Sink};
use crate::testlog::xml::{ATTRIBUTES, MAX_PREFIX_LENGTH, attribute, unescape};

/// Reads the subcases of the first XML document as SWE-bench does, and nothing until that document is complete.
///
/// An outer subcase is entered once for each inner one. They are reported in the order of their opening tags.
pub fn read_subcases(log: &str, sink: Sink) {
    let Some((_, rest)) = log.split_once("<doctest") else {
        return;
    };
    let Some((document, _)) = rest.split_once("</doctest>") else {
        return;
    };
    let mut outcomes = subcase_outcomes(document).into_iter();
    let mut case = None;
    for tag in subcase_tags(document) {
        if is_case_boundary(tag) {
            case = case_name(tag);
        } else if tag.starts_with("<SubCase")
            && let Some(outcome) = outcomes.next()
            && outcome.is_closed
            && let Some(case) = &case
        {
            let subcase = unescape(attribute(tag, "name").unwrap_or_default());
            sink(Report::new(
                format!("{case} > {subcase}"),
                TestStatus::passed_if(!outcome.has_failed),
            ));
        }
    }
}

fn subcase_tags(document: &str) -> impl Iterator<Item = &str> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"</?(?:TestCase|SubCase|Expression)(?:\s+[\w-]+="[^"<]*")*\s*/?>"#).unwrap());
    TAG.find_iter(document).map(|tag| tag.as_str())
}

fn is_case_boundary(tag: &str) -> bool {
    tag.starts_with("<TestCase") || tag.starts_with("</TestCase")
}

/// Returns the name of the test case that `tag` leaves open, if any.
fn case_name(tag: &str) -> Option<String> {
    let name = attribute(tag, "name")?;
    if tag.ends_with("/>") || name.len() > MAX_PREFIX_LENGTH {
        return None;
    }
    Some(unescape(name))
}

struct Outcome {
    has_failed: bool,
    is_closed: bool,
}

/// Returns one outcome for each opening tag of a subcase. A failure also fails the subcases around it.
fn subcase_outcomes(document: &str) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    let mut open = Vec::<usize>::new();
    for tag in subcase_tags(document) {
        let mut fails_enclosing = false;
        if is_case_boundary(tag) {
            open.clear();
        } else if tag.starts_with("<SubCase") {
            let is_closed = tag.ends_with("/>");
            if !is_closed {
                open.push(outcomes.len());
            }
            outcomes.push(Outcome {
                has_failed: false,
                is_closed,
            });
        } else if tag.starts_with("</SubCase")
            && let Some(inner) = open.pop()
        {
            outcomes[inner].is_closed = true;
            fails_enclosing = outcomes[inner].has_failed;
        } else if tag.starts_with("<Expression") {
            fails_enclosing = attribute(tag, "success") != Some("true");
        }
        if let Some(&enclosing) = open.last() {
            outcomes[enclosing].has_failed |= fails_enclosing;
        }
    }
    outcomes
}

/// Reads each test case of every document, with or without subcases. A case counts once it is closed.
pub fn read_cases(log: &str, sink: Sink) {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("</?(?:TestCase|OverallResultsAsserts|Exception){ATTRIBUTES}")).unwrap());
    let mut open = None;
    for tag in TAG.find_iter(log).map(|tag| tag.as_str()) {
        let mut is_closed = tag.starts_with("</TestCase");
        if tag.starts_with("<TestCase") {
            let is_skipped = attribute(tag, "skipped") == Some("true");
            let status = if is_skipped { Skipped } else { Passed };
            open = attribute(tag, "name").map(|name| Report::new(unescape(name), status));
            is_closed = tag.ends_with("/>");
        } else if !tag.starts_with("</")
            && let Some(case) = &mut open
        {
            // Older releases of doctest only count the failures. Newer ones also allow for `should_fail`.
            match attribute(tag, "test_case_success") {
                Some(success) => case.status = TestStatus::passed_if(success == "true"),
                None if attribute(tag, "failures") != Some("0") => case.status = Failed,
                None => {}
            }
        }
        if is_closed && let Some(case) = open.take() {
            sink(case);
        }
    }
}
