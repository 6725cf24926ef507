//! The options that the official harnesses have and proofbox spells otherwise, or has no use for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use Arity::{Many, One, Switch};
use anyhow::Result;

use crate::base::error::bad_input;

#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    One,
    Many,
    /// Bare, or with a word for true or false.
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

/// Also the keys of its configuration file.
pub const MULTI_SWE_BENCH: &[(&str, Arity)] = &[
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

/// The option that `flag` spells, whole or as the prefix of only one, as argparse allows.
pub fn find(flag: &str, is_ours: impl Fn(&str) -> bool, lists_run_on: bool) -> Option<(&'static str, Arity)> {
    let name = match flag {
        "-d" => "dataset_name",
        "-id" => "run_id",
        "-n" => "namespace",
        "-i" | "--instance" if lists_run_on => "instance_ids",
        "--specifics" | "--skips" if lists_run_on => &flag[2..],
        "--workdir" => "workdir",
        _ => flag
            .strip_prefix("--")
            .filter(|name| !name.is_empty() && !is_ours(name))?,
    };
    let name = name.replace('-', "_");
    let only = |table: &'static [(&'static str, Arity)]| {
        let mut matches = table.iter().filter(|(known, _)| known.starts_with(&name));
        matches.next().filter(|_| matches.next().is_none())
    };
    let exact = SWE_BENCH
        .iter()
        .chain(MULTI_SWE_BENCH)
        .find(|(known, _)| *known == name);
    exact
        .or_else(|| only(SWE_BENCH))
        .or_else(|| only(MULTI_SWE_BENCH))
        .copied()
}

pub fn truth(word: &OsStr) -> Option<bool> {
    match word.to_string_lossy().to_lowercase().as_str() {
        "yes" | "true" | "t" | "y" | "1" => Some(true),
        "no" | "false" | "f" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// Options by name. Those that are never taken out have no effect.
#[derive(Default)]
pub struct Given(BTreeMap<&'static str, Vec<OsString>>);

impl Given {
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

    pub fn take(&mut self, name: &str) -> Vec<OsString> {
        self.0.remove(name).unwrap_or_default()
    }

    pub fn one(&mut self, name: &str) -> Option<OsString> {
        self.take(name).pop()
    }

    pub fn switch(&mut self, name: &str) -> Result<Option<bool>> {
        let Some(values) = self.0.remove(name) else {
            return Ok(None);
        };
        let Some(word) = values.first() else {
            return Ok(Some(true));
        };
        truth(word)
            .map(Some)
            .ok_or_else(|| bad_input!("{name} is {word:?}; it should be true or false"))
    }

    pub fn into_names(self) -> Vec<&'static str> {
        self.0.into_keys().collect()
    }
}
