//! `proofbox workspace session`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::flags::CommandFlags;
use crate::base::notice;
use crate::base::text::one_line;
use crate::base::units::{parse_seconds, show_size};
use crate::cli::exit_status::{SOME_NOT_DONE, TIMED_OUT};
use crate::cli::result_file::ResultFile;
use crate::cli::stdout::{print, print_bytes};
use crate::report::aligned;
use crate::sandbox::{Ending, Stream, Streams};
use crate::workspace::{
    Name, Registry, RemoteWorkspace, SessionControl, SessionRead, SessionSpec, default_shell, json,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a shell or another command on a terminal, and print the session's name
    ///
    /// A workspace has at most 64 sessions.
    Start(StartArguments),
    /// Type a line into a session, or send it standard input
    Send {
        #[command(flatten)]
        session: Session,
        /// Type this line and press Enter
        ///
        /// Without it, standard input is sent as it is.
        #[arg(allow_hyphen_values = true)]
        line: Option<OsString>,
    },
    /// Print what a session has printed since the last read
    ///
    /// The last 16M of each session's output is kept.
    Read(ReadArguments),
    /// Press Ctrl-C in a session, or send SIGINT if it has no terminal
    Interrupt(Session),
    /// Send a signal to a session's process group
    Signal {
        #[command(flatten)]
        session: Session,
        /// Send the signal with this number, from 1 to 31
        #[arg(value_parser = clap::value_parser!(i32).range(1..=31))]
        number: i32,
    },
    /// Change the size of a session's terminal
    Resize {
        #[command(flatten)]
        session: Session,
        /// Make the terminal this many rows high
        rows: u16,
        /// Make the terminal this many columns wide
        columns: u16,
    },
    /// End a session's input, as Ctrl-D does
    Close(Session),
    /// Kill a session and all that it started, and forget its output
    Stop(Session),
    /// List a workspace's sessions, and how each has ended
    List {
        /// Use the workspace of this name
        #[arg(value_name = "NAME")]
        workspace: Name,
        /// Print a line of JSON for each session
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Session {
    /// Use the workspace of this name
    #[arg(value_name = "NAME")]
    workspace: Name,
    /// Use the session of this name
    session: Name,
}

#[derive(clap::Args)]
pub struct StartArguments {
    /// Use the workspace of this name
    #[arg(value_name = "NAME")]
    workspace: Name,
    /// Give the session this name [default: a random one]
    #[arg(long, value_name = "SESSION")]
    name: Option<Name>,
    /// Give the command pipes, so that its standard output and standard error stay apart
    #[arg(long, conflicts_with_all = ["rows", "columns"])]
    no_terminal: bool,
    /// Make the terminal this many rows high
    #[arg(long, default_value_t = 24, value_name = "N")]
    rows: u16,
    /// Make the terminal this many columns wide
    #[arg(long, default_value_t = 80, value_name = "N")]
    columns: u16,
    #[command(flatten)]
    flags: CommandFlags,
    /// Run this command with these arguments [default: bash, or else sh]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ReadArguments {
    #[command(flatten)]
    session: Session,
    /// Wait up to this many seconds for output [default: 0; 30 with --until]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    wait: Option<f64>,
    /// Wait for output that matches this regular expression
    ///
    /// The exit status is 124 if no match comes in time, and 1 if the session ends without one. A terminal echoes its
    /// input, so choose an expression that your own line does not match.
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    until: Option<String>,
    /// Read from this byte of the output, and do not count it as read
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Write how far this call has read, and how the session ended, to this file as JSON
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
}

impl Session {
    fn control(&self, registry: &Registry, control: SessionControl) -> Result<()> {
        registry.find(&self.workspace)?.control_session(&self.session, control)
    }
}

pub fn main(registry: &Registry, command: Command) -> Result<u8> {
    match command {
        Command::Start(arguments) => start(&registry.find(&arguments.workspace)?, arguments)?,
        Command::Send { session, line } => send(&registry.find(&session.workspace)?, &session.session, line)?,
        Command::Read(arguments) => return read(&registry.find(&arguments.session.workspace)?, arguments),
        Command::Interrupt(session) => session.control(registry, SessionControl::Interrupt)?,
        Command::Signal { session, number } => session.control(registry, SessionControl::Signal(number))?,
        Command::Resize { session, rows, columns } => {
            session.control(registry, SessionControl::Resize { rows, columns })?;
        }
        Command::Close(session) => session.control(registry, SessionControl::CloseInput)?,
        Command::Stop(session) => registry.find(&session.workspace)?.remove_session(&session.session)?,
        Command::List { workspace, json } => list(&registry.find(&workspace)?, json)?,
    }
    Ok(0)
}

fn start(workspace: &RemoteWorkspace, arguments: StartArguments) -> Result<()> {
    let name = arguments.name.map_or_else(Name::random, Ok)?;
    let argv = if arguments.command.is_empty() {
        default_shell()
    } else {
        arguments.command
    };
    let mut spec = SessionSpec::new(name.clone(), arguments.flags.command(workspace, argv));
    spec.timeout = arguments.flags.timeout;
    if arguments.no_terminal {
        spec.command.streams = Streams::Separate;
    } else {
        spec = spec.on_terminal(arguments.rows, arguments.columns);
    }
    workspace.start_session(spec)?;
    print(&format!("{name}\n"))
}

fn send(workspace: &RemoteWorkspace, session: &Name, line: Option<OsString>) -> Result<()> {
    if let Some(mut line) = line {
        line.push("\n");
        return workspace.send_to_session(session, &line.into_vec());
    }
    let mut buffer = vec![0; 1 << 16];
    loop {
        match io::stdin().read(&mut buffer)? {
            0 => return Ok(()),
            count => workspace.send_to_session(session, &buffer[..count])?,
        }
    }
}

fn read(workspace: &RemoteWorkspace, arguments: ReadArguments) -> Result<u8> {
    let result_file = arguments.result.as_ref().map(|path| ResultFile::open("--result", path));
    let result_file = result_file.transpose()?;
    let is_looking = arguments.until.is_some();
    let read = SessionRead::new(
        arguments.from,
        arguments.wait.map(Duration::from_secs_f64),
        arguments.until,
    );
    let output = workspace.read_session(&arguments.session.session, read)?;
    for (stream, bytes) in &output.chunks {
        match stream {
            Stream::Stdout => print_bytes(bytes)?,
            Stream::Stderr => io::stderr().write_all(bytes)?,
        }
    }
    if let Some(file) = result_file {
        file.write(&format!("{}\n", json::of_session_output(&output)))?;
    } else if output.dropped > 0 {
        notice::say(format!("{} before this were dropped unread", show_size(output.dropped)));
    }
    Ok(match output.end {
        _ if output.matched || !is_looking => 0,
        Some(_) => SOME_NOT_DONE,
        None => TIMED_OUT,
    })
}

fn list(workspace: &RemoteWorkspace, as_json: bool) -> Result<()> {
    let mut rows = vec![["session", "state", "command"].map(String::from).to_vec()];
    for session in workspace.sessions()? {
        if as_json {
            print(&format!("{}\n", json::of_session(&session)))?;
        }
        let state = match &session.end {
            Some(end) => format!(
                "ended with {}",
                Ending::of(end.status, &end.report, &end.limits).exit_status
            ),
            None => "running".into(),
        };
        let command = one_line(&session.argv.join(" ".as_ref()).to_string_lossy(), 80);
        rows.push(vec![session.name.to_string(), state, command]);
    }
    if as_json { Ok(()) } else { print(&aligned(&rows)) }
}
