//! `proofbox workspace exec` and `proofbox shell`.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::flags::WorkspaceFlags;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::shell_quote;
use crate::base::units::{parse_seconds, parse_size};
use crate::cli::flags::variables;
use crate::cli::result_file::ResultFile;
use crate::cli::run::{Ending, is_broken_pipe};
use crate::cli::terminal::Console;
use crate::sandbox::{Input, Limit, Status};
use crate::store::Store;
use crate::workspace::{Folder, Name, Reach, Run, Workspace, in_session};

const RESULT_FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    name: Name,
    #[command(flatten)]
    how: How,
    /// The command and its arguments; with --session, a line of bash [default: bash]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Default, clap::Args)]
pub struct How {
    /// Kill the command, and all that it started, after this long
    #[arg(long, short, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<f64>,
    /// What it may print [default: the workspace's --output]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub output: Option<u64>,
    /// Where it starts [default: the checkout]
    #[arg(long, short, value_name = "DIR")]
    pub workdir: Option<PathBuf>,
    /// Set a variable, or with no value pass on the host's
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Run it in the shell of this name, which keeps its directory, variables and functions
    #[arg(long, short, value_name = "SESSION", requires = "command")]
    pub session: Option<Name>,
    /// Give it no input, and leave ours unread
    #[arg(long, short)]
    pub no_input: bool,
    /// Write a JSON record of how it ended
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Shell {
    /// Afterwards, write the changes to this file as a patch
    #[arg(long, short, value_name = "FILE")]
    out_file: Option<PathBuf>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
    /// The command and its arguments [default: bash]
    #[arg(last = true, value_name = "CMD", help_heading = "Arguments")]
    command: Vec<OsString>,
}

pub fn main(folder: &Folder, Arguments { name, how, command }: Arguments) -> Result<u8> {
    how.run(&folder.find(&name)?, command)
}

pub fn shell(
    store: &Store,
    Shell {
        out_file,
        command,
        workspace,
    }: Shell,
) -> Result<u8> {
    if let Some(file) = &out_file {
        crate::cli::flags::check_not_among(file, &workspace.dataset.datasets)?;
    }
    let out_file = out_file
        .as_deref()
        .map(|file| ResultFile::open("-o", file))
        .transpose()?;
    let workspace = Workspace::open(store, &workspace.blueprint(store)?)?;
    let status = How::default().run(&workspace, command)?;
    if let Some(file) = out_file {
        file.write(&crate::workspace::patch(&workspace, None)?)?;
    }
    Ok(status)
}

impl How {
    /// With our own streams, terminal and signals. Returns the status to exit with.
    pub fn run(&self, workspace: &impl Reach, words: Vec<OsString>) -> Result<u8> {
        let result_file = self
            .result
            .as_deref()
            .map(|file| ResultFile::open("--result", file))
            .transpose()?;
        let mut command = workspace.command(match &self.session {
            Some(session) => in_session(session, self.line(&words)?),
            None if words.is_empty() => vec!["bash".into()],
            None => words,
        });
        let mut console = Console::attach(!self.no_input)?;
        console.prepare(&mut command);
        if self.session.is_none() {
            command.directory.extend(&self.workdir);
            command.environment.extend(variables(&self.env));
        }
        let stdin = std::io::stdin();
        let input = if self.no_input {
            Input::Nothing
        } else {
            Input::From(stdin.as_fd())
        };
        let most_output = self.output.unwrap_or(workspace.about().limits.output);
        let ending = match (Run {
            command,
            input,
            timeout: self.timeout,
            most_output,
        })
        .on(workspace, &mut console)
        {
            Err(error) if is_broken_pipe(&error) => return Ok(Status::Signalled(libc::SIGPIPE).code() as u8),
            other => other?,
        };
        drop(console);
        let Ending {
            outcome,
            exit_status,
            reason,
        } = Ending::of(ending.status, &ending.report, &ending.limits);
        let is_shared = |limit| matches!(limit, Limit::Memory | Limit::Pids | Limit::Disk);
        match (&reason, ending.report.breach.is_some_and(is_shared)) {
            (Some(reason), true) => notice::say(format!("{reason}, so every process in the workspace was killed")),
            _ => reason.iter().for_each(notice::say),
        }
        if let Some(file) = result_file {
            let record = json!({
                "format": RESULT_FORMAT, "outcome": outcome, "exit_status": exit_status, "reason": reason,
                "limit": ending.report.breach,
            });
            file.write(&format!("{record}\n"))?;
        }
        Ok(exit_status)
    }

    /// As with ssh, the words are joined by spaces. The flags come after the session's own state, and so win.
    fn line(&self, words: &[OsString]) -> Result<OsString> {
        let text = |word: &std::ffi::OsStr| {
            word.to_str()
                .map(shell_quote)
                .ok_or_else(|| bad_input!("{}: with --session, give UTF-8", word.display()))
        };
        let mut line = String::new();
        for (name, value) in variables(&self.env) {
            line += &format!("export {}={}; ", text(&name)?, text(&value)?);
        }
        if let Some(folder) = &self.workdir {
            line += &format!("cd -- {} || exit 126; ", text(folder.as_os_str())?);
        }
        Ok([line.into(), words.join(" ".as_ref())].into_iter().collect())
    }
}
