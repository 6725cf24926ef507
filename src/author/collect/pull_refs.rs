//! Finding where pull requests landed from their refs, for projects whose commit messages do not name them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use anyhow::Result;

use crate::source::{Commit, Git, History};

/// The refs that forges keep for pull requests, and the names that people usually fetch them to.
pub const GLOBS: [&str; 5] = [
    "refs/pull/*",
    "refs/merge-requests/*",
    "refs/remotes/*/pull/*",
    "refs/remotes/*/pr/*",
    "refs/remotes/*/merge-requests/*",
];
/// GitHub lists no more of one pull request either.
const MAX_COMMITS: usize = 250;

#[derive(Default)]
pub struct PullRefs {
    /// The id of each pull request's last commit, by its number.
    heads: BTreeMap<u64, String>,
    /// The commits that only these refs lead to.
    proposed: History,
}

/// A pull request and the commits that it became.
pub struct Match {
    pub number: u64,
    /// Positions in the history, newest first. Each is the first parent of the one before.
    pub commits: Vec<usize>,
}

/// Returns the number in a name such as `refs/pull/7/head` or `refs/remotes/origin/pr/7`.
fn number_of(reference: &str) -> Option<u64> {
    let name = reference.strip_suffix("/head").unwrap_or(reference);
    name.rsplit('/').next()?.parse().ok()
}

impl PullRefs {
    /// Reads the clone's refs of pull requests. `revisions` are those of the history that they will be matched with.
    pub fn read(git: &Git, revisions: &[&str]) -> Result<Self> {
        let patterns = Vec::from_iter(
            GLOBS
                .iter()
                .flat_map(|glob| [(*glob).to_owned(), format!("{glob}/head")]),
        );
        let mut listing = vec!["for-each-ref", "--format=%(objectname) %(refname)"];
        listing.extend(patterns.iter().map(String::as_str));
        let mut heads = BTreeMap::new();
        for line in git.lines(&listing)? {
            if let Some((id, reference)) = line.split_once(' ')
                && let Some(number) = number_of(reference)
            {
                heads.insert(number, id.to_owned());
            }
        }
        if heads.is_empty() {
            return Ok(Self::default());
        }
        let globs = GLOBS.map(|glob| format!("--glob={glob}"));
        let globs = globs.each_ref().map(String::as_str);
        let proposed = History::read(git, &[&globs[..], &["--not"], revisions].concat())?;
        Ok(Self { heads, proposed })
    }

    pub fn has(&self, number: u64) -> bool {
        self.heads.contains_key(&number)
    }

    /// Returns the pull requests that landed among the commits of `history` for which `is_free` is true.
    pub fn matches(&self, history: &History, is_free: impl Fn(usize) -> bool) -> Vec<Match> {
        if self.heads.is_empty() {
            return Vec::new();
        }
        let mut taken = HashSet::new();
        let mut matches = Vec::new();
        for Match { number, commits } in self.candidates(history) {
            let untaken = commits.into_iter().take_while(|it| is_free(*it) && !taken.contains(it));
            let commits = Vec::from_iter(untaken);
            if !commits.is_empty() {
                taken.extend(commits.iter().copied());
                matches.push(Match { number, commits });
            }
        }
        matches
    }

    /// Returns what each pull request may have become, the likeliest first. Several may hold the same commit.
    fn candidates(&self, history: &History) -> Vec<Match> {
        let copies = Copies::in_history(history);
        let mut merge_of = HashMap::new();
        for (position, commit) in history.commits.iter().enumerate() {
            if let [_, merged] = commit.parents[..] {
                merge_of.entry(merged).or_insert(position);
            }
        }
        let mut merged = Vec::new();
        let mut rebased = Vec::new();
        let mut fast_forwarded = Vec::new();
        for (&number, id) in &self.heads {
            let only = |position| Match {
                number,
                commits: vec![position],
            };
            match history.position(id) {
                Some(head) => match merge_of.get(&head) {
                    Some(&merge) => merged.push(only(merge)),
                    // Nothing tells where such a pull request began, so it counts as its last commit.
                    None => fast_forwarded.push(only(head)),
                },
                None => rebased.extend(self.rebased(number, id, &copies)),
            }
        }
        rebased.sort_by_key(|(rank, _)| *rank);
        let rebased = rebased.into_iter().map(|(_, found)| found);
        merged.into_iter().chain(rebased).chain(fast_forwarded).collect()
    }

    /// Returns the copies of a pull request's commits, with a rank that is lower for a likelier match.
    fn rebased(&self, number: u64, head: &str, copies: &Copies) -> Option<(Rank, Match)> {
        let history = copies.history;
        let line = self.proposed.main_line(self.proposed.position(head)?);
        let mut own = Vec::from_iter(line.take(MAX_COMMITS).map(|it| &self.proposed.commits[it]));
        // A rebase drops the merges by which the branch was brought up to date.
        own.retain(|commit| !commit.message.starts_with("Merge "));
        let copied: HashSet<usize> = own.iter().flat_map(|commit| copies.of(commit)).collect();
        // A branch that was rebased badly holds copies of other people's commits, and none of its own has landed.
        let has_last_commit = !copies.of(own.first()?).is_empty();
        let is_squash = copied.len() == 1 && !copies.of(own.last()?).is_empty();
        if !has_last_commit && !is_squash {
            return None;
        }
        // Later copies are backports, or the change made again after a revert.
        let last = own.iter().find_map(|commit| copies.of(commit).into_iter().min())?;
        let line = history.main_line(last);
        let commits = Vec::from_iter(line.take_while(|position| copied.contains(position)));
        let committed_at = |position: &usize| history.commits[*position].commit_time;
        let together = commits
            .iter()
            .take_while(|it| committed_at(it) == committed_at(&commits[0]));
        let rank = Rank {
            is_partial: commits.len() < own.len(),
            landed_together: Reverse(together.count()),
            size: own.len(),
            number: Reverse(number),
        };
        Some((rank, Match { number, commits }))
    }
}

/// Decides between pull requests that share commits, as when one was built on another or replaced it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_partial: bool,
    /// How many of its commits were committed in the same second as its last, as one rebase does.
    landed_together: Reverse<usize>,
    size: usize,
    number: Reverse<u64>,
}

/// Finds a commit's copies in a history. A rebase or a cherry-pick keeps the author and the time of writing.
struct Copies<'h> {
    history: &'h History,
    by_subject: HashMap<(&'h str, u64, &'h str), Vec<usize>>,
    by_time: HashMap<(&'h str, u64), Vec<usize>>,
}

impl<'h> Copies<'h> {
    fn in_history(history: &'h History) -> Self {
        Self {
            history,
            by_subject: index(history, |commit| (&commit.author[..], commit.time, commit.subject())),
            by_time: index(history, |commit| (&commit.author[..], commit.time)),
        }
    }

    fn of(&self, commit: &Commit) -> Vec<usize> {
        if let Some(found) = self.by_subject.get(&(&commit.author, commit.time, commit.subject())) {
            return found.iter().copied().take(MAX_COMMITS).collect();
        }
        // Whoever merges it may reword it.
        match self.by_time.get(&(&commit.author, commit.time)) {
            Some(found) if found.len() == 1 => found.clone(),
            _ => Vec::new(),
        }
    }
}

fn index<'h, K: Eq + Hash>(history: &'h History, key: impl Fn(&'h Commit) -> K) -> HashMap<K, Vec<usize>> {
    let mut index = HashMap::<K, Vec<usize>>::new();
    for (position, commit) in history.commits.iter().enumerate() {
        if commit.parents.len() == 1 {
            index.entry(key(commit)).or_default().push(position);
        }
    }
    index
}
