//! What it takes to use a workspace, whether it lives in this process or in one of its own.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixStream;

use anyhow::Result;

use super::spec::Info;
use crate::sandbox::{Channel, Command, Errand, Standing};

pub trait Handle {
    fn info(&self) -> &Info;

    /// Returns a socket over which one command or errand can be run.
    fn connect(&self) -> Result<UnixStream>;

    /// Says whether the workspace is alive, and which limits it has broken. With `checks_now`, a limit that is
    /// broken at this moment counts too.
    fn standing(&self, checks_now: bool) -> Result<Standing>;

    /// Has the sandbox do an errand that takes no archive. What it gives goes to `out`, up to `most_bytes`.
    fn errand(&self, errand: Errand, most_bytes: u64, out: &mut dyn Write) -> Result<()> {
        Ok(Channel::new(self.connect()?, most_bytes, None).errand(errand, |_| Ok(()), out)?)
    }

    /// Returns a command with the workspace's user, variables and working directory.
    fn command(&self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        let info = self.info();
        Command {
            user: info.user.clone(),
            environment: info.environment.clone(),
            ..Command::new(argv, info.start_directory())
        }
    }
}
