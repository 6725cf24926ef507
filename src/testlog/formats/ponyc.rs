//! ponyc's `make test`, as Multi-SWE-bench reads it: GoogleTest, a runner that imitates it in colour, and PonyTest.

use crate::testlog::python::{is_space, split_lines, strip};
use crate::testlog::report::TestStatus::{self, Failed, Passed};
use crate::testlog::report::{Report, Sink};

const GOOGLETEST: [(&str, TestStatus); 4] = [
    ("[       OK ] ", Passed),
    ("[  FAILED  ] ", Failed),
    ("\x1b[0;32m[       OK ] \x1b[0m", Passed),
    ("\x1b[0;31m[  FAILED  ] \x1b[0m", Failed),
];
const PONYTEST: [(&str, TestStatus); 2] = [("\x1b[92m---- Passed: ", Passed), ("\x1b[91m**** FAILED: ", Failed)];

/// Reads a log. A name with a space in it goes unseen.
pub fn read(text: &str, sink: Sink) {
    split_lines(text)
        .map(strip)
        .filter_map(|line| read_googletest(line).or_else(|| read_ponytest(line)))
        .filter(|report| !report.name.is_empty() && !report.name.contains(is_space))
        .for_each(sink);
}

fn read_googletest(line: &str) -> Option<Report<'_>> {
    GOOGLETEST.into_iter().find_map(|(mark, status)| {
        let rest = line.strip_prefix(mark)?;
        Some(Report::new(without_time(rest), status))
    })
}

fn read_ponytest(line: &str) -> Option<Report<'_>> {
    PONYTEST.into_iter().find_map(|(mark, status)| {
        let name = line.strip_prefix(mark)?.strip_suffix("\x1b[0m")?;
        Some(Report::new(name, status))
    })
}

fn without_time(text: &str) -> &str {
    match text.split_once(" (") {
        Some((name, time)) if time.len() > 1 && time.ends_with(')') => name,
        _ => text,
    }
}
