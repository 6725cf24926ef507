//! ponyc's `make test`, as Multi-SWE-bench reads it: GoogleTest, a runner that imitates it in colour, and PonyTest.

use super::TestStatus::{self, Failed, Passed};
use super::python::{is_space, strip};

const GOOGLETEST: [(&str, TestStatus); 4] = [
    ("[       OK ] ", Passed),
    ("[  FAILED  ] ", Failed),
    ("\x1b[0;32m[       OK ] \x1b[0m", Passed),
    ("\x1b[0;31m[  FAILED  ] \x1b[0m", Failed),
];
const PONYTEST: [(&str, TestStatus); 2] = [("\x1b[92m---- Passed: ", Passed), ("\x1b[91m**** FAILED: ", Failed)];

/// A name with a space in it goes unseen.
pub fn test(line: &str) -> Option<(&str, TestStatus)> {
    let line = strip(line);
    let after = |marks: &[(&str, TestStatus)]| {
        marks
            .iter()
            .find_map(|&(mark, status)| Some((line.strip_prefix(mark)?, status)))
    };
    let (name, status) = match after(&GOOGLETEST) {
        Some((rest, status)) => (without_time(rest), status),
        None => after(&PONYTEST).and_then(|(rest, status)| Some((rest.strip_suffix("\x1b[0m")?, status)))?,
    };
    (!name.is_empty() && !name.contains(is_space)).then_some((name, status))
}

fn without_time(text: &str) -> &str {
    text.split_once(" (")
        .filter(|(_, time)| time.len() > 1 && time.ends_with(')'))
        .map_or(text, |(name, _)| name)
}
