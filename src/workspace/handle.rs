//! What it takes to use a workspace, whether it lives in this process or in one of its own.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;

use anyhow::Result;

use super::spec::Info;
use crate::sandbox::{Command, Standing};

pub trait Handle {
    fn info(&self) -> &Info;

    /// Returns a socket over which one command can be run.
    fn connect(&self) -> Result<UnixStream>;

    /// Says whether the workspace is alive, and which limits it has broken. With `checks_now`, a limit that is
    /// broken at this moment counts too.
    fn standing(&self, checks_now: bool) -> Result<Standing>;

    /// Returns a command with the workspace's variables and working directory.
    fn command(&self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        let info = self.info();
        Command {
            environment: info.environment.clone(),
            ..Command::new(argv, info.workdir.as_ref().unwrap_or(&info.directory))
        }
    }
}
