//! SymPy's `bin/test --verbose`, `test_sum ok`, as SWE-bench reads it. A name does not say which file it is from.

use crate::testlog::python::{strip, words};
use crate::testlog::report::TestStatus::{Failed, Passed};
use crate::testlog::report::{Report, Sink};

pub fn read(text: &str, sink: Sink) {
    let headings = text.split('\n').filter_map(read_heading);
    let results = text.split('\n').filter_map(read_result);
    headings.chain(results).for_each(sink);
}

/// Reads the `____ sympy/a.py:test_b ____` over a traceback. Any line with `.py:` between two spaces is taken for one.
fn read_heading(line: &str) -> Option<Report<'_>> {
    let (_, rest) = line.split_once(' ')?;
    let (name, _) = rest.rsplit_once(' ')?;
    if !name.contains(".py:") {
        return None;
    }
    Some(Report::new(name, Failed))
}

/// Reads a test's line. Skips and expected failures go unseen, and so does a result that its file's `[OK]` follows.
fn read_result(line: &str) -> Option<Report<'_>> {
    let line = strip(line);
    if !line.starts_with("test_") {
        return None;
    }
    let (_, last_word) = line.rsplit_once(' ')?;
    let status = match last_word {
        "ok" => Passed,
        "F" | "E" => Failed,
        _ => return None,
    };
    Some(Report::new(words(line).next()?, status))
}
