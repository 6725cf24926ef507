//! `proofbox workspace fork`.

use std::time::Duration;

use anyhow::Result;

use super::flags::BackgroundFlags;
use crate::base::units::parse_seconds;
use crate::cli::stdout::print;
use crate::store::Store;
use crate::workspace::{ForkRequest, Name, Registry};

#[derive(clap::Args)]
pub struct Arguments {
    /// Fork the workspace of this name
    #[arg(value_name = "NAME")]
    parent: Name,
    #[command(flatten)]
    background: BackgroundFlags,
    /// End the fork once it has not been used for this many seconds [default: its parent's]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    expire: Option<f64>,
}

pub fn main(store: &Store, registry: &Registry, arguments: &Arguments) -> Result<u8> {
    let name = registry.free_name(arguments.background.name.clone())?;
    let request = ForkRequest {
        name: name.clone(),
        labels: arguments.background.labels(),
        owner: arguments.background.follow_owner()?,
        expires_after: arguments.expire.map(Duration::from_secs_f64),
    };
    registry.find(&arguments.parent)?.fork(store, request)?;
    print(&format!("{name}\n"))?;
    Ok(0)
}
