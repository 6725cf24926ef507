//! A directory of the host that a sandbox sees copy-on-write, and the outputs that are copied back into it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::printable;
use crate::sandbox::{Access, Mount, Sandbox};
use crate::store::Store;
use crate::tree::{self, Times, Unpack};

/// Where the sandbox sees the checkout.
pub const TARGET: &str = "/work";

pub struct Checkout {
    dir: PathBuf,
    /// The store and scratch, if they lie inside `dir`. The sandbox must not see them.
    hidden: Vec<PathBuf>,
}

impl Checkout {
    /// Returns the `chosen` directory. With none chosen, returns the current one if that looks like a project's.
    pub fn choose(store: &Store, chosen: Option<&Path>) -> Result<Option<Self>> {
        let Some(chosen) = chosen else {
            return current_project()?.map(|dir| Self::new(store, dir)).transpose();
        };
        match std::fs::canonicalize(chosen) {
            Ok(dir) if dir.is_dir() => Self::new(store, dir).map(Some),
            _ => Err(bad_input!("--checkout {}: no such folder", chosen.display())),
        }
    }

    fn new(store: &Store, dir: PathBuf) -> Result<Self> {
        let mut hidden = Vec::new();
        for ours in [fs_err::canonicalize(store.root())?, store.scratch_root()?.to_owned()] {
            if dir.starts_with(&ours) {
                return Err(bad_input!(
                    "the checkout lies in proofbox's own {}; move one of them, or use --no-checkout",
                    ours.display()
                ));
            }
            if ours.starts_with(&dir) {
                hidden.push(ours);
            }
        }
        Ok(Self { dir, hidden })
    }

    pub fn mount(&self) -> Mount {
        Mount {
            source: self.dir.clone(),
            target: TARGET.into(),
            access: Access::CopyOnWrite {
                except: self.hidden.clone(),
            },
        }
    }

    /// Checks that an output may be copied to `path`, which is relative to the checkout and may be a glob.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let is_inside = path.is_relative() && tree::confined(path).is_ok_and(|parts| !parts.is_empty());
        if !is_inside || is_in_git_directory(path) {
            return Err(bad_input!(
                "--copy-out {}: name a file or folder inside the checkout and outside .git",
                path.display()
            ));
        }
        let destination = self.dir.join(path);
        let overlaps = |hidden: &PathBuf| hidden.starts_with(&destination) || destination.starts_with(hidden);
        if self.hidden.iter().any(overlaps) {
            return Err(bad_input!(
                "--copy-out {}: overlaps proofbox's store or scratch; move those",
                path.display()
            ));
        }
        Ok(())
    }

    /// Unpacks `output` into the checkout.
    pub fn receive(&self, output: Output) -> Result<()> {
        let mut archives = output.archives;
        for (path, offset) in output.offsets {
            self.check_output(&path)?;
            archives.seek(SeekFrom::Start(offset))?;
            tree::unpack(
                io::BufReader::new(&archives),
                tree::open_root(&self.dir)?,
                &Unpack::default(),
            )
            .with_context(|| cannot_copy(&path))?;
        }
        Ok(())
    }
}

/// Returns the current directory, unless it cannot be read or holds far more than a project.
fn current_project() -> Result<Option<PathBuf>> {
    let dir = match std::env::current_dir() {
        Ok(dir) if std::fs::read_dir(&dir).is_ok() => dir,
        _ => return Ok(None),
    };
    let home = std::env::var_os("HOME").and_then(|home| std::fs::canonicalize(home).ok());
    let holds_home = home.is_some_and(|home| home.starts_with(&dir));
    let is_root = dir.parent().is_none();
    // Directories that all users share, such as /tmp, have the sticky bit.
    let is_shared = dir.metadata()?.mode() & libc::S_ISVTX != 0;
    if holds_home || is_root || is_shared {
        notice::say(format!(
            "{} is not shown to the command, since it holds more than a project; --checkout shows it",
            dir.display()
        ));
        return Ok(None);
    }
    Ok(Some(dir))
}

/// Returns whether `path` passes through a `.git`, from where the host's git would run hooks and filters.
fn is_in_git_directory(path: &Path) -> bool {
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
}

/// What one `--copy-out` names, as checked tar archives that wait in scratch until the sandbox has ended.
pub struct Output {
    archives: File,
    /// Where the archive of each file or folder begins.
    offsets: BTreeMap<PathBuf, u64>,
}

impl Output {
    /// Reads what `pattern` names, from the checkout, out of the sandbox. Fails if that takes more than `most_bytes`.
    pub fn export(store: &Store, sandbox: &mut Sandbox, pattern: &Path, most_bytes: u64) -> Result<Self> {
        let mut output = Self {
            archives: store.spool()?,
            offsets: BTreeMap::new(),
        };
        for path in paths_named(sandbox, pattern).with_context(|| cannot_copy(pattern))? {
            output
                .add(sandbox, &path, most_bytes)
                .with_context(|| cannot_copy(&path))?;
        }
        for (path, &offset) in &output.offsets {
            output.check(path, offset).with_context(|| cannot_copy(path))?;
        }
        Ok(output)
    }

    fn add(&mut self, sandbox: &mut Sandbox, path: &Path, most_bytes: u64) -> Result<()> {
        let offset = self.archives.stream_position()?;
        self.offsets.insert(path.to_owned(), offset);
        sandbox.export(Path::new(TARGET), path, Times::Kept, |stream| {
            // A sparse file costs the sandbox nothing, but the host its full size.
            let size = io::copy(&mut stream.take(most_bytes - offset + 1), &mut self.archives)?;
            ensure!(offset + size <= most_bytes, "it is larger than --disk");
            Ok(())
        })
    }

    /// Checks that an archive holds only what was `asked` for, and no link that leads out of the output.
    ///
    /// Whatever reads an output next, such as an artifact upload, must not be led to the host's own files.
    fn check(&self, asked: &Path, offset: u64) -> Result<()> {
        let mut archives = &self.archives;
        archives.seek(SeekFrom::Start(offset))?;
        for entry in tar::Archive::new(io::BufReader::new(archives)).entries()? {
            let entry = entry?;
            let path = entry.path()?;
            ensure!(
                path.starts_with(asked) && !is_in_git_directory(&path),
                "{} may not be copied out",
                path.display()
            );
            let stays_inside = |target: &Path| {
                only_descends(target) && (path != asked || self.offsets.contains_key(&path.with_file_name(target)))
            };
            let is_safe = match entry.header().entry_type() {
                EntryType::Regular | EntryType::Directory => true,
                EntryType::Symlink => entry.link_name()?.is_some_and(|target| stays_inside(&target)),
                _ => false,
            };
            ensure!(
                is_safe,
                "{} is a symbolic link, which could lead to the host's files",
                path.display()
            );
        }
        Ok(())
    }
}

fn paths_named(sandbox: &mut Sandbox, pattern: &Path) -> Result<Vec<PathBuf>> {
    if !pattern.to_string_lossy().contains(['*', '?', '[']) {
        return Ok(vec![tree::confined(pattern)?.iter().collect()]);
    }
    let mut paths = sandbox.matching(Path::new(TARGET), pattern)?;
    paths.retain(|path| !is_in_git_directory(path));
    ensure!(!paths.is_empty(), "nothing matches it");
    Ok(paths)
}

fn cannot_copy(path: &Path) -> String {
    format!("cannot copy {} out", printable(&path.to_string_lossy()))
}

fn only_descends(target: &Path) -> bool {
    target
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
