//! `proofbox bundle`.

mod create;
mod description;
mod load;
pub mod users_files;

use std::path::PathBuf;

use anyhow::Result;

use super::deferred::Deferred;
use crate::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write all that a dataset needs into one file, and print its digest
    ///
    /// A bundle holds the rows, recipes, root filesystems and sources. Run `proofbox prepare` first to include the
    /// builds and reference runs too.
    Create(Deferred<create::Arguments>),
    /// Verify a bundle, add it to the store, and print the command that grades it
    Load {
        /// Read the bundle from this file, or from standard input for -
        file: PathBuf,
    },
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    match command {
        Command::Create(arguments) => create::main(store, &arguments),
        Command::Load { file } => load::main(store, &file),
    }
}
