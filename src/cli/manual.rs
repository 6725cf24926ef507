//! `proofbox completions` and `proofbox manual`, both made from the definitions that `--help` shows.

use std::path::PathBuf;

use anyhow::Result;
use clap_complete::Shell;

use super::help;
use super::stdout::print_bytes;
use crate::base::error::bad_input;

#[derive(clap::Args)]
pub struct Completions {
    /// Print the script for this shell
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Manual {
    /// Write a man page for each command into this folder
    #[arg(value_name = "DIR", required_unless_present = "markdown")]
    folder: Option<PathBuf>,
    /// Print the help of all commands as one Markdown page instead
    #[arg(long, conflicts_with = "folder")]
    markdown: bool,
}

/// Prints the completion script for `program`.
pub fn completions(mut program: clap::Command, Completions { shell }: &Completions) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut program, "proofbox", &mut script);
    print_bytes(&script)?;
    Ok(0)
}

/// Writes a man page for `program` and one for each of its commands, or prints them all as Markdown.
pub fn pages(program: clap::Command, arguments: &Manual) -> Result<u8> {
    let Some(folder) = &arguments.folder else {
        print_bytes(help::markdown(program).as_bytes())?;
        return Ok(0);
    };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(program, folder))
        .map_err(|error| bad_input!("cannot write to {}: {error}; choose another folder", folder.display()))?;
    Ok(0)
}
