//! The summary of `pytest -rA`, `FAILED tests/test_a.py::test_b - assert 0`, in each of SWE-bench's ways of reading it.

use std::sync::LazyLock;

use regex::Regex;

use crate::testlog::python::words;
use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{self, Failed, Passed, Skipped};

/// An expected failure is a success. `XPASS` goes unseen.
const STATUSES: [(&str, TestStatus); 5] = [
    ("PASSED", Passed),
    ("XFAIL", Passed),
    ("FAILED", Failed),
    ("ERROR", Failed),
    ("SKIPPED", Skipped),
];

/// Reads a line whose name ends at its first space.
pub fn read_first_word(line: &str) -> Option<Report<'_>> {
    if line.starts_with("FAILED") {
        first_word_of_summary(&line.replace(" - ", " ")).map(Report::into_owned)
    } else {
        first_word_of_summary(line)
    }
}

/// Reads a line, keeping only the last part of a parameter that is an absolute path, and nothing after the brackets.
pub fn read_with_short_paths(line: &str) -> Option<Report<'_>> {
    let mut report = read_first_word(line)?;
    if let Some((test, rest)) = report.name.split_once('[')
        && let Some((mut parameter, _)) = rest.rsplit_once(']')
    {
        let is_a_path = parameter.starts_with('/') && !parameter.starts_with("//") && !parameter.contains('*');
        if is_a_path {
            parameter = &parameter[parameter.rfind('/')?..];
        }
        report.name = format!("{test}[{parameter}]").into();
    }
    Some(report)
}

/// Reads a line, naming two mouse buttons by their numbers, as older Pythons printed them.
pub fn read_matplotlib(line: &str) -> Option<Report<'_>> {
    let line = line.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3");
    read_first_word(&line).map(Report::into_owned)
}

/// Reads a line whose name keeps its spaces. After any status but `FAILED`, the name keeps the reason too.
pub fn read_whole_name(line: &str) -> Option<Report<'_>> {
    let line = without_colour(line);
    if begins_with_a_status(&line) {
        let without_reason = match line.split_once(" - ") {
            Some((before, _)) if line.starts_with("FAILED") => before,
            _ => &line,
        };
        let status = first_word_of_summary(without_reason)?.status;
        let name: Vec<&str> = words(without_reason).skip(1).collect();
        return Some(Report::new(name.join(" "), status));
    }
    let mut name = verbose_words(&line)?;
    let status = status_of(name.pop()?)?;
    Some(Report::new(name.join(" "), status))
}

/// Reads a line as SWE-bench 4 did where SWE-bench 5 uses [`read_whole_name`].
pub fn read_first_word_in_colour(line: &str) -> Option<Report<'_>> {
    let line = without_colour(line);
    if begins_with_a_status(&line) {
        return read_first_word(&line).map(Report::into_owned);
    }
    let words = verbose_words(&line)?;
    Some(Report::new(words[0].to_owned(), status_of(words[1])?))
}

/// Reads a line as SWE-bench does for seaborn, where only passes and failures are seen.
pub fn read_seaborn(line: &str) -> Option<Report<'_>> {
    let mut words = words(line);
    let first = words.next()?;
    let second = words.next()?;
    let has_pass_inside = line.contains(" PASSED ");
    if line.starts_with("FAILED") {
        Some(Report::new(second, Failed))
    } else if has_pass_inside && second == "PASSED" {
        Some(Report::new(first, Passed))
    } else if !has_pass_inside && line.starts_with("PASSED") {
        Some(Report::new(second, Passed))
    } else {
        None
    }
}

fn status_of(word: &str) -> Option<TestStatus> {
    let (_, status) = STATUSES.into_iter().find(|(known, _)| *known == word)?;
    Some(status)
}

fn begins_with_a_status(line: &str) -> bool {
    STATUSES.iter().any(|(word, _)| line.starts_with(word))
}

/// Returns the status that `line` begins with, and the word after it.
fn first_word_of_summary(line: &str) -> Option<Report<'_>> {
    static COUNT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\[\d+\]$").unwrap());
    if !begins_with_a_status(line) {
        return None;
    }
    let mut words = words(line);
    let status = status_of(words.next()?)?;
    let name = words.next()?;
    // `SKIPPED [3] a.py:12: reason` counts tests, and names none.
    if status == Skipped && COUNT.is_match(name) {
        return None;
    }
    Some(Report::new(name, status))
}

/// Returns the words of `tests/test_a.py::test_b PASSED`, as an old pytest prints it. There are at least two.
fn verbose_words(line: &str) -> Option<Vec<&str>> {
    if !STATUSES.iter().any(|(word, _)| line.ends_with(word)) {
        return None;
    }
    let words: Vec<&str> = words(line).collect();
    if words.len() < 2 {
        return None;
    }
    Some(words)
}

/// Removes colour as SWE-bench does, which also takes the `[10m` out of a name such as `test_length[10m]`.
fn without_colour(line: &str) -> String {
    static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[\d+m").unwrap());
    CODE.replace_all(line, "")
        .chars()
        .filter(|c| !('\x01'..' ').contains(c))
        .collect()
}
