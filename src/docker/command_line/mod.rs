//! Docker's command line, as far as it is served. Any other flag is refused by name.

pub mod containers;
pub mod images;
mod refusals;
pub mod run;
#[cfg(test)]
mod tests;
pub mod values;

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches};

/// Docker's other spellings of commands. `container X` and `image X` otherwise mean `X`.
const ALIASES: [(&str, &str); 15] = [
    ("container inspect", "inspect --type=container"),
    ("container list", "ps"),
    ("container ls", "ps"),
    ("container remove", "rm"),
    ("image inspect", "inspect --type=image"),
    ("image list", "images"),
    ("image ls", "images"),
    ("image remove", "rmi"),
    ("image rm", "rmi"),
    ("builder build", "build"),
    ("buildx build", "build"),
    ("system info", "info"),
    ("--version", "version --short"),
    ("-v", "version --short"),
    ("", "help"),
];

/// Docker's command line, served by proofbox without a daemon
#[derive(clap::Parser)]
#[command(name = "docker", bin_name = "docker", no_binary_name = true)]
pub enum Command {
    /// Start a container from an image or any root filesystem
    Run(Box<run::Run>),
    /// Run a command in a running container
    Exec(containers::Exec),
    /// Copy files between a container and the host
    Cp(containers::Copy),
    /// Print what a container's command has printed
    Logs(containers::Logs),
    /// Describe containers or images
    Inspect(containers::Inspect),
    /// List a container's published ports
    Port(containers::Port),
    /// List containers
    Ps(containers::List),
    /// Ask containers to end, and kill them if they do not
    Stop(containers::Stop),
    /// Send a signal to containers
    Kill(containers::Kill),
    /// Wait until containers end, and print their exit statuses
    Wait(containers::Several),
    /// Remove containers
    Rm(containers::Remove),
    /// Stop all the processes of containers
    Pause(containers::Several),
    /// Continue all the processes of containers
    Unpause(containers::Several),
    /// Store a container's files as an image
    Commit(images::Commit),
    /// Download an image
    Pull(images::Pull),
    /// Build an image from a Dockerfile
    Build(images::Build),
    /// List images
    Images(images::List),
    /// Give an image another name
    Tag(images::Tag),
    /// Remove the names of images
    Rmi(images::Remove),
    /// Store the images of an archive
    Load(images::Load),
    /// Write an image as an archive
    Save(images::Save),
    /// Show the version
    Version {
        #[arg(long, short)]
        format: Option<String>,
        #[arg(long, hide = true)]
        short: bool,
    },
    /// Describe this host and its store
    Info {
        #[arg(long, short)]
        format: Option<String>,
    },
}

impl Command {
    /// Parses the words that follow `docker`.
    pub fn parse_words(words: &[OsString]) -> Result<Self, clap::Error> {
        let parser = Self::command().mut_subcommands(|command| command.args_override_self(true).mut_args(as_in_go));
        let matches = parser.try_get_matches_from(without_alias(words));
        Self::from_arg_matches(&matches.map_err(refusals::explain)?)
    }
}

fn without_alias(words: &[OsString]) -> Vec<OsString> {
    let (start, rest) = words.split_at(words.len().min(2));
    let spelling = start.join(" ".as_ref());
    if let Some((_, meaning)) = ALIASES.iter().find(|(alias, _)| spelling == *alias) {
        return meaning.split(' ').map(OsString::from).chain(rest.to_vec()).collect();
    }
    match words {
        [group, rest @ ..] if group == "container" || group == "image" => rest.to_vec(),
        _ => words.to_vec(),
    }
}

/// Makes a flag read as Go's do: a switch takes `=true` or `=false`, and a value may begin with a dash.
fn as_in_go(flag: Arg) -> Arg {
    match flag.get_action() {
        _ if flag.is_positional() => flag,
        ArgAction::SetTrue => flag
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .default_value("false")
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true),
        ArgAction::Help => flag,
        _ => flag.allow_hyphen_values(true),
    }
}
