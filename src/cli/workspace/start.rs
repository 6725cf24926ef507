//! `proofbox workspace start`.

use std::time::Duration;

use anyhow::Result;

use super::flags::{BackgroundFlags, WorkspaceFlags, dataset_or_rootfs};
use crate::base::units::parse_seconds;
use crate::cli::stdout::print;
use crate::store::Store;
use crate::workspace::{Registry, StartRequest, host};

#[derive(clap::Args)]
#[command(mut_args(dataset_or_rootfs))]
pub struct Arguments {
    #[command(flatten)]
    background: BackgroundFlags,
    /// End the workspace once it has not been used for this many seconds
    ///
    /// `workspace diff` still gives an instance's changes for a week after that.
    #[arg(long, default_value = "7200", value_name = "SECONDS", value_parser = parse_seconds)]
    expire: f64,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub fn main(store: &Store, registry: &Registry, arguments: Arguments) -> Result<u8> {
    let name = registry.free_name(arguments.background.name.clone())?;
    let owner = arguments.background.follow_owner()?;
    let mut spec = arguments.workspace.only_spec(store)?;
    spec.info.labels = arguments.background.labels();
    let request = StartRequest {
        name,
        spec,
        expires_after: Duration::from_secs_f64(arguments.expire),
        owner,
    };
    launch(store, &request)?;
    Ok(0)
}

/// Starts the workspace in a process of its own, and prints its name.
pub fn launch(store: &Store, request: &StartRequest) -> Result<()> {
    host::spawn(store, request)?;
    print(&format!("{}\n", request.name))
}
