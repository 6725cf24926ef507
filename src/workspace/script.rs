//! Runs a shell script of our own in a workspace.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};

use super::command::{Exec, describe_end};
use super::handle::Handle;
use crate::base::text::{decode, one_line};
use crate::sandbox::{Command, Input, Session, Stream, Streams};

/// A workspace whose tools have been broken from inside must not hold up its caller for ever. In seconds.
const TIMEOUT: f64 = 1800.0;
const MAX_STDERR_BYTES: usize = 4096;

/// The script sees none of the user's variables.
pub struct Script<'a> {
    pub text: &'a str,
    pub arguments: &'a [&'a Path],
    pub input: Input<'a>,
    pub most_output: u64,
}

/// A script has failed inside the workspace, so the workspace's user may be to blame rather than the host.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScriptFailure(pub String);

impl Script<'_> {
    /// Runs the script with its output going to `stdout`, and returns its standard error as one line.
    pub fn run(self, workspace: &impl Handle, stdout: &mut impl Write) -> Result<Result<String, ScriptFailure>> {
        let bash = ["/bin/bash", "-eo", "pipefail", "-c", self.text, "bash"].map(OsString::from);
        let mut command = Command::new(bash.into_iter().chain(self.arguments.iter().map(Into::into)), "/");
        command.streams = Streams::Separate;
        let exec = Exec {
            command,
            input: self.input,
            timeout: Some(TIMEOUT),
            most_output: self.most_output,
        };
        let mut output = Output {
            stdout,
            stderr: Vec::new(),
        };
        let completion = exec.run(workspace, &mut output)?;
        if let Some(cause) = completion.host_fault() {
            bail!("{}", cause.describe());
        }
        let stderr = one_line(&decode(&output.stderr), 400);
        let why = if completion.report.exceeded_limit.is_some() {
            describe_end(&completion.report, &completion.limits)
        } else if completion.status.success() {
            return Ok(Ok(stderr));
        } else if stderr.is_empty() {
            format!("exit status {}", completion.status.code())
        } else {
            stderr
        };
        Ok(Err(ScriptFailure(why)))
    }
}

struct Output<'w, W> {
    stdout: &'w mut W,
    stderr: Vec<u8>,
}

impl<W: Write> Session for Output<'_, W> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => self.stdout.write_all(bytes),
            Stream::Stderr if self.stderr.len() < MAX_STDERR_BYTES => self.stderr.write_all(bytes),
            Stream::Stderr => Ok(()),
        }
    }
}
