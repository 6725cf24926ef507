//! Unity: `test/calc.c:12:test_add:PASS`, and its fixtures under `-v`: `TEST(calc, add) PASS`.

use std::sync::LazyLock;

use regex::Regex;

use super::Report;
use super::TestStatus::{Failed, Passed, Skipped};

/// A fixture's test is named before it runs, so what it prints stands between its name and its result.
pub fn tests<'a>(lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Report<'a>> {
    static FIXTURE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:\S+:[0-9]+:)?(?:IGNORE_)?(TEST\(\w+, \w+\))").unwrap());
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r":(FAIL|IGNORE)\b|^(IGNORE)_TEST|(?:^|[ :])(PASS)(?: \(.*\))?$").unwrap());
    static PLAIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([^\s/:]+):[0-9]+:(\w+(?:\([^:]*\))?):(PASS|FAIL|IGNORE)\b").unwrap());
    let mut open = None;
    lines.filter_map(move |line| {
        let begun = FIXTURE.captures(line).map(|found| found.extract::<1>().1[0]);
        let (name, word) = match PLAIN
            .captures(line)
            .filter(|_| begun.is_none())
            .map(|found| found.extract().1)
        {
            Some([file, name, word]) if !name.starts_with("TEST(") => (format!("{file}:{name}").into(), word),
            _ => {
                open = Some(begun.or(open)?);
                let (_, [word]) = RESULT.captures(line)?.extract();
                (open.take()?.into(), word)
            }
        };
        let status = match word {
            "PASS" => Passed,
            "FAIL" => Failed,
            _ => Skipped,
        };
        Some((name, status))
    })
}
