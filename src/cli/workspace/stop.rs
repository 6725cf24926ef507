//! `proofbox workspace stop`.

use anyhow::Result;

use crate::base::notice;
use crate::workspace::{Name, Registry};

#[derive(clap::Args)]
pub struct Arguments {
    /// End the workspaces of these names
    #[arg(required_unless_present = "all", value_name = "NAME")]
    names: Vec<Name>,
    /// End all your workspaces on this node
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

pub fn main(registry: &Registry, arguments: Arguments) -> Result<u8> {
    let names = if arguments.all {
        registry.names()?
    } else {
        arguments.names
    };
    for name in names {
        if !registry.stop(&name)? {
            notice::say(format!("workspace {name} is not running"));
        }
    }
    registry.remove_stale_files();
    Ok(0)
}
