//! `proofbox workspace export`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::flags::only_plan;
use crate::base::cleanup;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::grade::{Grader, Plan};
use crate::rootfs::Builder;
use crate::source::Repos;
use crate::store::{Store, again_if_vanished};
use crate::workspace::transfer::{self, Links};
use crate::workspace::{Workspace, WorkspaceSpec};
use crate::{source, tree};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the checkout into this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    #[command(flatten)]
    dataset: DatasetFlags,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let shown = arguments.tree.display();
    let target = std::path::absolute(&arguments.tree)?;
    let is_empty_folder = std::fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none());
    if target.exists() && !is_empty_folder {
        return Err(bad_input!("--tree {shown}: is not an empty folder; name a new one"));
    }
    let workload = Workload::load(store, &arguments.dataset, &GradingFlags::default())?;
    let tasks = workload.tasks()?;
    let plan = only_plan(store, &workload, &tasks)?;

    // The copy is made beside the target and renamed, so that it is never seen half-written.
    let target = target.canonicalize().unwrap_or(target);
    let parent = target.parent().unwrap_or(&target);
    fs_err::create_dir_all(parent)?;
    let _cleanup = cleanup::Pending::begin();
    let staging = tempfile::tempdir_in(parent)?;
    let copy = staging.path().join("tree");
    match plan.sources() {
        Some(sources) => copy_from_sources(store, &workload.repos, sources, &copy)?,
        None => copy_from_image(store, &workload.repos, plan, &copy)?,
    }
    fs_err::rename(copy, &target)?;
    notice::say(format!(
        "{} is in {shown}; to grade its changes, give the same arguments to `proofbox workspace grade`",
        plan.instance.id
    ));
    Ok(0)
}

/// Copies the checkout without its `.git`, whose hooks an editor would run on the host.
fn copy_from_image(store: &Store, repos: &Repos, plan: &Plan, copy: &Path) -> Result<()> {
    let builder = Builder::new(store, Default::default());
    let grader = Grader::new(&builder, repos, Default::default());
    let spec = WorkspaceSpec::new(&grader, plan, builder.options, None)?;
    let workspace = Workspace::open(store, &spec)?;
    transfer::copy_out(&workspace, &spec.info.directory, copy, plan.limits.disk, Links::All)?;
    Ok(())
}

/// Copies the stored sources. No sandbox has touched those, so their `.git` is safe on the host.
fn copy_from_sources(store: &Store, repos: &Repos, sources: source::Wanted, copy: &Path) -> Result<()> {
    let layer = again_if_vanished(|| store.unpacked(source::layer(store, repos, sources)?))?;
    tree::copy_layer(&layer.join(sources.directory.strip_prefix("/")?), copy, None, &[])?;
    if let Some(pack) = source::earlier_files(store, repos, sources)? {
        source::Git { dir: copy.join(".git") }.output(&["index-pack", "--stdin"], &pack)?;
    }
    Ok(())
}
