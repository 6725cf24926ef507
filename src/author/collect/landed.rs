//! The changes that landed in a history, told from its shape and its messages alone.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::funnel::{Filter, Funnel};
use crate::source::{Commit, History};

/// A change, as two positions in the history.
#[derive(Clone, Copy)]
pub struct Landed {
    pub base: usize,
    pub result: usize,
    pub number: Option<u64>,
}

impl Landed {
    pub fn name(&self, history: &History) -> String {
        self.number.map_or_else(
            || history.commits[self.result].id[..12].to_owned(),
            |number| number.to_string(),
        )
    }
}

/// As GitHub, Gitea, Bitbucket and GitLab word a merge or a squash.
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

/// By first parents, and by the other parents of a merge that `is_open`.
fn reached(history: &History, tips: &[usize], is_open: impl Fn(&Commit) -> bool) -> HashSet<usize> {
    let (mut reached, mut waiting) = (HashSet::new(), tips.to_vec());
    while let Some(at) = waiting.pop() {
        let commit = &history.commits[at];
        if reached.insert(at) {
            waiting.extend(commit.parents.iter().take(if is_open(commit) { usize::MAX } else { 1 }));
        }
    }
    reached
}

/// Newest first. `tips` are the branches' ends, the default one first.
pub fn in_history(history: &History, tips: &[usize], all_commits: bool, funnel: &mut Funnel) -> Vec<Landed> {
    let on_a_line = reached(history, tips, |_| false);
    // `git pull`, or the merge of a development branch, moves squashes off the main line.
    let is_open = |merge: &Commit| pull_number(merge).is_none();
    let (on_default, outside_pulls) = (
        reached(history, &tips[..tips.len().min(1)], is_open),
        reached(history, tips, is_open),
    );
    // A change that was picked onto another branch keeps its number, or else its time and message.
    let mut found = HashMap::new();
    let mut order: Vec<usize> = (0..history.commits.len()).collect();
    order.sort_by_key(|at| !on_default.contains(at));
    for result in order {
        let (commit, number) = (&history.commits[result], pull_number(&history.commits[result]));
        let key = number.ok_or((commit.time, &commit.message));
        let filter = match commit.parents[..] {
            [] => Filter::NoParent,
            _ if number.is_none() && !on_a_line.contains(&result) => Filter::WithinAMerge,
            // Within a pull request, a number in a subject is an issue's, as a rule.
            [_] if !outside_pulls.contains(&result) => Filter::WithinAMerge,
            _ if number.is_none() && !all_commits => Filter::NoPullRequest,
            _ if found.contains_key(&key) => Filter::Duplicate,
            [base, ..] => {
                found.insert(key, Landed { base, result, number });
                continue;
            }
        };
        funnel.drop(&commit.id[..12], filter);
    }
    let mut found: Vec<Landed> = found.into_values().collect();
    found.sort_by_key(|landed| std::cmp::Reverse(landed.result));
    found
}
