//! Copying a stack of layers, and saving most of that work by moving over what is untouched in an earlier copy.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::copy::Copier;
use super::directory::{os_str, with_path};
use super::inventory::{Inventory, Stamp};
use super::limits::check_depth;
use super::remove::remove;
use crate::base::cancel;

/// A copy that a sandbox has used, and that nothing is writing to any more.
pub struct UsedCopy {
    pub path: PathBuf,
    pub inventory: Inventory,
}

/// Makes `to`, which must not exist, show `layers` as overlayfs would. The lowest comes first, and there is at least one.
///
/// `used` must be on the same file system, and is gone afterwards. A folder that was changed in any way is made anew,
/// so none of its modes, attributes or flags carry over.
pub fn copy_layers(
    layers: &[PathBuf],
    to: &Path,
    owner: Option<u32>,
    mut used: Option<UsedCopy>,
) -> io::Result<Inventory> {
    let mut sources = Vec::new();
    for layer in layers.iter().rev() {
        sources.push(Source::of_layer(layer)?);
    }
    let used_path = used.as_ref().map(|used| used.path.clone());
    if let Some(used) = &mut used {
        used.inventory.check(CWD, used.path.as_path());
    }
    let mut inventory = place(&mut Copier::new(owner, &[]), &sources, to, used, 0)?;
    if let Some(path) = used_path {
        remove(&path)?;
    }
    restamp_hard_links(&mut inventory, to)?;
    Ok(inventory)
}

/// A file or a folder in one layer.
struct Source {
    path: PathBuf,
    is_folder: bool,
    /// A layer never changes, but one that was damaged is replaced under the same name. So this covers its inode too.
    layer: u64,
}

impl Source {
    fn of_layer(path: &Path) -> io::Result<Self> {
        let metadata = fs_err::metadata(path)?;
        Ok(Self {
            path: path.to_owned(),
            is_folder: true,
            layer: hash((path, metadata.ino(), metadata.ctime(), metadata.ctime_nsec())),
        })
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Makes `to` from one file, or from stacked folders of which the topmost comes first.
fn place(
    copier: &mut Copier,
    sources: &[Source],
    to: &Path,
    used: Option<UsedCopy>,
    depth: usize,
) -> io::Result<Inventory> {
    cancel::check()?;
    check_depth(to, depth)?;
    let top = &sources[0];
    let origin = hash(Vec::from_iter(sources.iter().map(|source| source.layer)));
    let mut has_hard_links = false;
    let children = match used {
        Some(used) if used.inventory.is_intact && used.inventory.origin == origin => {
            move_entry(&used.path, to)?;
            has_hard_links = used.inventory.has_hard_links;
            used.inventory.children
        }
        used if top.is_folder => Some(make_folder(copier, sources, to, used, depth)?),
        _ => {
            let metadata = fs_err::symlink_metadata(&top.path)?;
            // The layer is asked, since the copy of a file's first name has no other yet.
            has_hard_links = metadata.nlink() > 1;
            copier.entry(&top.path, &metadata, to, depth)?;
            None
        }
    };
    let stat = rustix::fs::lstat(to).map_err(|error| with_path(to, error))?;
    Ok(Inventory {
        stamp: Stamp::of(&stat),
        origin,
        has_hard_links,
        children,
        is_intact: false,
    })
}

fn make_folder(
    copier: &mut Copier,
    sources: &[Source],
    to: &Path,
    used: Option<UsedCopy>,
    depth: usize,
) -> io::Result<BTreeMap<CString, Inventory>> {
    let mut used_children = match used {
        Some(used) => take_apart(used)?,
        None => BTreeMap::new(),
    };
    fs_err::create_dir(to)?;
    let mut children = BTreeMap::new();
    for (name, sources) in visible_entries(sources)? {
        let child = place(
            copier,
            &sources,
            &to.join(os_str(&name)),
            used_children.remove(&name),
            depth + 1,
        )?;
        children.insert(name, child);
    }
    copier.copy_attributes(&fs_err::metadata(&sources[0].path)?, to)?;
    Ok(children)
}

/// Returns the entries of a used folder, and makes it let go of them.
fn take_apart(used: UsedCopy) -> io::Result<BTreeMap<CString, UsedCopy>> {
    let Some(children) = used.inventory.children else {
        return Ok(BTreeMap::new());
    };
    fs_err::set_permissions(&used.path, PermissionsExt::from_mode(0o700))?;
    let with_path = |(name, inventory): (CString, Inventory)| {
        let path = used.path.join(os_str(&name));
        (name, UsedCopy { path, inventory })
    };
    Ok(children.into_iter().map(with_path).collect())
}

/// Returns what stacked folders show under each name: one file, or folders that are stacked in turn.
fn visible_entries(folders: &[Source]) -> io::Result<BTreeMap<CString, Vec<Source>>> {
    let mut entries: BTreeMap<CString, Vec<Source>> = BTreeMap::new();
    for folder in folders.iter().rev() {
        for entry in fs_err::read_dir(&folder.path)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let name = CString::new(entry.file_name().into_vec())?;
            let mut stack = entries.remove(&name).unwrap_or_default();
            stack.retain(|lower| lower.is_folder && kind.is_dir());
            // Anything else is a whiteout, or a socket or FIFO that would lead to the host's processes.
            if kind.is_dir() || kind.is_file() || kind.is_symlink() {
                let source = Source {
                    path: entry.path(),
                    is_folder: kind.is_dir(),
                    layer: folder.layer,
                };
                stack.insert(0, source);
                entries.insert(name, stack);
            }
        }
    }
    Ok(entries)
}

/// Renames a file or a folder. The kernel moves a folder only if it is writable, so a read-only one is made so briefly.
fn move_entry(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs_err::symlink_metadata(from)?;
    if !metadata.is_dir() || metadata.mode() & 0o200 != 0 {
        return fs_err::rename(from, to);
    }
    fs_err::set_permissions(from, PermissionsExt::from_mode(0o700))?;
    fs_err::rename(from, to)?;
    fs_err::set_permissions(to, metadata.permissions())
}

fn restamp_hard_links(folder: &mut Inventory, path: &Path) -> io::Result<()> {
    for (name, child) in folder.children.iter_mut().flatten() {
        if child.has_hard_links {
            child.stamp = Stamp::of(&rustix::fs::lstat(path.join(os_str(name)))?);
        } else if child.children.is_some() {
            restamp_hard_links(child, &path.join(os_str(name)))?;
        }
    }
    Ok(())
}
