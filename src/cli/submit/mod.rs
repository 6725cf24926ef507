//! `proofbox submit`.

mod command_lines;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use self::command_lines::CommandLines;
use super::eval_arguments::{self, instance_indices};
use super::flags::at_least;
use super::stdout::print;
use super::workload::Workload;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::file_name;
use crate::base::{cancel, cleanup, notice, offline};
use crate::batch::MAX_SHARDS;
use crate::batch::slurm::{self, Submission};
use crate::cli::help::{headings, reworded};
use crate::grade::{Grader, Plan, Task};
use crate::harness;
use crate::report::Layout;
use crate::rootfs::{Builder, ImageMetadata};
use crate::store::Store;

/// The flags of `eval` that make no sense here, each with what to do instead.
const REFUSED: [(&str, &str); 2] = [
    ("shard", "say how many there are to be with --shards"),
    ("relock", "the tasks download nothing; give it to fetch"),
];

#[derive(clap::Args)]
#[group(skip)]
#[command(
    mut_arg("json", |json| reworded(json, "Print the numbers of the two jobs, and the cluster's name, as JSON")),
    mut_arg("dry_run", |dry_run| reworded(dry_run, "Print the calls of sbatch and their scripts, and submit nothing")),
    mut_arg("shard", |shard| shard.hide(true)),
    mut_arg("relock", |relock| relock.hide(true)),
    mut_group("patches", |patches| patches.required(true))
)]
pub struct Arguments {
    #[command(flatten)]
    eval: eval_arguments::Arguments,
    #[command(flatten)]
    slurm: SlurmFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = headings::SLURM)]
struct SlurmFlags {
    /// Divide the run into this many shards, each a task of the array
    ///
    /// A number above that of the instances is lowered to it.
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    shards: usize,
    /// Submit only these shards, such as those that a merge found unfinished
    #[arg(long, value_name = "K,...", value_delimiter = ',', value_parser = at_least::<usize>(1))]
    only: Vec<usize>,
    /// Run at most this many tasks at once [default: all]
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    at_once: Option<usize>,
    /// Let a task that nears its time limit requeue itself, until it has been restarted N times
    ///
    /// Restarts for any other reason count too.
    #[arg(long, value_name = "N", default_value_t = 10)]
    requeues: u32,
    /// Give this option of sbatch to the merge job alone, as in --merge-option=--time=10
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    merge_option: Vec<OsString>,
    /// Give these options of sbatch to both jobs
    ///
    /// The merge job still asks for only one core. --array, --wait, --wrap, --quiet and --test-only are refused.
    #[arg(last = true, value_name = "SBATCH_OPTION")]
    sbatch: Vec<OsString>,
}

/// What is known of the run before it is submitted.
struct CheckedRun {
    /// How many instances have a candidate.
    instances: usize,
    fingerprint: Digest,
}

/// `program` is the definition of the whole command line, from which the jobs' own command lines are made.
pub fn main(store: &Store, program: clap::Command, Arguments { eval, slurm }: Arguments) -> Result<u8> {
    let command_lines = CommandLines::new(store, program)?;
    check_flags(&eval, &slurm, &command_lines)?;
    let run = check_input(store, &eval, &command_lines)?;
    let shards = count_shards(&slurm, run.instances)?;
    let out = std::path::absolute(&eval.out)?;
    let submission = Submission {
        directory: std::env::current_dir()?,
        eval: command_lines.eval()?,
        merge: command_lines.merge(&eval.run_id, run.fingerprint, &out)?,
        shards,
        only: slurm.only.into_iter().collect(),
        at_once: slurm.at_once,
        requeues: slurm.requeues,
        run_directory: out.join(Layout::RUNS).join(file_name(&eval.run_id)),
        options: slurm.sbatch,
        merge_options: slurm.merge_option,
    };
    cancel::check()?;
    if eval.dry_run {
        print(&submission.describe())?;
    } else {
        submit(&submission, eval.json)?;
    }
    Ok(0)
}

fn submit(submission: &Submission, is_json: bool) -> Result<()> {
    // An exit half-way would leave an array running whose number nobody knows.
    let _cleanup = cleanup::Pending::begin();
    let (array, merge) = submission.submit()?;
    if is_json {
        let jobs = json!({"array": array.number, "merge": merge.number, "cluster": array.cluster});
        print(&format!("{jobs}\n"))?;
    } else {
        print(&format!("array {}\nmerge {}\n", array.number, merge.number))?;
    }
    notice::say(format!("the jobs will print to {}", submission.output().display()));
    Ok(())
}

/// Returns how many shards the run gets, which may be fewer than were asked for.
fn count_shards(flags: &SlurmFlags, instances: usize) -> Result<usize> {
    let shards = flags.shards.min(instances).min(MAX_SHARDS);
    if shards < flags.shards.min(instances) {
        notice::say(format!("using {shards} shards, the most that a run can have"));
    } else if shards < flags.shards {
        notice::say(format!(
            "there is a shard for each instance, {shards} in all, since its candidates stay together"
        ));
    }
    if let Some(number) = flags.only.iter().find(|&&number| number > shards) {
        return Err(bad_input!(
            "--only {number}: the shards are numbered from 1 to {shards}"
        ));
    }
    Ok(shards)
}

fn check_flags(eval: &eval_arguments::Arguments, flags: &SlurmFlags, command_lines: &CommandLines) -> Result<()> {
    for (flag, cure) in REFUSED {
        if command_lines.is_typed(flag) {
            return Err(bad_input!("submit takes no --{flag}: {cure}"));
        }
    }
    slurm::check_options(&flags.sbatch)?;
    slurm::check_options(&flags.merge_option)?;
    let dataset = &eval.dataset;
    let rows = dataset.datasets.iter().chain(&eval.predictions);
    for path in rows.chain(&dataset.recipe).chain(&dataset.log_parsers) {
        // A pipe would be used up here, and the nodes would find nothing in its place.
        if is_a_pipe(path) {
            return Err(bad_input!(
                "{}: the nodes cannot read a pipe; save it as a file",
                path.display()
            ));
        }
    }
    Ok(())
}

/// Returns whether `path` is a pipe, a device or one of this process's own descriptors.
fn is_a_pipe(path: &Path) -> bool {
    let is_a_descriptor = ["/dev/stdin", "/dev/fd", "/proc"]
        .iter()
        .any(|place| path.starts_with(place));
    is_a_descriptor || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Fails on whatever a task would refuse, or would have to download.
fn check_input(store: &Store, eval: &eval_arguments::Arguments, command_lines: &CommandLines) -> Result<CheckedRun> {
    offline::turn_on();
    let workload = Workload::load(store, &eval.dataset, &eval.grading)?;
    let candidates = eval.candidates(store, &workload)?.candidates;
    let tasks = workload.tasks()?;
    let builder = eval.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &workload.repos, eval.options());
    let fingerprint = eval.fingerprint(&grader, &tasks, &candidates);

    let chosen: Vec<&Task> = instance_indices(&candidates)
        .into_iter()
        .map(|instance| &tasks[instance])
        .collect();
    let plans: Vec<&Plan> = chosen.iter().filter_map(|task| task.plan.as_ref().ok()).collect();
    // `fetch` cannot mend the user's own clones, so `Workload::check` reports what those lack.
    let lacks_sources = eval.dataset.repos.is_none() && workload.check_sources(store, &chosen).is_err();
    if lacks_sources || lacks_a_rootfs(&builder, &plans)? {
        let fetch = slurm::words(&command_lines.fetch()?);
        return Err(bad_input!(
            "the store lacks sources, packages or images, and the tasks download nothing; first run:\n  {fetch}"
        ));
    }
    let instances = chosen.len();
    workload.check(store, chosen)?;
    Ok(CheckedRun { instances, fingerprint })
}

/// Returns whether a root filesystem of `plans`, or of their parsers, would need a download.
fn lacks_a_rootfs(builder: &Builder, plans: &[&Plan]) -> Result<bool> {
    let for_parsers = harness::rootfs_for(plans.iter().map(|plan| &plan.procedure.parser))?;
    let mut unbuilt = Vec::new();
    for rootfs in plans.iter().map(|plan| &plan.rootfs).chain(&for_parsers) {
        if let Some(name) = rootfs.image() {
            let image = ImageMetadata::named(builder.store, name)?;
            if !image.is_some_and(|image| image.is_whole(builder.store)) {
                return Ok(true);
            }
        }
        // A root filesystem that is built needs no packages, and a bundle brings it without them.
        if builder.find(rootfs)?.is_none() {
            unbuilt.push(rootfs);
        }
    }
    let missing = builder.missing(unbuilt)?;
    // Likewise, a bundle brings the VM's kernel without its package.
    let lacks_a_package = missing
        .packages
        .iter()
        .any(|package| !builder.has_kernel_from(package.sha256));
    Ok(lacks_a_package || !missing.downloads.is_empty() || !missing.unbuilt.is_empty())
}
