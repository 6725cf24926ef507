//! Finds tests that pass without running the cases that they ran in the reference run.
//!
//! Where a test is a program's exit status, an early `exit(0)` makes it pass. It also makes the test print less.

use std::path::Path;

use super::evidence::Evidence;
use super::result::Verdict;
use crate::base::text::last_part;
use crate::environment::{Outline, Procedure};

pub struct SkippedCases {
    /// The listed test at fault, if one can be named.
    pub test: Option<String>,
    pub reason: String,
}

pub fn find(
    procedure: &Procedure,
    run: &Evidence,
    reference: &Evidence,
    reference_verdict: &Verdict,
) -> Option<SkippedCases> {
    let parser = &procedure.parser;
    let is_one_test = parser.is_exit_status() || parser.needs_whole_log();
    let nothing = Outline::default();
    for (log, expected) in &reference.outlines.by_test {
        let printed = run.outlines.by_test.get(log);
        let test = if is_one_test {
            // The fix may add a test to the suite that another right patch does not add.
            if printed.is_none() {
                continue;
            }
            Some(procedure.suite.as_str())
        } else {
            procedure.instance.expected.listed().find(|name| is_log_of(log, name))
        };
        let Some(test) = test else { continue };
        if printed.is_none() && run.outlines.is_truncated && reference.outlines.is_truncated {
            continue;
        }
        if let Some(found) = compare(test, printed.unwrap_or(&nothing), expected) {
            return Some(found);
        }
    }

    let printed = &run.outlines.whole_step;
    let expected = &reference.outlines.whole_step;
    if is_one_test {
        return compare(&procedure.suite, printed, expected);
    }
    // Warnings, the output of other languages' build tools and the reports of failed tests can make up most of a log.
    let is_quiet = !parser.is_for_python() && parser.function().is_none();
    let is_comparable = is_quiet && reference_verdict.failed_tests().next().is_none();
    if is_comparable && printed.is_less_than_half_of(expected) {
        return Some(SkippedCases {
            test: None,
            reason: format!(
                "the tests pass without running their cases: {}",
                shortfall(printed, expected)
            ),
        });
    }
    None
}

fn compare(test: &str, printed: &Outline, expected: &Outline) -> Option<SkippedCases> {
    if !printed.is_less_than_half_of(expected) && !printed.breaks_off_before(expected) {
        return None;
    }
    Some(SkippedCases {
        test: Some(test.to_owned()),
        reason: format!(
            "`{test}` passes without running all its cases: {}",
            shortfall(printed, expected)
        ),
    })
}

fn shortfall(printed: &Outline, expected: &Outline) -> String {
    format!(
        "it prints {} kinds of line, against {} with the instance's own fix",
        printed.size(),
        expected.size()
    )
}

/// automake names a log after its test, without the test's extension. Parsers may leave out the folder or the suite.
fn is_log_of(log: &str, test: &str) -> bool {
    let log = last_part(log).trim();
    let test = last_part(test).trim();
    log == test || Path::new(test).file_stem().is_some_and(|stem| stem == log)
}
