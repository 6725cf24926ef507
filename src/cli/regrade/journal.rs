//! Regrades a run of proofbox's own, from its journal.

use std::collections::HashMap;

use anyhow::Result;

use super::flags::Flags;
use crate::base::notice;
use crate::batch::Merged;
use crate::cli::report::{Context, SourceFlags};
use crate::cli::workload::{DatasetFlags, require_plan};
use crate::grade::{CandidateResult, Task};
use crate::harness::Harness;
use crate::report::analysis::Origin;
use crate::report::{LogPolicy, SavedLogs};
use crate::store::Store;
use crate::verdict::regrade;

/// Decides each result of `merged` again, rewrites its reports and hands it to `count`.
///
/// Returns the run's `context`, as the flags have changed it.
pub fn from_journal(
    store: &Store,
    flags: &Flags,
    source: &SourceFlags,
    merged: &Merged,
    mut context: Context,
    mut count: impl FnMut(&CandidateResult, Origin) -> Result<()>,
) -> Result<Context> {
    let dataset = flags.dataset(source.dataset(&context.dataset))?;
    let workload = flags.load(store, &dataset, context.is_strict)?;
    context.dataset = DatasetFlags {
        repos: context.dataset.repos,
        ..dataset
    };
    context.is_strict = flags.is_strict(context.is_strict);
    context.roster.set_instances(&workload.dataset.instances);
    let tasks = workload.tasks()?;
    let tasks_by_id: HashMap<&str, &Task> = tasks.iter().map(|task| (task.instance.id.as_str(), task)).collect();

    let builder = flags.builder(store);
    let harness = Harness::new(&builder, true);
    let mut logs = SavedLogs::default();
    let mut without_log = 0;
    merged.read(|directory, writer, mut result| {
        let Some(task) = tasks_by_id.get(result.instance_id.as_str()) else {
            return Ok(());
        };
        if result.verdict.test_step.is_some() {
            match logs.read(directory, writer, &result, "test_output.txt")? {
                Some(log) => {
                    let plan = require_plan(task)?;
                    let output = regrade::own_test_output(&result.verdict, &log).unwrap_or_default();
                    let answer = harness.parse(&plan.procedure.parser, output)?;
                    result.verdict = regrade::from_own_log(plan.judge(), plan.is_strict, result.verdict, &log, answer);
                }
                None => without_log += 1,
            }
        }
        if context.layout.logs == LogPolicy::Files
            && let Some(folder) = SavedLogs::folder(directory, &result)
        {
            context
                .layout
                .write_reports(&context.roster, &folder, task.instance, &result)?;
        }
        count(&result, Origin::journal(directory, writer))
    })?;
    if without_log > 0 {
        notice::say(format!(
            "{without_log} results keep their verdicts, since their logs were not kept"
        ));
    }
    Ok(context)
}
