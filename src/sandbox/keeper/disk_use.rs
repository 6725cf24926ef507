//! How much a sandbox has written. No quota is open to an ordinary user, so its directory is measured.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FallocateFlags, FileType, Mode, OFlags};

use crate::sandbox::sys;
use crate::tree;

/// What any file counts for at least, so that the limit on bytes is a limit on files too.
const MIN_FILE_SIZE: u64 = 4096;
/// With less than this free, a build's writes are failing or about to.
const NEARLY_FULL: u64 = 8 << 20;
const WALK_INTERVAL: Duration = Duration::from_secs(1);
/// What a shared sandbox that is over its limit may still write, so that it can clean up and hand in its work.
const ROOM_TO_CLEAN_UP: u64 = 16 << 20;

pub struct DiskUse {
    dir: OwnedFd,
    chosen_limit: u64,
    /// This is higher than the chosen limit only after [`Self::allow_what_is_there`], and until the excess is removed.
    limit: u64,
    is_tmpfs: bool,
    /// The size of copied layers, which are not the sandbox's doing.
    at_start: u64,
    used: u64,
    space_at_start: Space,
    space_at_last_walk: Space,
    /// How much anyone has taken from the file system since the last walk.
    taken_since_walk: u64,
    next_walk: Instant,
    pub peak: u64,
    pub host_was_full: bool,
}

#[derive(Clone, Copy)]
struct Space {
    free_bytes: u64,
    /// `None` where the file system has no fixed number.
    free_files: Option<u64>,
}

fn space(dir: &OwnedFd) -> io::Result<Space> {
    let fs = rustix::fs::fstatvfs(dir)?;
    let free_bytes = if fs.f_blocks == 0 {
        u64::MAX
    } else {
        fs.f_bavail * fs.f_frsize
    };
    let free_files = if fs.f_files == 0 { None } else { Some(fs.f_favail) };
    Ok(Space { free_bytes, free_files })
}

impl Space {
    /// Returns how much less room there is than in `earlier`, counting each file as at least the smallest size.
    fn taken_since(self, earlier: Self) -> u64 {
        let files = match (earlier.free_files, self.free_files) {
            (Some(then), Some(now)) => then.saturating_sub(now),
            _ => 0,
        };
        let bytes = earlier.free_bytes.saturating_sub(self.free_bytes);
        bytes.max(files * MIN_FILE_SIZE)
    }

    fn is_nearly_full(self) -> bool {
        self.free_bytes < NEARLY_FULL || self.free_files.is_some_and(|free| free < 64)
    }
}

pub fn is_nearly_full(path: &Path) -> bool {
    tree::open_root(path)
        .and_then(|dir| space(&dir))
        .is_ok_and(Space::is_nearly_full)
}

impl DiskUse {
    pub fn new(path: &Path, limit: u64) -> io::Result<Self> {
        let dir = tree::open_root(path)?;
        let space = space(&dir)?;
        Ok(Self {
            chosen_limit: limit,
            limit,
            is_tmpfs: rustix::fs::fstatfs(&dir)?.f_type == libc::TMPFS_MAGIC,
            at_start: walk(dir.as_fd(), u64::MAX),
            used: 0,
            space_at_start: space,
            space_at_last_walk: space,
            taken_since_walk: 0,
            next_walk: Instant::now() + WALK_INTERVAL,
            peak: 0,
            host_was_full: false,
            dir,
        })
    }

    pub fn headroom(&self) -> u64 {
        self.limit.saturating_sub(self.used + self.taken_since_walk)
    }

    /// Raises the limit to what has been written, though never past double, or 2G more if that is higher.
    pub fn allow_what_is_there(&mut self) {
        let most = self.chosen_limit + self.chosen_limit.max(2 << 30);
        let used = walk(self.dir.as_fd(), self.at_start + most).saturating_sub(self.at_start);
        self.limit = (used + ROOM_TO_CLEAN_UP).clamp(self.chosen_limit, most);
    }

    pub fn bytes_in_memory(&self) -> u64 {
        if self.is_tmpfs { self.used } else { 0 }
    }

    /// Returns whether the limit is broken. A walk is costly, so unless `must_walk`, free space says when one is due.
    pub fn is_over_limit(&mut self, must_walk: bool, deleted_bytes: impl FnOnce() -> u64) -> io::Result<bool> {
        let now = space(&self.dir)?;
        self.taken_since_walk = now.taken_since(self.space_at_last_walk);
        let memory_grew = self.is_tmpfs && self.taken_since_walk > NEARLY_FULL;
        let began = Instant::now();
        let walk_is_due = now.is_nearly_full() || memory_grew || self.headroom() == 0 || began >= self.next_walk;
        if !must_walk && !walk_is_due {
            return Ok(false);
        }
        let named = walk(self.dir.as_fd(), self.at_start + 2 * self.limit).saturating_sub(self.at_start);
        self.used = named + deleted_bytes();
        self.peak = self.peak.max(self.used);
        self.limit = (self.used + ROOM_TO_CLEAN_UP).clamp(self.chosen_limit, self.limit);
        self.space_at_last_walk = now;
        self.taken_since_walk = 0;
        self.next_walk = Instant::now() + WALK_INTERVAL.max(began.elapsed() * 50);
        if now.is_nearly_full() || self.is_over_quota() {
            // A job that fills a roomy disk by itself has broken its limit, whatever the number.
            if self.is_most_of_the_disk(self.used) {
                return Ok(true);
            }
            self.host_was_full = true;
        }
        Ok(self.used > self.limit)
    }

    /// Returns whether a job that is now dead had held most of the disk, in files that no walk could find.
    pub fn has_come_free(&self) -> io::Result<bool> {
        let freed = space(&self.dir)?
            .free_bytes
            .saturating_sub(self.space_at_last_walk.free_bytes);
        Ok(self.is_most_of_the_disk(self.used + freed))
    }

    fn is_most_of_the_disk(&self, bytes: u64) -> bool {
        let by_files = self
            .space_at_start
            .free_files
            .map_or(u64::MAX, |files| files.saturating_mul(MIN_FILE_SIZE));
        bytes > (self.space_at_start.free_bytes.min(by_files) / 2).max(1 << 30)
    }

    /// Returns whether the user's quota is used up. Free space does not show that, so this reserves some room to see.
    fn is_over_quota(&self) -> bool {
        const NAME: &str = "quota-probe";
        let reserve = || {
            let file = rustix::fs::openat(
                &self.dir,
                NAME,
                OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC,
                Mode::RUSR,
            )?;
            rustix::fs::unlinkat(&self.dir, NAME, AtFlags::empty())?;
            rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, NEARLY_FULL / 2)
        };
        !self.is_tmpfs && may_have_quotas(&self.dir) && reserve() == Err(rustix::io::Errno::DQUOT)
    }
}

/// Returns false only for ext4 with quotas off. A network file system can enforce a quota that this kernel cannot see.
fn may_have_quotas(dir: &OwnedFd) -> bool {
    !(rustix::fs::fstatfs(dir).is_ok_and(|fs| fs.f_type == libc::EXT4_SUPER_MAGIC) && sys::quotas_are_off(dir))
}

/// Counts the bytes below `dir`, until they pass `enough`. A tree too deep to measure counts as just past it.
fn walk(dir: BorrowedFd, enough: u64) -> u64 {
    let mut walker = Walker {
        bytes: 0,
        enough,
        linked: HashSet::new(),
    };
    walker.enter(dir, 0);
    walker.bytes
}

struct Walker {
    bytes: u64,
    enough: u64,
    linked: HashSet<u64>,
}

impl Walker {
    fn enter(&mut self, dir: BorrowedFd, depth: usize) {
        if depth > tree::MAX_DEPTH {
            self.bytes = self.bytes.max(self.enough.saturating_add(1));
        }
        // Files come and go under us; one that is gone takes no space.
        for name in tree::names(dir).unwrap_or_default() {
            if self.bytes > self.enough {
                return;
            }
            let Ok(stat) = rustix::fs::statat(dir, &name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let is_dir = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
            let was_counted = !is_dir && stat.st_nlink > 1 && !self.linked.insert(stat.st_ino);
            self.bytes += if was_counted {
                MIN_FILE_SIZE
            } else {
                (stat.st_blocks as u64 * 512).max(MIN_FILE_SIZE)
            };
            if is_dir && let Ok(child) = tree::open_child(dir, &name) {
                self.enter(child.as_fd(), depth + 1);
            }
        }
    }
}
