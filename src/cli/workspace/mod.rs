//! `proofbox workspace` and `proofbox shell`, with one file for each command.

pub mod copy;
mod diff;
mod docker;
mod exec;
mod export;
pub mod flags;
mod fork;
mod grade;
mod list;
mod network;
mod outputs;
mod session;
pub mod shell;
mod snapshot;
mod start;
mod stop;

use anyhow::Result;
pub use flags::AccessFlags;
pub use outputs::{OutputFlags, prediction_line};

use crate::store::Store;
use crate::workspace::{Name, Registry, host};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a workspace on a root filesystem or on one instance, already built, and print its name
    Start(Box<start::Arguments>),
    /// Run a command in a workspace
    Exec(exec::Arguments),
    /// Copy a file or folder in or out; write the workspace's side as NAME:PATH
    Cp(copy::Arguments),
    /// Drive a shell or another command that runs on between calls
    #[command(subcommand)]
    Session(session::Command),
    /// Start a workspace with the files of another and none of its processes, and print its name
    Fork(fork::Arguments),
    /// Store a workspace's files as a root filesystem, and print its digest
    Snapshot(snapshot::Arguments),
    /// Change which hosts a workspace with --net outbound may reach
    Network(network::Arguments),
    /// Print a workspace's changes as a patch, without build products
    Diff(diff::Arguments),
    /// End workspaces, and remove their files
    Stop(stop::Arguments),
    /// List your workspaces on this node
    List(list::Arguments),
    /// Write an instance's checkout into a folder, for an editor
    Export(Box<export::Arguments>),
    /// Grade the changes in an exported folder
    Grade(Box<grade::Arguments>),
    /// Build each instance, and write a `docker` in which the names of their images stand for them
    Docker(Box<docker::Arguments>),
    /// The process of a workspace. Its name is there for `ps`.
    #[command(hide = true)]
    Host { name: Name },
}

impl Command {
    /// Says whether this exits with the status of a command of the user's.
    pub fn passes_status_on(&self) -> bool {
        match self {
            Self::Exec(_) => true,
            Self::Docker(arguments) => arguments.is_called_as_docker(),
            _ => false,
        }
    }
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    let registry = Registry::open(store)?;
    match command {
        Command::Start(arguments) => start::main(store, &registry, *arguments),
        Command::Exec(arguments) => exec::main(&registry, arguments),
        Command::Cp(arguments) => copy::main(&registry, &arguments),
        Command::Session(command) => session::main(&registry, command),
        Command::Fork(arguments) => fork::main(store, &registry, &arguments),
        Command::Snapshot(arguments) => snapshot::main(store, &registry, &arguments),
        Command::Network(arguments) => network::main(&registry, arguments),
        Command::Diff(arguments) => diff::main(&registry, &arguments),
        Command::Stop(arguments) => stop::main(&registry, arguments),
        Command::List(arguments) => list::main(&registry, &arguments),
        Command::Export(arguments) => export::main(store, &arguments),
        Command::Grade(arguments) => grade::main(store, *arguments),
        Command::Docker(arguments) => docker::main(store, &arguments),
        Command::Host { .. } => host::main(store).map(|()| 0),
    }
}
