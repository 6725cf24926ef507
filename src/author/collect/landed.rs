//! The changes that landed in a history, found from its merges and commit messages alone.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::funnel::{Filter, Funnel};
use crate::source::{Commit, History};

/// A change that reached a branch.
#[derive(Clone, Copy)]
pub struct Landed {
    /// The position in the history of the commit before the change.
    pub base: usize,
    /// The position of the change's last commit, or of its merge.
    pub head: usize,
    /// The number of its pull request.
    pub number: Option<u64>,
}

impl Landed {
    /// Returns the number of the pull request, or else the short id of the commit.
    pub fn name(&self, history: &History) -> String {
        match self.number {
            Some(number) => number.to_string(),
            None => history.commits[self.head].id[..12].to_owned(),
        }
    }
}

/// Returns the pull request that a merge or a squash names, in the words of GitHub, Gitea, Bitbucket or GitLab.
pub fn pull_number(commit: &Commit) -> Option<u64> {
    static SUBJECT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^Merge pull request #([0-9]+)\b|\((?:pull request )?#([0-9]+)\)\.?$").unwrap());
    static TRAILER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^See merge request \S*!([0-9]+)\s*$").unwrap());
    let subject = commit.message.lines().next().unwrap_or_default().trim_end();
    let (_, [number]) = SUBJECT
        .captures(subject)
        .or_else(|| TRAILER.captures(&commit.message))?
        .extract();
    number.parse().ok()
}

/// Returns the commits that `tips` lead to by first parents, and by all parents of a merge for which `enters` is true.
fn reachable(history: &History, tips: &[usize], enters: impl Fn(&Commit) -> bool) -> HashSet<usize> {
    let mut reached = HashSet::new();
    let mut waiting = tips.to_vec();
    while let Some(position) = waiting.pop() {
        if !reached.insert(position) {
            continue;
        }
        let commit = &history.commits[position];
        if enters(commit) {
            waiting.extend(&commit.parents);
        } else {
            waiting.extend(commit.parents.first());
        }
    }
    reached
}

/// What stays the same when a change is cherry-picked onto another branch.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'h> {
    PullRequest(u64),
    Commit { time: u64, message: &'h str },
}

/// Returns the changes in `history`, newest first. `tips` are the ends of the branches, with the default one first.
pub fn in_history(history: &History, tips: &[usize], all_commits: bool, funnel: &mut Funnel) -> Vec<Landed> {
    let on_first_parent_line = reachable(history, tips, |_| false);
    // `git pull`, or merging a development branch, moves squashed pull requests off the first-parent line.
    let is_plain_merge = |merge: &Commit| pull_number(merge).is_none();
    let outside_pull_requests = reachable(history, tips, is_plain_merge);
    let on_default_branch = reachable(history, &tips[..tips.len().min(1)], is_plain_merge);

    // Of several copies of a change the first is kept, so the default branch goes first.
    let mut positions = Vec::from_iter(0..history.commits.len());
    positions.sort_by_key(|position| !on_default_branch.contains(position));
    let mut found = HashMap::new();
    for head in positions {
        let commit = &history.commits[head];
        let number = pull_number(commit);
        let identity = match number {
            Some(number) => Identity::PullRequest(number),
            None => Identity::Commit {
                time: commit.time,
                message: &commit.message,
            },
        };
        let filter = match commit.parents[..] {
            [] => Filter::NoParent,
            _ if number.is_none() && !on_first_parent_line.contains(&head) => Filter::WithinAMerge,
            // Inside a pull request, a number in a commit's subject is usually an issue's.
            [_] if !outside_pull_requests.contains(&head) => Filter::WithinAMerge,
            _ if number.is_none() && !all_commits => Filter::NoPullRequest,
            _ if found.contains_key(&identity) => Filter::Duplicate,
            [base, ..] => {
                found.insert(identity, Landed { base, head, number });
                continue;
            }
        };
        funnel.reject(&commit.id[..12], filter);
    }
    let mut changes: Vec<Landed> = found.into_values().collect();
    changes.sort_by_key(|change| std::cmp::Reverse(change.head));
    changes
}
