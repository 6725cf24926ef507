//! Writing a checkout whose every byte follows from the commit and its tags.
//!
//! Its repository holds every earlier commit and tag, for `git describe`, but the files of only this commit and its
//! parents, for `git diff` and `git show`.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write as _;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::git::Git;
use super::gitfiles::{self, Tracked};
use super::repos::Repos;
use super::submodules::{self, Submodule};
use super::wanted::Wanted;
use crate::store::Store;
use crate::tree;

const MAX_SUBMODULE_DEPTH: usize = 8;

/// Unpacking gives files new inodes and change times, so git is told to notice an edit by size and mtime alone.
const CORE_CONFIG: &str = "[core]
\trepositoryformatversion = 0
\tfilemode = true
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
";

/// Checks out the wanted commit and its submodules at `work_tree`.
pub fn write(store: &Store, repos: &Repos, wanted: Wanted, work_tree: &Path) -> Result<()> {
    Checkout::outermost(store, repos, wanted).write(work_tree)
}

/// Downloads the wanted commit and those of its submodules, and checks nothing out.
pub fn fetch(store: &Store, repos: &Repos, wanted: Wanted) -> Result<()> {
    Checkout::outermost(store, repos, wanted).fetch()
}

/// A repository or one of its submodules. Its two directories are relative to the outermost work tree.
struct Checkout<'a> {
    store: &'a Store,
    repos: &'a Repos,
    wanted: Wanted<'a>,
    repo: String,
    /// The address that a submodule's parent gives for it.
    url: Option<String>,
    commit: String,
    work_tree: PathBuf,
    git_dir: PathBuf,
    depth: usize,
}

impl<'a> Checkout<'a> {
    fn outermost(store: &'a Store, repos: &'a Repos, wanted: Wanted<'a>) -> Self {
        Self {
            store,
            repos,
            wanted,
            repo: wanted.repo.to_owned(),
            url: None,
            commit: wanted.commit.to_owned(),
            work_tree: "".into(),
            git_dir: ".git".into(),
            depth: 0,
        }
    }

    /// Returns the checkout of a submodule that is at `commit`, and at `path` in this one's work tree.
    fn submodule(&self, declared: &Submodule, path: &Path, commit: String) -> Result<Self> {
        let name: PathBuf = tree::confined(Path::new(&declared.name))?.iter().collect();
        Ok(Self {
            repo: submodules::submodule_repo(&self.repo, &declared.url)?,
            url: Some(declared.url.clone()),
            commit,
            work_tree: self.work_tree.join(path),
            git_dir: self.git_dir.join("modules").join(name),
            depth: self.depth + 1,
            ..*self
        })
    }

    /// Returns the clone or mirror that has this checkout's commit.
    fn origin(&self) -> Result<Git> {
        ensure!(
            self.depth <= MAX_SUBMODULE_DEPTH,
            "submodules are nested more than {MAX_SUBMODULE_DEPTH} deep"
        );
        self.repos
            .with_commit(self.store, &self.repo, self.url.as_deref(), &self.commit)
    }

    fn wanted_submodules(&self, git: &Git, commit: &str) -> Result<HashMap<String, Submodule>> {
        let mut declared = submodules::declared(git, commit)?;
        declared.retain(|path, _| self.wanted.has_submodule(&self.work_tree.join(path)));
        Ok(declared)
    }

    fn fetch(&self) -> Result<()> {
        let origin = self.origin()?;
        let wanted = self.wanted_submodules(&origin, &self.commit)?;
        if wanted.is_empty() {
            return Ok(());
        }
        let listing = origin.output(&["ls-tree", "-r", "-z", &self.commit], &[])?;
        for entry in String::from_utf8_lossy(&listing).split('\0') {
            if let Some(link) = entry.strip_prefix("160000 commit ")
                && let Some((commit, path)) = link.split_once('\t')
                && let Some(declared) = wanted.get(path)
            {
                self.submodule(declared, Path::new(path), commit.to_owned())?
                    .fetch()
                    .with_context(|| format!("submodule {path}"))?;
            }
        }
        Ok(())
    }

    /// Writes this checkout below `top`, the outermost work tree.
    fn write(&self, top: &Path) -> Result<()> {
        let origin = self.origin()?;
        let work_tree = top.join(&self.work_tree);
        let git = Git {
            dir: top.join(&self.git_dir),
        };
        for dir in [&work_tree, &git.dir.join("objects/pack"), &git.dir.join("refs")] {
            fs_err::create_dir_all(dir)?;
        }
        copy_history(&origin, &self.commit, &git.dir)?;
        // Git does the checkout, so that line-ending attributes have their usual effect.
        git.in_work_tree(&work_tree, &["read-tree", "--reset", "-u", "HEAD"])?;
        let entries = gitfiles::parse_stage(&git.in_work_tree(&work_tree, &["ls-files", "--stage", "-z"])?)?;
        fs_err::write(git.dir.join("index"), gitfiles::index(&entries, &work_tree)?)?;
        let mut config = CORE_CONFIG.to_owned();
        if self.depth > 0 {
            let to_work_tree = relative_path(&self.git_dir, &self.work_tree);
            writeln!(config, "\tworktree = {}", config_quote(&to_work_tree))?;
            let to_git_dir = relative_path(&self.work_tree, &self.git_dir);
            fs_err::write(work_tree.join(".git"), format!("gitdir: {to_git_dir}\n"))?;
        }
        config += &self.write_submodules(top, &git, &entries)?;
        Ok(fs_err::write(git.dir.join("config"), config)?)
    }

    /// Writes the wanted submodules among `entries`, and returns their sections of this checkout's config.
    fn write_submodules(&self, top: &Path, git: &Git, entries: &[Tracked]) -> Result<String> {
        let wanted = self.wanted_submodules(git, "HEAD")?;
        let mut config = String::new();
        for entry in entries.iter().filter(|entry| entry.is_submodule()) {
            // A submodule that is not declared stays empty, as git leaves it.
            let Some(declared) = entry.path.to_str().and_then(|path| wanted.get(path)) else {
                continue;
            };
            let Submodule { name, url } = declared;
            writeln!(config, "[submodule {}]", config_quote(name))?;
            writeln!(config, "\tactive = true\n\turl = {}", config_quote(url))?;
            let submodule = self.submodule(declared, &entry.path, hex::encode(entry.id))?;
            // A git directory inside another could pass off a tracked file as git's own settings.
            let is_nested = wanted
                .values()
                .any(|other| other.name != *name && Path::new(name).starts_with(&other.name));
            ensure!(
                !is_nested && !top.join(&submodule.git_dir).exists(),
                "submodule {name:?} has the name of another"
            );
            submodule
                .write(top)
                .with_context(|| format!("submodule {}", entry.path.display()))?;
        }
        Ok(config)
    }
}

/// Fills `git_dir` with `commit` as its only branch, and with the earlier commits and their tags.
fn copy_history(origin: &Git, commit: &str, git_dir: &Path) -> Result<()> {
    let ancestry = origin.lines(&["rev-list", "--parents", commit])?;
    let newest = ancestry.first().context("git lists no such commit")?;
    let head_and_parents: Vec<&str> = newest.split(' ').collect();
    let head = head_and_parents[0];
    let files = origin.lines(&[&["rev-list", "--objects", "--no-walk"], &head_and_parents[..]].concat())?;
    let mut wanted: BTreeSet<String> = ancestry
        .iter()
        .chain(&files)
        .filter_map(|line| line.split(' ').next())
        .map(str::to_owned)
        .collect();
    let mut refs = format!("{head} refs/heads/main\n");
    let format = "--format=%(objectname) %(refname) %(*objecttype)";
    for line in origin.lines(&["for-each-ref", "--sort=refname", format, "--merged", head, "refs/tags"])? {
        // A tag of a tag is left out, since it would need the one between.
        if let [id, name, "" | "commit"] = line.split(' ').collect::<Vec<_>>()[..] {
            writeln!(refs, "{id} {name}")?;
            wanted.insert(id.to_owned());
        }
    }
    write_objects(origin, &wanted, git_dir)?;
    fs_err::write(git_dir.join("packed-refs"), refs)?;
    Ok(fs_err::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?)
}

/// Copies the objects with the `wanted` ids into one pack in `git_dir`.
fn write_objects(origin: &Git, wanted: &BTreeSet<String>, git_dir: &Path) -> Result<()> {
    let request: String = wanted.iter().flat_map(|id| [id, "\n"]).collect();
    let objects = origin.output(&["cat-file", "--batch"], request.as_bytes())?;
    let objects = gitfiles::parse_batch(&objects)?;
    let pack = gitfiles::pack(&objects);
    fs_err::write(git_dir.join("objects/pack/pack-base.pack"), pack.data)?;
    fs_err::write(git_dir.join("objects/pack/pack-base.idx"), pack.index)?;
    // Where the user's clone is shallow, so is ours.
    let cut_off = objects
        .iter()
        .filter(|object| object.parents().any(|parent| !wanted.contains(parent)));
    let shallow: String = cut_off.map(|object| hex::encode(object.id) + "\n").collect();
    if !shallow.is_empty() {
        fs_err::write(git_dir.join("shallow"), shallow)?;
    }
    Ok(())
}

/// Returns the relative path between two directories that are both named from the same top.
fn relative_path(from: &Path, to: &Path) -> String {
    "../".repeat(from.components().count()) + &to.to_string_lossy()
}

/// Quotes a value for git's config file.
fn config_quote(value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("\"{escaped}\"")
}

/// Sets every mode below `dir` to 755 or 644, so that the user's umask does not change a snapshot.
pub fn normalize_modes(dir: &Path) -> Result<()> {
    for entry in fs_err::read_dir(dir)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if !metadata.is_symlink() {
            let mode = if metadata.mode() & 0o100 != 0 { 0o755 } else { 0o644 };
            fs_err::set_permissions(entry.path(), PermissionsExt::from_mode(mode))?;
        }
        if metadata.is_dir() {
            normalize_modes(&entry.path())?;
        }
    }
    Ok(())
}
