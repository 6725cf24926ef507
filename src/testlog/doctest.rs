//! doctest's XML reporter (`-s -r=xml`). To SWE-bench each subcase is a test, named `case > subcase`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed, Skipped};
use super::xml::{ATTRIBUTES, LONGEST_PREFIX, attribute, unescape};

static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"</?(?:TestCase|SubCase|Expression)(?:\s+[\w-]+="[^"<]*")*\s*/?>"#).unwrap());

struct Subcase {
    name: String,
    has_failed: bool,
    is_closed: bool,
}

/// Reads the first report, and nothing until it is complete: an outer subcase is entered once for each inner one,
/// and the last time decides.
pub fn swe_bench(log: &str) -> BTreeMap<String, TestStatus> {
    let report = log
        .split_once("<doctest")
        .and_then(|(_, rest)| rest.split_once("</doctest>"));
    let closed = subcases(report.map_or("", |(report, _)| report))
        .into_iter()
        .filter(|subcase| subcase.is_closed);
    let mut tests = BTreeMap::new();
    tests.extend(closed.map(|subcase| (subcase.name, if subcase.has_failed { Failed } else { Passed })));
    tests
}

fn subcases(report: &str) -> Vec<Subcase> {
    let (mut case, mut all, mut open) = (None, Vec::<Subcase>::new(), Vec::<usize>::new());
    for tag in TAG.find_iter(report).map(|tag| tag.as_str()) {
        let is_empty = tag.ends_with("/>");
        let mut fails_enclosing = false;
        if tag.starts_with("<TestCase") || tag.starts_with("</TestCase") {
            case = attribute(tag, "name")
                .filter(|name| !is_empty && name.len() <= LONGEST_PREFIX)
                .map(unescape);
            open.clear();
        } else if let Some(case) = case.as_ref().filter(|_| tag.starts_with("<SubCase")) {
            open.extend((!is_empty).then_some(all.len()));
            let name = format!("{case} > {}", unescape(attribute(tag, "name").unwrap_or_default()));
            all.push(Subcase {
                name,
                has_failed: false,
                is_closed: is_empty,
            });
        } else if let Some(inner) = open.pop_if(|_| tag.starts_with("</SubCase")) {
            all[inner].is_closed = true;
            fails_enclosing = all[inner].has_failed;
        } else if tag.starts_with("<Expression") {
            fails_enclosing = attribute(tag, "success") != Some("true");
        }
        if let Some(&enclosing) = open.last() {
            all[enclosing].has_failed |= fails_enclosing;
        }
    }
    all
}

/// Each test case of every report, with or without subcases. It counts once it is closed.
pub fn cases(log: &str) -> Vec<(String, TestStatus)> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("</?(?:TestCase|OverallResultsAsserts|Exception){ATTRIBUTES}")).unwrap());
    let (mut all, mut open) = (Vec::new(), None);
    for tag in TAG.find_iter(log).map(|tag| tag.as_str()) {
        if tag.starts_with("<TestCase") {
            let status = if attribute(tag, "skipped") == Some("true") {
                Skipped
            } else {
                Passed
            };
            open = attribute(tag, "name").map(|name| (unescape(name), status));
            all.extend(open.take_if(|_| tag.ends_with("/>")));
        } else if tag.starts_with("</TestCase") {
            all.extend(open.take());
        } else if let Some((_, status)) = open.as_mut().filter(|_| !tag.starts_with("</")) {
            // Older releases only count the failures. Newer ones also allow for `should_fail`.
            match attribute(tag, "test_case_success") {
                Some(success) => *status = if success == "true" { Passed } else { Failed },
                None if attribute(tag, "failures") != Some("0") => *status = Failed,
                None => {}
            }
        }
    }
    all
}
