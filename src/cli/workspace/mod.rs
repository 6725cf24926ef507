//! `proofbox workspace` and `proofbox shell`.

mod docker;
mod exec;
mod flags;
mod start;
mod tree;

use std::path::Path;

use anyhow::Result;
pub use exec::{Shell, shell};
pub use flags::{AccessFlags, Outputs};
use serde_json::json;

use super::print;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::one_line;
use crate::base::units::{rounded, show_duration};
use crate::report::aligned;
use crate::store::Store;
use crate::workspace::host;
use crate::workspace::{self, Folder, Name, Reach, Remains, transfer};

const LIST_FORMAT: u32 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a workspace on one instance, already built, and print its name
    Start(Box<start::Arguments>),
    /// Run a command in a workspace
    Exec(exec::Arguments),
    /// Copy a file or folder in or out; write the workspace's side as NAME:PATH
    Cp { source: String, target: String },
    /// Print a workspace's changes as a patch, without build products
    Diff(Diff),
    /// End workspaces, and remove their files
    Stop(Stop),
    /// List your workspaces on this node
    List {
        /// One object a line
        #[arg(long)]
        json: bool,
    },
    /// Write an instance's checkout into a folder, for an editor
    Export(Box<tree::Export>),
    /// Grade the changes in an exported folder
    Grade(Box<tree::Grade>),
    /// Build each instance, and write a stand-in for `docker` that starts workspaces, for mini-swe-agent
    Docker(Box<docker::Arguments>),
    /// The process of a workspace. Its name is there for `ps`.
    #[command(hide = true)]
    Host { name: Name },
}

#[derive(clap::Args)]
pub struct Diff {
    name: Name,
    /// Print a prediction, for `eval` or `score`
    #[arg(long)]
    json: bool,
    /// The prediction's model_name_or_path
    #[arg(long, default_value = "workspace", value_name = "NAME", requires = "json")]
    model: String,
}

#[derive(clap::Args)]
pub struct Stop {
    #[arg(required_unless_present = "all", value_name = "NAME")]
    names: Vec<Name>,
    /// All of yours on this node
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

impl Command {
    pub fn passes_status_on(&self) -> bool {
        matches!(self, Self::Exec(_)) || matches!(self, Self::Docker(arguments) if arguments.is_called())
    }
}

pub fn main(store: &Store, command: Command) -> Result<u8> {
    let folder = Folder::of(store)?;
    match command {
        Command::Exec(arguments) => return exec::main(&folder, arguments),
        Command::Grade(arguments) => return tree::grade(store, *arguments),
        Command::Docker(arguments) => return docker::main(store, &folder, *arguments),
        Command::Export(arguments) => tree::export(store, *arguments)?,
        Command::Start(arguments) => start::main(store, &folder, *arguments)?,
        Command::Cp { source, target } => copy(&folder, &source, &target)?,
        Command::Diff(arguments) => diff(&folder, &arguments)?,
        Command::Stop(Stop { names, all }) => {
            for name in if all { folder.names()? } else { names } {
                if !folder.stop(&name)? {
                    notice::say(format!("workspace {name} is not running"));
                }
            }
        }
        Command::List { json } => list(&folder, json)?,
        Command::Host { .. } => host::main(store)?,
    }
    Ok(0)
}

fn copy(folder: &Folder, source: &str, target: &str) -> Result<()> {
    fn inside(word: &str) -> Option<(Name, &Path)> {
        word.split_once(':')
            .and_then(|(name, path)| Some((name.parse().ok()?, Path::new(path))))
    }
    match (inside(source), inside(target)) {
        (None, Some((name, target))) => transfer::copy_in(&folder.find(&name)?, Path::new(source), target),
        (Some((name, source)), None) => {
            let workspace = folder.find(&name)?;
            let left_out = transfer::copy_out(
                &workspace,
                source,
                Path::new(target),
                workspace.about().limits.disk,
                transfer::Links::Inward,
            )?;
            for path in left_out.iter().take(20) {
                notice::say(format!(
                    "left out {}: it is git's, a special file or a link to elsewhere",
                    path.display()
                ));
            }
            if left_out.len() > 20 {
                notice::say(format!("and {} more", left_out.len() - 20));
            }
            Ok(())
        }
        _ => Err(bad_input!(
            "write one side as NAME:PATH, and begin a host's path with ./ if it has a colon"
        )),
    }
}

fn diff(folder: &Folder, Diff { name, json, model }: &Diff) -> Result<()> {
    let (instance_id, patch) = match (folder.find(name), folder.remains(name)) {
        (Ok(workspace), _) => {
            let patch = workspace::patch(&workspace, None)?;
            (workspace.description.about.instance_id, patch)
        }
        (
            Err(_),
            Some(Remains {
                instance_id,
                patch: Some(patch),
                ..
            }),
        ) => (instance_id, patch),
        (Err(error), _) => return Err(error),
    };
    match json {
        true => print(&flags::prediction(&instance_id, model, &patch, None)),
        false if std::io::IsTerminal::is_terminal(&std::io::stdout()) => print(&crate::base::text::printable(&patch)),
        false => print(&patch),
    }
}

fn list(folder: &Folder, is_json: bool) -> Result<()> {
    let mut rows = vec![
        ["name", "instance", "age", "idle", "expires in"]
            .map(String::from)
            .to_vec(),
    ];
    for name in folder.names()? {
        let it = match folder.find(&name) {
            Ok(workspace) => workspace.description,
            Err(error) => {
                notice::say(format!("{error:#}"));
                continue;
            }
        };
        let times = [it.age, it.idle_for, it.expires_after.saturating_sub(it.idle_for)];
        if is_json {
            let [age, idle, expires_in] = times.map(|time| rounded(time.as_secs_f64()));
            let line = json!({
                "format": LIST_FORMAT, "name": name, "instance_id": it.about.instance_id, "directory": it.about.directory,
                "pid": it.pid, "seconds": {"age": age, "idle": idle, "expires_in": expires_in}, "isolation": it.isolation,
            });
            print(&format!("{line}\n"))?;
        }
        rows.push(
            [name.to_string(), one_line(&it.about.instance_id, 80)]
                .into_iter()
                .chain(times.map(show_duration))
                .collect(),
        );
    }
    if is_json { Ok(()) } else { print(&aligned(&rows)) }
}
