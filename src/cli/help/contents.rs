//! The groups of commands and their examples, which `--help` and the manual both show.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use clap::Command;

/// The commands by their use. A test fails if one is missing.
pub const GROUPS: [(&str, &[&str]); 7] = [
    ("Get started", &["demo", "doctor"]),
    ("Grade patches", &["eval", "score", "serve", "submit"]),
    ("Read results", &["report", "logs"]),
    (
        "Run commands and agents",
        &["run", "shell", "workspace", "agent", "docker"],
    ),
    (
        "Manage environments",
        &["fetch", "prepare", "bundle", "rootfs", "store"],
    ),
    (
        "Make datasets",
        &["recipe", "collect", "validate", "convert", "prompts"],
    ),
    ("Set up your shell", &["completions", "manual"]),
];

/// The examples of each command, by its whole name, such as `proofbox store gc`.
pub static EXAMPLES: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("examples.toml")).expect("a test reads the examples"));

pub fn groups(program: &Command) -> impl Iterator<Item = (&str, Vec<&Command>)> {
    let find = |name| program.find_subcommand(name).expect("a test checks the groups");
    GROUPS
        .into_iter()
        .map(move |(title, names)| (title, names.iter().map(find).collect()))
}

pub fn summary(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}
