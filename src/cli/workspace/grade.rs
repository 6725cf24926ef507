//! `proofbox workspace grade`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::flags::only_plan;
use super::outputs::{OutputFlags, prediction_line};
use crate::base::error::bad_input;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::grade::Grader;
use crate::report::Layout;
use crate::sandbox::{Access, Mount};
use crate::store::Store;
use crate::workspace::{self, Workspace, WorkspaceSpec};

/// Where the workspace that reads the changes sees the user's folder.
const TREE_INSIDE: &str = "/.proofbox/tree";

#[derive(clap::Args)]
pub struct Arguments {
    /// Grade the changes in this folder, which `workspace export` wrote
    #[arg(long, value_name = "DIR")]
    tree: PathBuf,
    #[command(flatten)]
    dataset: DatasetFlags,
    #[command(flatten)]
    outputs: OutputFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let Arguments {
        tree,
        dataset,
        outputs,
        grading,
    } = arguments;
    if !tree.is_dir() {
        return Err(bad_input!("--tree {}: no such folder", tree.display()));
    }
    let tree = fs_err::canonicalize(tree)?;
    let workload = Workload::load(store, &dataset, &grading)?;
    let tasks = workload.tasks()?;
    let plan = only_plan(store, &workload, &tasks)?;
    let builder = grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &workload.repos, grading.options());
    let mut spec = WorkspaceSpec::new(&grader, plan, builder.options, None)?;
    spec.mounts.push(mount_of(store, &tree, &outputs.out)?);
    let patch = workspace::patch(&Workspace::open(store, &spec)?, Some(Path::new(TREE_INSIDE)))?;

    let predictions = store.work_directory()?.join("predictions.jsonl");
    fs_err::write(
        &predictions,
        prediction_line(&plan.instance.id, &outputs.model_or(&tree), &patch),
    )?;
    outputs.grade(store, dataset, grading, &predictions)
}

/// Returns a mount of `tree` without our own folders, which may lie inside it when it is the current directory.
fn mount_of(store: &Store, tree: &Path, out: &Path) -> Result<Mount> {
    let logs = out.join(Layout::RUNS);
    let except = [&logs, store.root(), store.scratch_root()?]
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| path.starts_with(tree))
        .collect();
    Ok(Mount {
        source: tree.to_owned(),
        target: TREE_INSIDE.into(),
        access: Access::CopyOnWrite { except },
    })
}
