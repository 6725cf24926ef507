//! Reading one commit's files straight from a repository, with no checkout.

use anyhow::{Context, Result};

use super::git::{Git, Refusal};
use super::gitfiles;
use super::repos::Repos;
use crate::base::text;
use crate::store::Store;

pub struct CommitFiles {
    git: Git,
    commit: String,
}

/// A regular file of a commit.
pub struct CommitFile {
    pub path: String,
    /// The id of its contents, which is the same in every commit that has them.
    pub id: String,
    pub size: usize,
}

impl CommitFiles {
    pub fn new(git: Git, commit: &str) -> Self {
        let commit = commit.to_owned();
        Self { git, commit }
    }

    /// Finds the commit in the user's clones or in a mirror, downloading it if need be.
    pub fn open(store: &Store, repos: &Repos, repo: &str, commit: &str) -> Result<Self> {
        Ok(Self::new(repos.with_commit(store, repo, None, commit)?, commit))
    }

    /// Returns the regular files, in the order of their paths. Links and submodules are left out.
    pub fn list(&self) -> Result<Vec<CommitFile>> {
        let listing = ["ls-tree", "-r", "-z", "--long", "--full-tree", &self.commit];
        let output = self.git.output(&listing, &[])?;
        let mut files = Vec::new();
        for entry in String::from_utf8_lossy(&output).split_terminator('\0') {
            let (head, path) = entry.split_once('\t').context("git ls-tree gave no path")?;
            if let [mode, _, id, size] = head.split_whitespace().collect::<Vec<_>>()[..]
                && mode.starts_with("100")
            {
                let size = size.parse().with_context(|| format!("the clone lacks {path}"))?;
                let path = path.to_owned();
                let id = id.to_owned();
                files.push(CommitFile { path, id, size });
            }
        }
        Ok(files)
    }

    /// Returns the text of a file, or `None` if the commit has no such file.
    pub fn read(&self, path: &str) -> Option<String> {
        let object = format!("{}:{path}", self.commit);
        let bytes = self.git.output(&["cat-file", "blob", &object], &[]).ok()?;
        Some(text::decode(&bytes).into_owned())
    }

    /// Returns the text of each of `files`, from one run of git.
    pub fn read_all(&self, files: &[&CommitFile]) -> Result<Vec<String>> {
        let request: String = files.iter().flat_map(|file| [&file.id, "\n"]).collect();
        let output = self.git.output(&["cat-file", "--batch"], request.as_bytes())?;
        let objects = gitfiles::parse_batch(&output)?;
        Ok(objects.iter().map(|it| text::decode(it.content).into_owned()).collect())
    }

    /// Returns how many of the files that `globs` choose have a line that matches an extended regular expression.
    pub fn count_matching(&self, pattern: &str, globs: &[&str]) -> Result<usize> {
        let search = ["grep", "-l", "-I", "-E", "-e", pattern, &self.commit, "--"];
        match self.git.lines(&[&search[..], globs].concat()) {
            // Git fails when nothing matches.
            Err(error) if error.is::<Refusal>() => Ok(0),
            other => Ok(other?.len()),
        }
    }
}
