//! The directory and cgroups of one sandbox, which a later run can remove if this one is killed.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::subordinate;
use crate::base::cleanup;
use crate::sandbox::Limits;
use crate::sandbox::cgroup::{self, Groups};

const PREFIX: &str = "job-";
/// A file that lists the job's cgroups. It is written before they are made.
const CGROUP_LIST: &str = "cgroups.json";

pub struct JobDir {
    pub path: PathBuf,
    owner: Option<u32>,
    _cleanup: cleanup::Pending,
}

impl JobDir {
    pub fn new(scratch: &Path, owner: Option<u32>) -> io::Result<Self> {
        let path = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(10)
            .tempdir_in(scratch)?
            .keep();
        let job = Self {
            path,
            owner,
            _cleanup: cleanup::Pending::begin(),
        };
        // The sandbox's user must be able to pass through, but not to change the list of cgroups.
        fs_err::set_permissions(&job.path, PermissionsExt::from_mode(0o711))?;
        Ok(job)
    }

    /// Makes a directory that the sandbox's user owns.
    pub fn make(&self, relative: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = self.path.join(relative);
        fs_err::create_dir(&path)?;
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
        if self.owner.is_some() {
            std::os::unix::fs::chown(&path, self.owner, self.owner)?;
        }
        Ok(path)
    }

    pub fn make_cgroups(&self, limits: &Limits) -> io::Result<Groups> {
        let name = format!("proofbox-{}", self.path.file_name().unwrap_or_default().display());
        let groups = cgroup::parents().child(&name);
        let paths: Vec<&PathBuf> = groups.distinct().into_iter().map(|group| &group.path).collect();
        if !paths.is_empty() {
            fs_err::write(self.path.join(CGROUP_LIST), serde_json::to_vec(&paths)?)?;
            groups.create(limits)?;
        }
        Ok(groups)
    }
}

impl Drop for JobDir {
    fn drop(&mut self) {
        if let Err(error) = remove(&self.path) {
            tracing::debug!(job = ?self.path, %error, "leaving a job's directory for a later run to remove");
        }
    }
}

/// Removes what sandboxes left in `scratch`, whose supervisor is gone.
pub fn remove_all(scratch: &Path) -> io::Result<()> {
    for entry in fs_err::read_dir(scratch)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

fn remove(job: &Path) -> io::Result<()> {
    let list = std::fs::read(job.join(CGROUP_LIST)).unwrap_or_default();
    for group in serde_json::from_slice::<Vec<PathBuf>>(&list).unwrap_or_default() {
        remove_cgroup(&group)?;
    }
    subordinate::remove(job)
}

/// Removes a cgroup if it exists. Killed processes take a moment to leave it, so this tries for two seconds.
fn remove_cgroup(group: &Path) -> io::Result<()> {
    for _ in 0..500 {
        match std::fs::remove_dir(group) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => std::thread::sleep(Duration::from_millis(4)),
            _ => return Ok(()),
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}
