//! Turns the flags that `submit` was given into command lines for other commands of proofbox.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args};

use crate::base::digest::Digest;
use crate::cli::eval_arguments;
use crate::cli::workload::{DatasetFlags, GradingFlags};
use crate::store::Store;

/// Flags of `eval` that `submit` gives a meaning of its own, and so does not pass on.
const NOT_PASSED_ON: [&str; 2] = ["json", "dry_run"];

pub struct CommandLines<'a> {
    store: &'a Store,
    program: clap::Command,
    /// The flags of `submit`, with the source of each.
    given: ArgMatches,
}

impl<'a> CommandLines<'a> {
    /// Parses this process's arguments again, since only clap's matches tell a typed flag from a default.
    pub fn new(store: &'a Store, program: clap::Command) -> Result<Self> {
        let mut matches = program.clone().try_get_matches()?;
        let (_, given) = matches.remove_subcommand().expect("submit is the command that runs");
        Ok(Self { store, program, given })
    }

    /// Returns whether the flag with this `id` is on the command line itself.
    pub fn is_typed(&self, id: &str) -> bool {
        self.given.value_source(id) == Some(ValueSource::CommandLine)
    }

    /// Returns the command that each task runs, without its `--shard`.
    pub fn eval(&self) -> Result<Vec<OsString>> {
        let mut words = self.base_command("eval")?;
        words.extend(self.flags_of::<eval_arguments::Arguments>());
        for argument in self.program.get_arguments() {
            let is_passed_on = match argument.get_id().as_str() {
                // These two are always given.
                "store" | "offline" => false,
                // Each node has its own scratch, unless the command line itself places it.
                "scratch" => self.is_typed("scratch"),
                _ => argument.is_global_set(),
            };
            if is_passed_on {
                words.extend(self.words_for(argument));
            }
        }
        words.push("--offline".into());
        Ok(words)
    }

    /// Returns the command that merges the shards of the run with this `fingerprint`.
    pub fn merge(&self, run_id: &str, fingerprint: Digest, out: &Path) -> Result<Vec<OsString>> {
        let mut words = self.base_command("report")?;
        words.extend([
            flag("run-id", run_id),
            flag("input", fingerprint.to_string()),
            out.into(),
        ]);
        Ok(words)
    }

    /// Returns the command that downloads what the tasks need.
    pub fn fetch(&self) -> Result<Vec<OsString>> {
        let mut words = self.base_command("fetch")?;
        words.extend(self.flags_of::<DatasetFlags>());
        words.extend(self.flags_of::<GradingFlags>());
        Ok(words)
    }

    /// Returns the words that run `command` with this very program and store, from any directory.
    fn base_command(&self, command: &str) -> Result<Vec<OsString>> {
        let program = std::env::current_exe()?;
        Ok(vec![program.into(), command.into(), flag("store", self.store.root())])
    }

    /// Returns the words for those flags of `T` that the user gave.
    fn flags_of<T: Args>(&self) -> Vec<OsString> {
        T::augment_args(clap::Command::new(""))
            .get_arguments()
            .filter(|argument| !NOT_PASSED_ON.contains(&argument.get_id().as_str()))
            .flat_map(|argument| self.words_for(argument))
            .collect()
    }

    /// Returns the words that give `argument` the value that the user gave it, if any.
    fn words_for(&self, argument: &Arg) -> Vec<OsString> {
        let id = argument.get_id().as_str();
        if matches!(self.given.value_source(id), None | Some(ValueSource::DefaultValue)) {
            return Vec::new();
        }
        let values = self.given.get_raw(id).into_iter().flatten();
        let Some(name) = argument.get_long() else {
            return values.map(OsString::from).collect();
        };
        match argument.get_action() {
            ArgAction::SetTrue if self.given.get_flag(id) => vec![format!("--{name}").into()],
            ArgAction::SetTrue => Vec::new(),
            _ => values.map(|value| flag(name, value)).collect(),
        }
    }
}

fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}
