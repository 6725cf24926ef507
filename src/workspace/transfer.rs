//! Copies files and folders into and out of a workspace. As with `cp`, a folder that exists receives the copy.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use tar::EntryType;

use super::handle::Handle;
use super::script::Script;
use crate::base::error::bad_input;
use crate::sandbox::Input;
use crate::tree::{self, Times, Unpack};

/// Which symbolic links are copied out.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    /// Only those that point inside the copy.
    Inward,
    /// Every one. This is for files that only the benchmark has written.
    All,
}

/// Copies `source` to `target`, which is relative to the checkout unless it is absolute.
pub fn copy_in(workspace: &impl Handle, source: &Path, target: &Path) -> Result<()> {
    let real = source
        .canonicalize()
        .map_err(|error| bad_input!("{}: {error}", source.display()))?;
    let (Some(folder), Some(entry)) = (real.parent(), real.file_name()) else {
        return Err(bad_input!("/ cannot be copied in"));
    };
    let folder = tree::open_root(folder)?;
    let target = workspace.info().directory.join(target);
    let means_contents = source.as_os_str().as_bytes().ends_with(b"/.");
    let name = match source.file_name() {
        Some(name) if !means_contents => Path::new(name),
        _ => Path::new("."),
    };
    let (reader, writer) = io::pipe()?;
    let copied: Result<()> = std::thread::scope(|scope| {
        let packing = scope.spawn(move || {
            let mut archive = BufWriter::new(writer);
            tree::pack(folder, Path::new(entry), Times::Kept, &mut archive)?;
            archive.flush()
        });
        let script = Script {
            text: include_str!("copy_in.sh"),
            arguments: &[&target, Path::new(entry), name],
            input: Input::From(reader.as_fd()),
            most_output: 1 << 20,
        };
        let unpacked = script.run(workspace, &mut io::sink());
        drop(reader);
        // A broken pipe means that the script stopped reading, and its own error says why.
        if let Err(error) = packing.join().expect("packing does not panic")
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
        unpacked??;
        Ok(())
    });
    copied.with_context(|| format!("cannot copy {} in", source.display()))
}

/// Copies `source` to `target`. Returns the paths that were left out because they could mislead a program on the host.
pub fn copy_out(
    workspace: &impl Handle,
    source: &Path,
    target: &Path,
    most_bytes: u64,
    links: Links,
) -> Result<Vec<PathBuf>> {
    let source = workspace.info().directory.join(source);
    let is_folder = target.is_dir() || target.as_os_str().as_bytes().ends_with(b"/");
    let target = match source.file_name() {
        Some(name) if is_folder => std::path::absolute(target.join(name))?,
        _ => std::path::absolute(target)?,
    };
    let (Some(folder), Some(name)) = (target.parent(), target.file_name()) else {
        return Err(bad_input!("{}: name a file", target.display()));
    };
    let copy = || {
        fs_err::create_dir_all(folder)?;
        let mut untrusted = tempfile::tempfile_in(folder)?;
        let script = Script {
            text: include_str!("copy_out.sh"),
            arguments: &[&source],
            input: Input::Nothing,
            most_output: most_bytes,
        };
        script.run(workspace, &mut untrusted)??;
        untrusted.rewind()?;
        let mut safe = tempfile::tempfile_in(folder)?;
        let left_out = sanitise(BufReader::new(untrusted), name, links, &safe)?;
        safe.rewind()?;
        tree::unpack(BufReader::new(safe), tree::open_root(folder)?, &Unpack::default())?;
        anyhow::Ok(left_out)
    };
    copy().with_context(|| format!("cannot copy {} out", source.display()))
}

/// Copies the harmless entries of `archive` into another, all of them below `name`. Returns the paths of the rest.
///
/// The archive comes from the workspace's own tar, which anyone in there can replace.
fn sanitise(archive: impl Read, name: &OsStr, links: Links, out: &File) -> Result<Vec<PathBuf>> {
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
