//! `proofbox shell`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::exec::ExecFlags;
use super::flags::{WorkspaceFlags, dataset_or_rootfs};
use crate::base::notice;
use crate::base::text::printable;
use crate::benchmark;
use crate::cli::result_file::ResultFile;
use crate::store::Store;
use crate::workspace::agent::{STATEMENT, statement_of};
use crate::workspace::{self, Handle, Workspace, transfer};

#[derive(clap::Args)]
#[command(mut_args(dataset_or_rootfs))]
pub struct Arguments {
    /// Afterwards, write the changes to this file as a patch
    #[arg(long, short, value_name = "FILE", requires = "datasets")]
    out_file: Option<PathBuf>,
    #[command(flatten)]
    workspace: WorkspaceFlags,
    /// Run this command instead of a shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let mut patch_file = None;
    if let Some(path) = &arguments.out_file {
        arguments.workspace.dataset.check_output(path)?;
        patch_file = Some(ResultFile::open("-o", path)?);
    }
    let workspace = Workspace::open(store, &arguments.workspace.only_spec(store)?)?;
    if let Some(statement) = statement(store, &arguments.workspace, &workspace)? {
        transfer::write_file(&workspace, Path::new(STATEMENT), statement.as_bytes(), 0o644)?;
        if arguments.command.is_empty() {
            eprintln!("{}\n", printable(&statement.replace("\r\n", "\n")).trim_end());
            notice::say(format!("this statement is also in {STATEMENT}"));
        }
    }
    let status = ExecFlags::default().run(&workspace, arguments.command)?;
    if let Some(file) = patch_file {
        file.write(&workspace::patch(&workspace, None)?)?;
    }
    Ok(status)
}

/// Returns the problem statement of the workspace's instance, if it has both.
fn statement(store: &Store, flags: &WorkspaceFlags, workspace: &Workspace) -> Result<Option<String>> {
    let Some(id) = &workspace.info().instance_id else {
        return Ok(None);
    };
    let rows = benchmark::read_drafts(store, &flags.dataset.query())?;
    let row = rows.iter().find(|row| row.instance.id == *id);
    Ok(row.and_then(statement_of).map(str::to_owned))
}
