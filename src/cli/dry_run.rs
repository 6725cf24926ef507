//! `proofbox eval --dry-run`: how each instance would be graded.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::benchmark::{Benchmark, name_obstacles};
use super::eval_arguments::{Arguments, wanted};
use super::{SOME_NOT_DONE, print};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::one_line;
use crate::dataset::Candidate;
use crate::grade::{Plan, Steps, Task};
use crate::report::aligned;
use crate::store::Store;

pub fn main(store: &Store, arguments: &Arguments) -> Result<u8> {
    let benchmark = Benchmark::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = benchmark.tasks()?;
    let has_patches = arguments.gold || arguments.check || !arguments.predictions.is_empty();
    let mut candidates = if has_patches {
        arguments.candidates(store, &benchmark)?.candidates
    } else {
        Vec::new()
    };
    arguments.narrow(&tasks, &mut candidates);
    let chosen = if has_patches {
        wanted(&candidates)
    } else {
        (0..tasks.len()).collect()
    };
    let chosen_tasks: Vec<&Task> = chosen.iter().map(|&instance| &tasks[instance]).collect();
    name_obstacles(&chosen_tasks)?;
    let lacks_sources = benchmark.check_sources(store, &chosen_tasks).err();
    lacks_sources
        .iter()
        .for_each(|error| notice::say(format!("a run would stop here: {error:#}")));
    let mut work: BTreeMap<usize, Vec<&Candidate>> = chosen.into_iter().map(|at| (at, Vec::new())).collect();
    candidates
        .iter()
        .for_each(|candidate| work.entry(candidate.instance).or_default().push(candidate));
    let planned = work.keys().filter(|&&instance| tasks[instance].plan.is_ok()).count();
    if arguments.json {
        work.iter()
            .try_for_each(|(&at, candidates)| print(&format!("{}\n", as_json(&tasks[at], candidates))))?;
    } else {
        let heading = [
            "instance", "dialect", "patches", "commands", "compiler", "parser", "rootfs",
        ]
        .map(String::from);
        let rows = work
            .iter()
            .map(|(&at, candidates)| as_row(&tasks[at], candidates.len()));
        let table = aligned(&[heading.to_vec()].into_iter().chain(rows).collect::<Vec<_>>());
        print(&format!(
            "{table}\n{planned} of {} instances can be graded\n",
            work.len()
        ))?;
    }
    Ok(if planned < work.len() || lacks_sources.is_some() {
        SOME_NOT_DONE
    } else {
        0
    })
}

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn as_row(task: &Task, candidates: usize) -> Vec<String> {
    let plan = task
        .plan
        .as_ref()
        .map_or(["none".into(), String::new(), String::new(), String::new()], |plan| {
            let commands = match (&plan.steps, &plan.recipe_origin) {
                _ if plan.carries_scripts() => "its image's scripts".to_owned(),
                (Steps::Commands { .. }, Some(origin)) => origin.clone(),
                _ if task.instance.eval_script.is_none() => "SWE-bench 4's".to_owned(),
                _ => "its eval_script".to_owned(),
            };
            [
                commands,
                compiler(plan),
                crate::recipe::parser_name(&plan.parser),
                plan.rootfs.name.clone(),
            ]
        });
    let cells = [
        task.instance.id.clone(),
        word(task.instance.dialect),
        candidates.to_string(),
    ]
    .into_iter()
    .chain(plan);
    cells.map(|cell| one_line(&cell, 120)).collect()
}

fn compiler(plan: &Plan) -> String {
    let used = plan.compiler.used.as_deref().unwrap_or(if plan.is_on_an_image() {
        "its image's"
    } else {
        "unknown"
    });
    match plan.compiler.benchmark.as_deref().filter(|theirs| *theirs != used) {
        Some(theirs) => format!("{used} for {theirs}"),
        None => used.to_owned(),
    }
}

fn as_json(task: &Task, candidates: &[&Candidate]) -> Value {
    let instance = task.instance;
    let candidate =
        |it: &&Candidate| json!({"index": it.index, "model_name_or_path": it.model, "patch": it.patch.digest()});
    let plan = task.plan.as_ref().ok().map(|plan| {
        json!({
            "recipe": plan.recipe_origin,
            "rootfs": plan.rootfs.name,
            "image": plan.rootfs.image().filter(|_| plan.is_on_an_image()),
            "compiler": plan.compiler,
            "directory": plan.directory,
            "script": plan.as_script(),
            "parser": plan.parser,
            "limits": plan.limits,
        })
    });
    json!({
        "format": 1,
        "instance_id": instance.id,
        "dialect": instance.dialect,
        "repo": instance.repo,
        "base_commit": instance.base_commit,
        "version": instance.version,
        "test_patch": Digest::of(&instance.test_patch),
        "FAIL_TO_PASS": instance.expected.fail_to_pass,
        "PASS_TO_PASS": instance.expected.pass_to_pass,
        "candidates": candidates.iter().map(candidate).collect::<Vec<_>>(),
        "plan": plan,
        "obstacle": task.plan.as_ref().err(),
    })
}
