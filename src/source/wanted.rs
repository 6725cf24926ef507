//! Which sources an instance needs, and the key under which they are stored.

use std::path::Path;

use crate::base::digest::Digest;

/// Raise it when a change alters what a snapshot holds.
const REVISION: u32 = 1;

/// Names `commit` of `repo`, checked out at `directory`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wanted<'a> {
    pub repo: &'a str,
    pub commit: &'a str,
    pub directory: &'a Path,
    /// The paths of the submodules to check out. `None` means all of them.
    pub submodules: Option<&'a [glob::Pattern]>,
}

impl Wanted<'_> {
    pub(super) fn has_submodule(&self, path: &Path) -> bool {
        self.submodules
            .is_none_or(|globs| globs.iter().any(|glob| glob.matches_path(path)))
    }

    pub(super) fn key(&self) -> Digest {
        let with_all_submodules = Digest::of_json(&("sources", REVISION, self.repo, self.commit, self.directory));
        let Some(globs) = self.submodules else {
            return with_all_submodules;
        };
        let globs: Vec<&str> = globs.iter().map(glob::Pattern::as_str).collect();
        Digest::of_json(&(with_all_submodules, globs))
    }
}
