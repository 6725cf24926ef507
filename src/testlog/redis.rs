//! The Tcl suite of redis and valkey: `[ok]: GETRANGE fuzzing (61 ms)`.

use super::TestStatus::{self, Failed, Passed, Skipped};

/// Drops a final `(12 ms)`, for any of `units`.
fn without_time<'a>(name: &'a str, units: &[&str]) -> &'a str {
    let bracketed = name.strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
    let spaced = bracketed.and_then(|(before, time)| Some((before.strip_suffix(char::is_whitespace)?, time)));
    let timed = spaced.filter(|(before, time)| {
        let unit = time.trim_start_matches(|c: char| c.is_ascii_digit());
        !before.is_empty() && unit.len() < time.len() && units.contains(&unit.trim_start())
    });
    timed.map_or(name, |(before, _)| before)
}

/// Drops a final ` in <file>`.
fn without_file(name: &str, is_file: impl Fn(&str) -> bool) -> &str {
    let placed = name
        .rsplit_once(char::is_whitespace)
        .filter(|(_, file)| !file.is_empty() && is_file(file));
    let before = placed.and_then(|(before, _)| before.trim_end().strip_suffix("in")?.strip_suffix(char::is_whitespace));
    before.map_or(name, str::trim_end)
}

/// A time in `seconds` stays in the name, as it does in the published lists.
pub fn swe_bench(line: &str) -> Option<(&str, TestStatus)> {
    let (word, name) = line.strip_prefix('[')?.split_once("]:")?;
    let name = without_time(name.strip_prefix(char::is_whitespace)?, &["ms", "s"]);
    match word {
        "ok" => Some((name, Passed)),
        "err" => Some((without_file(name, |_| true), Failed)),
        "skip" | "ignore" => Some((name, Skipped)),
        _ => None,
    }
}

/// A result may stand anywhere in a line, and a skipped test goes unseen.
pub fn swe_bench_c(line: &str) -> Option<(&str, TestStatus)> {
    let marks = [("[ok]:", Passed), ("[err]:", Failed)].into_iter();
    let (end, status) = marks
        .filter_map(|(mark, status)| Some((line.find(mark)? + mark.len(), status)))
        .min_by_key(|(end, _)| *end)?;
    let name = without_time(line[end..].trim_start(), &["ms", "seconds"]);
    Some((
        without_file(name, |file| file.starts_with("tests/") && file.ends_with(".tcl")),
        status,
    ))
    .filter(|(name, _)| !name.is_empty())
}

/// A name is cut at its first parenthesis, and a failed one keeps its file.
pub fn multi_swe_bench(line: &str) -> Option<(&str, TestStatus)> {
    let (word, name) = line.strip_prefix('[')?.split_once("]: ")?;
    let status = match word {
        "ok" => Passed,
        "err" | "exception" => Failed,
        "ignore" => Skipped,
        _ => return None,
    };
    Some((
        name.split_once(" (")
            .filter(|_| name.ends_with(')'))
            .map_or(name, |(before, _)| before),
        status,
    ))
}
