//! Comparing a sandbox's root with its layers.
//!
//! The keeper does this because it is out of the workload's reach and can read a file whatever its mode. The root is
//! hostile and may change during the walk, so every name is opened relative to its folder and no link is followed.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::base::digest::{Digest, Hashing};
use crate::sandbox::plan::{INVENTORY, Plan, ROOT, Source};
use crate::sandbox::{Change, ChangeKind, ChangeQuery, Changes};
use crate::tree::{self, Inventory};

const OF_THE_KERNEL: [&str; 3] = ["/proc", "/dev", "/sys"];
/// These belong in a layer, but not in a list of changes.
const TEMPORARY: [&str; 2] = ["/tmp", "/run"];

/// What each group of files may take. [`Changes::is_truncated`] states these numbers.
const BUDGET: Budget = Budget {
    files: 100_000,
    path_bytes: 16 << 20,
    hashed_bytes: 1 << 30,
};
const MAX_HASHED_FILE_SIZE: u64 = 256 << 20;
const BLOCK: u64 = 1 << 20;

/// A sandbox's writable root and its layers, opened while the host's files are still in view.
pub struct Trees {
    /// The overlay's upper directory, or the whole copy.
    pub root: OwnedFd,
    /// The topmost comes first.
    pub layers: Vec<OwnedFd>,
    pub left_out: HashSet<PathBuf>,
    pub is_overlay: bool,
    /// The packed inventory of a root that was copied. It saves reading the files that nothing has touched.
    pub inventory: Option<Vec<u8>>,
    /// The most that the sandbox can have written.
    pub most_bytes: u64,
}

impl Trees {
    /// Opens the trees of `plan`. Call it before any command has run.
    pub fn open(plan: &Plan) -> io::Result<Self> {
        let root = tree::open_root(&plan.job.join(ROOT))?;
        let layers = plan.layers.iter().rev().map(|layer| tree::open_root(layer));
        let mut left_out: HashSet<PathBuf> = OF_THE_KERNEL.iter().map(PathBuf::from).collect();
        left_out.extend(plan.mounts.iter().map(|mount| Path::new("/").join(&mount.target)));
        if plan.resolv_conf.is_some() {
            // Init writes this file.
            left_out.insert("/etc/resolv.conf".into());
        }
        let is_overlay = matches!(plan.root, Source::Overlay { .. });
        let mut inventory = None;
        if !is_overlay && !plan.layers.is_empty() {
            inventory = Some(fs_err::read(plan.job.join(INVENTORY))?);
        }
        Ok(Self {
            root,
            layers: layers.collect::<io::Result<_>>()?,
            left_out,
            is_overlay,
            inventory,
            most_bytes: plan.limits.disk,
        })
    }

    /// Returns the changes so far. It calls `tick` often, so that the caller can go on enforcing limits.
    pub fn changes(&self, query: &ChangeQuery, tick: &mut dyn FnMut() -> io::Result<()>) -> io::Result<Changes> {
        let mut walk = Walk {
            trees: self,
            inventory: self.inventory.as_deref().map(Inventory::from_bytes).transpose()?,
            hashed: query.hash.iter().map(PathBuf::as_path).collect(),
            tick,
            in_layers: BUDGET,
            added_and_hashed: BUDGET,
            added: BUDGET,
            changes: Changes::default(),
        };
        walk.compare_folder(&Folder {
            path: Path::new("/"),
            current: Some(&self.root),
            layers: &self.layers,
            is_complete: !self.is_overlay,
            is_hashed: walk.hashed.contains(Path::new("/")),
            depth: 0,
        })?;
        Ok(walk.changes)
    }
}

#[derive(Clone, Copy)]
struct Budget {
    files: usize,
    path_bytes: usize,
    hashed_bytes: u64,
}

/// One folder, as the root and the layers have it.
struct Folder<'a> {
    path: &'a Path,
    /// `None` if the sandbox has removed or replaced it.
    current: Option<&'a OwnedFd>,
    layers: &'a [OwnedFd],
    /// A name that `current` lacks was removed. Otherwise the overlay shows the layers' file there.
    is_complete: bool,
    is_hashed: bool,
    depth: usize,
}

/// An entry of a folder that is open.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub folder: &'a OwnedFd,
    pub name: &'a CStr,
    pub stat: Stat,
}

/// What the stacked layers show under one name.
pub enum Original<'a> {
    Absent,
    File(Entry<'a>),
    Folder(Vec<OwnedFd>),
}

struct Walk<'a> {
    trees: &'a Trees,
    inventory: Option<Inventory>,
    hashed: HashSet<&'a Path>,
    tick: &'a mut dyn FnMut() -> io::Result<()>,
    in_layers: Budget,
    added_and_hashed: Budget,
    added: Budget,
    changes: Changes,
}

impl Walk<'_> {
    fn compare_folder(&mut self, folder: &Folder) -> io::Result<()> {
        if folder.depth > tree::MAX_DEPTH {
            self.changes.is_truncated = true;
            return Ok(());
        }
        let mut names = BTreeSet::new();
        if let Some(current) = folder.current {
            match tree::names(current) {
                // It was removed since we opened it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                listed => names.extend(listed?),
            }
        }
        if folder.is_complete {
            for layer in folder.layers {
                names.extend(tree::names(layer)?);
            }
        }
        for name in names {
            (self.tick)()?;
            self.compare_entry(folder, &name)?;
        }
        Ok(())
    }

    fn compare_entry(&mut self, parent: &Folder, name: &CStr) -> io::Result<()> {
        let path = join(parent.path, name);
        if self.trees.left_out.contains(&path) || TEMPORARY.map(Path::new).contains(&path.as_path()) {
            return Ok(());
        }
        let is_hashed = parent.is_hashed || self.hashed.contains(path.as_path());
        let current = self.current_entry(parent, name)?;
        let original = look_up(parent.layers, name)?;
        if let Some(kind) = self.classify(&path, current, &original)? {
            self.list(&path, kind, current, is_hashed)?;
        }

        let child = match current {
            Some(entry) if is_folder(&entry.stat) => unless_swapped(tree::open_child(entry.folder, name))?,
            _ => None,
        };
        let layers = match original {
            Original::Folder(layers) => layers,
            _ => Vec::new(),
        };
        if child.is_none() && layers.is_empty() {
            return Ok(());
        }
        self.compare_folder(&Folder {
            path: &path,
            current: child.as_ref(),
            layers: &layers,
            is_complete: parent.is_complete || child.as_ref().is_none_or(is_opaque),
            is_hashed,
            depth: parent.depth + 1,
        })
    }

    fn current_entry<'a>(&self, parent: &Folder<'a>, name: &'a CStr) -> io::Result<Option<Entry<'a>>> {
        let Some(folder) = parent.current else { return Ok(None) };
        Ok(match stat_at(folder, name)? {
            Some(stat) if self.trees.is_overlay && is_whiteout(&stat) => None,
            Some(stat) => Some(Entry { folder, name, stat }),
            None => None,
        })
    }

    /// Returns how `path` itself has changed, whatever is beneath it.
    fn classify(&mut self, path: &Path, current: Option<Entry>, original: &Original) -> io::Result<Option<ChangeKind>> {
        Ok(match (current, original) {
            (None, Original::File(_)) => Some(ChangeKind::Removed),
            (None, _) => None,
            (Some(current), Original::File(original)) => self.compare_files(path, current, *original)?,
            (Some(current), _) if is_folder(&current.stat) => None,
            (Some(_), Original::Folder(_)) => Some(ChangeKind::Modified),
            (Some(_), Original::Absent) => Some(ChangeKind::Added),
        })
    }

    fn compare_files(&mut self, path: &Path, current: Entry, original: Entry) -> io::Result<Option<ChangeKind>> {
        if let Some(inventory) = &self.inventory
            && inventory.is_untouched(path, &current.stat)
        {
            return Ok(None);
        }
        Ok(if !self.have_same_content(current, original)? {
            Some(ChangeKind::Modified)
        } else if mtime(&current.stat) != mtime(&original.stat) {
            Some(ChangeKind::Rewritten)
        } else {
            Some(ChangeKind::Touched)
        })
    }

    /// Reads no more than the size of the layers' file, which the sandbox did not choose.
    fn have_same_content(&mut self, current: Entry, original: Entry) -> io::Result<bool> {
        if current.file_type() != original.file_type() {
            return Ok(false);
        }
        match current.file_type() {
            FileType::Symlink => return Ok(current.link_target()? == original.link_target()?),
            FileType::RegularFile if current.stat.st_size != original.stat.st_size => return Ok(false),
            FileType::RegularFile => {}
            _ => return Ok(true),
        }
        let Some(current) = current.open()? else {
            return Ok(false);
        };
        let Some(original) = original.open()? else {
            return Ok(false);
        };
        loop {
            let block = self.read_block(&original)?;
            if block != self.read_block(&current)? {
                return Ok(false);
            }
            if block.is_empty() {
                return Ok(true);
            }
        }
    }

    fn read_block(&mut self, file: impl Read) -> io::Result<Vec<u8>> {
        (self.tick)()?;
        let mut block = Vec::new();
        file.take(BLOCK).read_to_end(&mut block)?;
        Ok(block)
    }

    fn budget(&mut self, kind: ChangeKind, is_hashed: bool) -> &mut Budget {
        match kind {
            ChangeKind::Added if is_hashed => &mut self.added_and_hashed,
            ChangeKind::Added => &mut self.added,
            _ => &mut self.in_layers,
        }
    }

    fn list(&mut self, path: &Path, kind: ChangeKind, current: Option<Entry>, is_hashed: bool) -> io::Result<()> {
        let path_bytes = path.as_os_str().len();
        let budget = self.budget(kind, is_hashed);
        if budget.files == 0 || budget.path_bytes < path_bytes {
            self.changes.is_truncated = true;
            return Ok(());
        }
        budget.files -= 1;
        budget.path_bytes -= path_bytes;
        let change = Change {
            kind,
            ctime: current.map_or(0, |entry| ctime(&entry.stat)),
            mtime: current.map_or(0, |entry| mtime(&entry.stat)),
            digest: match current {
                Some(entry) if is_hashed => self.digest(entry, kind)?,
                _ => None,
            },
        };
        self.changes.files.insert(path.to_owned(), change);
        Ok(())
    }

    fn digest(&mut self, entry: Entry, kind: ChangeKind) -> io::Result<Option<Digest>> {
        match entry.file_type() {
            FileType::Symlink => return Ok(entry.link_target()?.map(Digest::of)),
            FileType::RegularFile => {}
            _ => return Ok(None),
        }
        // The apparent size is what counts, since the holes of a sparse file take as long to hash as data does.
        let size = entry.stat.st_size as u64;
        let budget = self.budget(kind, true);
        if size > budget.hashed_bytes.min(MAX_HASHED_FILE_SIZE) {
            self.changes.is_truncated = true;
            return Ok(None);
        }
        budget.hashed_bytes -= size;
        let Some(file) = entry.open()? else { return Ok(None) };
        let mut content = Hashing::new(file.take(size));
        while !self.read_block(&mut content)?.is_empty() {}
        Ok(Some(content.finish().1))
    }
}

impl Entry<'_> {
    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// Opens a regular file. Returns `None` if something else has taken its name.
    pub fn open(&self) -> io::Result<Option<File>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened = rustix::fs::openat(self.folder, self.name, flags, Mode::empty());
        let Some(file) = unless_swapped(opened)?.map(File::from) else {
            return Ok(None);
        };
        Ok(if file.metadata()?.is_file() { Some(file) } else { None })
    }

    pub fn link_target(&self) -> io::Result<Option<Vec<u8>>> {
        let target = unless_swapped(rustix::fs::readlinkat(self.folder, self.name, Vec::new()))?;
        Ok(target.map(|target| target.into_bytes()))
    }
}

/// Finds `name` in stacked folders, topmost first, as overlayfs would.
pub fn look_up<'a>(layers: &'a [OwnedFd], name: &'a CStr) -> io::Result<Original<'a>> {
    let mut folders = Vec::new();
    for folder in layers {
        match stat_at(folder, name)? {
            None => {}
            Some(stat) if is_folder(&stat) => folders.push(tree::open_child(folder, name)?),
            Some(stat) if is_whiteout(&stat) || !folders.is_empty() => break,
            Some(stat) => return Ok(Original::File(Entry { folder, name, stat })),
        }
    }
    if folders.is_empty() {
        Ok(Original::Absent)
    } else {
        Ok(Original::Folder(folders))
    }
}

/// Turns into `None` the errors that a running process can cause by removing, replacing or leasing a file.
pub fn unless_swapped<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO | Errno::NODEV | Errno::AGAIN) => {
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}

pub fn stat_at(folder: &OwnedFd, name: &CStr) -> io::Result<Option<Stat>> {
    unless_swapped(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))
}

pub fn join(folder: &Path, name: &CStr) -> PathBuf {
    folder.join(OsStr::from_bytes(name.to_bytes()))
}

pub fn is_folder(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

pub fn is_file_or_link(stat: &Stat) -> bool {
    matches!(
        FileType::from_raw_mode(stat.st_mode),
        FileType::RegularFile | FileType::Symlink
    )
}

/// Returns whether this is overlayfs's mark of a removed name.
fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}

/// Returns whether overlayfs hides the layers' folder behind this one, as it does after `rm -r` and `mkdir`.
pub fn is_opaque(folder: &OwnedFd) -> bool {
    let mut value = [0; 1];
    rustix::fs::fgetxattr(folder, "user.overlay.opaque", &mut value[..]).is_ok() && value == *b"y"
}

pub fn ctime(stat: &Stat) -> i128 {
    i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec)
}

fn mtime(stat: &Stat) -> i128 {
    i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec)
}
