//! `proofbox workspace diff`.

use std::io::IsTerminal;

use anyhow::Result;

use super::outputs::prediction_line;
use crate::base::text::printable;
use crate::cli::stdout::print;
use crate::workspace::{self, Name, Registry};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use the workspace of this name
    name: Name,
    /// Print the patch as a prediction, for `eval` or `score`
    #[arg(long)]
    json: bool,
    /// Give the prediction this model_name_or_path
    #[arg(long, default_value = "workspace", value_name = "NAME", requires = "json")]
    model: String,
}

pub fn main(registry: &Registry, arguments: &Arguments) -> Result<u8> {
    let (instance_id, patch) = instance_and_patch(registry, &arguments.name)?;
    if arguments.json {
        print(&prediction_line(&instance_id, &arguments.model, &patch))?;
    } else if std::io::stdout().is_terminal() {
        print(&printable(&patch))?;
    } else {
        print(&patch)?;
    }
    Ok(0)
}

/// Reads the changes of a running workspace, or those that were saved when it ended.
fn instance_and_patch(registry: &Registry, name: &Name) -> Result<(String, String)> {
    let not_running = match registry.find(name) {
        Ok(running) => {
            let patch = workspace::patch(&running, None)?;
            return Ok((running.description.info.instance_id.unwrap_or_default(), patch));
        }
        Err(error) => error,
    };
    if let Some(ended) = registry.ended(name)
        && let Some(patch) = ended.patch
    {
        return Ok((ended.instance_id.unwrap_or_default(), patch));
    }
    Err(not_running)
}
