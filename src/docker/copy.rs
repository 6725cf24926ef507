//! Copies files between a container and the host, by Docker's rules for the two paths.

use std::io::{BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::container::Container;
use super::error::daemon_error;
use crate::sandbox::FileKind;
use crate::store::Store;
use crate::tree;
use crate::workspace::transfer::{self, Links};

/// Parses `CONTAINER:PATH`. The path starts from the container's root.
pub fn in_container(word: &str) -> Option<(&str, PathBuf)> {
    let (name, path) = word.split_once(':').filter(|_| !word.starts_with(['/', '.']))?;
    Some((name, Path::new("/").join(path)))
}

/// Returns the path that the copy of `source` gets. `kind_of` says what is at a path on the target's side.
fn path_of_copy(
    source: &Path,
    is_folder: bool,
    target: &Path,
    kind_of: impl Fn(&Path) -> Result<Option<FileKind>>,
) -> Result<PathBuf> {
    let ends_with = |path: &Path, end: &str| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes());
    // A path that ends in `/.` stands for what is in the folder.
    let name = source.file_name().filter(|_| !ends_with(source, "/."));
    let plain_target: PathBuf = target.components().collect();
    match kind_of(&plain_target)? {
        Some(FileKind::Folder) => Ok(name.map_or(plain_target, |name| target.join(name))),
        Some(_) if is_folder => bail!("cannot copy a directory to the file {}", target.display()),
        _ if !is_folder && ends_with(target, "/") => bail!("no such directory: {}", target.display()),
        _ => match plain_target.parent() {
            Some(parent) if kind_of(parent)? != Some(FileKind::Folder) => {
                bail!("no such directory: {}", parent.display())
            }
            _ => Ok(plain_target),
        },
    }
}

/// With `follows`, a link at `source` is followed.
pub fn copy_in(store: &Store, container: &Container, source: &Path, target: &Path, follows: bool) -> Result<()> {
    let real = match (source.file_name(), source.parent()) {
        (Some(name), Some(parent)) if source.is_symlink() && !follows => {
            fs_err::canonicalize(Path::new(".").join(parent))?.join(name)
        }
        _ => fs_err::canonicalize(source)?,
    };
    let is_folder = fs_err::symlink_metadata(&real)?.is_dir();
    let workspace = &container.workspace;
    let copy = path_of_copy(source, is_folder, target, |path| transfer::stat(workspace, path, true))?;
    let (folder, name) = match (copy.parent(), copy.file_name()) {
        (Some(folder), Some(name)) => (folder, name),
        _ => (copy.as_path(), ".".as_ref()),
    };
    // The folders above the source need not be readable.
    let (above, entry) = (real.parent(), real.file_name());
    let (above, entry) = above.zip(entry).context("/ cannot be copied in")?;
    let mut archive = BufWriter::new(store.spool()?);
    tree::pack_live(tree::open_root(above)?, Path::new(entry), name, &mut archive)?;
    let mut archive = archive.into_inner()?;
    archive.rewind()?;
    transfer::unpack_in(workspace, archive, folder)
}

/// Returns the paths that were left out because they could mislead a program on the host.
pub fn copy_out(container: &Container, source: &Path, target: &Path) -> Result<Vec<PathBuf>> {
    let is_folder = kind_in(container, source, true)? == FileKind::Folder;
    let kind_on_host = |path: &Path| {
        let kind = |metadata: std::fs::Metadata| {
            if metadata.is_dir() {
                FileKind::Folder
            } else {
                FileKind::File
            }
        };
        Ok(path.metadata().ok().map(kind))
    };
    let mut copy = path_of_copy(source, is_folder, &std::path::absolute(target)?, kind_on_host)?;
    if target.is_dir() {
        // The user's own path may lead through links. The container's name for the copy may not.
        copy = fs_err::canonicalize(target)?.join(copy.strip_prefix(std::path::absolute(target)?)?);
    }
    // A link by itself would point outside the copy, so what it leads to in the container is copied.
    transfer::unpack_safely(&copy, Links::Inward, |out| {
        transfer::pack_out(&container.workspace, source, true, out)
    })
}

/// Unpacks a tar archive, which may be compressed, in the container's `folder`.
pub fn unpack_in(container: &Container, archive: impl Read, folder: &Path) -> Result<()> {
    if kind_in(container, folder, true)? != FileKind::Folder {
        bail!("destination {} must be a directory", folder.display());
    }
    transfer::unpack_in(&container.workspace, tree::decompressed(archive)?, folder)
}

pub fn pack_out(container: &Container, source: &Path, follows: bool, out: impl Write) -> Result<()> {
    kind_in(container, source, follows)?;
    transfer::pack_out(&container.workspace, source, follows, out)
}

fn kind_in(container: &Container, path: &Path, follows: bool) -> Result<FileKind> {
    let name = &container.record.name;
    let missing = || daemon_error!("Could not find the file {} in container {name}", path.display());
    transfer::stat(&container.workspace, path, follows)?.ok_or_else(missing)
}
