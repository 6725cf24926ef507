//! Finding a repository that has a commit: among the user's clones, or in a mirror that is cloned once.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::git::{self, Git};
use super::known_commits::KnownCommits;
use crate::base::digest::Digest;
use crate::base::download::{self, without_login};
use crate::base::error::bad_input;
use crate::base::{notice, offline};
use crate::store::Store;
use crate::tree;

const DEFAULT_FORGE: &str = "https://github.com";
const BRANCHES: &str = "+refs/heads/*:refs/heads/*";
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

pub struct Repos {
    /// The user's folder of `<owner>/<name>` clones. With one, nothing is downloaded.
    clones: Option<PathBuf>,
    /// Git directories that are searched before any clone or mirror.
    preferred: Vec<Git>,
    known: KnownCommits,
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
            known: KnownCommits::default(),
        })
    }

    /// Fails if `commit` is not at hand and may not be downloaded.
    pub(super) fn check(&self, store: &Store, repo: &str, commit: &str) -> Result<()> {
        if self.clones.is_some() || offline::is_on() {
            self.with_commit(store, repo, None, commit)?;
        }
        Ok(())
    }

    /// Returns whether getting `commit` would take a download, submodules aside.
    pub fn lacks(&self, store: &Store, repo: &str, commit: &str) -> bool {
        self.clones.is_none() && !self.known.is_in(&mirror_of(store, repo), commit)
    }

    /// Looks first in the repository at `git_dir`, wherever that is, and in its submodules.
    pub fn preferring(mut self, git_dir: &Path) -> Self {
        let mut folders = vec![git_dir.to_owned()];
        while let Some(folder) = folders.pop() {
            if folder.join("HEAD").is_file() {
                folders.push(folder.join("modules"));
                self.preferred.push(Git { dir: folder });
                continue;
            }
            // A submodule's name may have slashes in it.
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                }
            }
        }
        self
    }

    /// Returns the user's clone, or else the mirror, brought up to date unless downloads are forbidden.
    pub fn whole(&self, store: &Store, repo: &str) -> Result<Git> {
        if let Some(clones) = &self.clones {
            let git = users_clone(clones, repo)?;
            git.check_readable()?;
            return Ok(git);
        }
        let mirror = mirror_of(store, repo);
        let url = clone_url(repo, None);
        if offline::is_on() {
            if !mirror.dir.exists() {
                return Err(bad_input!(
                    "--offline needs a clone of {repo}; name its folder with --repos"
                ));
            }
        } else if mirror.dir.exists() {
            fetch(&mirror, &url, BRANCHES).with_context(|| format!("cannot update {repo}"))?;
        } else {
            clone(store, &mirror, &url)?;
        }
        Ok(mirror)
    }

    /// Returns a repository that has `commit`, downloading it if need be.
    ///
    /// `url` is where a submodule says that it lives. Other repositories are on the forge.
    pub(super) fn with_commit(&self, store: &Store, repo: &str, url: Option<&str>, commit: &str) -> Result<Git> {
        if let Some(git) = self.preferred.iter().find(|git| self.known.is_in(git, commit)) {
            return Ok(git.clone());
        }
        if let Some(clones) = &self.clones {
            let git = users_clone(clones, repo)?;
            if self.known.is_in(&git, commit) {
                return Ok(git);
            }
            git.check_readable()?;
            let folder = clones.join(repo);
            return Err(bad_input!(
                "{} has no commit {commit}; fetch it there",
                folder.display()
            ));
        }
        let mirror = mirror_of(store, repo);
        if self.known.is_in(&mirror, commit) {
            return Ok(mirror);
        }
        // This holds even for a forge that is a folder, since the user's git may rewrite that to any address.
        if offline::is_on() {
            bail!(
                "the store lacks {repo} at {commit}, and --offline forbids downloads; \
                 run `proofbox fetch` where there is a network, load a bundle, or give clones with --repos"
            );
        }
        store.in_turn(Digest::of_json(&("mirror", repo)), || {
            download_commit(store, &mirror, &clone_url(repo, url), commit)
        })?;
        Ok(mirror)
    }
}

fn mirror_of(store: &Store, repo: &str) -> Git {
    Git {
        dir: store.mirror(repo),
    }
}

/// Clones or updates `mirror` until it has `commit`.
fn download_commit(store: &Store, mirror: &Git, url: &str, commit: &str) -> Result<()> {
    if !mirror.dir.exists() {
        clone(store, mirror, url)?;
    }
    // A forge serves commits that no branch leads to any more, but only when they are asked for by name.
    for refspec in [BRANCHES, &format!("{commit}:refs/wanted/{commit}")] {
        if mirror.has_commit(commit) {
            break;
        }
        // Git refuses the second of two processes that move the same branch, and the first may have got the commit.
        if let Err(error) = fetch(mirror, url, refspec)
            && !mirror.has_commit(commit)
        {
            return Err(error.context(format!("cannot fetch {commit} from {}", without_login(url))));
        }
    }
    Ok(())
}

fn clone(store: &Store, mirror: &Git, url: &str) -> Result<()> {
    let shown = without_login(url);
    notice::say(format!("cloning {shown}"));
    let staging = store.stage_directory()?;
    let clone = || {
        let mut clone = users_git(&["clone", "--bare", "--quiet"]);
        clone.args(["--config", "fetch.unpackLimit=1", "--config", "gc.auto=0"]);
        clone.arg("--").arg(url).arg(staging.path().join("clone"));
        clone
    };
    run_with_retries(url, clone)
        .with_context(|| format!("cannot clone {shown}; with no network, give clones with --repos"))?;
    fs_err::create_dir_all(mirror.dir.parent().unwrap_or(store.root()))?;
    tree::rename_unless_taken(&staging.path().join("clone"), &mirror.dir)?;
    Ok(())
}

fn fetch(mirror: &Git, url: &str, refspec: &str) -> Result<()> {
    run_with_retries(url, || {
        let mut fetch = users_git(&["fetch", "--quiet", "--tags", "--force", "--", url, refspec]);
        fetch.env("GIT_DIR", &mirror.dir);
        fetch
    })
}

/// Runs a git command that talks to `url`. git's status does not tell an outage from a refusal, so both are tried again.
fn run_with_retries(url: &str, command: impl Fn() -> Command) -> Result<()> {
    let is_remote = url.contains("://") && !url.starts_with("file:");
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let Err(error) = git::run(command(), &[]) else {
            return Ok(());
        };
        match pauses.next() {
            Some(pause) if is_remote && error.is::<git::Refusal>() => download::sleep(pause)?,
            _ => return Err(error),
        }
    }
}

fn users_clone(clones: &Path, repo: &str) -> Result<Git> {
    let path = clones.join(repo);
    Git::at(&path)
        .or_else(|| Git::at(&clones.join(format!("{repo}.git"))))
        .ok_or_else(|| bad_input!("{} is not a git repository; clone {repo} there", path.display()))
}

/// Returns a git command with the user's settings, which may hold a proxy, a login or a rewritten address.
fn users_git(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    command.env("GIT_TERMINAL_PROMPT", "0").args(arguments);
    command
}

/// Returns the address to clone `repo` from. `declared` is the one that its parent gives, if it is a submodule.
///
/// Old commits name their submodules by protocols that the forge has dropped, so the forge's addresses are rebuilt.
pub fn clone_url(repo: &str, declared: Option<&str>) -> String {
    if let Some(url) = declared
        && ["https://", "http://", "git://"]
            .iter()
            .any(|scheme| url.starts_with(scheme))
        && !url.contains("github.com/")
    {
        return url.to_owned();
    }
    let forge = std::env::var("PROOFBOX_FORGE").ok().filter(|forge| !forge.is_empty());
    let forge = forge.as_deref().unwrap_or(DEFAULT_FORGE).trim_end_matches('/');
    format!("{forge}/{repo}.git")
}
