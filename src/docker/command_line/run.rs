//! The flags of `docker run`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::values::{self, Bind, Capabilities, NetworkMode, PLATFORMS, Published};
use crate::base::units::parse_size;

// In Docker, `-h` is short for `--hostname`.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Run {
    /// Print the container's id, and leave it running
    #[arg(long, short)]
    pub detach: bool,
    /// Remove the container when it ends
    #[arg(long)]
    pub rm: bool,
    #[arg(long, value_parser = values::container_name)]
    pub name: Option<String>,
    #[arg(long, short, value_name = "KEY[=VALUE]")]
    pub label: Vec<String>,
    #[command(flatten)]
    pub process: Process,
    /// Replace the image's entry point, and drop its command
    #[arg(long)]
    pub entrypoint: Option<String>,
    /// A container always has an init process
    #[arg(long)]
    pub init: bool,
    #[arg(long, value_parser = values::signal, default_value = "SIGTERM", value_name = "SIGNAL")]
    pub stop_signal: i32,
    #[arg(long, default_value_t = 10, value_name = "SECONDS")]
    pub stop_timeout: i32,
    #[arg(long, value_parser = ["no"])]
    restart: Option<String>,

    #[arg(long, value_enum, default_value_t)]
    pub pull: PullPolicy,
    #[arg(long, value_parser = PLATFORMS)]
    platform: Option<String>,
    /// Do not say that the image is being pulled
    #[arg(long, short)]
    pub quiet: bool,

    #[arg(long, short, value_name = "SRC:DST[:ro]", value_parser = values::volume)]
    pub volume: Vec<Bind>,
    #[arg(long, value_name = "type=bind,src=SRC,dst=DST[,ro]", value_parser = values::mount)]
    pub mount: Vec<Bind>,
    /// bridge, none, host or container:NAME
    #[arg(long, alias = "net", value_parser = values::network)]
    pub network: Option<NetworkMode>,
    /// Publish a TCP port on the host's loopback
    #[arg(long, short, value_name = "[[IP:][HOSTPORT]:]PORT", value_parser = values::published)]
    pub publish: Vec<Published>,
    /// Publish every exposed port
    #[arg(long, short = 'P')]
    pub publish_all: bool,
    #[arg(long, value_name = "PORT", value_parser = values::tcp_port)]
    pub expose: Vec<u16>,

    #[command(flatten)]
    pub resources: Resources,
    #[arg(long, value_name = "CAPABILITY", value_parser = values::capabilities)]
    pub cap_drop: Vec<Capabilities>,
    /// Keep one that --cap-drop names
    #[arg(long, value_name = "CAPABILITY", value_parser = values::granted_capabilities)]
    pub cap_add: Vec<Capabilities>,
    /// no-new-privileges, which always holds
    #[arg(long, value_name = "OPTION", value_parser = values::security_option)]
    pub security_opt: Vec<String>,

    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
    /// The image, and then the command
    #[arg(required = true, trailing_var_arg = true, value_name = "IMAGE")]
    words: Vec<String>,
}

// The flags that `run` shares with `exec`. clap would show a doc comment as help.
#[derive(clap::Args)]
pub struct Process {
    /// Give the command our input
    #[arg(long, short)]
    pub interactive: bool,
    /// Give the command a terminal
    #[arg(long, short)]
    pub tty: bool,
    #[arg(long, short, value_name = "DIR", value_parser = values::absolute_path)]
    pub workdir: Option<PathBuf>,
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
    #[arg(long, short, value_name = "NAME|UID[:GROUP]")]
    pub user: Option<String>,
}

#[derive(clap::Args)]
pub struct Resources {
    /// [default: four fifths of the host's]
    #[arg(long, short, value_name = "SIZE", value_parser = values::memory)]
    pub memory: Option<u64>,
    /// There is never any swap
    #[arg(long, value_name = "SIZE", value_parser = values::swap)]
    pub memory_swap: Option<u64>,
    /// It is rounded up to whole cores
    #[arg(long, value_name = "N", value_parser = values::cpus)]
    pub cpus: Option<f64>,
    #[arg(long, value_name = "N", value_parser = values::pids)]
    pub pids_limit: Option<u64>,
    /// What the container may write [default: 16G]
    #[arg(long, value_name = "size=SIZE", value_parser = values::storage_size)]
    pub storage_opt: Option<u64>,
    /// /dev/shm is limited only by --memory
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub shm_size: Option<u64>,
    /// nofile=65536, which always holds
    #[arg(long, value_name = "LIMIT", value_parser = values::open_files)]
    pub ulimit: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum PullPolicy {
    Always,
    #[default]
    Missing,
    Never,
}

impl Run {
    pub fn image(&self) -> &str {
        &self.words[0]
    }

    pub fn command(&self) -> &[String] {
        &self.words[1..]
    }
}
