//! `proofbox workspace snapshot`.

use anyhow::Result;

use crate::cli::stdout::print;
use crate::rootfs::{Built, Reference};
use crate::store::Store;
use crate::workspace::{Name, Registry};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "NAME")]
    workspace: Name,
    /// What to call the root filesystem; it replaces any other of that name
    #[arg(long, value_name = "ROOTFS")]
    name: String,
}

pub fn main(store: &Store, registry: &Registry, arguments: &Arguments) -> Result<u8> {
    let name = Reference::parse(&arguments.name)?;
    let built = registry.find(&arguments.workspace)?.snapshot()?;
    let saved = Built::from(&built.save_as(store, &name)?);
    print(&format!("{}\n", saved.digest()))?;
    Ok(0)
}
