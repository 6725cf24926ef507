//! Writes the help of every command as one page, docs/reference/commands.md.
//!
//! Twenty commands share the flags of datasets, grading and sandboxes, so the page describes those once.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use clap::{Arg, ArgAction, Command};
use regex::{Captures, Regex};

use super::contents::{EXAMPLES, groups, summary};
use super::headings;

const INTRODUCTION: &str = "\
# Commands

<!-- Do not edit this page. `proofbox manual --markdown` writes it from the doc comments in src/cli. -->

This page holds what `proofbox COMMAND --help` prints, and `-h` prints a shorter form. Every command takes the
[global options](#global-options). A `SIZE` is a number of bytes, or is written like `512M` or `4G`, in powers of 1024.
";

/// A flag under a heading is described once, at the end of the page, if this many commands have it.
const SHARED_BY: usize = 3;

/// A flag or a positional argument, as the page shows it.
#[derive(PartialEq)]
struct Entry {
    heading: Option<String>,
    rank: Option<usize>,
    name: String,
    list_item: String,
}

/// Returns the page for `program`, whose help has been laid out.
pub fn markdown(mut program: Command) -> String {
    program.build();
    let commands: Vec<&Command> = groups(&program)
        .flat_map(|(_, commands)| commands)
        .flat_map(with_descendants)
        .collect();
    let shared = shared_entries(&commands);

    let mut page = String::from(INTRODUCTION);
    for (title, commands) in groups(&program) {
        page += &format!("\n**{title}**\n\n{}", list_of(commands));
    }
    for command in commands {
        page += &section(command, &shared);
    }
    page += "\n## Shared options\n\nEach command's section says which of these it takes.\n";
    for group in by_heading(&shared) {
        let heading = group[0].heading.as_deref().unwrap_or_default();
        page += &format!("\n### {heading}\n\n");
        page.extend(group.iter().map(|entry| entry.list_item.as_str()));
    }
    page += &format!("\n## {}\n\n", headings::GLOBAL);
    let global = program.get_arguments().filter(|flag| flag.is_global_set());
    page.extend(global.map(list_item));
    page
}

/// Returns `command` and all the visible commands below it.
pub fn with_descendants(command: &Command) -> Vec<&Command> {
    let descendants = subcommands(command).flat_map(with_descendants);
    [command].into_iter().chain(descendants).collect()
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && command.get_name() != "help")
}

/// Returns a name such as `proofbox store gc`. The command must have been built.
pub fn whole_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn list_of<'a>(commands: impl IntoIterator<Item = &'a Command>) -> String {
    let item = |command: &Command| {
        let name = command.get_name();
        let anchor = anchor(whole_name(command));
        format!("- [`{name}`](#{anchor}): {}\n", prose(&summary(command)))
    };
    commands.into_iter().map(item).collect()
}

fn section(command: &Command, shared: &[Entry]) -> String {
    let name = whole_name(command);
    let level = if name.split(' ').count() > 2 { "###" } else { "##" };
    let about = command.get_long_about().map_or(summary(command), ToString::to_string);
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ");
    let examples = EXAMPLES.get(name).map_or("", String::as_str);
    let mut text = format!("\n{level} {name}\n\n{}\n\nUsage: `{usage}`\n\n", prose(&about));
    text += &format!("```sh\n{examples}```\n");
    if command.has_subcommands() {
        text += &format!("\n{}", list_of(subcommands(command)));
    }

    let (elsewhere, own): (Vec<_>, Vec<_>) = entries(command).into_iter().partition(|entry| shared.contains(entry));
    if !own.is_empty() {
        text += "\n";
        text.extend(own.iter().map(|entry| entry.list_item.as_str()));
    }
    if !elsewhere.is_empty() {
        let links: Vec<String> = by_heading(&elsewhere).map(|group| link_to(group, shared)).collect();
        text += &format!("\nShared options: {}.\n", links.join("; "));
    }
    text
}

/// Links to a group of shared flags, and names those that a command has unless it has them all.
fn link_to(group: &[Entry], shared: &[Entry]) -> String {
    let heading = group[0].heading.as_deref().unwrap_or_default();
    let link = format!("[{}](#{})", heading.to_lowercase(), anchor(heading));
    let in_all = shared.iter().filter(|entry| entry.heading == group[0].heading).count();
    if group.len() == in_all {
        return link;
    }
    let names: Vec<String> = group.iter().map(|entry| format!("`{}`", entry.name)).collect();
    format!("{link} ({})", names.join(", "))
}

fn by_heading(entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
    entries.chunk_by(|a, b| a.heading == b.heading)
}

fn shared_entries(commands: &[&Command]) -> Vec<Entry> {
    let mut all: Vec<Entry> = commands.iter().flat_map(|command| entries(command)).collect();
    all.retain(|entry| entry.heading.is_some());
    let mut counts = BTreeMap::<String, usize>::new();
    let mut shared = Vec::new();
    for entry in &all {
        *counts.entry(entry.list_item.clone()).or_default() += 1;
    }
    for entry in all {
        if counts[&entry.list_item] >= SHARED_BY && !shared.contains(&entry) {
            shared.push(entry);
        }
    }
    shared.sort_by_key(|entry| entry.rank);
    shared
}

/// Returns a command's arguments in the order of its help, without those that every command has.
fn entries(command: &Command) -> Vec<Entry> {
    let mut arguments: Vec<&Arg> = command.get_arguments().collect();
    arguments.retain(|argument| !argument.is_hide_set() && !argument.is_global_set() && argument.get_id() != "help");
    arguments.sort_by_key(|it| {
        (
            headings::rank(it),
            !it.is_positional(),
            it.get_index(),
            it.get_display_order(),
        )
    });
    let entry = |argument: &Arg| Entry {
        heading: argument.get_help_heading().map(str::to_owned),
        rank: headings::rank(argument),
        name: format!("--{}", argument.get_long().unwrap_or_default()),
        list_item: list_item(argument),
    };
    arguments.into_iter().map(entry).collect()
}

fn list_item(argument: &Arg) -> String {
    let help = argument.get_long_help().or(argument.get_help());
    let help = help.map(ToString::to_string).unwrap_or_default();
    let (help, default) = split_default(argument, &help);
    let mut item = format!("- {}: {}", spellings(argument), prose(&help));
    if let Some(default) = default {
        item += &format!(" Default: {}", prose(&default));
    }
    if let Some(variable) = argument.get_env() {
        item += &format!(" Variable: `{}`.", variable.display());
    }
    item + &possible_values(argument) + "\n"
}

fn spellings(argument: &Arg) -> String {
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let short = short.filter(|_| argument.get_long().is_some());
    let aliases = argument.get_visible_aliases().into_iter().flatten();
    let all: Vec<String> = short
        .into_iter()
        .chain([argument.to_string()])
        .chain(aliases.map(|alias| format!("--{alias}")))
        .map(|spelling| format!("`{spelling}`"))
        .collect();
    all.join(", ")
}

/// Returns the help without its `[default: ...]`, and the default that either it or clap states.
fn split_default(argument: &Arg, help: &str) -> (String, Option<String>) {
    if let Some((before, rest)) = help.split_once(" [default: ")
        && let Some((default, after)) = rest.split_once(']')
    {
        return (format!("{before}{after}"), Some(default.to_owned()));
    }
    let default = argument.get_default_values().first().filter(|_| takes_values(argument));
    (help.to_owned(), default.map(|value| format!("`{}`", value.display())))
}

fn possible_values(argument: &Arg) -> String {
    let values = argument.get_possible_values();
    if values.is_empty() || !takes_values(argument) {
        return String::new();
    }
    let described: Option<String> = values
        .iter()
        .map(|value| {
            Some(format!(
                "\n  - `{}`: {}",
                value.get_name(),
                prose(&value.get_help()?.to_string())
            ))
        })
        .collect();
    described.unwrap_or_else(|| {
        let names: Vec<String> = values.iter().map(|value| format!("`{}`", value.get_name())).collect();
        format!(" Values: {}.", names.join(", "))
    })
}

fn takes_values(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Set | ArgAction::Append)
}

/// Joins paragraphs of help into one, ends each with a full stop, and sets flags, variables and home paths as code.
fn prose(help: &str) -> String {
    static CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"`[^`]*`|\B--?[a-z][\w=-]*|\$\w+|~/[\w./]*\w").expect("the pattern is valid"));
    let sentences: Vec<String> = help
        .split("\n\n")
        .map(|paragraph| format!("{}.", paragraph.trim_end_matches('.')))
        .collect();
    let as_code = |found: &Captures| format!("`{}`", found[0].trim_matches('`'));
    CODE.replace_all(&sentences.join(" "), as_code).into_owned()
}

fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-")
}
