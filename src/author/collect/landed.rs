//! The changes that landed in a history, found from its merges, its commit messages and the refs of pull requests.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::funnel::{Filter, Funnel};
use super::pull_refs::PullRefs;
use crate::source::{Commit, History};

/// A merged branch with more commits is no single change, and the rest of its messages are not read.
const MAX_COMMITS: usize = 250;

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

    /// Returns the change's commits, oldest first. For a merge, they are those of the merged branch and then itself.
    pub fn commits<'h>(&self, history: &'h History) -> Vec<&'h Commit> {
        let mut positions = Vec::from_iter(history.main_line(self.head).take_while(|&it| it != self.base));
        if let [_, merged] = history.commits[self.head].parents[..] {
            // Positions fall along both lines, so they meet where the branch began.
            let mut main_line = history.main_line(self.base).peekable();
            let is_on_branch = |&position: &usize| {
                while main_line.next_if(|&it| it > position).is_some() {}
                main_line.peek() != Some(&position)
            };
            positions.extend(history.main_line(merged).take(MAX_COMMITS).take_while(is_on_branch));
        }
        positions.iter().rev().map(|&it| &history.commits[it]).collect()
    }
}

/// Returns the pull request that a merge or a squash names, in the words of GitHub, Gitea, Bitbucket or GitLab.
pub fn pull_number(commit: &Commit) -> Option<u64> {
    static SUBJECT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^Merge pull request #([0-9]+)\b|\((?:pull request )?#([0-9]+)\)\.?$").unwrap());
    static TRAILER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^See merge request \S*!([0-9]+)\s*$").unwrap());
    let (_, [number]) = SUBJECT
        .captures(commit.subject())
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

/// Returns the changes that only their refs give a number, under the position of each of their commits.
fn landed_by_ref(history: &History, refs: &PullRefs, outside_pull_requests: &HashSet<usize>) -> HashMap<usize, Landed> {
    let named: HashSet<u64> = history.commits.iter().filter_map(pull_number).collect();
    let is_free = |position: usize| {
        // A number that no ref has is an issue's.
        let names_a_pull = pull_number(&history.commits[position]).is_some_and(|number| refs.has(number));
        !names_a_pull && outside_pull_requests.contains(&position)
    };
    let mut by_position = HashMap::new();
    for found in refs.matches(history, is_free) {
        let head = found.commits[0];
        if let Some(base) = history.main_line(head).nth(found.commits.len())
            && !named.contains(&found.number)
        {
            let number = Some(found.number);
            by_position.extend(found.commits.iter().map(|&it| (it, Landed { base, head, number })));
        }
    }
    by_position
}

/// Returns the changes in `history`, newest first. `tips` are the ends of the branches, with the default one first.
pub fn in_history(
    history: &History,
    tips: &[usize],
    refs: &PullRefs,
    all_commits: bool,
    funnel: &mut Funnel,
) -> Vec<Landed> {
    let on_first_parent_line = reachable(history, tips, |_| false);
    // `git pull`, or merging a development branch, moves squashed pull requests off the first-parent line.
    let is_plain_merge = |merge: &Commit| pull_number(merge).is_none();
    let outside_pull_requests = reachable(history, tips, is_plain_merge);
    let on_default_branch = reachable(history, &tips[..tips.len().min(1)], is_plain_merge);

    let by_ref = landed_by_ref(history, refs, &outside_pull_requests);

    // Of several copies of a change the first is kept, so the default branch goes first.
    let mut positions = Vec::from_iter(0..history.commits.len());
    positions.sort_by_key(|position| !on_default_branch.contains(position));
    let mut found = HashMap::new();
    for head in positions {
        let commit = &history.commits[head];
        let number = match by_ref.get(&head) {
            Some(landed) => landed.number,
            None => pull_number(commit),
        };
        let is_inner_commit = by_ref.get(&head).is_some_and(|landed| landed.head != head);
        let identity = match number {
            Some(number) => Identity::PullRequest(number),
            None => Identity::Commit {
                time: commit.time,
                message: &commit.message,
            },
        };
        let filter = match commit.parents[..] {
            [] => Filter::NoParent,
            _ if is_inner_commit => Filter::WithinAMerge,
            _ if number.is_none() && !on_first_parent_line.contains(&head) => Filter::WithinAMerge,
            // Inside a pull request, a number in a commit's subject is usually an issue's.
            [_] if !outside_pull_requests.contains(&head) => Filter::WithinAMerge,
            _ if number.is_none() && !all_commits => Filter::NoPullRequest,
            _ if found.contains_key(&identity) => Filter::Duplicate,
            [base, ..] => {
                let landed = by_ref.get(&head).copied();
                found.insert(identity, landed.unwrap_or(Landed { base, head, number }));
                continue;
            }
        };
        funnel.reject(&commit.id[..12], filter);
    }
    let mut changes: Vec<Landed> = found.into_values().collect();
    changes.sort_by_key(|change| std::cmp::Reverse(change.head));
    changes
}
