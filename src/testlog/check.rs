//! Check, under `CK_VERBOSITY=verbose`: `calc.c:12:P:Core:test_add:0: Passed`.

use std::sync::LazyLock;

use regex::Regex;

use super::TestStatus::{self, Failed, Passed};

/// The file and line are those of the last assertion reached, so they stay out of the name. A loop's index is kept.
pub fn test(line: &str) -> Option<(&str, TestStatus)> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[^\s:]+:-?[0-9]+:([PFE]):([^:]*:[^:\s]+:-?[0-9]+):").unwrap());
    let (_, [letter, name]) = RESULT.captures(line)?.extract();
    Some((
        name.strip_suffix(":0").unwrap_or(name),
        if letter == "P" { Passed } else { Failed },
    ))
}
