//! A list of the files in a copy of layers, which tells later whether anything has touched them.
//!
//! Each file is known by its inode and its change time, neither of which a program can choose.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Stat};
use serde::{Deserialize, Serialize};

use super::directory::open_child;

/// No file system that holds a copy counts time in steps longer than this.
const LONGEST_TICK: Duration = Duration::from_secs(3);
/// A folder with this many files beneath it is checked in a thread of its own.
const WORTH_A_THREAD: usize = 2000;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    /// Seconds and nanoseconds.
    changed: (i64, u64),
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino,
            changed: (stat.st_ctime, stat.st_ctime_nsec),
        }
    }
}

/// A file or a folder of the copy, with all that is beneath it.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory {
    pub(super) stamp: Stamp,
    /// Stands for the layer that a file came from, or for all the layers that have a folder.
    pub(super) origin: u64,
    /// It has other names, and whatever is done to one of them changes the stamp of all.
    pub(super) has_hard_links: bool,
    /// Only a folder has this.
    pub(super) children: Option<BTreeMap<CString, Inventory>>,
    /// [`Self::check`] has found it, and all beneath it, as they were listed.
    #[serde(skip)]
    pub(super) is_intact: bool,
}

impl Inventory {
    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }

    /// Writes the inventory to a new file on the copy's file system.
    ///
    /// That file system's clock is coarse, so this waits for it to move on. Any later change then gives a new stamp.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = File::create_new(path)?;
        file.write_all(&postcard::to_stdvec(self).map_err(io::Error::other)?)?;
        let newest = self.newest_change();
        let began = Instant::now();
        while began.elapsed() < LONGEST_TICK {
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            if Stamp::of(&rustix::fs::fstat(&file)?).changed > newest {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(io::Error::other(
            "the clock of the scratch file system stands still or has gone back",
        ))
    }

    fn newest_change(&self) -> (i64, u64) {
        let children = self.children.iter().flat_map(BTreeMap::values);
        children.map(Self::newest_change).fold(self.stamp.changed, Ord::max)
    }

    /// Returns whether the file at `path` in the copy, which now has the status `stat`, is as it was listed.
    pub fn is_untouched(&self, path: &Path, stat: &Stat) -> bool {
        self.find(path).is_some_and(|listed| listed.stamp == Stamp::of(stat))
    }

    fn find(&self, path: &Path) -> Option<&Self> {
        let mut found = self;
        for name in path.strip_prefix("/").ok()? {
            let name = CString::new(name.as_bytes()).ok()?;
            found = found.children.as_ref()?.get(&name)?;
        }
        Some(found)
    }

    /// Finds out what is intact of the entry `name` in `parent`. No link is followed.
    pub(super) fn check(&mut self, parent: BorrowedFd, name: impl rustix::path::Arg + Copy) {
        let stat = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
        self.is_intact = stat.is_ok_and(|stat| Stamp::of(&stat) == self.stamp);
        let Some(children) = &mut self.children else { return };
        let Ok(folder) = open_child(parent, name) else {
            // It may have become a link, which must never be looked through.
            *self = Self::default();
            return;
        };
        let folder = folder.as_fd();
        std::thread::scope(|scope| {
            for (name, child) in children.iter_mut() {
                if child.count() < WORTH_A_THREAD {
                    child.check(folder, name.as_c_str());
                } else {
                    scope.spawn(move || child.check(folder, name.as_c_str()));
                }
            }
        });
        self.is_intact &= children.values().all(|child| child.is_intact);
    }

    fn count(&self) -> usize {
        let children = self.children.iter().flat_map(BTreeMap::values);
        1 + children.map(Self::count).sum::<usize>()
    }
}
