//! `proofbox eval`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::flags::{BuildFlags, LimitFlags, at_least};
use super::progress::{self, Progress};
use super::{SOME_NOT_DONE, print};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::batch::{self, Journal};
use crate::dataset::{self, Candidate, Instance};
use crate::grade::{Audit, Choices, Grader, Manner, Outcome, Plan, Task, Trades};
use crate::recipe::Recipe;
use crate::report::{self, Files, Summary};
use crate::rootfs::Rootfs;
use crate::sandbox::host;
use crate::source::Repos;
use crate::store::Store;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("patches").required(true))]
pub struct Arguments {
    /// Rows of SWE-bench, SWE-bench-C or Multi-SWE-bench, as JSON Lines or a JSON list
    pub dataset: PathBuf,
    /// Grade each row's own fix
    #[arg(long, group = "patches")]
    pub gold: bool,
    /// Grade these patches: objects with instance_id, model_name_or_path and model_patch
    #[arg(long, short, group = "patches", value_name = "FILE")]
    pub predictions: Option<PathBuf>,
    /// A folder of <owner>/<name> clones, submodules included; nothing is then cloned
    #[arg(long, value_name = "DIR")]
    pub repos: Option<PathBuf>,
    /// Grade only this instance; may be repeated
    #[arg(long = "instance", short, value_name = "ID")]
    pub instances: Vec<String>,
    /// How many candidates to grade at once [default: one a core]
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    pub jobs: Option<usize>,
    /// Names the logs and reports
    #[arg(long, default_value = "run", value_name = "ID")]
    pub run_id: String,
    /// Where logs and reports go
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub out: PathBuf,
    /// A shipped root filesystem or a definition's path, instead of each recipe's own
    #[arg(long, value_name = "NAME|FILE")]
    pub rootfs: Option<String>,
    /// A recipe to prefer to the shipped ones
    #[arg(long, value_name = "FILE")]
    pub recipe: Option<PathBuf>,
    /// Reuse nothing: build every candidate from scratch
    #[arg(long)]
    pub cold: bool,
    /// Grade this share of the candidates a second time, from scratch, and fail if a result differs
    #[arg(long, value_name = "SHARE", value_parser = parse_share, conflicts_with = "cold")]
    pub audit: Option<f64>,
    /// Stop the tests once a deciding one has failed
    #[arg(long)]
    pub fail_fast: bool,
    /// Build without link-time optimisation
    #[arg(long)]
    pub no_lto: bool,
    /// Say why each command of a build was not replayed
    #[arg(long, short)]
    pub verbose: bool,
    /// Print result records as they finish, instead of the table
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub build: BuildFlags,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1, such as 0.05")
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let results = evaluate(store, &arguments)?;
    Ok(if results.iter().any(|result| result.outcome == Outcome::InfraError || result.audit == Some(Audit::Differs)) {
        SOME_NOT_DONE
    } else {
        0
    })
}

/// The results, in the order of the input.
pub fn evaluate(store: &Store, arguments: &Arguments) -> Result<Vec<Summary>> {
    let (instances, passed_over) = dataset::read_instances(&arguments.dataset, &arguments.instances)?;
    let candidates = match arguments.predictions.as_deref().filter(|path| *path != Path::new("gold") || path.exists()) {
        Some(path) => dataset::read_predictions(path, &instances, &passed_over)?,
        None => dataset::gold(&instances)?,
    };
    let repos = Repos::new(arguments.repos.clone())?;
    let tasks = plan(store, &repos, arguments, &instances, &candidates)?;
    let builder = arguments.build.builder(store, &[])?;
    let files = Files::new(&arguments.out, &arguments.run_id, &instances, &candidates);
    let mut journal =
        Journal::create(&files.run_directory()).map_err(|error| bad_input!("{error}; choose another --out"))?;

    let grader = Grader::new(&builder, &repos, Manner { cold: arguments.cold, verbose: arguments.verbose });
    let mut results = Vec::with_capacity(candidates.len());
    let workers = arguments.jobs.unwrap_or_else(host::cores);
    let mut progress = Progress::start(candidates.len(), wanted(&candidates).len(), workers);
    batch::grade_all(&grader, &tasks, &candidates, workers, arguments.audit.unwrap_or(0.0), |candidate, graded| {
        journal.append(&graded.record)?;
        files.write_candidate(&tasks[candidate.instance], candidate, &graded)?;
        progress.finished(&graded.record);
        results.push(Summary::of(&graded.record, candidate.id.as_ref()));
        if arguments.json { print(&graded.record.to_line()) } else { Ok(()) }
    })?;
    drop(progress);

    results.sort_by_key(|result| result.index);
    let reports = files.write_final(&results)?;
    let table = report::closing_table(&results);
    if arguments.json {
        progress::say(table.trim_end())
    } else {
        print(&table)?
    }
    reports.iter().for_each(|path| notice::say(format!("report: {}", path.display())));
    if files.superseded(candidates.len()) > 0 {
        notice::say(
            "a report counts a model's last candidate for each instance, as SWE-bench does; the journal has them all",
        );
    }
    notice::say(format!("logs and journal: {}", files.run_directory().display()));
    let audits = |found| results.iter().filter(|result| result.audit == Some(found)).count();
    match (audits(Audit::Agrees), audits(Audit::Differs)) {
        (0, 0) => {}
        (agreed, 0) => notice::say(format!("audit: all {agreed} results are the same from scratch")),
        (agreed, differed) => notice::say(format!(
            "AUDIT FAILED: {differed} of {} results differ from scratch, and are flagged audit_mismatch. Unless those \
             tests are flaky, reuse is at fault: grade with --cold, and please report it",
            agreed + differed
        )),
    }
    Ok(results)
}

/// The instances that have a candidate.
fn wanted(candidates: &[Candidate]) -> BTreeSet<usize> {
    candidates.iter().map(|candidate| candidate.instance).collect()
}

/// Finds every fault of the input that can be found before work starts.
fn plan<'a>(
    store: &Store,
    repos: &Repos,
    arguments: &Arguments,
    instances: &'a [Instance],
    candidates: &[Candidate],
) -> Result<Vec<Task<'a>>> {
    let own_recipe = arguments.recipe.as_deref().map(Recipe::load).transpose()?;
    if let Some(recipe) =
        own_recipe.as_ref().filter(|recipe| !instances.iter().any(|instance| recipe.covers(&instance.repo)))
    {
        return Err(bad_input!(
            "{}: its `repos` name none of the dataset's, such as {}; add it there",
            recipe.origin,
            instances[0].repo
        ));
    }
    let choices = Choices {
        recipes: own_recipe.into_iter().chain(Recipe::shipped()?).collect(),
        rootfs: arguments.rootfs.as_deref().map(|name| Rootfs::load(name, Path::new(""))).transpose()?,
        limits: arguments.limits.chosen(),
        trades: Trades { fail_fast: arguments.fail_fast, no_lto: arguments.no_lto },
    };
    let tasks = instances
        .iter()
        .map(|instance| Ok(Task::new(instance, Plan::new(instance, &choices)?)))
        .collect::<Result<Vec<_>>>()?;
    let wanted = wanted(candidates);
    let mut obstacles = Vec::new();
    for task in wanted.iter().map(|&instance| &tasks[instance]) {
        match &task.plan {
            Ok(plan) => plan.check_sources(store, repos)?,
            Err(why) => {
                obstacles.push(format!("{}: {} cannot be graded: {why}", task.instance.place, task.instance.id))
            }
        }
    }
    if obstacles.len() == wanted.len() {
        return Err(bad_input!("{}", obstacles.join("\n")));
    }
    obstacles.iter().for_each(notice::say);
    Ok(tasks)
}
