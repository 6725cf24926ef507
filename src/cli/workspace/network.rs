//! `proofbox workspace network`.

use anyhow::Result;

use crate::sandbox::Allowed;
use crate::workspace::{Name, Registry};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("reach").required(true))]
pub struct Arguments {
    name: Name,
    /// Let it reach only these hosts; without a port, 80 and 443; may be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', group = "reach")]
    allow: Vec<Allowed>,
    /// Let it reach all that --net outbound does
    #[arg(long, group = "reach")]
    all: bool,
    /// Let it reach nothing
    #[arg(long, group = "reach")]
    none: bool,
}

pub fn main(registry: &Registry, arguments: Arguments) -> Result<u8> {
    let allowed = if arguments.all { None } else { Some(arguments.allow) };
    registry.find(&arguments.name)?.set_allowed(allowed)?;
    Ok(0)
}
