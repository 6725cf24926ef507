//! The official harnesses' command lines, rewritten as ours before they are parsed.

mod config;
mod options;

use std::ffi::OsString;

use anyhow::Result;
use options::{Arity, Given};

use crate::base::error::bad_input;
use crate::base::notice;

/// `ours` tells which flags are proofbox's own. A command line with no others is returned as it is.
pub fn translate(words: Vec<OsString>, ours: impl FnOnce() -> clap::Command) -> Result<Vec<OsString>> {
    if !words.iter().any(|word| word == "eval") {
        return Ok(words);
    }
    let (ours, mut at) = (ours(), 1);
    while let Some(flag) = words.get(at).and_then(|word| word.to_str()?.strip_prefix("--")) {
        let takes_value = |arg: &clap::Arg| arg.get_long() == Some(flag) && arg.get_action().takes_values();
        at += 1 + usize::from(ours.get_arguments().any(takes_value));
    }
    let Some(eval) = ours
        .find_subcommand("eval")
        .filter(|_| words.get(at).is_some_and(|word| word == "eval"))
    else {
        return Ok(words);
    };
    let is_ours = |name: &str| {
        ours.get_arguments()
            .chain(eval.get_arguments())
            .any(|arg| arg.get_long() == Some(name))
    };
    let (mut given, rest) = split(&words[at + 1..], is_ours)?;
    if given.is_empty() {
        return Ok(words);
    }
    if let Some(path) = given.one("config") {
        config::fill(&mut given, &path)?;
    }
    Ok([&words[..at], &rewrite(given, rest)?].concat())
}

/// Upstream's options, and all the other words.
fn split(words: &[OsString], is_ours: impl Fn(&str) -> bool) -> Result<(Given, Vec<OsString>)> {
    let is_bare = |word: &&OsString| !word.as_encoded_bytes().starts_with(b"-");
    let text = |word: &OsString| word.to_string_lossy().into_owned();
    let names_a_dataset =
        |word: &OsString| word == "-d" || ["--data", "--config"].iter().any(|it| text(word).starts_with(it));
    // Otherwise `-i ID DATASET` would lose its dataset.
    let lists_run_on = words.first().is_some_and(|word| is_bare(&word)) || words.iter().any(names_a_dataset);
    let (mut given, mut rest, mut words) = (Given::default(), Vec::new(), words.iter().peekable());
    while let Some(word) = words.next() {
        let spelling = text(word);
        let (flag, attached) = spelling
            .split_once('=')
            .map_or((&*spelling, None), |(flag, value)| (flag, Some(value)));
        let Some((name, arity)) = options::find(flag, &is_ours, lists_run_on) else {
            rest.push(word.clone());
            rest.extend(words.by_ref().take(if word == "--" { usize::MAX } else { 0 }).cloned());
            continue;
        };
        let most = match (attached, arity) {
            (Some(_), _) => 0,
            (_, Arity::Many) => usize::MAX,
            // SWE-bench-C has it bare, so the next word may be the dataset.
            _ if name == "modal" => usize::from(words.peek().is_some_and(|word| options::truth(word).is_some())),
            (_, Arity::One | Arity::Switch) => 1,
        };
        let following = std::iter::from_fn(|| words.next_if(is_bare).cloned()).take(most);
        let values: Vec<OsString> = attached.map(OsString::from).into_iter().chain(following).collect();
        if values.is_empty() && (arity == Arity::One || name == "instance_ids") {
            return Err(bad_input!("{flag} needs a value"));
        }
        given.add(name, arity, values);
    }
    Ok((given, rest))
}

fn rewrite(mut given: Given, mut rest: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut datasets = given.take("dataset_name");
    datasets.extend(expanded(given.take("dataset_files"))?);
    if let Some(folder) = given.one("task_repo") {
        // Its rows stand in for the named dataset's.
        rest.drain(
            ..usize::from(
                rest.first()
                    .is_some_and(|word| !word.as_encoded_bytes().starts_with(b"-")),
            ),
        );
        datasets = vec![folder];
    }
    let predictions = [given.take("predictions_path"), expanded(given.take("patch_files"))?].concat();
    let jobs = [
        given.one("max_workers_run_instance"),
        given.one("max_workers"),
        given.one("workers"),
    ];
    let needs_clone = given.switch("need_clone")?.unwrap_or(true);
    let has_clones = |folder: &OsString| std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    let mut flags = vec![
        ("instance", given.take("instance_ids")),
        ("run-id", given.take("run_id")),
        ("split", given.take("split")),
        ("timeout", given.take("timeout")),
        ("report-dir", given.take("report_dir")),
        ("predictions", predictions),
        ("specifics", given.take("specifics")),
        ("skips", given.take("skips")),
        ("namespace", given.take("namespace")),
        ("image-tag", given.take("instance_image_tag")),
        ("out", given.take("output_dir")),
        ("workdir", given.take("workdir")),
        ("jobs", jobs.into_iter().flatten().take(1).collect()),
        (
            "repos",
            given
                .one("repo_dir")
                .filter(|folder| !needs_clone || has_clones(folder))
                .into_iter()
                .collect(),
        ),
    ];
    // Our own spelling overrides theirs, and their configuration file.
    let is_given = |flag: &str| {
        rest.iter()
            .any(|word| word.as_encoded_bytes().starts_with(flag.as_bytes()))
    };
    flags.retain(|(name, _)| match *name {
        "jobs" => !is_given("--jobs") && !is_given("-j"),
        "predictions" => !["--predictions", "-p", "--gold", "--check"].into_iter().any(is_given),
        name => !is_given(&format!("--{name}")),
    });
    rest.extend(applies_with_patch(&mut given)?.then(|| "--fuzzy".into()));
    let is_regrading = given.switch("rewrite_reports")? == Some(true);
    let command = match given
        .one("mode")
        .map(|mode| mode.to_string_lossy().to_lowercase())
        .as_deref()
    {
        _ if is_regrading => {
            flags.retain(|(name, _)| ["instance", "run-id", "report-dir", "split"].contains(name));
            flags.push(("dataset", std::mem::take(&mut datasets)));
            rest = [&["--regrade".into()], &for_regrading(&rest)?[..]].concat();
            "report"
        }
        None | Some("evaluation" | "instance" | "instance_only") => "eval",
        Some("image") => {
            let kept = [
                "instance",
                "specifics",
                "skips",
                "split",
                "jobs",
                "repos",
                "namespace",
                "image-tag",
            ];
            flags.retain(|(name, _)| kept.contains(name));
            "prepare"
        }
        Some(other) => {
            return Err(bad_input!(
                "mode is {other:?}; use evaluation, instance, instance_only or image"
            ));
        }
    };
    let ignored = given.into_names();
    if !ignored.is_empty() {
        notice::say(format!(
            "no effect without Docker, and ignored: --{}",
            ignored.join(", --")
        ));
    }
    let flag = |name: &str, value: OsString| OsString::from_iter([format!("--{name}=").into(), value]);
    let flags = flags
        .into_iter()
        .flat_map(|(name, values)| values.into_iter().map(move |value| flag(name, value)));
    Ok([command.into()]
        .into_iter()
        .chain(datasets)
        .chain(flags)
        .chain(rest)
        .collect())
}

/// `eval`'s own words as `report --regrade` takes them. Those that only say how to run the tests are dropped.
fn for_regrading(words: &[OsString]) -> Result<Vec<OsString>> {
    let (mut kept, mut words) = (Vec::new(), words.iter().cloned());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let (flag, attached) = text
            .split_once('=')
            .map_or((&*text, None), |(flag, value)| (flag, Some(value.into())));
        let mut value = || attached.clone().or_else(|| words.next());
        match flag {
            "--strict" | "--json" | "--offline" => kept.push(word),
            "-s" | "--split" | "--dialect" | "--recipe" | "--run-id" | "--report-dir" | "--store" | "--scratch" => {
                kept.extend([flag.into()].into_iter().chain(value()))
            }
            "--out" => kept.extend(value()),
            "-p" | "--predictions" | "-t" | "--timeout" | "-j" | "--jobs" | "--repos" => drop(value()),
            "--namespace" | "--image-tag" => drop(value()),
            "--gold" | "--images" => {}
            _ if !flag.starts_with('-') => kept.extend(["--dataset".into(), word]),
            _ => {
                return Err(bad_input!(
                    "{flag} does not go with --rewrite_reports; see `proofbox report --help`"
                ));
            }
        }
    }
    Ok(kept)
}

fn expanded(patterns: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut files = Vec::new();
    for pattern in patterns {
        let found = match std::path::Path::new(&pattern).exists() {
            true => vec![pattern.clone()],
            false => glob::glob(&pattern.to_string_lossy())
                .into_iter()
                .flatten()
                .flatten()
                .map(Into::into)
                .collect(),
        };
        if found.is_empty() {
            return Err(bad_input!(
                "{}: no file matches; paths are from the current directory",
                pattern.display()
            ));
        }
        found
            .into_iter()
            .for_each(|file| files.extend((!files.contains(&file)).then_some(file)));
    }
    Ok(files)
}

/// These two settings reach into the tests, so ignoring them could change a verdict.
fn applies_with_patch(given: &mut Given) -> Result<bool> {
    if given.switch("clear_env")? == Some(false) && given.has("global_env") {
        return Err(bad_input!(
            "global_env with clear_env off is not supported; export it in a --recipe's commands"
        ));
    }
    let command = given
        .one("fix_patch_run_cmd")
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    match command.trim() {
        "" | "bash /home/fix-run.sh" => Ok(false),
        // As Multi-SWE-bench's README advises.
        command
            if ["sed ", "git apply", "patch --batch --fuzz=5"]
                .iter()
                .all(|it| command.contains(it)) =>
        {
            notice::say("fix_patch_run_cmd is not run; it is taken to mean --fuzzy");
            Ok(true)
        }
        _ => Err(bad_input!(
            "fix_patch_run_cmd is not supported; remove it, or put its commands in a --recipe"
        )),
    }
}
