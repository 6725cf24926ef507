//! Accepts the official harnesses' command lines after `eval`, by rewriting them as ours before they are parsed.

mod config;
mod options;
mod rewrite;
mod words;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Args;

use super::eval_arguments;

/// Returns the command line `words` in proofbox's own spelling. One that has no other spelling is returned as it is.
///
/// `program` returns the definition of our flags. Building that takes time, so it is called only for `eval`.
pub fn translate(words: Vec<OsString>, program: impl FnOnce() -> clap::Command) -> Result<Vec<OsString>> {
    if !words.iter().any(|word| word == "eval") {
        return Ok(words);
    }
    let program = program();
    let position = position_of_command(&words, &program);
    if words.get(position).is_none_or(|command| command != "eval") {
        return Ok(words);
    }
    let eval = eval_arguments::Arguments::augment_args(clap::Command::new("eval"));
    let is_ours = |name: &str| {
        let mut arguments = program.get_arguments().chain(eval.get_arguments());
        arguments.any(|argument| argument.get_long() == Some(name))
    };
    let mut separated = words::separate(&words[position + 1..], is_ours)?;
    if separated.theirs.is_empty() {
        return Ok(words);
    }
    if let Some(path) = separated.theirs.take_last("config") {
        config::fill(&mut separated.theirs, Path::new(&path))?;
    }
    let mut translated = words[..position].to_vec();
    translated.extend(rewrite::rewrite(separated)?);
    tracing::debug!(?translated, "translated an official harness's command line");
    Ok(translated)
}

/// Returns the position of the first word after the program's name and the global flags.
fn position_of_command(words: &[OsString], program: &clap::Command) -> usize {
    let mut position = 1;
    while let Some(flag) = words.get(position).and_then(|word| word.to_str()?.strip_prefix("--")) {
        let takes_a_value = program
            .get_arguments()
            .any(|argument| argument.get_long() == Some(flag) && argument.get_action().takes_values());
        position += if takes_a_value { 2 } else { 1 };
    }
    position
}
