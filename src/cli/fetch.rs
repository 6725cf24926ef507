//! `proofbox fetch`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::exit_status::{SOME_NOT_DONE, success_if};
use super::stdout::print;
use super::workload::{DatasetFlags, GradingFlags, Workload};
use crate::base::units::{counted, show_size};
use crate::base::{cancel, notice, parallel};
use crate::grade::{Grader, Plan};
use crate::harness;
use crate::rootfs::Missing;
use crate::source::{self, Repos, Wanted};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Say what would be downloaded, and download nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    grading: GradingFlags,
}

const IMAGES_AT_ONCE: usize = 2;

/// The commits to fetch, by repository.
type Commits<'a> = BTreeMap<&'a str, BTreeSet<Wanted<'a>>>;

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let workload = Workload::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let plans: Vec<&Plan> = tasks.iter().filter_map(|task| task.plan.as_ref().ok()).collect();
    let mut commits = Commits::new();
    for sources in plans.iter().filter_map(|plan| plan.sources()) {
        commits.entry(sources.repo).or_default().insert(sources);
    }
    let builder = arguments.grading.build.builder(store, &[])?;
    let for_parsers = harness::rootfs_for(plans.iter().map(|plan| &plan.procedure.parser))?;
    let missing = builder.missing(plans.iter().map(|plan| &plan.rootfs).chain(&for_parsers))?;
    let forecast = forecast(store, &workload.repos, &missing, &commits);
    // After an interruption git is not run, so every commit would seem to be missing.
    cancel::check()?;
    print(&forecast)?;
    if arguments.dry_run {
        return Ok(0);
    }

    // All three are tried, since one server's fault should not keep the user from what the others have.
    let has_packages = succeeded(builder.fetch(&missing))?;
    let grader = Grader::new(&builder, &workload.repos, arguments.grading.options());
    let has_images = fetch_images(&grader, &plans)?;
    let uses_mirrors = arguments.dataset.repos.is_none();
    let has_sources = fetch_sources(store, &workload.repos, commits, uses_mirrors)?;
    if !(has_packages && has_images && has_sources) {
        notice::say("not everything was fetched; run this again to go on where it stopped");
        return Ok(SOME_NOT_DONE);
    }
    print(&format!(
        "{} of {} instances can be prepared and graded with --offline\n",
        plans.len(),
        tasks.len()
    ))?;
    Ok(success_if(plans.len() == tasks.len()))
}

/// Fetches each image that `plans` use, once. Returns whether all were fetched.
fn fetch_images(grader: &Grader, plans: &[&Plan]) -> Result<bool> {
    let mut by_image = BTreeMap::new();
    for &plan in plans {
        if let Some(image) = plan.rootfs.image() {
            by_image.insert(image, plan);
        }
    }
    let plans = Vec::from_iter(by_image.into_values());
    let are_fetched = parallel::try_map(&plans, IMAGES_AT_ONCE, |plan| succeeded(grader.keep_image(plan)))?;
    Ok(!are_fetched.contains(&false))
}

/// Fetches `commits`. Returns whether all were fetched.
fn fetch_sources(store: &Store, repos: &Repos, commits: Commits, uses_mirrors: bool) -> Result<bool> {
    let mut are_all_fetched = true;
    for (repo, commits) in commits {
        for wanted in commits {
            if succeeded(source::fetch(store, repos, wanted))? {
                continue;
            }
            are_all_fetched = false;
            // If the repository cannot be cloned, its other commits would fail in the same way.
            if uses_mirrors && !store.mirror(repo).exists() {
                break;
            }
        }
    }
    Ok(are_all_fetched)
}

/// Returns a line for each kind of thing that would be downloaded.
fn forecast(store: &Store, repos: &Repos, missing: &Missing, commits: &Commits) -> String {
    let size = show_size(missing.packages.iter().map(|package| package.size).sum());
    let mut text = format!("to download: {} ({size})\n", counted(missing.packages.len(), "package"));
    if !missing.images.is_empty() {
        // The sizes are in the manifests, but each request for one counts against Docker Hub's rate limit.
        text += &format!("to download: {} images (size unknown)\n", missing.images.len());
    }
    if !missing.unbuilt.is_empty() {
        let count = missing.unbuilt.len();
        text += &format!("to build: {count} root filesystems whose steps may download (size unknown)\n");
    }
    if !missing.downloads.is_empty() {
        text += "to download: the files that recipes and parsers need (size unknown)\n";
    }
    for (repo, commits) in commits {
        if commits.iter().any(|wanted| repos.lacks(store, repo, wanted.commit)) {
            text += &format!("to download: {repo} with its submodules (git gives no size beforehand)\n");
        }
    }
    text
}

/// Reports a failure, and returns whether there was none. Only an interruption is an error.
fn succeeded(result: Result<()>) -> Result<bool> {
    cancel::check()?;
    if let Err(error) = &result {
        notice::say(format!("error: {error:#}"));
    }
    Ok(result.is_ok())
}
