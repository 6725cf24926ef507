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
pub use outputs::{OutputFlags, prediction};

use super::deferred::Deferred;
use crate::store::Store;
use crate::workspace::{Name, Registry, host};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a workspace, and print its name
    ///
    /// It starts on one instance of a dataset, already built, or with --rootfs alone on any root filesystem.
    Start(Deferred<start::Arguments>),
    /// Run a command in a workspace
    ///
    /// Input, the terminal and signals are passed on, and the exit status is as for `proofbox run`.
    Exec(exec::Arguments),
    /// Copy a file or folder into or out of a workspace
    Cp(copy::Arguments),
    /// Drive a shell or another command that keeps running between calls
    #[command(subcommand)]
    Session(session::Command),
    /// Start a copy of a workspace, and print its name
    ///
    /// The fork has its parent's files and settings, and none of its processes.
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
    Export(Deferred<export::Arguments>),
    /// Grade the changes in an exported folder
    Grade(Deferred<grade::Arguments>),
    /// Write a `docker` script that starts instances in place of their images
    ///
    /// It builds each instance first.
    Docker(Deferred<docker::Arguments>),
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
        Command::Start(arguments) => start::main(store, &registry, arguments.into_inner()),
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
        Command::Grade(arguments) => grade::main(store, arguments.into_inner()),
        Command::Docker(arguments) => docker::main(store, &arguments),
        Command::Host { .. } => host::main(store).map(|()| 0),
    }
}
