//! A repository's commits as a graph, each with the version tag that it follows.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::git::Git;
use crate::base::version;

pub struct Commit {
    pub id: String,
    /// The parents' positions in the history. A shallow clone lacks some.
    pub parents: Vec<usize>,
    /// When it was written, in seconds since 1970.
    pub time: u64,
    pub message: String,
    /// The length of the longest way back to a root.
    depth: usize,
    /// The nearest commit with a version tag, among this one and its ancestors.
    release: Option<usize>,
}

pub struct History {
    /// Each commit comes after its parents.
    pub commits: Vec<Commit>,
    positions: HashMap<String, usize>,
    /// The version tag of each commit that has one, by its id.
    versions: HashMap<String, String>,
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
        ];
        let log = git.output(
            &[&options[..], &["--format=%H %at %P%n%B"], revisions, &["--"]].concat(),
            &[],
        )?;
        let mut history = Self {
            commits: Vec::new(),
            positions: HashMap::new(),
            versions: version_tags(git)?,
        };
        for entry in String::from_utf8_lossy(&log).split('\0') {
            let (head, message) = entry.split_once('\n').unwrap_or((entry, ""));
            if let [id, time, ref parents @ ..] = head.split(' ').collect::<Vec<_>>()[..] {
                history.add(id, time.parse().unwrap_or(0), parents, message);
            }
        }
        Ok(history)
    }

    fn add(&mut self, id: &str, time: u64, parents: &[&str], message: &str) {
        let own = self.commits.len();
        let commits = &self.commits;
        let parents: Vec<usize> = parents.iter().filter_map(|parent| self.position(parent)).collect();
        let depth = parents
            .iter()
            .map(|&parent| commits[parent].depth + 1)
            .max()
            .unwrap_or(0);
        // The deepest release wins. A short branch off an old release is fewer steps away, but not the latest.
        let inherited = parents
            .iter()
            .filter_map(|&it| commits[it].release)
            .max_by_key(|&it| commits[it].depth);
        let release = if self.versions.contains_key(id) {
            Some(own)
        } else {
            inherited
        };
        self.positions.insert(id.to_owned(), own);
        self.commits.push(Commit {
            id: id.to_owned(),
            parents,
            time,
            message: message.trim().into(),
            depth,
            release,
        });
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    /// Returns the version tag that a commit follows, or an empty string before the first release.
    pub fn version(&self, commit: usize) -> &str {
        self.commits[commit]
            .release
            .map_or("", |release| &self.versions[&self.commits[release].id])
    }

    /// Returns `tip`, its first parent, and so on.
    pub fn main_line(&self, tip: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(tip), |&commit| self.commits[commit].parents.first().copied())
    }
}

fn is_version(tag: &str) -> bool {
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:[A-Za-z][\w+/-]*?)?[0-9]+[._][0-9]+|^[vVrR]?[0-9]+$").unwrap());
    VERSION.is_match(tag)
}

/// Returns the version tag of each commit that has one, by its id.
fn version_tags(git: &Git) -> Result<HashMap<String, String>> {
    let format = "--format=%(refname:strip=2) %(objectname) %(*objectname)";
    let mut tags = HashMap::<String, String>::new();
    for line in git.lines(&["for-each-ref", format, "refs/tags"])? {
        let [tag, .., commit] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        if is_version(tag) && tags.get(commit).is_none_or(|known| is_better_tag(tag, known)) {
            tags.insert(commit.to_owned(), tag.to_owned());
        }
    }
    Ok(tags)
}

/// Compares two tags of one commit. A release beats its candidates, whose names extend it; otherwise the higher wins.
fn is_better_tag(tag: &str, known: &str) -> bool {
    if known.starts_with(tag) {
        true
    } else if tag.starts_with(known) {
        false
    } else {
        version::compare(tag, known).is_gt()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_tag_is_told_from_others() {
        let versions = [
            "v1",
            "r56",
            "7.0.15",
            "jq-1.7rc1",
            "curl-8_4_0",
            "v1.5.7-kernel",
            "release/2.0",
            "libxml2.9.1",
        ];
        assert!(versions.into_iter().all(super::is_version));
        assert!(
            !["nightly", "latest", "before-utf8", "pr-12", "sha256"]
                .into_iter()
                .any(super::is_version)
        );
    }
}
