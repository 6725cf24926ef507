//! `proofbox workspace start`.

use std::time::Duration;

use anyhow::Result;

use super::flags::WorkspaceFlags;
use crate::base::units::parse_seconds;
use crate::cli::stdout::print;
use crate::store::Store;
use crate::workspace::host::{self, StartRequest};
use crate::workspace::{Name, Registry};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to call it [default: a random name]
    #[arg(long)]
    name: Option<Name>,
    /// End it once no command has run for this long; its changes are kept for a week
    #[arg(long, default_value = "7200", value_name = "SECONDS", value_parser = parse_seconds)]
    expire: f64,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub fn main(store: &Store, registry: &Registry, arguments: Arguments) -> Result<u8> {
    let request = StartRequest {
        name: free_name(registry, arguments.name)?,
        spec: arguments.workspace.only_spec(store)?,
        expires_after: Duration::from_secs_f64(arguments.expire),
    };
    launch(store, &request)?;
    Ok(0)
}

/// Returns the chosen name or a random one, unless a running workspace has it.
pub fn free_name(registry: &Registry, chosen: Option<Name>) -> Result<Name> {
    let name = chosen.map_or_else(Name::random, Ok)?;
    registry.check_is_free(&name)?;
    Ok(name)
}

/// Starts the workspace in a process of its own, and prints its name.
pub fn launch(store: &Store, request: &StartRequest) -> Result<()> {
    host::spawn(store, request, &["workspace", "host"])?;
    print(&format!("{}\n", request.name))
}
