//! What GitHub knows of a pull request: where it landed, and the issues that it closed.

use std::collections::HashMap;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::funnel::{Filter, Filtered};
use super::github::GitHub;
use super::landed::{self, Landed};
use super::statement::{ClosingKeywords, Comment, Issue, Statement};
use crate::source::History;

#[derive(Serialize, Deserialize)]
pub struct Pull {
    pub number: u64,
    title: String,
    body: Option<String>,
    created_at: String,
    merged_at: Option<String>,
    merge_commit_sha: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct PullCommit {
    commit: CommitDetails,
}

#[derive(Serialize, Deserialize)]
struct CommitDetails {
    message: String,
    author: Option<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    date: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct IssueOrPull {
    title: String,
    body: Option<String>,
    comments: Option<u64>,
    pull_request: Option<serde_json::Value>,
}

pub struct Pulls<'a> {
    pub github: GitHub,
    history: &'a History,
    keywords: &'a ClosingKeywords,
    /// For each pull request's number, the position of the oldest commit whose message says that it merged it.
    merge_commits: HashMap<u64, usize>,
}

impl<'a> Pulls<'a> {
    pub fn new(github: GitHub, history: &'a History, keywords: &'a ClosingKeywords) -> Self {
        let mut merge_commits = HashMap::new();
        for (position, commit) in history.commits.iter().enumerate() {
            if let Some(number) = landed::pull_number(commit) {
                merge_commits.entry(number).or_insert(position);
            }
        }
        Self {
            github,
            history,
            keywords,
            merge_commits,
        }
    }

    fn commits(&mut self, pull: &Pull) -> Result<Vec<CommitDetails>> {
        let commits: Vec<PullCommit> = self.github.list(&format!("pulls/{}/commits", pull.number))?;
        Ok(commits.into_iter().map(|listed| listed.commit).collect())
    }

    /// Finds the commits before and after `pull` in the clone.
    pub fn find_in_history(&mut self, pull: &Pull) -> Result<Filtered<Landed>> {
        let history = self.history;
        if pull.merged_at.is_none() {
            return Ok(Err(Filter::NotMerged));
        }
        // For an old pull request, GitHub names a trial merge that is on no branch.
        let named = pull.merge_commit_sha.as_deref().and_then(|id| history.position(id));
        let Some(head) = named.or_else(|| self.merge_commits.get(&pull.number).copied()) else {
            return Ok(Err(Filter::NotInHistory));
        };
        let commit = &history.commits[head];
        let may_be_rebased = commit.parents.len() == 1 && landed::pull_number(commit) != Some(pull.number);
        let commit_count = if may_be_rebased {
            self.count_rebased_commits(pull, head)?.max(1)
        } else {
            1
        };
        let Some(base) = history.main_line(head).nth(commit_count) else {
            return Ok(Err(Filter::NoParent));
        };
        let number = Some(pull.number);
        Ok(Ok(Landed { base, head, number }))
    }

    /// Counts the commits up to `head` that came from `pull`.
    ///
    /// GitHub names only the last commit of a rebase, so the others are recognised by their subjects.
    fn count_rebased_commits(&mut self, pull: &Pull, head: usize) -> Result<usize> {
        let commits = self.commits(pull)?;
        let mut subjects = Vec::from_iter(commits.iter().map(|commit| subject(&commit.message)));
        for position in self.history.main_line(head) {
            let wanted = self.history.commits[position].subject();
            let Some(index) = subjects.iter().position(|subject| *subject == wanted) else {
                break;
            };
            subjects.swap_remove(index);
        }
        Ok(commits.len() - subjects.len())
    }

    /// Makes a statement from the issues that `pull` closed.
    pub fn statement(&mut self, pull: &Pull) -> Result<Filtered<Statement>> {
        let commits = self.commits(pull)?;
        let body = pull.body.clone().unwrap_or_default();
        let messages = commits.iter().map(|commit| &commit.message);
        let texts = [&pull.title, &body].into_iter().chain(messages);
        let work_began = start_of_work(pull, &commits);
        let mut issues = Vec::new();
        let mut hints = String::new();
        for number in self.keywords.closed_issues(texts) {
            let Some(issue) = self.issue(number)? else {
                continue;
            };
            if issue.comments != Some(0) {
                hints += &self.comments_before(number, work_began)?;
            }
            issues.push(Issue {
                number,
                title: issue.title,
                body: issue.body.unwrap_or_default(),
            });
        }
        if issues.is_empty() {
            return Ok(Err(Filter::NoIssue));
        }
        Ok(Ok(Statement::of_issues(
            issues,
            hints,
            &pull.title,
            body,
            &pull.created_at,
        )))
    }

    /// Returns the issue with this number, unless there is none or the number is a pull request's.
    fn issue(&mut self, number: u64) -> Result<Option<IssueOrPull>> {
        let url = self.github.url(&format!("issues/{number}"), None);
        let found = self.github.page::<IssueOrPull>(&url)?.map(|page| page.body);
        Ok(found.filter(|issue| issue.pull_request.is_none()))
    }

    /// Returns the text of an issue's comments from before `time`.
    fn comments_before(&mut self, issue: u64, time: SystemTime) -> Result<String> {
        let comments: Vec<Comment> = self.github.list(&format!("issues/{issue}/comments"))?;
        Ok(Comment::text_before(&comments, time))
    }
}

fn subject(message: &str) -> &str {
    message.lines().next().unwrap_or_default().trim()
}

/// Returns when the pull request or its first commit was made. If no date can be read, it is before every comment.
fn start_of_work(pull: &Pull, commits: &[CommitDetails]) -> SystemTime {
    commits
        .iter()
        .filter_map(|commit| commit.author.as_ref()?.date.as_ref())
        .chain([&pull.created_at])
        .filter_map(|date| humantime::parse_rfc3339(date).ok())
        .min()
        .unwrap_or(SystemTime::UNIX_EPOCH)
}
