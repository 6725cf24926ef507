//! Finding a repository that has a commit: among the user's clones, or in a mirror that is cloned once.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};

use super::git::{self, Git};
use crate::base::download::{self, without_login};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::store::Store;

const DEFAULT_FORGE: &str = "https://github.com";
const BRANCHES: &str = "+refs/heads/*:refs/heads/*";

pub struct Repos {
    /// The user's folder of `<owner>/<name>` clones. With one, nothing is downloaded.
    clones: Option<PathBuf>,
    preferred: Vec<PathBuf>,
    one_download: Mutex<()>,
}

impl Repos {
    pub fn new(clones: Option<PathBuf>) -> Result<Self> {
        if let Some(dir) = clones.as_ref().filter(|dir| !dir.is_dir()) {
            return Err(bad_input!(
                "--repos {}: no such folder; it should hold <owner>/<name> clones",
                dir.display()
            ));
        }
        Ok(Self {
            clones: clones.map(std::path::absolute).transpose()?,
            preferred: Vec::new(),
            one_download: Mutex::default(),
        })
    }

    pub(super) fn check(&self, store: &Store, repo: &str, commit: &str) -> Result<()> {
        if self.clones.is_some() || download::is_forbidden() {
            self.with_commit(store, repo, None, commit)?;
        }
        Ok(())
    }

    /// Whether getting `commit` would take a download, submodules aside.
    pub fn lacks(&self, store: &Store, repo: &str, commit: &str) -> bool {
        self.clones.is_none()
            && !Git {
                dir: store.mirror(repo),
            }
            .has_commit(commit)
    }

    /// Looks first in the repository at `git_dir`, wherever that is, and in its submodules.
    pub fn preferring(mut self, git_dir: &Path) -> Self {
        let mut folders = vec![git_dir.to_owned()];
        while let Some(folder) = folders.pop() {
            if folder.join("HEAD").is_file() {
                folders.push(folder.join("modules"));
                self.preferred.push(folder);
            } else {
                let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
                folders.extend(
                    entries
                        .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
                        .map(|it| it.path()),
                );
            }
        }
        self
    }

    /// The user's clone, or else the mirror, brought up to date unless downloads are forbidden.
    pub fn whole(&self, store: &Store, repo: &str) -> Result<Git> {
        if let Some(clones) = &self.clones {
            return users_clone(clones, repo);
        }
        let (mirror, url) = (
            Git {
                dir: store.mirror(repo),
            },
            clone_url(repo, None),
        );
        match (mirror.dir.exists(), download::is_forbidden()) {
            (true, true) => {}
            (true, false) => fetch(&mirror, &url, BRANCHES).with_context(|| format!("cannot update {repo}"))?,
            (false, true) => {
                return Err(bad_input!(
                    "--offline needs a clone of {repo}; name its folder with --repos"
                ));
            }
            (false, false) => clone(store, &mirror, &url)?,
        }
        Ok(mirror)
    }

    /// `url` is where a submodule says that it lives; other repositories are on the forge.
    pub(super) fn with_commit(&self, store: &Store, repo: &str, url: Option<&str>, commit: &str) -> Result<Git> {
        if let Some(git) = self
            .preferred
            .iter()
            .map(|dir| Git { dir: dir.clone() })
            .find(|git| git.has_commit(commit))
        {
            return Ok(git);
        }
        if let Some(clones) = &self.clones {
            let lacking = || bad_input!("{} has no commit {commit}; fetch it there", clones.join(repo).display());
            return Some(users_clone(clones, repo)?)
                .filter(|git| git.has_commit(commit))
                .ok_or_else(lacking);
        }
        let _turn = self.one_download.lock().unwrap();
        let (mirror, url) = (
            Git {
                dir: store.mirror(repo),
            },
            clone_url(repo, url),
        );
        if download::is_forbidden() && !mirror.has_commit(commit) {
            // Not even from a forge that is a folder, which the user's git may rewrite to any address.
            bail!(
                "the store lacks {repo} at {commit}, and --offline forbids downloads; \
                 run `proofbox fetch` where there is a network, load a bundle, or give clones with --repos"
            );
        }
        if !mirror.dir.exists() {
            clone(store, &mirror, &url)?;
        }
        // A forge serves commits that no branch leads to any more, but only when they are asked for by name.
        for wanted in [BRANCHES, &format!("{commit}:refs/wanted/{commit}")] {
            // Git refuses the second of two processes that move the same branch.
            if !mirror.has_commit(commit)
                && let Err(error) = fetch(&mirror, &url, wanted)
                && !mirror.has_commit(commit)
            {
                return Err(error.context(format!("cannot fetch {commit} from {}", without_login(&url))));
            }
        }
        Ok(mirror)
    }
}

fn clone(store: &Store, mirror: &Git, url: &str) -> Result<()> {
    let shown = without_login(url);
    notice::say(format!("cloning {shown}"));
    let staging = store.stage_directory()?;
    let mut clone = users_git(&[
        "clone",
        "--bare",
        "--quiet",
        "--config",
        "fetch.unpackLimit=1",
        "--config",
        "gc.auto=0",
        "--",
        url,
    ]);
    clone.arg(staging.path().join("clone"));
    git::run(clone, &[]).with_context(|| format!("cannot clone {shown}; with no network, give clones with --repos"))?;
    fs_err::create_dir_all(mirror.dir.parent().unwrap_or(store.root()))?;
    let renamed = fs_err::rename(staging.path().join("clone"), &mirror.dir);
    // Another process may have been quicker.
    ensure!(mirror.dir.exists(), renamed.unwrap_err());
    Ok(())
}

fn fetch(mirror: &Git, url: &str, wanted: &str) -> Result<()> {
    let mut fetch = users_git(&["fetch", "--quiet", "--tags", "--force", "--", url, wanted]);
    fetch.env("GIT_DIR", &mirror.dir);
    git::run(fetch, &[]).map(drop)
}

fn users_clone(clones: &Path, repo: &str) -> Result<Git> {
    let path = clones.join(repo);
    let git = Git::at(&path).or_else(|| Git::at(&clones.join(format!("{repo}.git"))));
    let git = git.ok_or_else(|| bad_input!("{} is not a git repository; clone {repo} there", path.display()))?;
    git.output(&["rev-parse", "--git-dir"], &[])?;
    Ok(git)
}

/// With the user's settings, which may hold a proxy, a login or a rewritten address.
fn users_git(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    command.env("GIT_TERMINAL_PROMPT", "0").args(arguments);
    command
}

/// Old commits name their submodules by protocols that the forge has dropped, so its addresses are rebuilt.
pub fn clone_url(repo: &str, named: Option<&str>) -> String {
    let forge = std::env::var("PROOFBOX_FORGE").ok().filter(|forge| !forge.is_empty());
    let forge = forge.as_deref().unwrap_or(DEFAULT_FORGE).trim_end_matches('/');
    let elsewhere = |url: &&str| {
        ["https://", "http://", "git://"]
            .iter()
            .any(|scheme| url.starts_with(scheme))
            && !url.contains("github.com/")
    };
    named
        .filter(elsewhere)
        .map_or_else(|| format!("{forge}/{repo}.git"), str::to_owned)
}

/// The `owner/name` of a submodule: the last two parts of its address, which may be relative to `parent`.
pub fn submodule_repo(parent: &str, url: &str) -> Result<String> {
    let mut parts: Vec<&str> = if url.starts_with('.') {
        parent.split('/').collect()
    } else {
        Vec::new()
    };
    for part in url.trim_end_matches('/').trim_end_matches(".git").split(['/', ':']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    ensure!(
        parts.len() >= 2,
        "cannot tell a repository's owner and name from {url:?}"
    );
    Ok(parts[parts.len() - 2..].join("/"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_submodule_is_named_by_the_end_of_its_address() {
        for url in [
            "https://forge.test/a/b.git",
            "git@forge.test:a/b",
            "git://forge.test/a/b/",
            "../../a/b.git",
        ] {
            assert_eq!(super::submodule_repo("x/y", url).unwrap(), "a/b");
        }
        assert_eq!(super::submodule_repo("x/y", "../z").unwrap(), "x/z");
        assert!(super::submodule_repo("x/y", "../../../z").is_err());
    }
}
