//! The Tcl suite of redis and valkey: `[ok]: GETRANGE fuzzing (61 ms)`.

use std::sync::LazyLock;

use crate::testlog::glued::Edges;
use crate::testlog::report::Report;
use crate::testlog::report::TestStatus::{Failed, Passed, Skipped};

pub static EDGES: LazyLock<Edges> = LazyLock::new(|| {
    Edges::starting_at(r"\[(?:ok|err|skip|ignore|exception)\]: ")
        .ending_at(r" \(\d+ (?:ms|seconds)\)| in tests/[\w/-]+\.tcl")
        .even_after_a_space()
});

/// Reads a line as SWE-bench does. A time in `seconds` stays in the name, as it does in the published lists.
pub fn read_swe_bench(line: &str) -> Option<Report<'_>> {
    let (word, name) = line.strip_prefix('[')?.split_once("]:")?;
    let name = name.strip_prefix(char::is_whitespace)?;
    let name = before_time(name, &["ms", "s"]).unwrap_or(name);
    match word {
        "ok" => Some(Report::new(name, Passed)),
        "err" => Some(Report::new(before_file(name, |_| true).unwrap_or(name), Failed)),
        "skip" | "ignore" => Some(Report::new(name, Skipped)),
        _ => None,
    }
}

/// Reads a line as SWE-bench-C does: a result may stand anywhere in it, and a skipped test goes unseen.
pub fn read_swe_bench_c(line: &str) -> Option<Report<'_>> {
    let (mark_end, status) = [("[ok]:", Passed), ("[err]:", Failed)]
        .into_iter()
        .filter_map(|(mark, status)| Some((line.find(mark)? + mark.len(), status)))
        .min_by_key(|(mark_end, _)| *mark_end)?;
    let name = line[mark_end..].trim_start();
    let name = before_time(name, &["ms", "seconds"]).unwrap_or(name);
    let name = before_file(name, |file| file.starts_with("tests/") && file.ends_with(".tcl")).unwrap_or(name);
    if name.is_empty() {
        return None;
    }
    Some(Report::new(name, status))
}

/// Reads a line as Multi-SWE-bench does: a name is cut at its first parenthesis, and a failed one keeps its file.
pub fn read_multi_swe_bench(line: &str) -> Option<Report<'_>> {
    let (word, rest) = line.strip_prefix('[')?.split_once("]: ")?;
    let status = match word {
        "ok" => Passed,
        "err" | "exception" => Failed,
        "ignore" => Skipped,
        _ => return None,
    };
    let name = match rest.split_once(" (") {
        Some((before, _)) if rest.ends_with(')') => before,
        _ => rest,
    };
    Some(Report::new(name, status))
}

/// Removes the file that [`read_multi_swe_bench`] leaves in the name of a failed test.
pub fn without_test_file(name: &str) -> &str {
    name.rsplit_once(" in tests/").map_or(name, |(before, _)| before)
}

/// Returns what stands before a final ` (12 ms)`, for any of `units`.
fn before_time<'a>(name: &'a str, units: &[&str]) -> Option<&'a str> {
    let (before, time) = name.strip_suffix(')')?.rsplit_once('(')?;
    let before = before.strip_suffix(char::is_whitespace)?;
    let unit = time.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_digits = unit.len() < time.len();
    if before.is_empty() || !has_digits || !units.contains(&unit.trim_start()) {
        return None;
    }
    Some(before)
}

/// Returns what stands before a final ` in FILE`.
fn before_file(name: &str, is_file: impl Fn(&str) -> bool) -> Option<&str> {
    let (before, file) = name.rsplit_once(char::is_whitespace)?;
    if file.is_empty() || !is_file(file) {
        return None;
    }
    let before = before
        .trim_end()
        .strip_suffix("in")?
        .strip_suffix(char::is_whitespace)?;
    Some(before.trim_end())
}
