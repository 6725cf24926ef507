//! The command line. Each command has a file or a folder here, and no other module prints.

mod agent;
mod bundle;
mod collect;
mod convert;
mod deferred;
mod demo;
mod docker;
mod doctor;
mod dry_run;
mod eval;
mod eval_arguments;
mod exit_status;
mod fetch;
mod flags;
mod help;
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

use self::deferred::Deferred;
use self::exit_status::{BAD_INPUT, OUR_FAULT, SOME_NOT_DONE};
use self::help::headings;
use crate::base::error::BadInput;
use crate::base::units::parse_size;
use crate::base::{cancel, cleanup, log, notice, offline};
use crate::store::Store;
use crate::{reuse, sandbox};

/// Build environments, run commands and grade patches in Linux sandboxes, with no Docker, root or daemon
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Arguments {
    /// Keep packed layers, sources and results in this folder [default: ~/.cache/proofbox]
    ///
    /// The store may be shared between nodes, and may be on NFS. The default follows $XDG_CACHE_HOME.
    #[arg(long, global = true, env = "PROOFBOX_STORE", value_name = "DIR")]
    #[arg(help_heading = headings::GLOBAL)]
    store: Option<PathBuf>,
    /// Unpack layers and let sandboxes write in this folder [default: $SLURM_TMPDIR, $TMPDIR or /var/tmp]
    ///
    /// Scratch should be on a local disk. The default passes over a folder that is mounted noexec.
    #[arg(long, global = true, env = "PROOFBOX_SCRATCH", value_name = "DIR")]
    #[arg(help_heading = headings::GLOBAL)]
    scratch: Option<PathBuf>,
    /// Keep the store within this size, such as 200G
    ///
    /// A command that adds to the store removes what was used longest ago and can be made again. It does so every five
    /// minutes and at its end.
    #[arg(long, global = true, env = "PROOFBOX_STORE_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    #[arg(help_heading = headings::GLOBAL)]
    store_limit: Option<u64>,
    /// Download nothing, and fail if the store lacks something
    #[arg(long, global = true, env = "PROOFBOX_OFFLINE", value_parser = FalseyValueParser::new())]
    #[arg(help_heading = headings::GLOBAL)]
    offline: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Grade four patches for a real bug in jq, with nothing to set up
    Demo(Deferred<demo::Arguments>),
    /// Say what this host allows, and what to ask an administrator for
    Doctor(doctor::Arguments),
    /// Grade a model's patches, or a dataset's own
    ///
    /// Progress goes to standard error, and the closing table to standard output. After an interruption, the same
    /// command resumes the run. The official harnesses' flags, such as --dataset_name and --max_workers, work too.
    Eval(Deferred<eval_arguments::Arguments>),
    /// Grade candidates from standard input as they arrive
    ///
    /// Each line of input is a prediction in JSON. Each result is printed as a line of JSON as soon as it is known.
    Score(Deferred<score::Arguments>),
    /// Grade candidates and run workspaces over HTTP
    ///
    /// The server stays in the foreground. It listens on a Unix socket or on loopback, and prints its address once it
    /// does.
    Serve(Deferred<serve::Arguments>),
    /// Grade on a Slurm cluster, as a job array
    ///
    /// Each task of the array runs `eval` on one shard, with --offline and every flag of `eval` that you give. A second
    /// job merges the shards. Run `proofbox fetch` first.
    Submit(Deferred<submit::Arguments>),
    /// Analyse and compare runs, merge shards, or regrade from logs
    Report(Deferred<report::Arguments>),
    /// Print one candidate's log or patch
    ///
    /// Choose the candidate by --instance, --model, --index or --id. Packed logs are read too.
    Logs(logs::Arguments),
    /// Run one command in a sandbox
    ///
    /// The current directory appears at /work, copy-on-write, and only what --copy-out names comes back. There is no
    /// network unless you ask for one.
    Run(Deferred<run::Arguments>),
    /// Open a shell in a built instance or a root filesystem
    ///
    /// The sandbox is a workspace that ends with the shell.
    Shell(Deferred<workspace::shell::Arguments>),
    /// Keep a sandbox alive between commands, for a person or an agent
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Run Docker's commands without a daemon
    ///
    /// proofbox does the same when it is called through a link named `docker`.
    Docker(docker::Arguments),
    /// Run a command-line agent on each instance, and grade its patches
    ///
    /// Each attempt has a workspace of its own. After an interruption, the same command resumes the run.
    Agent(Deferred<agent::Arguments>),
    /// Download all that a dataset needs, for grading with --offline
    Fetch(Deferred<fetch::Arguments>),
    /// Build each instance ahead, so that its candidates start at once
    ///
    /// It also makes each instance's reference run. Run it on a node like those that will grade, with the same limits.
    Prepare(Deferred<prepare::Arguments>),
    /// Carry a dataset's environment to another machine in one file
    #[command(subcommand)]
    Bundle(bundle::Command),
    /// Find a repository's fixes that came with tests, and write rows
    ///
    /// It asks GitHub for the pull requests, with GITHUB_TOKEN if that is set. With --offline it reads only the clone's
    /// history, and takes each problem statement from --issues or from the commits' messages.
    Collect(Deferred<collect::Arguments>),
    /// Derive each row's lists of tests, and keep the sound rows
    ///
    /// The tests run on the base commit, then with the test patch, and then with the fix too.
    Validate(Deferred<validate::Arguments>),
    /// Write a dataset as the tasks of another framework
    Convert(Deferred<convert::Arguments>),
    /// Write a prompt for each row, for a model without an agent
    ///
    /// Each row is written as it came, with the further columns text, text_files and text_tokens.
    Prompts(Deferred<prompts::Arguments>),
    /// Write or try a recipe, which says how to build and test a project
    #[command(subcommand)]
    Recipe(recipe::Command),
    /// Build, import, export and list root filesystems
    #[command(subcommand)]
    Rootfs(rootfs::Command),
    /// Measure, clean and verify the store
    #[command(subcommand)]
    Store(store::Command),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages, or print this help as one Markdown page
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
    let words = upstream::translate(docker::process_arguments(), Arguments::command)?;
    Arguments::try_parse_from(&words).or_else(|error| {
        // A request for help is an error to clap. Laying the help out only now keeps every other start quick.
        let with_help = program().try_get_matches_from(&words);
        with_help.err().unwrap_or(error).exit()
    })
}

/// Returns the definition of the command line, with its help laid out.
fn program() -> clap::Command {
    help::lay_out(Arguments::command())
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
    // A command may report an interruption as an ordinary failure, so the signal decides the exit status.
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
        Command::Manual(arguments) => return manual::pages(program(), arguments),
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
        Command::Demo(arguments) => demo::main(store, arguments.into_inner()),
        Command::Doctor(arguments) => doctor::main(store, arguments),
        Command::Score(arguments) => score::main(store, arguments.into_inner()),
        Command::Serve(arguments) => serve::main(store, arguments.into_inner()),
        Command::Eval(arguments) => eval::main(store, arguments.into_inner()),
        Command::Submit(arguments) => submit::main(store, Arguments::command(), arguments.into_inner()),
        Command::Report(arguments) => report::main(store, arguments.into_inner()),
        Command::Logs(arguments) => logs::main(arguments),
        Command::Run(arguments) => run::main(store, arguments.into_inner()),
        Command::Shell(arguments) => workspace::shell::main(store, arguments.into_inner()),
        Command::Workspace(command) => workspace::main(store, command),
        Command::Docker(arguments) => docker::main(store, &arguments),
        Command::Agent(arguments) => agent::main(store, arguments.into_inner()),
        Command::Fetch(arguments) => fetch::main(store, arguments.into_inner()),
        Command::Prepare(arguments) => prepare::main(store, arguments.into_inner()),
        Command::Bundle(command) => bundle::main(store, command),
        Command::Collect(arguments) => collect::main(store, arguments.into_inner()),
        Command::Validate(arguments) => validate::main(store, arguments.into_inner()),
        Command::Convert(arguments) => convert::main(store, &arguments),
        Command::Prompts(arguments) => prompts::main(store, arguments.into_inner()),
        Command::Recipe(command) => recipe::main(store, command),
        Command::Rootfs(command) => rootfs::main(store, command),
        Command::Store(command) => store::main(store, command, store_limit),
        Command::Completions(_) | Command::Manual(_) => unreachable!("these run without a store"),
    }
}
