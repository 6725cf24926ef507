//! Builds proofbox's own command line from the options of an official harness.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;

use super::options::Given;
use super::words::{Separated, is_flag, split_flag, starts_with};
use crate::base::error::bad_input;
use crate::base::notice;

/// Pairs of an option of theirs and the flag of ours that means just the same.
const RENAMED: [(&str, &str); 11] = [
    ("instance_ids", "instance"),
    ("run_id", "run-id"),
    ("split", "split"),
    ("timeout", "timeout"),
    ("report_dir", "report-dir"),
    ("specifics", "specifics"),
    ("skips", "skips"),
    ("namespace", "namespace"),
    ("instance_image_tag", "image-tag"),
    ("output_dir", "out"),
    ("workdir", "workdir"),
];

/// The translated flags that `prepare` takes too.
const FOR_PREPARING: [&str; 8] = [
    "instance",
    "specifics",
    "skips",
    "split",
    "jobs",
    "repos",
    "namespace",
    "image-tag",
];

/// A long flag of ours with one value.
struct Flag {
    name: &'static str,
    value: OsString,
}

impl Flag {
    /// Returns whether the user also gave this flag in our own spelling, which then wins.
    fn is_overridden_by(&self, ours: &[OsString]) -> bool {
        let is_given = |flag: &str| ours.iter().any(|word| starts_with(word, flag));
        match self.name {
            "jobs" => is_given("--jobs") || is_given("-j"),
            "predictions" => ["--predictions", "-p", "--gold", "--check"].into_iter().any(is_given),
            // A prefix would not do here, since `--output` is not `--out`.
            name => ours
                .iter()
                .any(|word| split_flag(&word.to_string_lossy()).0 == format!("--{name}")),
        }
    }

    fn into_word(self) -> OsString {
        let mut word = OsString::from(format!("--{}=", self.name));
        word.push(self.value);
        word
    }
}

/// Returns our command and its arguments. Says which of their options have no effect.
pub fn rewrite(Separated { mut theirs, mut ours }: Separated) -> Result<Vec<OsString>> {
    let datasets = take_datasets(&mut theirs, &mut ours)?;
    let mut flags = take_flags(&mut theirs)?;
    flags.retain(|flag| !flag.is_overridden_by(&ours));
    check_global_env(&mut theirs)?;
    if take_fuzzy(&mut theirs)? {
        ours.push("--fuzzy".into());
    }

    let mode = theirs.take_last("mode").unwrap_or("evaluation".into());
    let command = if theirs.take_switch("rewrite_reports")? == Some(true) {
        "report"
    } else {
        command_for(&mode)?
    };
    if command == "prepare" {
        flags.retain(|flag| FOR_PREPARING.contains(&flag.name));
    }

    let ignored = theirs.into_names();
    if !ignored.is_empty() {
        notice::say(format!(
            "no effect without Docker, and ignored: --{}",
            ignored.join(", --")
        ));
    }
    let mut words = datasets;
    words.extend(flags.into_iter().map(Flag::into_word));
    words.extend(ours);
    if command == "report" {
        words = regrading_words(&words)?;
    }
    words.insert(0, command.into());
    Ok(words)
}

/// Returns our command for Multi-SWE-bench's `mode`.
fn command_for(mode: &OsStr) -> Result<&'static str> {
    match mode.to_string_lossy().to_lowercase().as_str() {
        "evaluation" | "instance" | "instance_only" => Ok("eval"),
        "image" => Ok("prepare"),
        other => Err(bad_input!(
            "mode is {other:?}; use evaluation, instance, instance_only or image"
        )),
    }
}

fn take_datasets(theirs: &mut Given, ours: &mut Vec<OsString>) -> Result<Vec<OsString>> {
    let mut datasets = theirs.take("dataset_name");
    datasets.extend(expand_patterns(theirs.take("dataset_files"))?);
    let Some(task_repo) = theirs.take_last("task_repo") else {
        return Ok(datasets);
    };
    // The task repository's rows replace the named dataset, which may also be the first of our words.
    if ours.first().is_some_and(|word| !is_flag(word)) {
        ours.remove(0);
    }
    Ok(vec![task_repo])
}

/// Takes out the options that have a flag of ours, and returns those flags.
fn take_flags(theirs: &mut Given) -> Result<Vec<Flag>> {
    let mut flags = Vec::new();
    let mut add = |name, values: Vec<OsString>| flags.extend(values.into_iter().map(|value| Flag { name, value }));
    for (their_name, our_name) in RENAMED {
        add(our_name, theirs.take(their_name));
    }
    add("predictions", theirs.take("predictions_path"));
    add("predictions", expand_patterns(theirs.take("patch_files"))?);

    // The first of these wins. All are taken out, so that none is reported as ignored.
    let worker_counts = ["max_workers_run_instance", "max_workers", "workers"].map(|name| theirs.take_last(name));
    if let Some(count) = worker_counts.into_iter().flatten().next() {
        add("jobs", vec![count]);
    }

    // Their harness clones into an empty `repo_dir`. We clone into the store instead.
    let may_clone = theirs.take_switch("need_clone")?.unwrap_or(true);
    if let Some(folder) = theirs.take_last("repo_dir")
        && (!may_clone || has_entries(Path::new(&folder)))
    {
        add("repos", vec![folder]);
    }
    Ok(flags)
}

fn has_entries(folder: &Path) -> bool {
    std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// Returns `eval`'s own words as `report --regrade` takes them. Those that only say how to run the tests are dropped.
fn regrading_words(words: &[OsString]) -> Result<Vec<OsString>> {
    let mut kept = vec!["--regrade".into()];
    let mut words = words.iter().cloned();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let (flag, attached) = split_flag(&text);
        let mut take_value = || attached.map(OsString::from).or_else(|| words.next());
        match flag {
            "--strict" | "--no-strict" | "--json" | "--offline" => kept.push(word),
            "-i" | "--instance" | "-s" | "--split" | "--dialect" | "--recipe" | "--run-id" | "--report-dir"
            | "--log-parsers" | "--workdir" | "--store" | "--scratch" => {
                kept.push(flag.into());
                kept.extend(take_value());
            }
            // `report` takes the run's folder with no flag, and the dataset with one.
            "--out" => kept.extend(take_value()),
            _ if !is_flag(&word) => kept.extend(["--dataset".into(), word]),
            "-p" | "--predictions" | "-t" | "--timeout" | "-j" | "--jobs" | "--repos" | "--namespace"
            | "--image-tag" => {
                take_value();
            }
            "--gold" | "--images" | "--no-reference" | "--fuzzy" => {}
            // These have their values attached, as in `-j4`.
            _ if ["-p", "-t", "-j"].iter().any(|short| flag.starts_with(short)) => {}
            _ if ["-i", "-s"].iter().any(|short| flag.starts_with(short)) => kept.push(word),
            _ => {
                return Err(bad_input!(
                    "{flag} does not go with --rewrite_reports; see `proofbox report --help`"
                ));
            }
        }
    }
    Ok(kept)
}

/// Returns the files that the glob `patterns` match, each once.
fn expand_patterns(patterns: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut files = Vec::new();
    for pattern in patterns {
        let matches = files_matching(&pattern);
        if matches.is_empty() {
            return Err(bad_input!(
                "{}: no file matches; paths are from the current directory",
                pattern.display()
            ));
        }
        for file in matches {
            if !files.contains(&file) {
                files.push(file);
            }
        }
    }
    Ok(files)
}

fn files_matching(pattern: &OsStr) -> Vec<OsString> {
    // A file's own name may have characters that are special in a pattern.
    if Path::new(pattern).exists() {
        return vec![pattern.to_owned()];
    }
    match glob::glob(&pattern.to_string_lossy()) {
        Ok(paths) => paths.flatten().map(OsString::from).collect(),
        Err(_) => Vec::new(),
    }
}

/// Refuses variables that their harness would pass to the tests, since ignoring those could change a verdict.
fn check_global_env(theirs: &mut Given) -> Result<()> {
    if theirs.take_switch("clear_env")? == Some(false) && theirs.has("global_env") {
        return Err(bad_input!(
            "global_env with clear_env off is not supported; export it in a --recipe's commands"
        ));
    }
    Ok(())
}

/// Returns whether `fix_patch_run_cmd` means `--fuzzy`. Refuses other commands, which could change a verdict.
fn take_fuzzy(theirs: &mut Given) -> Result<bool> {
    let command = theirs.take_last("fix_patch_run_cmd").unwrap_or_default();
    let command = command.to_string_lossy();
    if matches!(command.trim(), "" | "bash /home/fix-run.sh") {
        return Ok(false);
    }
    // Multi-SWE-bench's README advises a `sed` that replaces `git apply` with `patch`.
    let advised_parts = ["sed ", "git apply", "patch --batch --fuzz=5"];
    if !advised_parts.iter().all(|part| command.contains(part)) {
        return Err(bad_input!(
            "fix_patch_run_cmd is not supported; remove it, or put its commands in a --recipe"
        ));
    }
    notice::say("fix_patch_run_cmd is not run; it is taken to mean --fuzzy");
    Ok(true)
}
