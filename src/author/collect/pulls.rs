//! What GitHub knows of a pull request: where it landed, and the issues that it closed.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::funnel::Filter;
use super::github::GitHub;
use super::landed::{self, Landed};
use super::statement::{Closings, Issue, Statement};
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

#[derive(Serialize, Deserialize)]
struct Comment {
    body: Option<String>,
    created_at: String,
    updated_at: Option<String>,
}

pub struct Pulls<'a> {
    pub github: GitHub,
    history: &'a History,
    closings: &'a Closings,
    /// The oldest commit that says that it merged each number.
    merges: HashMap<u64, usize>,
}

impl<'a> Pulls<'a> {
    pub fn new(github: GitHub, history: &'a History, closings: &'a Closings) -> Self {
        let commits = history.commits.iter().enumerate().rev();
        let merges = commits
            .filter_map(|(at, commit)| Some((landed::pull_number(commit)?, at)))
            .collect();
        Self {
            github,
            history,
            closings,
            merges,
        }
    }

    fn commits(&mut self, pull: &Pull) -> Result<Vec<CommitDetails>> {
        let commits: Vec<PullCommit> = self.github.list(&format!("pulls/{}/commits", pull.number))?;
        Ok(commits.into_iter().map(|it| it.commit).collect())
    }

    pub fn landed(&mut self, pull: &Pull) -> Result<Result<Landed, Filter>> {
        let history = self.history;
        if pull.merged_at.is_none() {
            return Ok(Err(Filter::NotMerged));
        }
        // For an old pull request, GitHub names a trial merge that is on no branch.
        let named = pull.merge_commit_sha.as_deref().and_then(|id| history.position(id));
        let Some(result) = named.or_else(|| self.merges.get(&pull.number).copied()) else {
            return Ok(Err(Filter::NotInHistory));
        };
        let (commit, mut length) = (&history.commits[result], 1);
        if commit.parents.len() == 1 && landed::pull_number(commit) != Some(pull.number) {
            // A rebase keeps each commit's message, and GitHub names only the last.
            let theirs = self.commits(pull)?;
            let subject = |message: &str| message.lines().next().unwrap_or_default().trim().to_owned();
            let mut subjects: Vec<String> = theirs.iter().map(|it| subject(&it.message)).collect();
            let is_theirs = |&at: &usize| {
                let own = subject(&history.commits[at].message);
                subjects
                    .iter()
                    .position(|it| *it == own)
                    .map(|found| subjects.swap_remove(found))
                    .is_some()
            };
            length = history.main_line(result).take_while(is_theirs).count().max(1);
        }
        let base = history.main_line(result).nth(length);
        Ok(base
            .map(|base| Landed {
                base,
                result,
                number: Some(pull.number),
            })
            .ok_or(Filter::NoParent))
    }

    pub fn statement(&mut self, pull: &Pull) -> Result<Result<Statement, Filter>> {
        let (commits, body) = (self.commits(pull)?, pull.body.clone().unwrap_or_default());
        let texts = [&pull.title, &body]
            .into_iter()
            .chain(commits.iter().map(|commit| &commit.message));
        // What was said, or edited, after work on the fix began may give it away.
        let begun = commits
            .iter()
            .filter_map(|commit| commit.author.as_ref()?.date.as_ref());
        let begun = begun
            .chain([&pull.created_at])
            .filter_map(|date| humantime::parse_rfc3339(date).ok())
            .min();
        let is_earlier = |date: &String| humantime::parse_rfc3339(date).is_ok_and(|date| Some(date) < begun);
        let (mut issues, mut hints) = (Vec::new(), String::new());
        for number in self.closings.in_texts(texts) {
            let (found, _) = self
                .github
                .page::<IssueOrPull>(&self.github.url(&format!("issues/{number}")))?;
            let Some(issue) = found.filter(|issue| issue.pull_request.is_none()) else {
                continue;
            };
            if issue.comments != Some(0) {
                let comments: Vec<Comment> = self.github.list(&format!("issues/{number}/comments"))?;
                let early = comments
                    .into_iter()
                    .filter(|it| it.updated_at.iter().chain([&it.created_at]).all(is_earlier));
                hints.extend(early.filter_map(|comment| Some(comment.body? + "\n")));
            }
            issues.push(Issue {
                number,
                title: issue.title,
                body: issue.body.unwrap_or_default(),
            });
        }
        let statement = Statement::of_issues(issues, hints, &pull.title, body, &pull.created_at);
        Ok(statement.ok_or(Filter::NoIssue))
    }
}
