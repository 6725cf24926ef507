//! The directory that `run` shows its command, and the outputs that are copied back into it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use crate::base::error::bad_input;
use crate::base::notice;
use crate::sandbox::{Access, Limits, Mount, Sandbox};
use crate::store::Store;
use crate::tree::{self, Times, Unpack};

pub const TARGET: &str = "/work";

pub struct Checkout {
    dir: PathBuf,
    /// Our own directories, where they lie inside it.
    hidden: Vec<PathBuf>,
}

/// One output as a checked tar stream, waiting in scratch until the sandbox has ended.
pub struct Output {
    path: PathBuf,
    archive: File,
}

impl Checkout {
    /// `chosen`, or else the current directory unless that holds far more than a project.
    pub fn choose(store: &Store, chosen: Option<&Path>) -> Result<Option<Self>> {
        let dir = match chosen {
            Some(dir) => std::fs::canonicalize(dir)
                .ok()
                .filter(|dir| dir.is_dir())
                .ok_or_else(|| bad_input!("--checkout {}: no such folder", dir.display()))?,
            None => match std::env::current_dir()
                .ok()
                .filter(|dir| std::fs::read_dir(dir).is_ok())
            {
                Some(dir) => dir,
                None => return Ok(None),
            },
        };
        let home = std::env::var_os("HOME").and_then(|home| std::fs::canonicalize(home).ok());
        let is_shared = dir.metadata()?.mode() & libc::S_ISVTX != 0;
        if chosen.is_none() && (dir.parent().is_none() || is_shared || home.is_some_and(|home| home.starts_with(&dir)))
        {
            notice::say(format!(
                "{} is not shown to the command, since it holds more than a project; --checkout shows it",
                dir.display()
            ));
            return Ok(None);
        }
        let ours = [fs_err::canonicalize(store.root())?, store.scratch_root()?.to_owned()];
        if let Some(ours) = ours.iter().find(|ours| dir.starts_with(ours)) {
            return Err(bad_input!(
                "the checkout lies in proofbox's own {}; move one of them, or use --no-checkout",
                ours.display()
            ));
        }
        Ok(Some(Self {
            hidden: ours.into_iter().filter(|ours| ours.starts_with(&dir)).collect(),
            dir,
        }))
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

    pub fn receive(&self, output: Output) -> Result<()> {
        tree::unpack(
            io::BufReader::new(output.archive),
            tree::open_root(&self.dir)?,
            &Unpack::default(),
        )
        .with_context(|| format!("cannot copy {} out", output.path.display()))
    }
}

pub fn check_outputs(checkout: Option<&Checkout>, paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        let checkout = checkout.ok_or_else(|| bad_input!("--copy-out needs a checkout; name one with --checkout"))?;
        let place = checkout.dir.join(path);
        if path.is_absolute() || !tree::confined(path).is_ok_and(|parts| !parts.is_empty()) || is_gits(path) {
            return Err(bad_input!(
                "--copy-out {}: name a file or folder inside the checkout and outside .git",
                path.display()
            ));
        }
        if checkout
            .hidden
            .iter()
            .any(|hidden| hidden.starts_with(&place) || place.starts_with(hidden))
        {
            return Err(bad_input!(
                "--copy-out {}: overlaps proofbox's store or scratch; move those",
                path.display()
            ));
        }
    }
    Ok(())
}

/// The host's git would run hooks and filters from there.
fn is_gits(path: &Path) -> bool {
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
}

pub fn stage_outputs(store: &Store, sandbox: &mut Sandbox, paths: &[PathBuf], limits: &Limits) -> Vec<Result<Output>> {
    let mut stage = |path: &PathBuf| {
        let mut archive = tempfile::tempfile_in(store.work_directory()?)?;
        // A sparse file costs the sandbox nothing, and the host its full size.
        let size = sandbox.export(Path::new(TARGET), path, Times::Kept, |stream| {
            ensure!(
                io::copy(&mut stream.take(limits.disk + 1), &mut archive)? <= limits.disk,
                "it is larger than --disk"
            );
            Ok(())
        });
        size.and_then(|()| Ok(archive.rewind()?))?;
        check_entries(&archive, &tree::confined(path)?.iter().collect::<PathBuf>())?;
        archive.rewind()?;
        anyhow::Ok(Output {
            path: path.clone(),
            archive,
        })
    };
    paths
        .iter()
        .map(|path| stage(path).with_context(|| format!("cannot copy {} out", path.display())))
        .collect()
}

/// Whatever reads an output next, such as an artifact upload, must not be led to the host's own files.
fn check_entries(archive: &File, asked: &Path) -> Result<()> {
    for entry in tar::Archive::new(archive).entries_with_seek()? {
        let entry = entry?;
        let path = entry.path()?;
        ensure!(
            path.starts_with(asked) && !is_gits(&path),
            "{} may not be copied out",
            path.display()
        );
        let leads_down = |target: &Path| {
            target
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        match entry.header().entry_type() {
            EntryType::Regular | EntryType::Directory => {}
            EntryType::Symlink if path != asked && entry.link_name()?.is_some_and(|target| leads_down(&target)) => {}
            _ => bail!(
                "{} is a symbolic link, which could lead to the host's files",
                path.display()
            ),
        }
    }
    Ok(())
}
