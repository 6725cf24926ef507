//! Django's runner, `test_add (math.tests.Sums) ... ok`, as SWE-bench reads it. A docstring can stand for the name.

use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed, Skipped};
use super::python::{SPACE, strip, words};

/// This test's own output hides its result, so it passes if it is mentioned.
const ALWAYS_PASSES: &str = "--version is equivalent to version";
/// One instance's log has a migration's words before a test's.
const MIGRATION: &str = "Applying sites.0002_alter_domain_unique...";
/// What the runner may print between a test's name and its `ok`.
const INTERRUPTIONS: [&str; 3] = [
    r"Testing against Django installed in (?s:.*?) silenced\)\.",
    r"Internal Server Error: /.*/",
    r"System check identified no issues \(0 silenced\)",
];

pub fn tests(text: &str) -> Vec<(&str, TestStatus)> {
    let (mut reports, mut last_begun) = (Vec::new(), None);
    for mut line in text.split('\n').map(strip) {
        let mut report = |name: Option<_>, status| reports.extend(name.map(|name| (name, status)));
        report(line.contains(ALWAYS_PASSES).then_some(ALWAYS_PASSES), Passed);
        last_begun = before(line, " ... ").or(last_begun);
        if let Some(ending) = [" ... ok", " ... OK", " ...  OK"]
            .into_iter()
            .find(|ending| line.ends_with(ending))
        {
            line = line
                .strip_prefix(MIGRATION)
                .filter(|rest| rest.starts_with("test_no_migrations"))
                .unwrap_or(line);
            report(line.strip_suffix(ending), Passed);
        }
        report(before(line, " ... skipped"), Skipped);
        for (ending, heading) in [(" ... FAIL", "FAIL:"), (" ... ERROR", "ERROR:")] {
            report(before(line, ending).filter(|_| line.ends_with(ending)), Failed);
            report(words(line).nth(1).filter(|_| line.starts_with(heading)), Failed);
        }
        report(last_begun.filter(|_| line.starts_with("ok")), Passed);
    }
    reports.extend(interrupted(text).map(|name| (name, Passed)));
    reports
}

fn before<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    line.split_once(mark).map(|(name, _)| name)
}

fn interrupted(text: &str) -> impl Iterator<Item = &str> {
    static PASSES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        INTERRUPTIONS.map(|words| Regex::new(&format!(r"(?m)^(.*?){SPACE}\.{{3}}{SPACE}{words}\nok$")).unwrap())
    });
    PASSES
        .iter()
        .flat_map(move |pass| pass.captures_iter(text))
        .map(|found| found.extract::<1>().1[0])
}
