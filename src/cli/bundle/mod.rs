//! `proofbox bundle`.

mod create;
mod description;
mod load;
pub mod own_files;

use std::path::PathBuf;

use anyhow::Result;

use crate::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a dataset's rows, recipes, root filesystems, sources and stored builds into one file
    Create(Box<create::Arguments>),
    /// Verify a bundle, add it to the store, and print the command that grades it
    Load {
        /// The bundle, or - for standard input
        file: PathBuf,
    },
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    match command {
        Command::Create(arguments) => create::main(store, &arguments),
        Command::Load { file } => load::main(store, &file),
    }
}
