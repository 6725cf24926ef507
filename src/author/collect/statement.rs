//! What a row says about its problem, from issues or from its commits' messages.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::message;
use crate::source::Commit;

/// The last second that RFC 3339 can write.
const MAX_TIMESTAMP: u64 = 253_402_300_799;

#[derive(Serialize)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
}

/// A comment on an issue. The aliases are the names that `gh` prints.
#[derive(Serialize, Deserialize)]
pub struct Comment {
    body: Option<String>,
    #[serde(alias = "createdAt")]
    created_at: String,
    #[serde(alias = "updatedAt")]
    updated_at: Option<String>,
    /// Whether it was edited at a time that is not given.
    #[serde(default, alias = "includesCreatedEdit")]
    is_edited: bool,
}

impl Comment {
    /// Returns the text of the comments that were last edited before `time`. A later one may give the fix away.
    pub fn text_before(comments: &[Self], time: SystemTime) -> String {
        let is_early = |comment: &&Self| {
            let mut dates = comment.updated_at.iter().chain([&comment.created_at]);
            !comment.is_edited && dates.all(|date| humantime::parse_rfc3339(date).is_ok_and(|date| date < time))
        };
        let bodies = comments.iter().filter(is_early).filter_map(|it| it.body.as_ref());
        bodies.map(|body| format!("{body}\n")).collect()
    }
}

/// Returns when a commit was written.
pub fn time_of(commit: &Commit) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(commit.time.min(MAX_TIMESTAMP))
}

#[derive(Serialize)]
pub struct Statement {
    pub problem_statement: String,
    statement_source: &'static str,
    hints_text: String,
    issue_numbers: Vec<String>,
    created_at: String,
    // Multi-SWE-bench's format needs the remaining fields.
    title: String,
    body: String,
    resolved_issues: Vec<Issue>,
}

impl Statement {
    /// Makes a statement from the issues that a pull request closed. The last three arguments are the pull request's.
    pub fn of_issues(issues: Vec<Issue>, hints: String, title: &str, body: String, created_at: &str) -> Self {
        Self {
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
        }
    }

    /// Makes a statement from a change's commits, the oldest first. `closed_issues` are those that they close.
    pub fn of_commits(commits: &[&Commit], closed_issues: &[u64]) -> Self {
        let last = commits.last().expect("a change has a commit");
        // A merge usually has the pull request's title, which says less about the fix than its commits do.
        let mut text = message::cleaned(&last.message);
        if last.parents.len() == 1 || text.is_empty() {
            let mut messages = Vec::from_iter(commits.iter().map(|commit| message::cleaned(&commit.message)));
            messages.retain(|message| !message.is_empty());
            text = messages.join("\n\n");
        }
        let (title, body) = text.split_once('\n').unwrap_or((&text, ""));
        Self {
            problem_statement: format!("{text}\n"),
            statement_source: "commit_message",
            hints_text: String::new(),
            issue_numbers: closed_issues.iter().map(u64::to_string).collect(),
            created_at: humantime::format_rfc3339_seconds(time_of(last)).to_string(),
            title: title.trim().to_owned(),
            body: body.trim().to_owned(),
            resolved_issues: Vec::new(),
        }
    }

    /// Puts the issues that the change closed in the place of its commits' messages.
    pub fn with_issues(self, issues: Vec<Issue>, hints: String) -> Self {
        Self::of_issues(issues, hints, &self.title, self.body, &self.created_at)
    }
}

/// Finds phrases such as "Fixes #7" that make GitHub close an issue of one repository.
pub struct ClosingKeywords(Regex);

impl ClosingKeywords {
    pub fn new(repo: &str) -> Self {
        let repo = regex::escape(repo);
        let keyword = r"(?i-u)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?::\s*|\s+)";
        let issue = format!(r"(?u)(?:(?:{repo})?#|gh-|https?://[^/\s]+/{repo}/issues/)([0-9]+)\b");
        Self(Regex::new(&format!("{keyword}{issue}")).unwrap())
    }

    /// Returns the numbers of the issues that `texts` close, each once, in the order in which they are mentioned.
    pub fn closed_issues<'t>(&self, texts: impl IntoIterator<Item = &'t String>) -> Vec<u64> {
        // Templates for pull requests often have an example such as "Fixes #123" in a comment.
        static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)<!--.*?(?:-->|\z)").unwrap());
        let mut numbers = Vec::new();
        let mut seen = HashSet::new();
        for text in texts {
            for groups in self.0.captures_iter(&COMMENT.replace_all(text, " ")) {
                if let Ok(number) = groups[1].parse::<u64>()
                    && seen.insert(number)
                {
                    numbers.push(number);
                }
            }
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
            super::ClosingKeywords::new("a/b.c").closed_issues([&text.to_owned()]),
            [1, 2, 3, 4, 11]
        );
    }
}
