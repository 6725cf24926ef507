//! The part of docker's command line that the stand-in accepts.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::base::units::{parse_seconds, parse_size};
use crate::sandbox::{Access, Limits, Network};
use crate::workspace::Name;

/// Stands for `sleep infinity`, in seconds.
const MAX_SLEEP: f64 = 1e9;
const MIN_MEMORY: u64 = 8 << 20;
const ROOT: [&str; 3] = ["root", "0", "0:0"];

/// proofbox's stand-in for docker, which knows no more than this
#[derive(clap::Parser)]
pub enum Command {
    /// Start a workspace for the instance whose image this is
    Run(Run),
    /// Run a command in one
    Exec(Exec),
    /// End workspaces
    #[command(visible_aliases = ["rm", "kill"])]
    Stop(Stop),
}

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, short, required = true)]
    detach: bool,
    /// A workspace is always removed
    #[arg(long)]
    rm: bool,
    #[arg(long)]
    pub name: Option<Name>,
    #[arg(long, short)]
    pub workdir: Option<PathBuf>,
    #[arg(long, short)]
    pub env: Vec<OsString>,
    #[arg(long, short, value_name = "SRC:DST[:ro]")]
    volume: Vec<String>,
    #[arg(long, alias = "net", value_enum)]
    pub network: Option<Network>,
    #[arg(long, short, value_parser = parse_memory)]
    memory: Option<u64>,
    /// There is never any swap
    #[arg(long, value_parser = parse_size)]
    memory_swap: Option<u64>,
    #[arg(long, value_parser = parse_seconds, value_name = "N")]
    cpus: Option<f64>,
    #[arg(long, value_parser = clap::value_parser!(u64).range(4..=1 << 22))]
    pids_limit: Option<u64>,
    #[arg(long, value_parser = ["linux/amd64", "linux/x86_64"])]
    platform: Option<String>,
    #[arg(long, short, value_parser = ROOT)]
    user: Option<String>,
    pub image: String,
    #[arg(value_parser = ["sleep"])]
    program: String,
    /// How long the workspace lives
    #[arg(value_parser = parse_sleep, value_name = "TIME")]
    pub seconds: f64,
}

#[derive(clap::Args)]
pub struct Exec {
    #[arg(long, short)]
    pub interactive: bool,
    /// A terminal is given if there is one
    #[arg(long, short)]
    tty: bool,
    #[arg(long, short)]
    pub workdir: Option<PathBuf>,
    #[arg(long, short)]
    pub env: Vec<OsString>,
    #[arg(long, short, value_parser = ROOT)]
    user: Option<String>,
    pub name: Name,
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Stop {
    #[arg(long, short)]
    force: bool,
    #[arg(long, short)]
    time: Option<u32>,
    #[arg(required = true)]
    pub names: Vec<Name>,
}

impl Run {
    /// Returns each volume as `SRC:DST`, with the access that its suffix asks for.
    pub fn volumes(&self) -> impl Iterator<Item = (&str, Access)> {
        self.volume.iter().map(|volume| match volume.strip_suffix(":ro") {
            Some(bind) => (bind, Access::ReadOnly),
            None => (volume.strip_suffix(":rw").unwrap_or(volume), Access::Writable),
        })
    }

    /// Returns `defaults`, with the limits that this command line sets in their place.
    pub fn limits(&self, defaults: Limits) -> Limits {
        Limits {
            timeout: self.seconds,
            memory: self.memory.unwrap_or(defaults.memory),
            cpus: self.cpus.map_or(defaults.cpus, |cpus| cpus.ceil() as usize),
            pids: self.pids_limit.unwrap_or(defaults.pids),
            ..defaults
        }
    }
}

fn parse_memory(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        ..MIN_MEMORY => Err("a workspace needs at least 8m; write it like 512m or 4g".into()),
        bytes => Ok(bytes),
    }
}

/// Parses the argument of `sleep` into seconds.
fn parse_sleep(text: &str) -> Result<f64, String> {
    if text.starts_with("inf") {
        return Ok(MAX_SLEEP);
    }
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    let (number, unit) = units
        .into_iter()
        .find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)))
        .unwrap_or((text, 1.0));
    Ok((parse_seconds(number)? * unit).min(MAX_SLEEP))
}
