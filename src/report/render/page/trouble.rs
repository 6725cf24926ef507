//! Finds the lines of a log that say what went wrong.
//!
//! What counts depends on the outcome: the tests of a resolved patch may print any error, and it means nothing.

use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

use crate::benchmark::Outcome;

/// Only this many failed tests are looked for by name.
const MAX_NAMES: usize = 30;

const APPLY_ERRORS: [&str; 2] = [r"^(error|fatal|patch): ", r"^Hunk #\d+ FAILED"];
/// A compiler's message begins with a place or a program, unlike a line of source that holds the word.
const BUILD_ERRORS: [&str; 4] = [
    r"^\S+: (fatal )?(error|ERROR)(\[\w+\])?: ",
    r"^(error(\[\w+\])?:|ERROR:|FAILED:|CMake Error)",
    r": (undefined reference to|multiple definition of) ",
    r"^g?make(\[\d+\])?: \*\*\* ",
];
const TEST_FAILURES: [&str; 8] = [
    r"^\s*(--- )?(FAIL|ERROR|XPASS|not ok)\b",
    r"\bFAILED\b",
    r"^(\*\*\* )?\[(err|exception)\]",
    r"\*\*\* (Expected|Insufficient|Superfluous|Test program|Erroneous)",
    r"\*\*\*(Failed|Exception|Timeout)",
    r": Failure$|^E   ",
    r"Assertion .* failed|ERROR: \w+Sanitizer",
    r"' panicked at ",
];

static OF_APPLYING: LazyLock<Regex> = LazyLock::new(|| any_of(&APPLY_ERRORS));
static OF_BUILDING: LazyLock<Regex> = LazyLock::new(|| any_of(&BUILD_ERRORS));
// Test steps compile too.
static OF_TESTING: LazyLock<Regex> = LazyLock::new(|| any_of(&[&BUILD_ERRORS[..], &TEST_FAILURES].concat()));
static FAILURE_WORD: LazyLock<Regex> = LazyLock::new(|| any_of(&[r"(?i)\b(fail|failed|err|error|not ok)\b"]));

fn any_of(patterns: &[&str]) -> Regex {
    // Word boundaries are much slower if they have to know Unicode.
    let pattern = patterns.join("|").replace(r"\b", r"(?-u:\b)");
    Regex::new(&pattern).expect("the patterns are valid")
}

#[derive(Default)]
pub struct Troubles {
    /// The numbers of the lines, from 0.
    pub lines: Vec<usize>,
    /// The line to show first. Without one, the log's end is shown.
    pub focus: Option<usize>,
}

impl Troubles {
    /// Looks in the `log` of a result with this `outcome`. A failure of one of `failed_tests` is preferred as the focus.
    pub fn find(log: &str, outcome: Outcome, failed_tests: &[Rc<str>]) -> Self {
        let pattern: &Regex = match outcome {
            Outcome::Resolved | Outcome::EmptyPatch => return Self::default(),
            Outcome::PatchFailed => &OF_APPLYING,
            Outcome::BuildFailed => &OF_BUILDING,
            _ => &OF_TESTING,
        };
        let names = &failed_tests[..failed_tests.len().min(MAX_NAMES)];
        let mut troubles = Self::default();
        for (number, line) in log.lines().enumerate() {
            let is_named_failure = !names.is_empty() && names_a_failure(line, names);
            if is_named_failure {
                troubles.focus.get_or_insert(number);
            }
            if is_named_failure || pattern.is_match(line) {
                troubles.lines.push(number);
            }
        }
        // Where a limit ended the job, its last words matter most.
        let was_stopped = matches!(
            outcome,
            Outcome::Timeout | Outcome::OutOfMemory | Outcome::LimitExceeded
        );
        troubles.focus = match was_stopped {
            true => None,
            false => troubles.focus.or(troubles.lines.first().copied()),
        };
        troubles
    }
}

/// A build may name a test long before it fails, so the line must also hold a word like "fail", outside the name.
fn names_a_failure(line: &str, names: &[Rc<str>]) -> bool {
    let has_word_beside = |name: &Rc<str>| {
        line.split_once(&**name)
            .is_some_and(|(before, after)| FAILURE_WORD.is_match(before) || FAILURE_WORD.is_match(after))
    };
    FAILURE_WORD.is_match(line) && names.iter().any(has_word_beside)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "cc -Werror -o parses_error parses_error.c\n\
                       /* returns: error code */\n\
                       a.c:3:1: error: expected `;`\n\
                       FAIL: known\n\
                       Test parses_error ... Failed\n\
                       # FAIL: 2\n";

    #[test]
    fn the_outcome_decides_which_lines_are_trouble() {
        for (outcome, lines, focus) in [
            (Outcome::Resolved, &[][..], None),
            (Outcome::TestsFailed, &[2, 3, 4], Some(4)),
            (Outcome::Timeout, &[2, 3, 4], None),
        ] {
            let found = Troubles::find(LOG, outcome, &["parses_error".into()]);
            assert_eq!((&found.lines[..], found.focus), (lines, focus), "{outcome}");
        }
        assert_eq!(Troubles::find(LOG, Outcome::BuildFailed, &[]).lines, [2]);
    }
}
