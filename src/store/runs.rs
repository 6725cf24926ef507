//! The work directory of each running proofbox in scratch, and telling a killed run's from a live one's.
//!
//! A run locks its directory. Where locks fail, or are granted to all who ask, it names the directory after its
//! process instead. A run that can be judged in neither way is live until its lease has been silent for a day.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::process::{Pid, test_kill_process};

use super::leases::{self, Names};
use super::{ABANDONED_AFTER, entries, fresh_name, node_name};
use crate::base::digest::Digest;
use crate::{sandbox, tree};

pub(super) const RUNS: &str = "runs";
pub(super) const LEASE: &str = "lease";
/// In the name of a directory that is not locked, before `<process space>+<pid>`.
const UNLOCKED: &str = "+unlocked+";

pub(super) struct Run {
    pub path: PathBuf,
    _lock: Option<File>,
}

impl Run {
    /// First removes what killed runs left. What cannot be removed now stays for the next run to try.
    pub fn begin(scratch: &Path) -> io::Result<Self> {
        // By node, since a lock may not be seen from another.
        let runs = scratch.join(RUNS).join(node_name());
        fs_err::create_dir_all(&runs)?;
        let has_locks = locks_exclude(&runs);
        entries(&runs)
            .iter()
            .for_each(|run| remove_if_abandoned(run, has_locks));
        if !has_locks {
            let space = process_space().unwrap_or_default();
            let path = runs.join(format!("{}{UNLOCKED}{space}+{}", fresh_name(), std::process::id()));
            return fs_err::create_dir(&path).map(|()| Self { path, _lock: None });
        }
        let path = runs.join(fresh_name());
        loop {
            fs_err::create_dir_all(&path)?;
            // Until it is locked, another run may take it for abandoned.
            let Ok(lock) = File::open(&path) else { continue };
            lock.lock()?;
            if lock.metadata()?.nlink() > 0 && path.exists() {
                return Ok(Self {
                    path,
                    _lock: Some(lock),
                });
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Whether a lock that is held on `dir`, by us or by anyone, is refused to the next.
fn locks_exclude(dir: &Path) -> bool {
    let is_refused = |file: &io::Result<File>| {
        file.as_ref()
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    };
    [File::open(dir), File::open(dir)].iter().any(is_refused)
}

/// The same for all processes to which a pid means the same.
fn process_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(Digest::of_json(&(boot, namespace)).hex()[..16].to_owned())
}

fn remove_if_abandoned(run: &Path, has_locks: bool) {
    let name = run.file_name().unwrap_or_default().to_string_lossy();
    let mut lock = None;
    let is_abandoned = match name.split_once(UNLOCKED).map(|(_, process)| process.split_once('+')) {
        None if has_locks => File::open(run).is_ok_and(|file| lock.insert(file).try_lock().is_ok()),
        Some(Some((space, pid))) if process_space().is_some_and(|ours| ours == space) => pid
            .parse()
            .ok()
            .and_then(Pid::from_raw)
            .is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH)),
        _ => is_silent(run),
    };
    if is_abandoned {
        remove(run);
    }
}

fn is_silent(run: &Path) -> bool {
    let now = SystemTime::now();
    leases::age(&run.join(LEASE), now).or_else(|| leases::age(run, now)) > Some(ABANDONED_AFTER)
}

fn remove(run: &Path) {
    let _ = sandbox::remove_job_dirs(run).and_then(|()| tree::remove(run));
}

/// Removes what was left under other host names, as by containers that shared this scratch.
pub(super) fn remove_those_of_other_nodes(scratch: &Path) {
    for node in entries(&scratch.join(RUNS))
        .iter()
        .filter(|node| !node.ends_with(node_name()))
    {
        entries(node)
            .iter()
            .filter(|run| is_silent(run))
            .for_each(|run| remove(run));
    }
}

/// What the runs in `scratch` use.
pub(super) fn held(scratch: &Path) -> io::Result<Names> {
    let mut held = Names::new();
    for run in entries(&scratch.join(RUNS))
        .iter()
        .flat_map(|node| entries(node))
        .filter(|run| run.is_dir())
    {
        held.append(&mut leases::read(&run.join(LEASE))?);
    }
    Ok(held)
}
