//! Django's runner, `test_add (math.tests.Sums) ... ok`, as SWE-bench reads it. A docstring can stand for the name.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::python::{SPACE, strip, words};
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};
use crate::testlog::report::{Report, Sink};

/// This test's own output hides its result, so it passes if it is mentioned.
const ALWAYS_PASSES: &str = "--version is equivalent to version";
/// One instance's log has a migration's words before a test's.
const MIGRATION: &str = "Applying sites.0002_alter_domain_unique...";
const PASS_ENDINGS: [&str; 3] = [" ... ok", " ... OK", " ...  OK"];
/// What the runner may print between a test's name and its `ok`.
const INTERRUPTIONS: [&str; 3] = [
    r"Testing against Django installed in (?s:.*?) silenced\)\.",
    r"Internal Server Error: /.*/",
    r"System check identified no issues \(0 silenced\)",
];

pub fn read(text: &str, sink: Sink) {
    let mut last_begun = None;
    for line in text.split('\n').map(strip) {
        last_begun = before(line, " ... ").or(last_begun);
        read_line(line, sink);
        if line.starts_with("ok")
            && let Some(name) = last_begun
        {
            sink(Report::new(name, Passed));
        }
    }
    read_interrupted_passes(text, sink);
}

/// Applies each of SWE-bench's rules in turn, so one line can give several reports.
fn read_line(mut line: &str, sink: Sink) {
    if line.contains(ALWAYS_PASSES) {
        sink(Report::new(ALWAYS_PASSES, Passed));
    }
    if let Some(ending) = PASS_ENDINGS.into_iter().find(|ending| line.ends_with(ending)) {
        if let Some(rest) = line.strip_prefix(MIGRATION)
            && rest.starts_with("test_no_migrations")
        {
            line = rest;
        }
        if let Some(name) = line.strip_suffix(ending) {
            sink(Report::new(name, Passed));
        }
    }
    if let Some(name) = before(line, " ... skipped") {
        sink(Report::new(name, Skipped));
    }
    for (ending, heading) in [(" ... FAIL", "FAIL:"), (" ... ERROR", "ERROR:")] {
        if line.ends_with(ending)
            && let Some(name) = before(line, ending)
        {
            sink(Report::new(name, Failed));
        }
        if line.starts_with(heading)
            && let Some(name) = words(line).nth(1)
        {
            sink(Report::new(name, Failed));
        }
    }
}

fn before<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    line.split_once(mark).map(|(name, _)| name)
}

fn read_interrupted_passes(text: &str, sink: Sink) {
    static PASSES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        INTERRUPTIONS.map(|words| Regex::new(&format!(r"(?m)^(.*?){SPACE}\.{{3}}{SPACE}{words}\nok$")).unwrap())
    });
    for found in PASSES.iter().flat_map(|pass| pass.captures_iter(text)) {
        sink(Report::new(&found[1], Passed));
    }
}
