//! Writing a checkout whose every byte follows from the commit and its tags.
//!
//! Its repository holds every earlier commit and tag, for `git describe`, but the files of only this commit and its
//! parents, for `git diff` and `git show`.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write as _;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::repos::submodule_repo;
use super::{Git, Repos, Wanted, gitfiles};
use crate::store::Store;
use crate::tree;

const DEEPEST_SUBMODULE: usize = 8;

pub fn write(store: &Store, repos: &Repos, wanted: Wanted, work_tree: &Path) -> Result<()> {
    Checkout::outermost(wanted).write(store, repos, work_tree)
}

/// Has `repos` get a commit and those of its submodules, and writes nothing else.
pub fn fetch(store: &Store, repos: &Repos, wanted: Wanted) -> Result<()> {
    Checkout::outermost(wanted).fetch(store, repos)
}

/// A repository or submodule. Its two directories are relative to the outermost work tree.
struct Checkout<'a> {
    whole: Wanted<'a>,
    repo: &'a str,
    url: Option<&'a str>,
    commit: &'a str,
    work_tree: PathBuf,
    git_dir: PathBuf,
    depth: usize,
}

impl<'a> Checkout<'a> {
    fn outermost(whole: Wanted<'a>) -> Self {
        let Wanted { repo, commit, .. } = whole;
        Self {
            whole,
            repo,
            url: None,
            commit,
            work_tree: "".into(),
            git_dir: ".git".into(),
            depth: 0,
        }
    }

    fn fetch(&self, store: &Store, repos: &Repos) -> Result<()> {
        ensure!(
            self.depth <= DEEPEST_SUBMODULE,
            "submodules are nested more than {DEEPEST_SUBMODULE} deep"
        );
        let origin = repos.with_commit(store, self.repo, self.url, self.commit)?;
        let declared = self.wanted_submodules(&origin, self.commit);
        if declared.is_empty() {
            return Ok(());
        }
        for entry in String::from_utf8_lossy(&origin.output(&["ls-tree", "-r", "-z", self.commit], &[])?).split('\0') {
            let Some((id, path)) = entry
                .strip_prefix("160000 commit ")
                .and_then(|link| link.split_once('\t'))
            else {
                continue;
            };
            let Some((_, url)) = declared.get(path) else { continue };
            let submodule = Checkout {
                whole: self.whole,
                repo: &submodule_repo(self.repo, url)?,
                url: Some(url),
                commit: id,
                work_tree: self.work_tree.join(path),
                git_dir: PathBuf::new(),
                depth: self.depth + 1,
            };
            submodule
                .fetch(store, repos)
                .with_context(|| format!("submodule {path}"))?;
        }
        Ok(())
    }

    fn wanted_submodules(&self, git: &Git, commit: &str) -> HashMap<String, (String, String)> {
        let mut declared = declared_submodules(git, commit);
        declared.retain(|path, _| self.whole.has_submodule(&self.work_tree.join(path)));
        declared
    }

    fn write(&self, store: &Store, repos: &Repos, top: &Path) -> Result<()> {
        ensure!(
            self.depth <= DEEPEST_SUBMODULE,
            "submodules are nested more than {DEEPEST_SUBMODULE} deep"
        );
        let origin = repos.with_commit(store, self.repo, self.url, self.commit)?;
        let (work_tree, own) = (
            top.join(&self.work_tree),
            Git {
                dir: top.join(&self.git_dir),
            },
        );
        for dir in [&work_tree, &own.dir.join("objects/pack"), &own.dir.join("refs")] {
            fs_err::create_dir_all(dir)?;
        }
        copy_history(&origin, self.commit, &own.dir)?;
        // Git does the checkout, so that line-ending attributes have their usual effect.
        own.in_work_tree(&work_tree, &["read-tree", "--reset", "-u", "HEAD"])?;
        let entries = gitfiles::parse_stage(&own.in_work_tree(&work_tree, &["ls-files", "--stage", "-z"])?)?;
        fs_err::write(own.dir.join("index"), gitfiles::index(&entries, &work_tree)?)?;
        // Unpacking gives files new inodes and change times, so only size and mtime can tell git of an edit.
        let mut config = "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n".to_owned();
        if self.depth > 0 {
            writeln!(config, "\tworktree = {}", quoted(&way(&self.git_dir, &self.work_tree)))?;
            fs_err::write(
                work_tree.join(".git"),
                format!("gitdir: {}\n", way(&self.work_tree, &self.git_dir)),
            )?;
        }
        let declared = self.wanted_submodules(&own, "HEAD");
        for entry in entries.iter().filter(|entry| entry.is_submodule()) {
            // Git leaves a link with no declaration empty too.
            let Some((name, url)) = entry.path.to_str().and_then(|path| declared.get(path)) else {
                continue;
            };
            writeln!(
                config,
                "[submodule {}]\n\tactive = true\n\turl = {}",
                quoted(name),
                quoted(url)
            )?;
            let submodule = Checkout {
                whole: self.whole,
                repo: &submodule_repo(self.repo, url)?,
                url: Some(url),
                commit: &hex::encode(entry.id),
                work_tree: self.work_tree.join(&entry.path),
                git_dir: self
                    .git_dir
                    .join("modules")
                    .join(tree::confined(Path::new(name))?.iter().collect::<PathBuf>()),
                depth: self.depth + 1,
            };
            // Repositories inside one another's files could pass off a tracked file as git's own settings.
            let is_nested = declared
                .values()
                .any(|(other, _)| other != name && Path::new(name).starts_with(other));
            ensure!(
                !is_nested && !top.join(&submodule.git_dir).exists(),
                "submodule {name:?} has the name of another"
            );
            submodule
                .write(store, repos, top)
                .with_context(|| format!("submodule {}", entry.path.display()))?;
        }
        Ok(fs_err::write(own.dir.join("config"), config)?)
    }
}

fn copy_history(origin: &Git, commit: &str, git_dir: &Path) -> Result<()> {
    let ancestry = origin.lines(&["rev-list", "--parents", commit])?;
    let mut wanted: BTreeSet<String> = ancestry
        .iter()
        .filter_map(|line| line.split(' ').next())
        .map(str::to_owned)
        .collect();
    let with_parents: Vec<&str> = ancestry
        .first()
        .context("git lists no such commit")?
        .split(' ')
        .collect();
    let head = with_parents[0];
    let listed = origin.lines(&[&["rev-list", "--objects", "--no-walk"], &with_parents[..]].concat())?;
    wanted.extend(
        listed
            .iter()
            .filter_map(|line| line.split(' ').next())
            .map(str::to_owned),
    );
    let mut refs = format!("{head} refs/heads/main\n");
    let format = "--format=%(objectname) %(refname) %(*objecttype)";
    for line in origin.lines(&["for-each-ref", "--sort=refname", format, "--merged", head, "refs/tags"])? {
        // A tag of a tag would need the one between.
        if let [id, name, "" | "commit"] = line.split(' ').collect::<Vec<_>>()[..] {
            writeln!(refs, "{id} {name}")?;
            wanted.insert(id.to_owned());
        }
    }
    let request: String = wanted.iter().flat_map(|id| [id, "\n"]).collect();
    let objects = origin.output(&["cat-file", "--batch"], request.as_bytes())?;
    let objects = gitfiles::parse_batch(&objects)?;
    let (pack, index) = gitfiles::pack(&objects);
    fs_err::write(git_dir.join("objects/pack/pack-base.pack"), pack)?;
    fs_err::write(git_dir.join("objects/pack/pack-base.idx"), index)?;
    // Where the user's clone is shallow, so is ours.
    let cut_off = objects
        .iter()
        .filter(|object| object.parents().any(|parent| !wanted.contains(parent)));
    let shallow: String = cut_off.map(|object| hex::encode(object.id) + "\n").collect();
    if !shallow.is_empty() {
        fs_err::write(git_dir.join("shallow"), shallow)?;
    }
    fs_err::write(git_dir.join("packed-refs"), refs)?;
    Ok(fs_err::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?)
}

/// The name and address of each submodule, by its path.
fn declared_submodules(git: &Git, commit: &str) -> HashMap<String, (String, String)> {
    let file = format!("{commit}:.gitmodules");
    let listing = git
        .output(&["config", "--blob", &file, "--no-includes", "--list", "-z"], &[])
        .unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let settings: HashMap<&str, &str> = listing
        .split('\0')
        .filter_map(|setting| setting.split_once('\n'))
        .collect();
    let declared = settings.iter().filter_map(|(key, path)| {
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        let url = settings.get(format!("submodule.{name}.url").as_str())?;
        Some((
            path.trim_end_matches('/').to_owned(),
            (name.to_owned(), (*url).to_owned()),
        ))
    });
    declared.collect()
}

/// The relative path between two directories that are both named from the same top.
fn way(from: &Path, to: &Path) -> String {
    "../".repeat(from.components().count()) + &to.to_string_lossy()
}

fn quoted(value: &str) -> String {
    format!(
        "\"{}\"",
        value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
    )
}

/// Takes the user's umask out of the modes.
pub fn settle_modes(dir: &Path) -> Result<()> {
    for entry in fs_err::read_dir(dir)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if !metadata.is_symlink() {
            let mode = if metadata.mode() & 0o100 != 0 { 0o755 } else { 0o644 };
            fs_err::set_permissions(entry.path(), PermissionsExt::from_mode(mode))?;
        }
        if metadata.is_dir() {
            settle_modes(&entry.path())?;
        }
    }
    Ok(())
}
