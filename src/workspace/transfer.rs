//! Copies files and folders into and out of a workspace. As with `cp`, a folder that exists receives the copy.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use tar::EntryType;

use super::handle::Handle;
use crate::base::error::bad_input;
use crate::sandbox::{Channel, Errand, FileKind};
use crate::tree::{self, Times, Unpack};

/// Which symbolic links are copied out.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    /// Only those that point inside the copy.
    Inward,
    /// Every one. This is for files that only the benchmark has written.
    All,
}

/// Copies `source` to `target`, which is relative to the directory that commands start in unless it is absolute.
pub fn copy_in(workspace: &impl Handle, source: &Path, target: &Path) -> Result<()> {
    let real = source
        .canonicalize()
        .map_err(|error| bad_input!("{}: {error}", source.display()))?;
    let (Some(folder), Some(entry)) = (real.parent(), real.file_name()) else {
        return Err(bad_input!("/ cannot be copied in"));
    };
    let folder = tree::open_root(folder)?;
    let name = match source.file_name() {
        Some(name) if !means_contents(source) => name.into(),
        _ => PathBuf::from("."),
    };
    let target = inside(workspace, target);
    let copied = send(workspace, Errand::CopyIn { target, name }, |out| {
        tree::pack(folder, Path::new(entry), Times::Kept, out)
    });
    copied.with_context(|| format!("cannot copy {} in", source.display()))
}

/// Writes a file, and makes the folders above it. One that exists keeps its mode.
pub fn write_file(workspace: &impl Handle, path: &Path, content: &[u8], mode: u32) -> Result<()> {
    if path.as_os_str().as_bytes().ends_with(b"/") || stat(workspace, path, true)? == Some(FileKind::Folder) {
        return Err(bad_input!("{}: is a folder", path.display()));
    }
    let errand = Errand::CopyIn {
        target: inside(workspace, path),
        name: PathBuf::new(),
    };
    send(workspace, errand, |out| {
        let mut archive = tar::Builder::new(out);
        let mut header = tree::header(EntryType::Regular, mode, content.len() as u64);
        archive.append_data(&mut header, "file", content)?;
        archive.finish()
    })
}

/// Returns the content of a regular file of at most `most_bytes`.
pub fn read_file(workspace: &impl Handle, path: &Path, most_bytes: u64) -> Result<Vec<u8>> {
    let mut packed = Vec::new();
    let errand = Errand::Pack {
        path: inside(workspace, path),
        follows: true,
    };
    workspace.errand(errand, most_bytes, &mut packed)?;
    let mut archive = tar::Archive::new(&packed[..]);
    let mut entry = archive.entries()?.next().context("the file has vanished")??;
    if entry.header().entry_type() != EntryType::Regular {
        return Err(bad_input!("{}: is not a regular file", path.display()));
    }
    let mut content = Vec::new();
    entry.read_to_end(&mut content)?;
    Ok(content)
}

/// Unpacks a tar stream in `folder`, with its modes and times.
pub fn unpack_in(workspace: &impl Handle, mut archive: impl Read, folder: &Path) -> Result<()> {
    let folder = inside(workspace, folder);
    send(workspace, Errand::Extract { folder }, |out| {
        io::copy(&mut archive, out).map(drop)
    })
}

fn send(workspace: &impl Handle, errand: Errand, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    Ok(Channel::new(workspace.connect()?, 0, None).errand(errand, write, &mut io::sink())?)
}

/// Writes a tar stream whose top entry is the last name of `path`. With `follows`, a link at `path` is followed.
///
/// The stream may hold any link and any `.git`. [`unpack_safely`] leaves those out.
pub fn pack_out(workspace: &impl Handle, path: &Path, follows: bool, mut out: impl Write) -> Result<()> {
    let path = inside(workspace, path);
    workspace.errand(Errand::Pack { path, follows }, workspace.info().limits.disk, &mut out)
}

/// Says what is at `path`, if anything is.
pub fn stat(workspace: &impl Handle, path: &Path, follows: bool) -> Result<Option<FileKind>> {
    let mut json = Vec::new();
    let path = inside(workspace, path);
    workspace.errand(Errand::Stat { path, follows }, 100, &mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

fn inside(workspace: &impl Handle, path: &Path) -> PathBuf {
    workspace.info().start_directory().join(path)
}

fn means_contents(path: &Path) -> bool {
    path == Path::new(".") || path.as_os_str().as_bytes().ends_with(b"/.")
}

/// Copies `source` to `target`. Returns the paths that were left out because they could mislead a program on the host.
pub fn copy_out(
    workspace: &impl Handle,
    source: &Path,
    target: &Path,
    most_bytes: u64,
    links: Links,
) -> Result<Vec<PathBuf>> {
    let path = inside(workspace, source);
    let is_folder = target.is_dir() || target.as_os_str().as_bytes().ends_with(b"/");
    let target = match path.file_name() {
        Some(name) if is_folder && !means_contents(source) => std::path::absolute(target.join(name))?,
        _ if target.is_dir() => fs_err::canonicalize(target)?,
        _ => std::path::absolute(target)?,
    };
    let copied = unpack_safely(&target, links, |out| {
        workspace.errand(Errand::Pack { path, follows: true }, most_bytes, out)
    });
    copied.with_context(|| format!("cannot copy {} out", inside(workspace, source).display()))
}

/// Unpacks the top entry of the archive that `write` produces as `target`. Returns the paths that were left out.
pub fn unpack_safely(
    target: &Path,
    links: Links,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<Vec<PathBuf>> {
    let (Some(folder), Some(name)) = (target.parent(), target.file_name()) else {
        return Err(bad_input!("{}: name a file", target.display()));
    };
    fs_err::create_dir_all(folder)?;
    // The folder above one that receives contents need not be ours to write.
    let staging = if target.is_dir() { target } else { folder };
    let mut untrusted = tempfile::tempfile_in(staging)?;
    write(&mut untrusted)?;
    untrusted.rewind()?;
    let mut safe = tempfile::tempfile_in(staging)?;
    let left_out = sanitise(BufReader::new(untrusted), name, links, &safe, target.is_dir())?;
    safe.rewind()?;
    tree::unpack(BufReader::new(safe), tree::open_root(folder)?, &Unpack::default())?;
    Ok(left_out)
}

/// Copies the harmless entries of `archive` into another, all of them below `name`. Returns the paths of the rest.
///
/// If `name` `is_a_folder` already, it keeps its mode.
fn sanitise(archive: impl Read, name: &OsStr, links: Links, out: &File, is_a_folder: bool) -> Result<Vec<PathBuf>> {
    let mut out = tar::Builder::new(BufWriter::new(out));
    let mut left_out = Vec::<PathBuf>::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let given_path = entry.path()?.into_owned();
        let below_top = tree::confined(&given_path)?.into_iter().skip(1).collect::<Vec<_>>();
        let path = PathBuf::from_iter([name].iter().chain(&below_top));
        if left_out.last().is_some_and(|folder| path.starts_with(folder)) {
            continue;
        }
        // The host's git would run hooks and filters from there.
        if path.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            left_out.push(path);
            continue;
        }
        let kind = entry.header().entry_type();
        if is_a_folder && kind == EntryType::Directory && below_top.is_empty() {
            continue;
        }
        let mut header = tree::header(kind, entry.header().mode()? | 0o600, entry.size());
        header.set_mtime(entry.header().mtime()?);
        let link_target = entry.link_name()?.map(|target| target.into_owned());
        match (kind, link_target) {
            (EntryType::Regular | EntryType::Directory, _) => out.append_data(&mut header, path, &mut entry)?,
            (EntryType::Symlink, Some(target)) if links == Links::All || stays_inside(&target, below_top.len()) => {
                header.set_size(0);
                out.append_link(&mut header, path, target)?
            }
            _ => left_out.push(path),
        }
    }
    out.into_inner()?.flush()?;
    Ok(left_out)
}

/// Says whether a link to `target`, `depth` levels below the top of a copy, points inside that copy.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let levels_up = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    // A `..` after a name could step back out of another link.
    levels_up < depth
        && parts[levels_up..]
            .iter()
            .all(|part| matches!(part, Component::Normal(_)))
}
