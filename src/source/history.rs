//! A repository's commits as a graph.

use std::collections::HashMap;

use anyhow::Result;

use super::git::Git;

pub struct Commit {
    pub id: String,
    /// The parents' positions in the history. A shallow clone lacks some.
    pub parents: Vec<usize>,
    /// The author's address.
    pub author: String,
    /// When it was written, in seconds since 1970.
    pub time: u64,
    /// When it was committed. A rebase changes this, and keeps `time`.
    pub commit_time: u64,
    pub message: String,
}

impl Commit {
    pub fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default().trim_end()
    }
}

#[derive(Default)]
pub struct History {
    /// Each commit comes after its parents.
    pub commits: Vec<Commit>,
    positions: HashMap<String, usize>,
}

impl History {
    /// Reads every commit that `revisions` lead to, as `git log` takes them.
    pub fn read(git: &Git, revisions: &[&str]) -> Result<Self> {
        let options = [
            "log",
            "-z",
            "--date-order",
            "--reverse",
            "--no-show-signature",
            "--encoding=UTF-8",
            "--format=%H %at %ct %P%n%ae%n%B",
        ];
        let log = git.output(&[&options[..], revisions, &["--"]].concat(), &[])?;
        let mut history = Self::default();
        for entry in String::from_utf8_lossy(&log).split('\0') {
            history.add(entry);
        }
        Ok(history)
    }

    fn add(&mut self, entry: &str) {
        let mut parts = entry.splitn(3, '\n');
        let head = Vec::from_iter(parts.next().unwrap_or_default().split(' '));
        let [id, time, commit_time, ref parents @ ..] = head[..] else {
            return;
        };
        let commit = Commit {
            id: id.to_owned(),
            parents: parents.iter().filter_map(|parent| self.position(parent)).collect(),
            author: parts.next().unwrap_or_default().to_owned(),
            time: time.parse().unwrap_or(0),
            commit_time: commit_time.parse().unwrap_or(0),
            message: parts.next().unwrap_or_default().trim().to_owned(),
        };
        self.positions.insert(id.to_owned(), self.commits.len());
        self.commits.push(commit);
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    /// Returns `tip`, its first parent, and so on.
    pub fn main_line(&self, tip: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(tip), |&commit| self.commits[commit].parents.first().copied())
    }
}
