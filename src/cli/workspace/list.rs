//! `proofbox workspace list`.

use anyhow::Result;

use crate::base::notice;
use crate::base::text::one_line;
use crate::base::units::show_duration;
use crate::cli::stdout::print;
use crate::report::aligned;
use crate::workspace::{Description, Name, Registry, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// List only these workspaces, if they are running
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    /// Print a line of JSON for each workspace, with its labels, ports and isolation
    #[arg(long)]
    json: bool,
}

pub fn main(registry: &Registry, arguments: &Arguments) -> Result<u8> {
    let heading = ["name", "instance or rootfs", "age", "idle", "expires in"];
    let mut rows = vec![heading.map(String::from).to_vec()];
    let names = if arguments.names.is_empty() {
        registry.names()?
    } else {
        arguments.names.clone()
    };
    for name in names {
        match registry.find(&name) {
            Ok(workspace) if arguments.json => {
                print(&format!("{}\n", json::of_workspace(&name, &workspace.description)))?
            }
            Ok(workspace) => rows.push(to_row(&name, &workspace.description)),
            Err(error) => notice::say(format!("{error:#}")),
        }
    }
    if !arguments.json {
        print(&aligned(&rows))?;
    }
    Ok(0)
}

fn to_row(name: &Name, workspace: &Description) -> Vec<String> {
    let info = &workspace.info;
    let origin = info.instance_id.as_ref().or(info.rootfs.as_ref());
    vec![
        name.to_string(),
        one_line(origin.map_or("", String::as_str), 80),
        show_duration(workspace.age),
        show_duration(workspace.idle_for),
        show_duration(workspace.expires_in()),
    ]
}
