//! Writing the rows that are kept, and saying what became of each.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::interface;
use super::observations::Lists;
use super::output::Output;
use super::rejection::Ground;
use super::row_state::RowState;
use super::subject::Subject;
use crate::author::columns;
use crate::base::notice;
use crate::benchmark::CarriedRecipe;
use crate::grade::{Choices, Plan};
use crate::rootfs::Builder;
use crate::source::Repos;

const FORMAT: u32 = 1;

/// What became of one row.
#[derive(Serialize)]
pub struct Finding<'a> {
    format: u32,
    pub instance_id: &'a str,
    pub kept: bool,
    pub ground: Option<Ground>,
    pub reason: String,
    #[serde(rename = "FAIL_TO_PASS")]
    fail_to_pass: Vec<String>,
    flaky_tests: Vec<String>,
    toolchain: Option<String>,
    forgeable: Option<bool>,
}

pub struct Concluder<'a> {
    builder: &'a Builder<'a>,
    repos: &'a Repos,
    choices: &'a Choices,
    /// The text of each lock so far, by its recipe's origin and its root filesystem's name.
    locks: HashMap<(String, String), String>,
}

impl<'a> Concluder<'a> {
    pub fn new(builder: &'a Builder<'a>, repos: &'a Repos, choices: &'a Choices) -> Self {
        Self {
            builder,
            repos,
            choices,
            locks: HashMap::new(),
        }
    }

    /// Writes the row to `output` if it is kept, and returns what became of it.
    pub fn conclude<'s>(&mut self, subject: &'s Subject, state: &RowState, output: &mut Output) -> Result<Finding<'s>> {
        let mut finding = Finding {
            format: FORMAT,
            instance_id: subject.id(),
            kept: false,
            ground: None,
            reason: String::new(),
            fail_to_pass: Vec::new(),
            flaky_tests: state.observations.flaky_tests(),
            toolchain: state.search.toolchain().name(),
            forgeable: state.is_forgeable,
        };
        let lists = match state.observations.lists(subject.test_patch()) {
            Ok(lists) => lists,
            Err(rejection) => {
                finding.ground = Some(rejection.ground);
                finding.reason = rejection.reason + &state.search.remark();
                return Ok(finding);
            }
        };
        let [_, task] = subject.tasks(self.choices)?;
        let plan = task.plan.expect("a row without a plan is rejected at the start");
        let mut added = columns(json!({
            "flaky_tests": finding.flaky_tests,
            "toolchain": finding.toolchain.as_deref().unwrap_or_default(),
            "forgeable": finding.forgeable,
            CarriedRecipe::COLUMN: self.carried_recipe(&plan)?,
        }));
        let interface = self.interface(subject, state)?;
        finding.reason = describe_kept_row(&finding, state, &lists, !interface.is_empty());
        // A published row may come with a description of its own.
        if !interface.is_empty() || !subject.has_column("interface") {
            added.insert("interface".into(), interface.into());
        }
        output.add(subject.validated_row(&lists, added), &plan)?;
        finding.kept = true;
        finding.fail_to_pass = lists.fail_to_pass;
        Ok(finding)
    }

    fn carried_recipe(&mut self, plan: &Plan) -> Result<Option<CarriedRecipe>> {
        let Some(recipe) = self.choices.recipe_for(plan.instance) else {
            return Ok(None);
        };
        let key = (recipe.origin.clone(), plan.rootfs.name.clone());
        if !self.locks.contains_key(&key) {
            let lock = self.builder.freeze(&plan.rootfs)?.lock_of_additions()?;
            self.locks.insert(key.clone(), lock);
            if let Some(need) = recipe.need_of_others(plan.instance) {
                notice::say(format!(
                    "whoever grades these rows will be told that {} {need}",
                    recipe.origin
                ));
            }
        }
        Ok(Some(recipe.to_carried(self.locks[&key].clone())))
    }

    fn interface(&self, subject: &Subject, state: &RowState) -> Result<String> {
        let files = subject.base_files(self.builder.store, self.repos);
        Ok(interface::of(
            &subject.fix().text()?,
            subject.test_patch(),
            state.observations.tests_need_the_fix_to_build(),
            |path| files.as_ref()?.read(path),
        ))
    }
}

fn describe_kept_row(finding: &Finding, state: &RowState, lists: &Lists, has_interface: bool) -> String {
    let counts = [
        (lists.fail_to_pass.len(), "FAIL_TO_PASS"),
        (lists.pass_to_pass.len(), "PASS_TO_PASS"),
        (lists.fail_to_fail.len(), "FAIL_TO_FAIL"),
        (finding.flaky_tests.len(), "flaky"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, list)| format!("{count} {list}"));
    let mut description = Vec::from_iter(counts).join(", ");
    if finding.forgeable == Some(true) {
        description += "; forgeable: exit(0) resolves it";
    }
    if let Some(toolchain) = &finding.toolchain {
        description += &format!("; built with {toolchain}");
    }
    if has_interface {
        description += "; has an interface";
    }
    if state.observations.tests_need_the_fix_to_build() {
        description += "; the tests do not build without the fix";
    }
    description
}
