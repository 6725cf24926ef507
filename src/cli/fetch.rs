//! `proofbox fetch`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::{SOME_NOT_DONE, print};
use crate::base::units::show_size;
use crate::base::{cancel, notice, parallel};
use crate::grade::{Grader, Plan};
use crate::rootfs::Missing;
use crate::source::{self, Repos, Wanted};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Say what would be downloaded, and stop
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    grading: GradingFlags,
}

const IMAGES_AT_ONCE: usize = 2;

type Commits<'a> = BTreeMap<&'a str, BTreeSet<Wanted<'a>>>;

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let benchmark = Benchmark::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = benchmark.tasks()?;
    benchmark.check(store, &tasks)?;
    let plans: Vec<&Plan> = tasks.iter().flat_map(|task| &task.plan).collect();
    let mut commits = Commits::new();
    for plan in plans.iter().filter(|plan| !plan.is_on_an_image()) {
        commits.entry(&plan.instance.repo).or_default().insert(plan.sources());
    }
    let builder = arguments.grading.build.builder(store, &[])?;
    let missing = builder.missing(plans.iter().map(|plan| &plan.rootfs))?;
    print(&forecast(store, &benchmark.repos, &missing, &commits))?;
    if arguments.dry_run {
        return Ok(0);
    }
    // One server's fault should not keep the user from what the others have.
    let mut failures = usize::from(report(builder.fetch(&missing))?);
    let grader = Grader::new(&builder, &benchmark.repos, arguments.grading.manner());
    let by_image: BTreeMap<_, _> = plans
        .iter()
        .filter_map(|&plan| Some((plan.rootfs.image()?, plan)))
        .collect();
    let keep = |plan: &&Plan| report(grader.keep_image(plan)).map(usize::from);
    failures += parallel::try_map(&Vec::from_iter(by_image.into_values()), IMAGES_AT_ONCE, keep)?
        .iter()
        .sum::<usize>();
    for (repo, commits) in commits {
        for wanted in commits {
            let has_failed = report(source::fetch(store, &benchmark.repos, wanted))?;
            failures += usize::from(has_failed);
            if has_failed && arguments.dataset.repos.is_none() && !store.mirror(repo).exists() {
                break;
            }
        }
    }
    if failures > 0 {
        notice::say("not everything was fetched; run this again to go on where it stopped");
        return Ok(SOME_NOT_DONE);
    }
    print(&format!(
        "{} of {} instances can be prepared and graded with --offline\n",
        plans.len(),
        tasks.len()
    ))?;
    Ok(if plans.len() < tasks.len() { SOME_NOT_DONE } else { 0 })
}

fn forecast(store: &Store, repos: &Repos, missing: &Missing, commits: &Commits) -> String {
    let size = show_size(missing.packages.iter().map(|package| package.size).sum());
    let mut text = format!("to download: {} packages ({size})\n", missing.packages.len());
    if !missing.images.is_empty() {
        // Each question for a manifest counts against Docker Hub's limit.
        text += &format!("to download: {} images (size unknown)\n", missing.images.len());
    }
    if !missing.downloads.is_empty() {
        text += "to download: the files that recipes declare (size unknown)\n";
    }
    for (repo, commits) in commits {
        if commits.iter().any(|wanted| repos.lacks(store, repo, wanted.commit)) {
            text += &format!("to download: {repo} with its submodules (git gives no size beforehand)\n");
        }
    }
    text
}

/// Whether it failed. Only Ctrl-C is an error.
fn report(result: Result<()>) -> Result<bool> {
    cancel::check()?;
    Ok(result
        .inspect_err(|error| notice::say(format!("error: {error:#}")))
        .is_err())
}
