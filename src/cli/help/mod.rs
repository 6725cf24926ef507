//! Lays out `--help`: commands in groups, flags under ordered headings, and examples.
//!
//! The texts themselves are the doc comments of the commands and flags. The first paragraph is one sentence, which `-h`
//! shows, and may end in `[default: ...]`. `--help` and the manual show the further paragraphs too.

mod contents;
pub mod headings;
mod markdown;
#[cfg(test)]
mod tests;

use clap::{Arg, Command};

use self::contents::{EXAMPLES, groups, summary};
pub use self::markdown::markdown;

/// Returns `program` with the help of every command laid out. It parses the same command lines as before.
pub fn lay_out(program: Command) -> Command {
    let template = first_page(&program);
    lay_out_command(program, "proofbox").help_template(template)
}

/// Replaces the whole help of a shared flag, for a command in which it means something else.
pub fn reworded(flag: Arg, help: &'static str) -> Arg {
    flag.help(help).long_help(None)
}

fn lay_out_command(command: Command, name: &str) -> Command {
    let command = with_examples(with_headings_in_order(command), name);
    command.mut_subcommands(|subcommand| {
        let name = format!("{name} {}", subcommand.get_name());
        lay_out_command(subcommand, &name)
    })
}

/// Puts the flags of `command` in the order of their headings.
pub fn with_headings_in_order(command: Command) -> Command {
    // clap puts a positional argument that follows a group of flags under that group's heading.
    let command = command.mut_args(|argument| {
        if argument.is_positional() {
            argument.help_heading(None)
        } else {
            argument
        }
    });
    // clap shows headings in the order of their first flags.
    let mut sorted: Vec<Arg> = command.get_arguments().cloned().collect();
    sorted.sort_by_cached_key(|argument| (!argument.is_positional(), headings::rank(argument)));
    let mut sorted = sorted.into_iter();
    command.mut_args(|_| sorted.next().expect("sorting keeps every argument"))
}

fn with_examples(command: Command, name: &str) -> Command {
    let Some(examples) = EXAMPLES.get(name) else {
        return command;
    };
    let header = *command.get_styles().get_header();
    let indented: Vec<String> = examples.lines().map(|line| format!("  {line}")).collect();
    command.after_help(format!("{header}Examples:{header:#}\n{}", indented.join("\n")))
}

/// Returns the template of `proofbox --help`, since clap itself cannot group commands.
fn first_page(program: &Command) -> String {
    let header = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();
    let names = program.get_subcommands().map(Command::get_name);
    let width = names.map(str::len).max().unwrap_or_default();
    let mut page = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, commands) in groups(program) {
        page += &format!("\n{header}{title}:{header:#}\n");
        for command in commands {
            let name = command.get_name();
            page += &format!("  {literal}{name:width$}{literal:#}  {}\n", summary(command));
        }
    }
    page + &format!("\n{header}{}:{header:#}\n{{options}}{{after-help}}", headings::GLOBAL)
}
