//! Answering "does this repository have that commit?" for thousands of rows without running git for each.
//!
//! A `git cat-file --batch-check` that stayed alive would do it too, but any other process in our cgroup keeps the
//! sandbox from using that group for limits.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use super::git::Git;
use super::gitfiles::{self, Id};

/// Up to so many commits are looked up one by one, so that a few rows never wait for a long history to be listed.
const LOOKUPS_BEFORE_LISTING: usize = 4;
/// Git lists this many commits in the time of a few look-ups.
const LISTED_FOR_EACH_LOOKUP: usize = 4000;

/// The commits that each repository is known to have, by its git directory. Absences are not kept: a fetch ends them.
#[derive(Default)]
pub struct KnownCommits(Mutex<HashMap<PathBuf, Known>>);

#[derive(Default)]
struct Known {
    ids: HashSet<Id>,
    /// How often a commit was not among them.
    lookups: usize,
}

impl KnownCommits {
    /// Returns whether `git` has `commit`.
    ///
    /// Each time that the number of look-ups doubles, twice as many of the newest commits are listed. So the time
    /// spent on listing stays in proportion to the time that it saves, however long the history is.
    pub fn is_in(&self, git: &Git, commit: &str) -> bool {
        let Ok(id) = gitfiles::parse_id(commit) else {
            return git.has_commit(commit);
        };
        if self.with(git, |known| known.ids.contains(&id)) {
            return true;
        }
        let lookups = self.with(git, |known| {
            known.lookups += 1;
            known.lookups
        });
        if lookups >= LOOKUPS_BEFORE_LISTING && lookups.is_power_of_two() {
            let listed = newest_commits(git, lookups * LISTED_FOR_EACH_LOOKUP);
            self.with(git, |known| known.ids.extend(listed));
        }
        let is_there = git.has_commit(commit);
        if is_there {
            self.with(git, |known| known.ids.insert(id));
        }
        is_there
    }

    fn with<T>(&self, git: &Git, work: impl FnOnce(&mut Known) -> T) -> T {
        work(self.0.lock().unwrap().entry(git.dir.clone()).or_default())
    }
}

/// Returns up to `count` commits that refs lead to. A failure gives none, and each is then looked up singly.
fn newest_commits(git: &Git, count: usize) -> Vec<Id> {
    let listed = git.lines(&["rev-list", "--all", &format!("--max-count={count}")]);
    listed.iter().flatten().flat_map(|id| gitfiles::parse_id(id)).collect()
}
