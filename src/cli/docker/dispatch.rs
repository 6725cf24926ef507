//! From the words after `docker` to a command, and from its outcome to Docker's exit status.

use std::ffi::OsString;

use anyhow::Result;

use super::dataset::Dataset;
use super::engine::{Engine, report};
use super::{containers, images, inspect, run};
use crate::base::cancel;
use crate::cli::exit_status::{OUR_FAULT, SOME_NOT_DONE};
use crate::cli::stdout::print;
use crate::docker::DockerError;
use crate::docker::command_line::Command;
use crate::sandbox::Options;
use crate::store::Store;
use crate::workspace::Registry;

const NOT_FOUND: u8 = 127;

/// Does what `words` ask of `docker`, and returns the status that Docker would exit with.
pub fn run_command_line(store: &Store, options: Options, dataset: Option<Dataset>, words: &[OsString]) -> Result<u8> {
    let command = match Command::parse_words(words) {
        Ok(command) => command,
        Err(error) if error.use_stderr() => {
            error.print()?;
            return Ok(OUR_FAULT);
        }
        Err(help) => return print(&help.to_string()).map(|()| 0),
    };
    let failure = match command {
        Command::Run(_) => OUR_FAULT,
        _ => SOME_NOT_DONE,
    };
    let registry = Registry::open(store)?;
    let engine = Engine::new(store, &registry, options, dataset);
    dispatch(&engine, command).or_else(|error| {
        cancel::check()?;
        report(&error);
        match error.downcast_ref() {
            Some(DockerError::ProgramNotFound(_)) => Ok(NOT_FOUND),
            _ => Ok(failure),
        }
    })
}

fn dispatch(engine: &Engine, command: Command) -> Result<u8> {
    match command {
        Command::Run(flags) => run::run(engine, &flags),
        Command::Exec(flags) => run::exec(engine, flags),
        Command::Cp(flags) => containers::copy(engine, &flags),
        Command::Logs(flags) => containers::logs(engine, &flags),
        Command::Port(flags) => containers::port(engine, &flags),
        Command::Stop(flags) => containers::stop(engine, &flags),
        Command::Kill(flags) => containers::kill(engine, &flags),
        Command::Wait(flags) => containers::wait(engine, &flags),
        Command::Rm(flags) => containers::remove(engine, &flags),
        Command::Pause(flags) => containers::act_on(engine, &flags, |container| container.pause()),
        Command::Unpause(flags) => containers::act_on(engine, &flags, |container| container.unpause()),
        Command::Commit(flags) => images::commit(engine, &flags),
        Command::Pull(flags) => images::pull(engine, &flags),
        Command::Build(flags) => images::build(engine, &flags),
        Command::Tag(flags) => images::tag(engine, &flags),
        Command::Rmi(flags) => images::remove(engine, &flags),
        Command::Load(flags) => images::load(engine, &flags),
        Command::Save(flags) => images::save(engine, &flags),
        Command::Inspect(flags) => inspect::inspect(engine, &flags),
        Command::Ps(flags) => inspect::list_containers(engine, &flags),
        Command::Images(flags) => inspect::list_images(engine, flags),
        Command::Version { format, short } => inspect::version(format.as_deref(), short),
        Command::Info { format } => inspect::info(engine, format.as_deref()),
    }
}
