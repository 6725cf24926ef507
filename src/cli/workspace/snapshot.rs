//! `proofbox workspace snapshot`.

use anyhow::Result;

use crate::cli::stdout::print;
use crate::rootfs::{Built, Reference};
use crate::store::Store;
use crate::workspace::{Name, Registry};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use the workspace of this name
    #[arg(value_name = "NAME")]
    workspace: Name,
    /// Store the root filesystem under this name, in place of any other that has it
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
