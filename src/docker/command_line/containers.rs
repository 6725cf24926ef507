//! The flags of the commands that act on existing containers.

use std::ffi::OsString;

use super::run::Process;
use super::values;

#[derive(clap::Args)]
pub struct Exec {
    /// Leave the command running
    #[arg(long, short)]
    pub detach: bool,
    #[command(flatten)]
    pub process: Process,
    /// The container, and then the command
    #[arg(required = true, num_args = 2.., trailing_var_arg = true, value_name = "CONTAINER")]
    pub words: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Copy {
    /// Follow the source if it is a link
    #[arg(long, short = 'L')]
    pub follow_link: bool,
    /// No progress is shown in any case
    #[arg(long, short)]
    quiet: bool,
    /// A path, CONTAINER:PATH, or - for a tar archive
    pub source: String,
    pub target: String,
}

#[derive(clap::Args)]
pub struct Logs {
    /// Go on until the container ends
    #[arg(long, short)]
    pub follow: bool,
    /// How many of the last lines to print
    #[arg(long, short = 'n', default_value = "all", value_parser = values::line_count)]
    pub tail: usize,
    pub container: String,
}

#[derive(clap::Args)]
pub struct Inspect {
    /// A Go template, or json
    #[arg(long, short)]
    pub format: Option<String>,
    #[arg(long = "type", value_enum)]
    pub kind: Option<ObjectKind>,
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ObjectKind {
    Container,
    Image,
}

#[derive(clap::Args)]
pub struct Port {
    pub container: String,
    #[arg(value_parser = values::tcp_port)]
    pub port: Option<u16>,
}

// The flags that `ps` shares with `images`.
#[derive(clap::Args)]
pub struct Listing {
    /// Print only ids
    #[arg(long, short)]
    pub quiet: bool,
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = values::filter)]
    pub filter: Vec<(String, String)>,
    /// A Go template, `table` and a template, or json
    #[arg(long)]
    pub format: Option<String>,
    /// Print ids and commands in full
    #[arg(long)]
    pub no_trunc: bool,
}

#[derive(clap::Args)]
pub struct List {
    /// List those that have ended too
    #[arg(long, short)]
    pub all: bool,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(clap::Args)]
pub struct Several {
    #[arg(required = true, value_name = "CONTAINER")]
    pub names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Stop {
    /// [default: the container's --stop-signal]
    #[arg(long, short, value_parser = values::signal)]
    pub signal: Option<i32>,
    /// How long to wait before killing, or -1 for ever [default: the container's --stop-timeout]
    #[arg(long, short, alias = "time", value_name = "SECONDS")]
    pub timeout: Option<i32>,
    #[command(flatten)]
    pub containers: Several,
}

#[derive(clap::Args)]
pub struct Kill {
    #[arg(long, short, value_parser = values::signal, default_value = "SIGKILL")]
    pub signal: i32,
    #[command(flatten)]
    pub containers: Several,
}

#[derive(clap::Args)]
pub struct Remove {
    /// Kill those that are running
    #[arg(long, short)]
    pub force: bool,
    /// A container has no volumes of its own
    #[arg(long, short)]
    volumes: bool,
    #[command(flatten)]
    pub containers: Several,
}
