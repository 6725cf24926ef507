//! The work directory of each running proofbox in scratch, and telling a killed run's from a live one's.
//!
//! A run locks its directory. On a network file system, and where locks fail or are granted to all who ask, it names
//! the directory after its process instead. A run that can be judged in neither way is live until its lease has been
//! untouched for a day.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, test_kill_process};

use super::files::{self, ABANDONED_AFTER};
use super::layout::{self, RUNS};
use super::leases::{self, Names};
use crate::base::digest::Digest;
use crate::{sandbox, tree};

pub(super) const LEASE: &str = "lease";
/// The name of a directory that is not locked ends with this and `<pid space>+<pid>`.
const UNLOCKED: &str = "+unlocked+";

pub(super) struct Run {
    pub path: PathBuf,
    _lock: Option<File>,
}

impl Run {
    /// Removes what killed runs left, and makes our directory. What cannot be removed stays for the next run to try.
    pub fn begin(scratch: &Path) -> io::Result<Self> {
        // Each node has its own folder, since a lock may not be seen from another.
        let runs = scratch.join(RUNS).join(layout::node_name());
        fs_err::create_dir_all(&runs)?;
        // NFS keeps a directory's lock to one mount, and machines or containers with two mounts may share a name.
        let has_locks = sandbox::host::is_local(&runs) && locks_work(&runs);
        for run in files::list_or_empty(&runs) {
            remove_if_abandoned(&run, has_locks);
        }
        if has_locks {
            Self::locked(&runs)
        } else {
            Self::named_by_pid(&runs)
        }
    }

    fn locked(runs: &Path) -> io::Result<Self> {
        let path = runs.join(layout::unique_name());
        // Until the directory is locked, another run may take it for abandoned and remove it.
        loop {
            fs_err::create_dir_all(&path)?;
            let lock = match File::open(&path) {
                Err(error) if files::is_gone(&error) => continue,
                other => other?,
            };
            lock.lock()?;
            if lock.metadata()?.nlink() > 0 && path.exists() {
                return Ok(Self {
                    path,
                    _lock: Some(lock),
                });
            }
        }
    }

    fn named_by_pid(runs: &Path) -> io::Result<Self> {
        let space = pid_space().unwrap_or_default();
        let pid = std::process::id();
        let path = runs.join(format!("{}{UNLOCKED}{space}+{pid}", layout::unique_name()));
        fs_err::create_dir(&path)?;
        Ok(Self { path, _lock: None })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Returns whether a lock that is held on `dir`, by us or by anyone, is refused to the next who asks.
fn locks_work(dir: &Path) -> bool {
    let opened_twice = [File::open(dir), File::open(dir)];
    opened_twice
        .iter()
        .flatten()
        .any(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Returns a name for this boot and pid namespace, within which a pid means the same to every process.
fn pid_space() -> Option<String> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(Digest::of_json(&(layout::boot_id()?, namespace)).hex()[..16].to_owned())
}

fn remove_if_abandoned(run: &Path, has_locks: bool) {
    let name = run.file_name().unwrap_or_default().to_string_lossy();
    let process = name.split_once(UNLOCKED).map(|(_, process)| process);
    if process.is_none() && has_locks {
        // We keep the lock during the removal, so that a run that has only just made the directory waits for it.
        if let Ok(lock) = File::open(run)
            && lock.try_lock().is_ok()
        {
            remove(run);
        }
    } else if process.and_then(has_exited).unwrap_or_else(|| is_long_untouched(run)) {
        remove(run);
    }
}

/// Returns whether `<pid space>+<pid>` has exited, or `None` if that cannot be seen from here.
fn has_exited(process: &str) -> Option<bool> {
    let (space, pid) = process.split_once('+')?;
    if space != pid_space()? {
        return None;
    }
    let pid = Pid::from_raw(pid.parse().ok()?)?;
    Some(test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

fn is_long_untouched(run: &Path) -> bool {
    let lease = run.join(LEASE);
    files::is_older_than(if lease.exists() { &lease } else { run }, ABANDONED_AFTER)
}

fn remove(run: &Path) {
    if let Err(error) = sandbox::remove_job_dirs(run).and_then(|()| tree::remove(run)) {
        tracing::debug!("cannot remove {}: {error}", run.display());
    }
}

/// Removes what was left under other host names, as by containers that shared this scratch.
pub(super) fn remove_those_of_other_nodes(scratch: &Path) {
    for node in files::list_or_empty(&scratch.join(RUNS)) {
        if node.ends_with(layout::node_name()) {
            continue;
        }
        for run in files::list_or_empty(&node) {
            if is_long_untouched(&run) {
                remove(&run);
            }
        }
    }
}

/// Returns all that the runs in `scratch` have leased.
pub(super) fn all_leased(scratch: &Path) -> io::Result<Names> {
    let mut leased = Names::new();
    for node in files::list_or_empty(&scratch.join(RUNS)) {
        for run in files::list_or_empty(&node).iter().filter(|run| run.is_dir()) {
            // The run may have had no lease yet when we last looked.
            tree::refresh(run);
            leased.append(&mut leases::read(&run.join(LEASE))?);
        }
    }
    Ok(leased)
}
