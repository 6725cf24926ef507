//! What a row says about its problem, from issues or from a commit's message.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use regex::Regex;
use serde::Serialize;

use crate::source::Commit;

/// The last second that RFC 3339 can write.
const END_OF_TIME: u64 = 253_402_300_799;

#[derive(Serialize)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
}

#[derive(Serialize)]
pub struct Statement {
    pub problem_statement: String,
    statement_source: &'static str,
    hints_text: String,
    issue_numbers: Vec<String>,
    created_at: String,
    /// These three are Multi-SWE-bench's.
    title: String,
    body: String,
    resolved_issues: Vec<Issue>,
}

impl Statement {
    /// `None` without any.
    pub fn of_issues(issues: Vec<Issue>, hints: String, title: &str, body: String, created_at: &str) -> Option<Self> {
        (!issues.is_empty()).then(|| Self {
            problem_statement: issues
                .iter()
                .map(|issue| format!("{}\n{}\n", issue.title, issue.body))
                .collect(),
            statement_source: "issue",
            hints_text: hints,
            issue_numbers: issues.iter().map(|issue| issue.number.to_string()).collect(),
            created_at: created_at.to_owned(),
            title: title.to_owned(),
            body,
            resolved_issues: issues,
        })
    }

    pub fn of_commit(commit: &Commit, closings: &Closings) -> Self {
        let (title, body) = commit.message.split_once('\n').unwrap_or((&commit.message, ""));
        let time = UNIX_EPOCH + Duration::from_secs(commit.time.min(END_OF_TIME));
        Self {
            problem_statement: format!("{}\n", commit.message),
            statement_source: "commit_message",
            hints_text: String::new(),
            issue_numbers: closings
                .in_texts([&commit.message])
                .iter()
                .map(u64::to_string)
                .collect(),
            created_at: humantime::format_rfc3339_seconds(time).to_string(),
            title: title.trim().to_owned(),
            body: body.trim().to_owned(),
            resolved_issues: Vec::new(),
        }
    }
}

/// Finds GitHub's closing keywords, where they point at an issue of one repository.
pub struct Closings(Regex);

impl Closings {
    pub fn of(repo: &str) -> Self {
        let repo = regex::escape(repo);
        let issue = format!(r"(?:(?:{repo})?#|gh-|https?://[^/\s]+/{repo}/issues/)([0-9]+)\b");
        Self(
            Regex::new(&format!(
                r"(?i-u)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?::\s*|\s+)(?u){issue}"
            ))
            .unwrap(),
        )
    }

    /// Each once, in the order of mention. A template's comment is no mention.
    pub fn in_texts<'t>(&self, texts: impl IntoIterator<Item = &'t String>) -> Vec<u64> {
        static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)<!--.*?(?:-->|\z)").unwrap());
        let (mut numbers, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for text in texts.into_iter().map(|text| COMMENT.replace_all(text, " ")) {
            let found = self
                .0
                .captures_iter(&text)
                .filter_map(|found| found[1].parse::<u64>().ok());
            numbers.extend(found.filter(|&number| seen.insert(number)));
        }
        numbers
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_closing_keyword_for_this_repository_counts() {
        let text = "Fixes #1, CLOSES: #2, resolved A/b.c#3; fix https://forge.test/a/b.c/issues/4 and fixes #1.\n\
            See #5. Prefixes #6. Fixes x/y#7, fixes a/bxc#8. <!-- fixes #9 --> Fixed #10x, fixed GH-11";
        assert_eq!(
            super::Closings::of("a/b.c").in_texts([&text.to_owned()]),
            [1, 2, 3, 4, 11]
        );
    }
}
