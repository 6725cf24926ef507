//! `proofbox submit`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args};
use serde_json::json;

use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::flags::at_least;
use super::{eval, print};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::file_name;
use crate::base::{download, notice};
use crate::batch::MOST_SHARDS;
use crate::batch::slurm::{self, Submission};
use crate::grade::{Grader, Plan, Task};
use crate::report::Layout;
use crate::rootfs::{Builder, ImageMetadata};
use crate::store::Store;

/// Flags of eval that make no sense here, and what to do instead.
const REFUSED: [(&str, &str); 2] = [
    ("shard", "say how many there are to be with --shards"),
    ("relock", "the tasks download nothing; give it to fetch"),
];

#[derive(clap::Args)]
#[group(skip)]
#[command(
    mut_arg("json", |json| json.help("Print the numbers of the two jobs as JSON")),
    mut_arg("dry_run", |dry_run| dry_run.help("Print the calls of sbatch and their scripts, and submit nothing")),
    mut_arg("shard", |shard| shard.hide(true)),
    mut_arg("relock", |relock| relock.hide(true)),
    mut_group("patches", |patches| patches.required(true))
)]
pub struct Arguments {
    #[command(flatten)]
    eval: eval::Arguments,
    #[command(flatten)]
    slurm: SlurmFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
struct SlurmFlags {
    /// How many parts to divide the run into, each a task of the array; at most one an instance
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    shards: usize,
    /// Submit only these shards, such as those that a merge found unfinished
    #[arg(long, value_name = "K,...", value_delimiter = ',', value_parser = at_least::<usize>(1))]
    only: Vec<usize>,
    /// How many tasks may run at once [default: all]
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    at_once: Option<usize>,
    /// A task that nears its time limit requeues itself, unless it has been restarted this often
    #[arg(long, value_name = "N", default_value_t = 10)]
    requeues: u32,
    /// An option of sbatch for the merge alone, such as --merge-option=--time=10; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    merge_option: Vec<OsString>,
    /// Options of sbatch for both jobs, such as --time=4:00:00 --cpus-per-task=16 --mem=80G
    #[arg(last = true, value_name = "SBATCH_OPTION")]
    sbatch: Vec<OsString>,
}

pub fn main(store: &Store, program: clap::Command, Arguments { eval, slurm }: Arguments) -> Result<u8> {
    let all = program.clone().try_get_matches()?;
    let given = all.subcommand_matches("submit").expect("this is the command that runs");
    check_flags(&eval, &slurm, given)?;
    let (instances, input) = check_input(store, &eval, given)?;
    let shards = slurm.shards.min(instances).min(MOST_SHARDS);
    if shards < slurm.shards {
        notice::say(format!(
            "there is a shard for each instance, {shards} in all, since its candidates stay together"
        ));
    }
    if let Some(number) = slurm.only.iter().find(|&&number| number > shards) {
        return Err(bad_input!(
            "--only {number}: the shards are numbered from 1 to {shards}"
        ));
    }
    let out = std::path::absolute(&eval.out)?;
    let submission = Submission {
        directory: std::env::current_dir()?,
        eval: [
            command("eval", store)?,
            spell::<eval::Arguments>(given),
            globals(&program, given),
        ]
        .concat(),
        merge: [
            command("report", store)?,
            vec![
                flag("run-id", &eval.run_id),
                flag("input", input.to_string()),
                out.clone().into(),
            ],
        ]
        .concat(),
        shards,
        only: slurm.only.into_iter().collect(),
        at_once: slurm.at_once,
        requeues: slurm.requeues,
        run_directory: out.join(Layout::RUNS).join(file_name(&eval.run_id)),
        options: slurm.sbatch,
        merge_options: slurm.merge_option,
    };
    if eval.dry_run {
        return print(&submission.describe()).map(|()| 0);
    }
    let (array, merge) = submission.submit()?;
    print(&match eval.json {
        true => format!(
            "{}\n",
            json!({"array": array.number, "merge": merge.number, "cluster": array.cluster})
        ),
        false => format!("array {}\nmerge {}\n", array.number, merge.number),
    })?;
    notice::say(format!("the jobs will print to {}", submission.output().display()));
    Ok(0)
}

fn check_flags(eval: &eval::Arguments, flags: &SlurmFlags, given: &ArgMatches) -> Result<()> {
    if let Some((flag, cure)) = REFUSED.iter().find(|(flag, _)| is_typed(given, flag)) {
        return Err(bad_input!("submit takes no --{flag}: {cure}"));
    }
    slurm::check_options(&flags.sbatch)?;
    slurm::check_options(&flags.merge_option)?;
    // It would be used up here, and the nodes would find nothing in its place.
    let is_a_pipe = |path: &&PathBuf| {
        ["/dev/stdin", "/dev/fd", "/proc"]
            .iter()
            .any(|place| path.starts_with(place))
            || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    };
    match eval
        .dataset
        .datasets
        .iter()
        .chain(&eval.predictions)
        .chain(&eval.dataset.recipe)
        .find(is_a_pipe)
    {
        Some(path) => Err(bad_input!(
            "{}: the nodes cannot read a pipe; save it as a file",
            path.display()
        )),
        None => Ok(()),
    }
}

/// Finds what a task would refuse, or have to download. Returns how many instances have a candidate, and the
/// run's fingerprint.
fn check_input(store: &Store, eval: &eval::Arguments, given: &ArgMatches) -> Result<(usize, Digest)> {
    download::forbid();
    let benchmark = Benchmark::load(store, &eval.dataset, &eval.grading)?;
    let candidates = eval.candidates(store, &benchmark)?.candidates;
    let (wanted, tasks) = (eval::wanted(&candidates), benchmark.tasks()?);
    let builder = eval.grading.build.builder(store, &[])?;
    let input = eval.fingerprint(
        &Grader::new(&builder, &benchmark.repos, eval.manner()),
        &tasks,
        &candidates,
    );
    let tasks: Vec<&Task> = wanted.iter().map(|&instance| &tasks[instance]).collect();
    let plans: Vec<&Plan> = tasks.iter().flat_map(|task| &task.plan).collect();
    let lacks_sources = |plan: &&Plan| plan.check_sources(store, &benchmark.repos).is_err();
    if (eval.dataset.repos.is_none() && plans.iter().any(lacks_sources)) || lacks_a_rootfs(&builder, &plans)? {
        let fetch = [
            command("fetch", store)?,
            spell::<DatasetFlags>(given),
            spell::<GradingFlags>(given),
        ]
        .concat();
        let fetch = slurm::words(&fetch);
        return Err(bad_input!(
            "the store lacks sources, packages or images, and the tasks download nothing; first run:\n  {fetch}"
        ));
    }
    benchmark.check(store, tasks)?;
    Ok((wanted.len(), input))
}

/// One that is built needs no packages: a bundle brings it without them.
fn lacks_a_rootfs(builder: &Builder, plans: &[&Plan]) -> Result<bool> {
    let mut unbuilt = Vec::new();
    for plan in plans {
        if let Some(image) = plan.rootfs.image()
            && !ImageMetadata::named(builder.store, image)?.is_some_and(|image| image.is_whole(builder.store))
        {
            return Ok(true);
        }
        unbuilt.extend(builder.find(&plan.rootfs)?.is_none().then_some(&plan.rootfs));
    }
    let missing = builder.missing(unbuilt)?;
    Ok(missing
        .packages
        .iter()
        .any(|package| !builder.has_kernel_from(package.sha256))
        || !missing.downloads.is_empty())
}

/// This very program, with this store, wherever it runs.
fn command(name: &str, store: &Store) -> Result<Vec<OsString>> {
    Ok(vec![
        std::env::current_exe()?.into(),
        name.into(),
        flag("store", store.root()),
    ])
}

fn is_typed(given: &ArgMatches, id: &str) -> bool {
    given.value_source(id) == Some(ValueSource::CommandLine)
}

/// The flags of `T` that the user gave, as words for another command.
fn spell<T: Args>(given: &ArgMatches) -> Vec<OsString> {
    let command = T::augment_args(clap::Command::new(""));
    let own = command
        .get_arguments()
        .filter(|argument| !["json", "dry_run"].contains(&argument.get_id().as_str()));
    own.flat_map(|argument| words(argument, given)).collect()
}

/// The store is named by its absolute path. Scratch is the node's own, unless the command line itself places it.
fn globals(program: &clap::Command, given: &ArgMatches) -> Vec<OsString> {
    let is_passed_on = |argument: &&Arg| match argument.get_id().as_str() {
        "store" | "offline" => false,
        "scratch" => is_typed(given, "scratch"),
        _ => argument.is_global_set(),
    };
    let passed_on = program
        .get_arguments()
        .filter(is_passed_on)
        .flat_map(|argument| words(argument, given));
    passed_on.chain(["--offline".into()]).collect()
}

fn words(argument: &Arg, given: &ArgMatches) -> Vec<OsString> {
    let id = argument.get_id().as_str();
    if given
        .value_source(id)
        .is_none_or(|source| source == ValueSource::DefaultValue)
    {
        return Vec::new();
    }
    let values = given.get_raw(id).into_iter().flatten();
    match (argument.get_long(), argument.get_action()) {
        (None, _) => values.map(OsString::from).collect(),
        (Some(name), ArgAction::SetTrue) => given
            .get_flag(id)
            .then(|| format!("--{name}").into())
            .into_iter()
            .collect(),
        (Some(name), _) => values.map(|value| flag(name, value)).collect(),
    }
}

fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}
