//! `proofbox shell`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::exec::ExecFlags;
use super::flags::{WorkspaceFlags, dataset_or_rootfs};
use crate::cli::flags::check_not_among;
use crate::cli::result_file::ResultFile;
use crate::store::Store;
use crate::workspace::{self, Workspace};

#[derive(clap::Args)]
#[command(mut_args(dataset_or_rootfs))]
pub struct Arguments {
    /// Afterwards, write the changes to this file as a patch
    #[arg(long, short, value_name = "FILE", requires = "datasets")]
    out_file: Option<PathBuf>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
    /// The command and its arguments [default: bash]
    #[arg(last = true, value_name = "CMD", help_heading = "Arguments")]
    command: Vec<OsString>,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let mut patch_file = None;
    if let Some(path) = &arguments.out_file {
        check_not_among(path, &arguments.workspace.dataset.datasets)?;
        patch_file = Some(ResultFile::open("-o", path)?);
    }
    let workspace = Workspace::open(store, &arguments.workspace.only_spec(store)?)?;
    let status = ExecFlags::default().run(&workspace, arguments.command)?;
    if let Some(file) = patch_file {
        file.write(&workspace::patch(&workspace, None)?)?;
    }
    Ok(status)
}
