//! The summary of `pytest -rA`, `FAILED tests/test_a.py::test_b - assert 0`, in each of SWE-bench's ways of reading it.

use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed, Skipped};
use super::python::words;

type Report = (String, TestStatus);

/// An expected failure is a success. `XPASS` goes unseen.
const STATUSES: [(&str, TestStatus); 5] = [
    ("PASSED", Passed),
    ("XFAIL", Passed),
    ("FAILED", Failed),
    ("ERROR", Failed),
    ("SKIPPED", Skipped),
];

fn status_of(word: &str) -> Option<TestStatus> {
    STATUSES
        .into_iter()
        .find(|(known, _)| *known == word)
        .map(|(_, status)| status)
}

fn begins_with_a_status(line: &str) -> bool {
    STATUSES.iter().any(|(word, _)| line.starts_with(word))
}

/// The status and the words after it. `SKIPPED [3] a.py:12: reason` counts tests, and names none.
fn summary(line: &str) -> Option<(TestStatus, Vec<&str>)> {
    static COUNT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\[\d+\]$").unwrap());
    let mut words = begins_with_a_status(line).then(|| words(line))?;
    let (status, rest) = (status_of(words.next()?)?, Vec::from_iter(words));
    let is_a_count = COUNT.is_match(rest.first()?) && status == Skipped;
    (!is_a_count).then_some((status, rest))
}

/// A name ends at its first space.
pub fn first_word(line: &str) -> Option<Report> {
    let undashed = line.starts_with("FAILED").then(|| line.replace(" - ", " "));
    let (status, rest) = summary(undashed.as_deref().unwrap_or(line))?;
    Some((rest[0].to_owned(), status))
}

/// A parameter that is an absolute path keeps only its last part, and nothing after the brackets is kept.
pub fn with_short_paths(line: &str) -> Option<Report> {
    let (name, status) = first_word(line)?;
    let parts = name
        .split_once('[')
        .and_then(|(test, rest)| Some((test, rest.rsplit_once(']')?.0)));
    let Some((test, parameter)) = parts else {
        return Some((name, status));
    };
    let is_a_path = parameter.starts_with('/') && !parameter.starts_with("//") && !parameter.contains('*');
    let from = parameter.rfind('/').filter(|_| is_a_path).unwrap_or(0);
    Some((format!("{test}[{}]", &parameter[from..]), status))
}

/// Two mouse buttons go by their numbers, as older Pythons printed them.
pub fn matplotlib(line: &str) -> Option<Report> {
    first_word(&line.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))
}

/// This also takes the `[10m` out of a name such as `test_length[10m]`.
fn without_colour(line: &str) -> String {
    static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[\d+m").unwrap());
    CODE.replace_all(line, "")
        .chars()
        .filter(|c| !('\x01'..' ').contains(c))
        .collect()
}

/// The words of `tests/test_a.py::test_b PASSED`, as an old pytest prints it.
fn verbose(line: &str) -> Option<Vec<&str>> {
    let ends_with_a_status = STATUSES.iter().any(|(word, _)| line.ends_with(word));
    ends_with_a_status
        .then(|| Vec::from_iter(words(line)))
        .filter(|words| words.len() > 1)
}

/// A name keeps its spaces, and after any status but `FAILED` the reason too.
pub fn whole_name(line: &str) -> Option<Report> {
    let line = without_colour(line);
    if begins_with_a_status(&line) {
        let end = line
            .find(" - ")
            .filter(|_| line.starts_with("FAILED"))
            .unwrap_or(line.len());
        return summary(&line[..end]).map(|(status, name)| (name.join(" "), status));
    }
    let mut name = verbose(&line)?;
    let status = status_of(name.pop()?)?;
    Some((name.join(" "), status))
}

/// What [`whole_name`] was in SWE-bench 4.
pub fn first_word_in_colour(line: &str) -> Option<Report> {
    let line = without_colour(line);
    if begins_with_a_status(&line) {
        return first_word(&line);
    }
    let words = verbose(&line)?;
    Some((words[0].to_owned(), status_of(words[1])?))
}

/// Only passes and failures are seen.
pub fn seaborn(line: &str) -> Option<Report> {
    let mut words = words(line);
    let (first, second) = (words.next()?, words.next()?);
    if line.starts_with("FAILED") {
        Some((second.to_owned(), Failed))
    } else if line.contains(" PASSED ") {
        (second == "PASSED").then(|| (first.to_owned(), Passed))
    } else {
        line.starts_with("PASSED").then(|| (second.to_owned(), Passed))
    }
}
