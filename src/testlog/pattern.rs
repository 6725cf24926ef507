//! A format of the user's own, as one regular expression for each status.

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::report::Report;
use super::report::TestStatus::{Failed, Passed, Skipped};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patterns {
    passed: Pattern,
    failed: Pattern,
    skipped: Option<Pattern>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let regex = Regex::new(&text).map_err(|error| {
            // The message draws the pattern over several lines, and ends with the reason.
            let message = error.to_string();
            let reason = message.rsplit("error: ").next().unwrap_or_default();
            format!("{text:?} is not a regular expression: {reason}")
        })?;
        if regex.captures_len() < 2 {
            return Err(format!(
                "{text:?} captures no name; put the test's name in parentheses, as in '^ok (.+)'"
            ));
        }
        Ok(Self(regex))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Pattern {
    /// Returns the groups that `line` matches, joined by spaces.
    fn name_in(&self, line: &str) -> Option<String> {
        let groups = self.0.captures(line)?;
        let parts: Vec<&str> = groups
            .iter()
            .skip(1)
            .flatten()
            .map(|part| part.as_str().trim())
            .collect();
        if parts.iter().all(|part| part.is_empty()) {
            return None;
        }
        Some(parts.join(" "))
    }
}

impl Patterns {
    /// Reads one line. A failure is looked for first, since `ok (.+)` also finds `not ok`.
    pub(super) fn read(&self, line: &str) -> Option<Report<'static>> {
        let find = |pattern: &Pattern, status| Some(Report::new(pattern.name_in(line)?, status));
        find(&self.failed, Failed)
            .or_else(|| find(self.skipped.as_ref()?, Skipped))
            .or_else(|| find(&self.passed, Passed))
    }
}
