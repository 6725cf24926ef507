//! `proofbox workspace export` and `grade`: a checkout on the host, for an editor.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::flags::{Outputs, only_plan};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::cli::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use crate::grade::Grader;
use crate::rootfs::Builder;
use crate::sandbox::{Access, Mount};
use crate::store::{Store, again_if_vanished};
use crate::workspace::{self, Blueprint, Workspace, transfer};
use crate::{source, tree};

const INSIDE: &str = "/.proofbox/tree";

#[derive(clap::Args)]
pub struct Export {
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    #[command(flatten)]
    dataset: DatasetFlags,
}

#[derive(clap::Args)]
pub struct Grade {
    /// The folder that was exported
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    #[command(flatten)]
    dataset: DatasetFlags,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    grading: GradingFlags,
}

/// An editor runs git in there, so `.git` comes from the sources, which no sandbox has touched, or not at all.
pub fn export(store: &Store, Export { tree: target, dataset }: Export) -> Result<()> {
    if target.exists() && !std::fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(bad_input!(
            "--tree {}: is not an empty folder; name a new one",
            target.display()
        ));
    }
    let benchmark = Benchmark::load(store, &dataset, &GradingFlags::default())?;
    let tasks = benchmark.tasks()?;
    let plan = only_plan(store, &benchmark, &tasks)?;
    let parent = std::path::absolute(&target)?
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default();
    fs_err::create_dir_all(&parent)?;
    let staged = tempfile::tempdir_in(parent)?;
    let copy = staged.path().join("tree");
    if plan.is_on_an_image() {
        let builder = Builder::new(store, Default::default(), false);
        let grader = Grader::new(&builder, &benchmark.repos, Default::default());
        let workspace = Workspace::open(store, &Blueprint::new(&grader, plan, builder.options, None)?)?;
        transfer::copy_out(
            &workspace,
            &plan.directory,
            &copy,
            plan.limits.disk,
            transfer::Links::All,
        )?;
    } else {
        let layer = again_if_vanished(|| store.unpacked(source::layer(store, &benchmark.repos, plan.sources())?))?;
        tree::copy_layer(&layer.join(plan.directory.strip_prefix("/")?), &copy, None, &[])?;
        if let Some(pack) = source::earlier_files(store, &benchmark.repos, plan.sources())? {
            source::Git { dir: copy.join(".git") }.output(&["index-pack", "--stdin"], &pack)?;
        }
    }
    fs_err::rename(copy, std::path::absolute(&target)?)?;
    notice::say(format!(
        "{} is in {}; `proofbox workspace grade` grades its changes",
        plan.instance.id,
        target.display()
    ));
    Ok(())
}

pub fn grade(
    store: &Store,
    Grade {
        tree,
        dataset,
        outputs,
        grading,
    }: Grade,
) -> Result<u8> {
    let source = tree.canonicalize().ok().filter(|folder| folder.is_dir());
    let source = source.ok_or_else(|| bad_input!("--tree {}: no such folder", tree.display()))?;
    let benchmark = Benchmark::load(store, &dataset, &grading)?;
    let tasks = benchmark.tasks()?;
    let plan = only_plan(store, &benchmark, &tasks)?;
    let builder = grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &benchmark.repos, grading.manner());
    let mut blueprint = Blueprint::new(&grader, plan, builder.options, None)?;
    // Our own output may lie inside, as when the tree is the current directory.
    let ours = [
        outputs.out.join(crate::report::Layout::RUNS),
        store.root().to_owned(),
        store.scratch_root()?.to_owned(),
    ];
    let except = ours
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| path.starts_with(&source));
    let access = Access::CopyOnWrite {
        except: except.collect(),
    };
    blueprint.mounts.push(Mount {
        source: source.clone(),
        target: INSIDE.into(),
        access,
    });
    let patch = workspace::patch(&Workspace::open(store, &blueprint)?, Some(Path::new(INSIDE)))?;
    let predictions = store.work_directory()?.join("predictions.jsonl");
    fs_err::write(
        &predictions,
        outputs.prediction(&plan.instance.id, &source, &patch, None),
    )?;
    outputs.grade(store, dataset, grading, &predictions)
}
