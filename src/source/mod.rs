//! Sources: one commit of a repository, with its submodules and no later history, as a layer.
//!
//! The host's git reads only the user's clones, our mirrors and directories that we wrote ourselves.

pub mod checkout;
mod commit_files;
mod git;
mod gitfiles;
mod history;
mod known_commits;
mod releases;
mod repos;
mod snapshot;
mod submodules;
mod wanted;

use std::path::Path;

use anyhow::{Context, Result};
pub use commit_files::{CommitFile, CommitFiles};
pub use git::{Git, run as run_git};
pub use history::{Commit, History};
pub use releases::Versions;
pub use repos::{Repos, clone_url};
pub use submodules::submodule_repo;
pub use wanted::Wanted;

use crate::base::digest::Digest;
use crate::base::{cancel, notice};
use crate::store::{Kind, Store};
use crate::tree::{self, Times};

/// Returns the layer of these sources, making it if need be.
pub fn layer(store: &Store, repos: &Repos, wanted: Wanted) -> Result<Digest> {
    store.layer(Kind::Sources, wanted.key(), |out| {
        let staging = store.temporary_directory()?;
        let work_tree = staging.path().join(wanted.directory.strip_prefix("/")?);
        snapshot::write(store, repos, wanted, &work_tree).with_context(|| cannot_get(wanted))?;
        snapshot::normalize_modes(staging.path())?;
        let root = tree::open_root(staging.path())?;
        Ok(tree::pack(root, Path::new(""), Times::Fixed, out)?)
    })
}

/// Downloads all that [`layer`] would.
pub fn fetch(store: &Store, repos: &Repos, wanted: Wanted) -> Result<()> {
    snapshot::fetch(store, repos, wanted).with_context(|| cannot_get(wanted))
}

fn cannot_get(Wanted { repo, commit, .. }: Wanted) -> String {
    format!("cannot get {repo} at {commit}")
}

/// Fails if the sources are not stored, are not in a clone or mirror, and may not be downloaded.
///
/// It is cheap enough to call for every row of a dataset: git runs a few times for each repository.
pub fn check(store: &Store, repos: &Repos, wanted: Wanted) -> Result<()> {
    match store.find_layer(Kind::Sources, wanted.key()) {
        Some(_) => Ok(()),
        None => repos.check(store, wanted.repo, wanted.commit),
    }
}

/// Returns a git pack of all that the commit's ancestors hold, which a layer leaves out and `git blame` needs.
///
/// Returns `None` where the clone cannot be had, as with a bundle.
pub fn earlier_files(store: &Store, repos: &Repos, Wanted { repo, commit, .. }: Wanted) -> Result<Option<Vec<u8>>> {
    let arguments = ["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"];
    let origin = repos.with_commit(store, repo, None, commit);
    let pack = origin.and_then(|origin| origin.output(&arguments, format!("{commit}\n").as_bytes()));
    cancel::check()?;
    if let Err(error) = &pack {
        notice::say(format!("{repo}: earlier versions of its files are left out: {error:#}"));
    }
    Ok(pack.ok())
}

/// Makes a bundle's `layer` the one for these sources, unless there is one already. Returns the one that counts.
pub fn adopt(store: &Store, wanted: Wanted, layer: Digest) -> Result<Digest> {
    store.name_layer(Kind::Sources, wanted.key(), layer)
}

/// Makes `files` the only commit of a bare repository, the same on every machine, and tags it. Returns its id.
pub fn commit_release(files: &Path, repository: &Path, tag: &str) -> Result<String> {
    fs_err::create_dir_all(repository)?;
    let git = Git {
        dir: std::path::absolute(repository)?,
    };
    git.output(&["init", "--quiet", "--bare"], &[])?;
    git.in_work_tree(files, &["add", "--all", "--force"])?;
    let tree = git.lines(&["write-tree"])?.concat();
    let author = format!("proofbox <> {} +0000", tree::FIXED_MTIME);
    let commit = format!("tree {tree}\nauthor {author}\ncommitter {author}\n\nRelease {tag}\n");
    let id = String::from_utf8(git.output(&["hash-object", "-w", "-t", "commit", "--stdin"], commit.as_bytes())?)?;
    git.output(&["update-ref", &format!("refs/tags/{tag}"), id.trim()], &[])?;
    Ok(id.trim().to_owned())
}
