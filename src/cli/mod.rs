//! The command line. Each command has a file or a folder here, and no other module prints.

mod agent;
mod bundle;
mod collect;
mod convert;
mod demo;
mod docker;
mod doctor;
mod dry_run;
mod eval;
mod eval_arguments;
mod exit_status;
mod fetch;
mod flags;
mod logs;
mod manual;
mod out_file;
mod prepare;
mod progress;
mod prompts;
mod recipe;
mod regrade;
mod report;
mod result_file;
mod rootfs;
mod run;
mod score;
mod scoring;
mod serve;
mod signals;
mod stdout;
mod store;
mod submit;
mod terminal;
mod upstream;
mod validate;
mod workload;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::FalseyValueParser;
use clap::{CommandFactory, Parser};

use self::exit_status::{BAD_INPUT, OUR_FAULT, SOME_NOT_DONE};
use crate::base::error::BadInput;
use crate::base::units::parse_size;
use crate::base::{cancel, cleanup, log, notice, offline};
use crate::store::Store;
use crate::{reuse, sandbox};

#[derive(Parser)]
#[command(version, about, max_term_width = 110)]
struct Arguments {
    /// Where packed layers and results are kept; may be shared and on NFS [default: ~/.cache/proofbox]
    #[arg(
        long,
        global = true,
        env = "PROOFBOX_STORE",
        value_name = "DIR",
        help_heading = "Directories"
    )]
    store: Option<PathBuf>,
    /// Where layers are unpacked and sandboxes write; a local disk [default: $SLURM_TMPDIR, $TMPDIR or /var/tmp, passing over a noexec one]
    #[arg(
        long,
        global = true,
        env = "PROOFBOX_SCRATCH",
        value_name = "DIR",
        help_heading = "Directories"
    )]
    scratch: Option<PathBuf>,
    /// Keep the store within this size, by removing what was used longest ago and can be made again
    #[arg(long, global = true, env = "PROOFBOX_STORE_LIMIT", value_name = "SIZE", value_parser = parse_size, help_heading = "Directories")]
    store_limit: Option<u64>,
    /// Download nothing; what the store lacks is an error
    #[arg(long, global = true, env = "PROOFBOX_OFFLINE", value_parser = FalseyValueParser::new(), help_heading = "Network")]
    offline: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Grade four patches for a real bug in jq, with nothing to set up
    Demo(demo::Arguments),
    /// Say what this host allows, and what to ask an administrator for
    Doctor(doctor::Arguments),
    /// Grade a dataset's own patches, or a model's
    Eval(Box<eval_arguments::Arguments>),
    /// Grade candidates from standard input, and print their results as they finish
    Score(score::Arguments),
    /// Grade candidates that come over HTTP, on a Unix socket or loopback
    Serve(serve::Arguments),
    /// Grade on a Slurm cluster: eval as a job array, then a job that merges its shards
    Submit(Box<submit::Arguments>),
    /// Merge a run's shards, analyse and compare runs, or decide again from logs
    Report(report::Arguments),
    /// Print one candidate's log, packed or not
    Logs(logs::Arguments),
    /// Run a command in a sandbox, on a copy-on-write view of the current directory
    Run(run::Arguments),
    /// Open a shell, or run a command, in an instance that is already built
    Shell(Box<workspace::shell::Arguments>),
    /// Keep an instance alive between commands, for a person or an agent
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Serve Docker's command line without a daemon; so does this program when it is called `docker`
    Docker(docker::Arguments),
    /// Run a command-line agent on each instance, and grade its patches
    Agent(Box<agent::Arguments>),
    /// Download all that a dataset needs, and build nothing
    Fetch(fetch::Arguments),
    /// Build each instance of a dataset once, so that its candidates start at once
    Prepare(prepare::Arguments),
    /// Carry a dataset's whole environment to another machine in one file
    #[command(subcommand)]
    Bundle(bundle::Command),
    /// Find a repository's merged fixes that came with tests, and write them as rows
    Collect(collect::Arguments),
    /// Run each row's tests with and without its fix, derive its lists of tests, and keep the sound rows
    Validate(validate::Arguments),
    /// Write a dataset as the tasks of another framework
    Convert(Box<convert::Arguments>),
    /// Write a prompt for each row, with the files that its fix edits or those that BM25 finds
    Prompts(prompts::Arguments),
    /// Write a project's recipe, try one, or preview its test names
    #[command(subcommand)]
    Recipe(recipe::Command),
    /// Build, lock, list and verify root filesystems
    #[command(subcommand)]
    Rootfs(rootfs::Command),
    /// Measure, collect and verify the store
    #[command(subcommand)]
    Store(store::Command),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages into a folder
    Manual(manual::Manual),
}

impl Command {
    /// Returns the status for a failure that is not the input's fault.
    fn failure_status(&self) -> u8 {
        let exits_as_users_command = match self {
            Self::Run(_) | Self::Shell(_) | Self::Docker(_) => true,
            Self::Workspace(command) => command.passes_status_on(),
            _ => false,
        };
        if exits_as_users_command {
            OUR_FAULT
        } else {
            SOME_NOT_DONE
        }
    }
}

fn start_up() -> Result<Arguments> {
    log::start()?;
    let words = upstream::translate(docker::own_arguments(), Arguments::command)?;
    Ok(Arguments::parse_from(words))
}

pub fn main() -> ExitCode {
    notice::send_to(|message| progress::say(&format!("proofbox: {message}")));
    let arguments = match start_up() {
        Ok(arguments) => arguments,
        Err(error) => {
            notice::say(format!("error: {error:#}"));
            return BAD_INPUT.into();
        }
    };
    let failure_status = arguments.command.failure_status();
    let result = run_command(arguments);
    sandbox::release();
    // An interrupted command may have taken the interruption for a lesser fault, and returned a status of its own.
    if let Some(signal) = cancel::signal() {
        notice::say("interrupted");
        return exit_status::after_signal(signal).into();
    }
    match result {
        Ok(status) => status.into(),
        Err(error) => {
            notice::say(format!("error: {error:#}"));
            if error.is::<BadInput>() {
                BAD_INPUT.into()
            } else {
                failure_status.into()
            }
        }
    }
}

fn run_command(arguments: Arguments) -> Result<u8> {
    // These must happen while the process has one thread and no files of its own.
    match &arguments.command {
        Command::Run(arguments) => sandbox::fork_spare_keeper(&arguments.build.options(), reuse::observe),
        Command::Workspace(workspace::Command::Host { .. }) => sandbox::close_inherited_files()?,
        _ => {}
    }
    signals::listen()?;
    // Packagers run these two, with no home directory to make a store in.
    match &arguments.command {
        Command::Completions(arguments) => return manual::completions(Arguments::command(), arguments),
        Command::Manual(arguments) => return manual::pages(Arguments::command(), arguments),
        _ => {}
    }
    if arguments.offline {
        offline::turn_on();
    }
    let store = Store::open(arguments.store, arguments.scratch)?;
    let automatic_limit = match arguments.command {
        // `store gc` applies the limit by its own rules.
        Command::Store(_) => None,
        _ => arguments.store_limit,
    };
    let result = store.with_upkeep(automatic_limit, || {
        dispatch(&store, arguments.command, arguments.store_limit)
    });
    // Closing the store removes this run's files from scratch.
    let _cleanup = cleanup::Pending::begin();
    drop(store);
    result
}

fn dispatch(store: &Store, command: Command, store_limit: Option<u64>) -> Result<u8> {
    match command {
        Command::Demo(arguments) => demo::main(store, arguments),
        Command::Doctor(arguments) => doctor::main(store, arguments),
        Command::Score(arguments) => score::main(store, arguments),
        Command::Serve(arguments) => serve::main(store, arguments),
        Command::Eval(arguments) => eval::main(store, *arguments),
        Command::Submit(arguments) => submit::main(store, Arguments::command(), *arguments),
        Command::Report(arguments) => report::main(store, arguments),
        Command::Logs(arguments) => logs::main(arguments),
        Command::Run(arguments) => run::main(store, arguments),
        Command::Shell(arguments) => workspace::shell::main(store, *arguments),
        Command::Workspace(command) => workspace::main(store, command),
        Command::Docker(arguments) => docker::main(store, &arguments),
        Command::Agent(arguments) => agent::main(store, *arguments),
        Command::Fetch(arguments) => fetch::main(store, arguments),
        Command::Prepare(arguments) => prepare::main(store, arguments),
        Command::Bundle(command) => bundle::main(store, command),
        Command::Collect(arguments) => collect::main(store, arguments),
        Command::Validate(arguments) => validate::main(store, arguments),
        Command::Convert(arguments) => convert::main(store, &arguments),
        Command::Prompts(arguments) => prompts::main(store, arguments),
        Command::Recipe(command) => recipe::main(store, command),
        Command::Rootfs(command) => rootfs::main(store, command),
        Command::Store(command) => store::main(store, command, store_limit),
        Command::Completions(_) | Command::Manual(_) => unreachable!("these run without a store"),
    }
}
