//! File times, in nanoseconds. The kernel stamps files from a coarse clock, which lags the true one by up to a tick.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use rustix::time::{ClockId, clock_gettime};

pub const SECOND: i64 = 1_000_000_000;

pub fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(fraction)
}

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    nanoseconds(time.tv_sec, time.tv_nsec)
}

/// Returns the true time. No file written so far is newer.
pub fn now() -> i64 {
    read(ClockId::Realtime)
}

/// Returns the coarse time. No file written from now on is older.
pub fn coarse_now() -> i64 {
    read(ClockId::RealtimeCoarse)
}

/// Returns once every new file will be newer than `time`, which is at most a tick away.
pub fn wait_past(time: i64) -> io::Result<()> {
    while coarse_now() <= time {
        if time - now() > SECOND {
            return Err(io::Error::other("the clock was set back"));
        }
        std::thread::sleep(Duration::from_micros(300));
    }
    Ok(())
}

/// Returns whether a new file gets this machine's exact time. Old and remote file systems may round it, or use their own.
pub fn files_keep_our_time() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let before = coarse_now();
        let Ok(new) = tempfile::tempfile_in("/tmp").and_then(|file| file.metadata()) else {
            return false;
        };
        new.mtime_nsec() != 0 && (before..=now()).contains(&modified(&new))
    });
    *ANSWER
}

pub fn modified(file: &Metadata) -> i64 {
    nanoseconds(file.mtime(), file.mtime_nsec())
}

pub fn set_modified(path: &str, time: i64) -> io::Result<()> {
    let time = Timespec {
        tv_sec: time.div_euclid(SECOND),
        tv_nsec: time.rem_euclid(SECOND),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
