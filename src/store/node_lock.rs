//! Lets one process of a node at a time do a piece of work, so that the others find it done.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::handle::Store;
use crate::base::digest::Digest;
use crate::base::download::sleep;
use crate::base::notice;

/// The file stays empty. Each subject locks one byte of it.
const LOCK_FILE: &str = "steps.lock";
const PAUSE: Duration = Duration::from_millis(50);

impl Store {
    /// Runs `work` once no other process with this scratch does so for `subject`. Where locks fail, it does not wait.
    pub fn alone_on_this_node<T>(&self, subject: Digest, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = self.scratch_root()?.join(LOCK_FILE);
        let Ok(file) = File::options().append(true).create(true).open(path) else {
            return work();
        };
        let byte = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: i64::from_str_radix(&subject.hex()[..15], 16)?,
            l_len: 1,
            l_pid: 0,
        };
        while let Err(Errno::EAGAIN | Errno::EACCES) = fcntl(&file, FcntlArg::F_OFD_SETLK(&byte)) {
            notice::say_once("waiting for another proofbox, which is at the same step");
            sleep(PAUSE)?;
        }
        work()
    }
}
