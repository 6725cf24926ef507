//! `proofbox workspace network`.

use anyhow::Result;

use crate::sandbox::Allowed;
use crate::workspace::{Name, Registry};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("reach").required(true))]
pub struct Arguments {
    /// Use the workspace of this name
    name: Name,
    /// Let it reach this host, and no host that is not listed
    ///
    /// Without a port, it allows 80 and 443. The flag may be repeated.
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', group = "reach")]
    allow: Vec<Allowed>,
    /// Let it reach every host that --net outbound allows
    #[arg(long, group = "reach")]
    all: bool,
    /// Let it reach no host
    #[arg(long, group = "reach")]
    none: bool,
}

pub fn main(registry: &Registry, arguments: Arguments) -> Result<u8> {
    let allowed = if arguments.all { None } else { Some(arguments.allow) };
    registry.find(&arguments.name)?.set_allowed(allowed)?;
    Ok(0)
}
