//! `proofbox workspace list`.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::base::notice;
use crate::base::text::one_line;
use crate::base::units::{rounded, show_duration};
use crate::cli::stdout::print;
use crate::report::aligned;
use crate::workspace::{Description, Name, Registry};

const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// One object a line
    #[arg(long)]
    json: bool,
}

pub fn main(registry: &Registry, arguments: &Arguments) -> Result<u8> {
    let heading = ["name", "instance", "age", "idle", "expires in"];
    let mut rows = vec![heading.map(String::from).to_vec()];
    for name in registry.names()? {
        match registry.find(&name) {
            Ok(workspace) if arguments.json => print(&format!("{}\n", to_json(&name, &workspace.description)))?,
            Ok(workspace) => rows.push(to_row(&name, &workspace.description)),
            Err(error) => notice::say(format!("{error:#}")),
        }
    }
    if !arguments.json {
        print(&aligned(&rows))?;
    }
    Ok(0)
}

fn expires_in(workspace: &Description) -> Duration {
    workspace.expires_after.saturating_sub(workspace.idle_for)
}

fn to_row(name: &Name, workspace: &Description) -> Vec<String> {
    vec![
        name.to_string(),
        one_line(&workspace.info.instance_id, 80),
        show_duration(workspace.age),
        show_duration(workspace.idle_for),
        show_duration(expires_in(workspace)),
    ]
}

fn to_json(name: &Name, workspace: &Description) -> Value {
    json!({
        "format": FORMAT,
        "name": name,
        "instance_id": workspace.info.instance_id,
        "directory": workspace.info.directory,
        "pid": workspace.pid,
        "seconds": {
            "age": rounded(workspace.age.as_secs_f64()),
            "idle": rounded(workspace.idle_for.as_secs_f64()),
            "expires_in": rounded(expires_in(workspace).as_secs_f64()),
        },
        "isolation": workspace.isolation,
    })
}
