//! A format of the user's own, as one regular expression for each status.

use std::borrow::Cow;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::TestStatus::{self, Failed, Passed, Skipped};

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
            let why = error.to_string();
            format!(
                "{text:?} is not a regular expression: {}",
                why.rsplit("error: ").next().unwrap_or_default()
            )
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

impl Patterns {
    /// A failure is looked for first, since `ok (.+)` also finds `not ok`.
    pub fn test<'a>(&self, line: &'a str) -> Option<(Cow<'a, str>, TestStatus)> {
        let patterns = [
            (Some(&self.failed), Failed),
            (self.skipped.as_ref(), Skipped),
            (Some(&self.passed), Passed),
        ];
        patterns.into_iter().find_map(|(pattern, status)| {
            let groups = pattern?.0.captures(line)?;
            let name = Vec::from_iter(groups.iter().skip(1).flatten().map(|part| part.as_str().trim())).join(" ");
            (!name.trim().is_empty()).then(|| (name.into(), status))
        })
    }
}
