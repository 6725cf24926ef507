//! `proofbox eval --dry-run`: prints how each instance would be graded.

use anyhow::Result;
use serde_json::{Value, json};

use super::eval_arguments::Arguments;
use super::exit_status::success_if;
use super::stdout::print;
use super::workload::{Workload, report_ungradable};
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::base::{cancel, notice};
use crate::dataset::Candidate;
use crate::environment::Steps;
use crate::grade::{Plan, Task};
use crate::report::aligned;
use crate::store::Store;

const FORMAT: u32 = 1;
const HEADINGS: [&str; 7] = [
    "instance", "dialect", "patches", "commands", "compiler", "parser", "rootfs",
];
const WIDEST_CELL: usize = 120;

/// An instance that a run would grade, with its candidates.
struct Entry<'a> {
    task: &'a Task<'a>,
    candidates: Vec<Candidate>,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let workload = Workload::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = workload.tasks()?;
    let entries = entries(store, arguments, &workload, &tasks)?;
    let chosen: Vec<&Task> = entries.iter().map(|entry| entry.task).collect();
    report_ungradable(&chosen)?;
    let sources = workload.check_sources(store, &chosen);
    // An interruption makes that check fail too, and says nothing about the sources.
    cancel::check()?;
    if let Err(error) = &sources {
        notice::say(format!("a run would stop here: {error:#}"));
    }

    let planned = chosen.iter().filter(|task| task.gradable_plan().is_ok()).count();
    if arguments.json {
        for entry in &entries {
            cancel::check()?;
            print(&format!("{}\n", as_json(entry)))?;
        }
    } else {
        let mut rows = vec![HEADINGS.map(String::from).to_vec()];
        rows.extend(entries.iter().map(as_row));
        let table = aligned(&rows);
        print(&format!(
            "{table}\n{planned} of {} instances can be graded\n",
            entries.len()
        ))?;
    }
    Ok(success_if(planned == entries.len() && sources.is_ok()))
}

/// Returns the instances that have a candidate, in the dataset's order. If no patches are given, returns them all.
fn entries<'a>(
    store: &Store,
    arguments: &Arguments,
    workload: &Workload,
    tasks: &'a [Task<'a>],
) -> Result<Vec<Entry<'a>>> {
    let empty_entry = |task| Entry {
        task,
        candidates: Vec::new(),
    };
    let mut entries: Vec<Entry> = tasks.iter().map(empty_entry).collect();
    let has_patches = arguments.gold || arguments.check || !arguments.predictions.is_empty();
    if has_patches {
        let mut candidates = arguments.candidates(store, workload)?.candidates;
        arguments.retain_own_shard(tasks, &mut candidates);
        for candidate in candidates {
            entries[candidate.instance].candidates.push(candidate);
        }
        entries.retain(|entry| !entry.candidates.is_empty());
    }
    Ok(entries)
}

fn as_row(Entry { task, candidates }: &Entry) -> Vec<String> {
    let instance = task.instance;
    let dialect = instance.dialect.name().to_owned();
    let mut cells = vec![instance.id.clone(), dialect, candidates.len().to_string()];
    match &task.plan {
        Ok(plan) => cells.extend([
            describe_commands(plan),
            describe_compiler(plan),
            plan.procedure.parser.name().to_owned(),
            plan.rootfs.name.clone(),
        ]),
        Err(_) => cells.push("none".into()),
    }
    cells.resize(HEADINGS.len(), String::new());
    cells.iter().map(|cell| one_line(cell, WIDEST_CELL)).collect()
}

/// Says where the build and test commands come from.
fn describe_commands(plan: &Plan) -> String {
    if let Some(origin) = plan.environment.origin_of_commands() {
        return origin.to_owned();
    }
    match (&plan.procedure.steps, &plan.recipe_origin) {
        (Steps::Commands { .. }, Some(origin)) => origin.clone(),
        _ if plan.instance.own_commands.is_some() => "its row's".to_owned(),
        _ if plan.instance.eval_script.is_none() => "its benchmark's".to_owned(),
        _ => "its eval_script".to_owned(),
    }
}

/// Names the compiler, and the benchmark's own if that is another.
fn describe_compiler(plan: &Plan) -> String {
    let used = match &plan.compiler.used {
        Some(used) => used,
        None if plan.own_image().is_some() => "its image's",
        None => "unknown",
    };
    match &plan.compiler.benchmark {
        Some(theirs) if theirs != used => format!("{used} for {theirs}"),
        _ => used.to_owned(),
    }
}

fn as_json(Entry { task, candidates }: &Entry) -> Value {
    let instance = task.instance;
    json!({
        "format": FORMAT,
        "instance_id": instance.id,
        "dialect": instance.dialect,
        "repo": instance.repo,
        "base_commit": instance.base_commit,
        "version": instance.version,
        "test_patch": Digest::of(&instance.test_patch),
        "FAIL_TO_PASS": instance.expected.fail_to_pass,
        "PASS_TO_PASS": instance.expected.pass_to_pass,
        "candidates": candidates.iter().map(candidate_as_json).collect::<Vec<_>>(),
        "plan": task.plan.as_ref().ok().map(plan_as_json),
        "obstacle": task.gradable_plan().err(),
    })
}

fn candidate_as_json(candidate: &Candidate) -> Value {
    json!({
        "index": candidate.index,
        "model_name_or_path": candidate.model,
        "patch": candidate.patch.digest(),
    })
}

fn plan_as_json(plan: &Plan) -> Value {
    json!({
        "recipe": plan.recipe_origin,
        "rootfs": plan.rootfs.name,
        "image": plan.own_image().and_then(|rootfs| rootfs.image()),
        "compiler": plan.compiler,
        "directory": plan.procedure.directory,
        "script": plan.procedure.as_script(),
        "parser": plan.procedure.parser,
        "limits": plan.limits,
    })
}
