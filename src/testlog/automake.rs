//! Automake's harness: `PASS: tests/jqtest`.

use super::TestStatus::{self, Failed, Passed, Skipped};

fn one_word(text: &str) -> Option<&str> {
    Some(text).filter(|word| !word.is_empty() && !word.contains(char::is_whitespace))
}

/// As SWE-bench-C reads it, where an expected failure is a success.
pub fn every_status(line: &str) -> Option<(&str, TestStatus)> {
    let (word, name) = line.split_once(':')?;
    let status = match word {
        "PASS" | "XFAIL" => Passed,
        "FAIL" | "XPASS" | "ERROR" => Failed,
        "SKIP" => Skipped,
        _ => return None,
    };
    Some((one_word(name.trim_start())?, status))
}

/// A name may hold spaces, and a skipped test goes unseen.
pub fn swe_bench(line: &str) -> Option<(&str, TestStatus)> {
    let (word, name) = line.split_once(':')?;
    let status = match word {
        "PASS" => Passed,
        "FAIL" => Failed,
        _ => return None,
    };
    Some((name.strip_prefix(char::is_whitespace)?, status))
}

pub fn multi_swe_bench(line: &str) -> Option<(&str, TestStatus)> {
    let (word, name) = line.split_once(": ")?;
    every_status(line).filter(|_| matches!(word, "PASS" | "FAIL" | "SKIP") && one_word(name).is_some())
}
