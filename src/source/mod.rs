//! Sources: one commit of a repository, with its submodules and no later history, as a layer.
//!
//! The host's git reads only the user's clones, our mirrors and directories that we wrote ourselves.

pub mod checkout;
mod git;
mod gitfiles;
mod history;
mod repos;
mod snapshot;

use std::path::Path;

use anyhow::{Context, Result};
pub use git::{Git, run as run_git};
pub use history::{Commit, History};
pub use repos::{Repos, clone_url, submodule_repo};

use crate::base::digest::Digest;
use crate::base::{cancel, notice};
use crate::store::{Kind, Store};
use crate::tree::{self, Times};

/// Raise it when a change alters what a snapshot holds.
const REVISION: u32 = 1;

/// `commit` of `repo`, checked out at `directory`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wanted<'a> {
    pub repo: &'a str,
    pub commit: &'a str,
    pub directory: &'a Path,
    /// Without them, every submodule.
    pub submodules: Option<&'a [glob::Pattern]>,
}

impl Wanted<'_> {
    fn has_submodule(&self, path: &Path) -> bool {
        self.submodules
            .is_none_or(|globs| globs.iter().any(|glob| glob.matches_path(path)))
    }

    fn key(&self) -> Digest {
        let whole = Digest::of_json(&("sources", REVISION, self.repo, self.commit, self.directory));
        let narrowed = |globs: &[glob::Pattern]| {
            Digest::of_json(&(whole, Vec::from_iter(globs.iter().map(glob::Pattern::as_str))))
        };
        self.submodules.map_or(whole, narrowed)
    }
}

pub fn layer(store: &Store, repos: &Repos, wanted: Wanted) -> Result<Digest> {
    let Wanted {
        repo,
        commit,
        directory,
        ..
    } = wanted;
    store.layer(Kind::Sources, wanted.key(), |out| {
        let staging = store.temporary_directory()?;
        let work_tree = staging.path().join(directory.strip_prefix("/")?);
        snapshot::write(store, repos, wanted, &work_tree).with_context(|| format!("cannot get {repo} at {commit}"))?;
        snapshot::settle_modes(staging.path())?;
        Ok(tree::pack(
            tree::open_root(staging.path())?,
            Path::new(""),
            Times::Fixed,
            out,
        )?)
    })
}

/// A pack of all that the commit's ancestors hold, which a layer leaves out and `git blame` needs.
/// `None` where the clone cannot be had, as with a bundle.
pub fn earlier_files(store: &Store, repos: &Repos, Wanted { repo, commit, .. }: Wanted) -> Result<Option<Vec<u8>>> {
    let arguments = ["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"];
    let origin = repos.with_commit(store, repo, None, commit);
    let pack = origin.and_then(|origin| origin.output(&arguments, format!("{commit}\n").as_bytes()));
    cancel::check()?;
    let say = |error: &_| notice::say(format!("{repo}: earlier versions of its files are left out: {error:#}"));
    Ok(pack.inspect_err(say).ok())
}

/// Makes a bundle's `layer` the one for these sources, unless there is one already. Returns the one that counts.
pub fn adopt(store: &Store, wanted: Wanted, layer: Digest) -> Result<Digest> {
    store.name_layer(Kind::Sources, wanted.key(), layer)
}

/// Downloads all that [`layer`] would.
pub fn fetch(store: &Store, repos: &Repos, wanted: Wanted) -> Result<()> {
    let Wanted { repo, commit, .. } = wanted;
    snapshot::fetch(store, repos, wanted).with_context(|| format!("cannot get {repo} at {commit}"))
}

/// Fails if the sources are neither stored nor to be had where the user said that they are, or offline.
pub fn check(store: &Store, repos: &Repos, wanted: Wanted) -> Result<()> {
    match store.find_layer(Kind::Sources, wanted.key()) {
        Some(_) => Ok(()),
        None => repos.check(store, wanted.repo, wanted.commit),
    }
}

/// Makes `files` the only commit of a bare repository, the same on every machine, and tags it. Returns its id.
pub fn commit_release(files: &Path, repository: &Path, tag: &str) -> Result<String> {
    fs_err::create_dir_all(repository)?;
    let git = Git {
        dir: std::path::absolute(repository)?,
    };
    git.output(&["init", "--quiet", "--bare"], &[])?;
    git.in_work_tree(files, &["add", "--all", "--force"])?;
    let (tree, author) = (
        git.lines(&["write-tree"])?.concat(),
        format!("proofbox <> {} +0000", tree::FIXED_MTIME),
    );
    let commit = format!("tree {tree}\nauthor {author}\ncommitter {author}\n\nRelease {tag}\n");
    let id = String::from_utf8(git.output(&["hash-object", "-w", "-t", "commit", "--stdin"], commit.as_bytes())?)?;
    git.output(&["update-ref", &format!("refs/tags/{tag}"), id.trim()], &[])?;
    Ok(id.trim().to_owned())
}
