//! `proofbox workspace exec`.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::Result;

use super::flags::CommandFlags;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::shell_quote;
use crate::base::units::parse_size;
use crate::cli::result_file::ResultFile;
use crate::cli::run::{explain_bad_system_call, is_broken_pipe};
use crate::cli::terminal::Console;
use crate::sandbox::{Ending, Input, Limit, Limits, Report, Status};
use crate::workspace::{Completion, Exec, Handle, Name, Registry, default_shell, in_session, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use the workspace of this name
    name: Name,
    #[command(flatten)]
    flags: ExecFlags,
    /// Run this command, or with --session this line of bash [default: bash, or else sh]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Default, clap::Args)]
pub struct ExecFlags {
    #[command(flatten)]
    pub common: CommandFlags,
    /// Kill the command if it prints more than this [default: the workspace's --output]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub output: Option<u64>,
    /// Run the line in the shell of this name, which keeps its directory, variables and functions
    #[arg(long, short, value_name = "SESSION", requires = "command")]
    pub session: Option<Name>,
    /// Give the command no input, and leave standard input unread
    #[arg(long, short)]
    pub no_input: bool,
    /// Write how the command ended to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
}

pub fn main(registry: &Registry, arguments: Arguments) -> Result<u8> {
    arguments.flags.run(&registry.find(&arguments.name)?, arguments.command)
}

impl ExecFlags {
    /// Runs `words` with our own streams, terminal and signals. Returns the status to exit with.
    pub fn run(&self, workspace: &impl Handle, words: Vec<OsString>) -> Result<u8> {
        let result_file = match &self.result {
            Some(path) => Some(ResultFile::open("--result", path)?),
            None => None,
        };
        let completion = match self.run_on_console(workspace, words) {
            Err(error) if is_broken_pipe(&error) => {
                let ending = Ending::of(Status::Signalled(libc::SIGPIPE), &Report::default(), &Limits::default());
                return write_result(result_file, &ending, None);
            }
            other => other?,
        };
        explain_bad_system_call(completion.status);
        let limit = completion.report.exceeded_limit;
        let ending = Ending::of(completion.status, &completion.report, &completion.limits);
        if let Some(reason) = &ending.reason {
            if matches!(limit, Some(Limit::Memory | Limit::Pids | Limit::Disk)) {
                notice::say(format!("{reason}, so every process in the workspace was killed"));
            } else {
                notice::say(reason);
            }
        }
        write_result(result_file, &ending, limit)
    }

    fn run_on_console(&self, workspace: &impl Handle, words: Vec<OsString>) -> Result<Completion> {
        let argv = match &self.session {
            Some(session) => in_session(session, self.session_line(&words)?),
            None if words.is_empty() => default_shell(),
            None => words,
        };
        let mut command = self.common.command(workspace, argv);
        let mut console = Console::attach(!self.no_input)?;
        console.prepare(&mut command);
        // The user's own TERM wins over our terminal's.
        command.environment.extend(self.common.env.variables());
        if self.session.is_some() {
            // `session_line` applies --workdir itself, starting from the session's current directory.
            command.directory = workspace.info().start_directory().to_owned();
        }
        let stdin = std::io::stdin();
        let exec = Exec {
            command,
            input: if self.no_input {
                Input::Nothing
            } else {
                Input::From(stdin.as_fd())
            },
            timeout: self.common.timeout,
            most_output: self.output.unwrap_or(workspace.info().limits.output),
        };
        exec.run(workspace, &mut console)
    }

    /// Returns the line of bash for a session. As with ssh, `words` are joined by spaces.
    ///
    /// The line begins with what `--env` and `--workdir` ask for, so that those win over the session's own state.
    fn session_line(&self, words: &[OsString]) -> Result<OsString> {
        let mut line = OsString::new();
        for (name, value) in self.common.env.variables() {
            line.push(format!("export {}={}; ", quote(&name)?, quote(&value)?));
        }
        if let Some(folder) = &self.common.workdir {
            line.push(format!("cd -- {} || exit 126; ", quote(folder.as_os_str())?));
        }
        line.push(words.join(OsStr::new(" ")));
        Ok(line)
    }
}

fn quote(word: &OsStr) -> Result<String> {
    let text = word
        .to_str()
        .ok_or_else(|| bad_input!("{}: with --session, give UTF-8", word.display()))?;
    Ok(shell_quote(text))
}

/// Writes the file of `--result`, if there is one, and returns the status to exit with.
fn write_result(file: Option<ResultFile>, ending: &Ending, limit: Option<Limit>) -> Result<u8> {
    if let Some(file) = file {
        file.write(&format!("{}\n", json::of_ending(ending, limit)))?;
    }
    Ok(ending.exit_status)
}
