//! The options of the official harnesses that proofbox spells in another way, or has no use for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use Arity::{Many, One, Switch};
use anyhow::Result;

use crate::base::error::bad_input;

/// How many values an option takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    One,
    Many,
    /// It takes either no value, or a word for true or false.
    Switch,
}

const SWE_BENCH: &[(&str, Arity)] = &[
    ("dataset_name", One),
    ("instance_ids", Many),
    ("predictions_path", One),
    ("run_id", One),
    ("max_workers", One),
    ("workers", One),
    ("timeout", One),
    ("split", One),
    ("report_dir", One),
    ("task_repo", One),
    ("rewrite_reports", Switch),
    ("open_file_limit", One),
    ("modal", Switch),
    ("force_rebuild", Switch),
    ("clean", Switch),
    ("cache_level", One),
    ("namespace", One),
    ("instance_image_tag", One),
    ("env_image_tag", One),
];

const MULTI_SWE_BENCH: &[(&str, Arity)] = &[
    ("config", One),
    ("mode", One),
    ("workdir", One),
    ("output_dir", One),
    ("repo_dir", One),
    ("log_dir", One),
    ("patch_files", Many),
    ("dataset_files", Many),
    ("specifics", Many),
    ("skips", Many),
    ("force_build", Switch),
    ("need_clone", Switch),
    ("clear_env", Switch),
    ("stop_on_error", Switch),
    ("log_to_console", Switch),
    ("human_mode", Switch),
    ("global_env", Many),
    ("max_workers", One),
    ("max_workers_build_image", One),
    ("max_workers_run_instance", One),
    ("fix_patch_run_cmd", One),
    ("log_level", One),
];

/// Returns the options that Multi-SWE-bench's configuration file can set.
pub fn config_keys() -> impl Iterator<Item = (&'static str, Arity)> {
    MULTI_SWE_BENCH.iter().copied().filter(|(name, _)| *name != "config")
}

/// Returns the option that `flag` spells, either whole or as an unambiguous prefix, as argparse allows.
///
/// Returns `None` for proofbox's own flags, except `--workdir` and, if `lists_take_many`, flags such as `-i`. The
/// harness gives those several values each.
pub fn find(flag: &str, is_ours: impl Fn(&str) -> bool, lists_take_many: bool) -> Option<(&'static str, Arity)> {
    let name = match flag {
        "-d" => "dataset_name",
        "-id" => "run_id",
        "-n" => "namespace",
        "-i" | "--instance" if lists_take_many => "instance_ids",
        "--specifics" if lists_take_many => "specifics",
        "--skips" if lists_take_many => "skips",
        "--workdir" => "workdir",
        _ => flag
            .strip_prefix("--")
            .filter(|name| !name.is_empty() && !is_ours(name))?,
    };
    let name = name.replace('-', "_");
    let mut all = SWE_BENCH.iter().chain(MULTI_SWE_BENCH).copied();
    all.find(|(known, _)| *known == name)
        .or_else(|| only_one_with_prefix(SWE_BENCH, &name))
        .or_else(|| only_one_with_prefix(MULTI_SWE_BENCH, &name))
}

fn only_one_with_prefix(table: &[(&'static str, Arity)], prefix: &str) -> Option<(&'static str, Arity)> {
    let matches: Vec<_> = table.iter().filter(|(name, _)| name.starts_with(prefix)).collect();
    match matches[..] {
        [&option] => Some(option),
        _ => None,
    }
}

/// Parses the words for true and false that the harnesses accept.
pub fn parse_bool(word: &OsStr) -> Option<bool> {
    match word.to_string_lossy().to_lowercase().as_str() {
        "yes" | "true" | "t" | "y" | "1" => Some(true),
        "no" | "false" | "f" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// The options that the user gave, by name. Each is taken out when it is translated, so those left have no effect.
#[derive(Default)]
pub struct Given(BTreeMap<&'static str, Vec<OsString>>);

impl Given {
    /// Adds `values` to a list, or replaces the earlier value of any other option.
    pub fn add(&mut self, name: &'static str, arity: Arity, values: Vec<OsString>) {
        let kept = self.0.entry(name).or_default();
        if arity != Many {
            kept.clear();
        }
        kept.extend(values);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Takes out an option, and returns its values.
    pub fn take(&mut self, name: &str) -> Vec<OsString> {
        self.0.remove(name).unwrap_or_default()
    }

    /// Takes out an option, and returns its last value.
    pub fn take_last(&mut self, name: &str) -> Option<OsString> {
        self.take(name).pop()
    }

    /// Takes out a switch, and returns whether it is on. Returns `None` if it was not given.
    pub fn take_switch(&mut self, name: &str) -> Result<Option<bool>> {
        let Some(values) = self.0.remove(name) else {
            return Ok(None);
        };
        let Some(word) = values.first() else {
            return Ok(Some(true));
        };
        parse_bool(word)
            .map(Some)
            .ok_or_else(|| bad_input!("{name} is {word:?}; it should be true or false"))
    }

    pub fn into_names(self) -> Vec<&'static str> {
        self.0.into_keys().collect()
    }
}
