//! `proofbox docker`, which is also what runs when the binary is called `docker`.

mod attach;
mod containers;
pub mod dataset;
pub mod dispatch;
mod engine;
mod images;
mod inspect;
mod run;
mod variables;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use crate::sandbox::{Backend, Network, Options};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// Choose how containers are isolated
    #[arg(long, env = "PROOFBOX_DOCKER_BACKEND", value_enum, default_value_t)]
    backend: Backend,
    /// Where a surrounding container masks /proc, show its processes to code under test
    #[arg(long, env = "PROOFBOX_DOCKER_HOST_PROC", value_parser = clap::builder::FalseyValueParser::new())]
    host_proc: bool,
    /// Give Docker's command line here; `proofbox docker help` lists its commands
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
    words: Vec<OsString>,
}

/// Returns the program's arguments. If it was called `docker`, they are those of `proofbox docker`.
pub fn process_arguments() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if words.first().is_some_and(|name| Path::new(name).ends_with("docker")) {
        words.splice(..1, ["proofbox", "docker", "--"].map(OsString::from));
    }
    words
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let options = Options {
        backend: arguments.backend,
        host_proc: arguments.host_proc,
        network: Network::Outbound,
        ..Options::default()
    };
    dispatch::run_command_line(store, options, None, &arguments.words)
}
