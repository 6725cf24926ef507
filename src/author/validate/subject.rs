//! One row that is being validated.

use anyhow::Result;
use serde_json::json;

use super::observations::Lists;
use super::script;
use crate::author::columns;
use crate::benchmark::{Dialect, Draft, Expected, Instance, ROW_FORMAT};
use crate::dataset::{Columns, Patch, diff};
use crate::grade::{Choices, Plan, Task};

/// A plan, or the reason why there is none.
type MaybePlan<'a> = Result<Plan<'a>, String>;

/// A row as two instances with open lists of tests: one without its test patch, and one with it.
pub struct Subject {
    at_base: Instance,
    with_tests: Instance,
    columns: Columns,
}

impl Subject {
    /// Prepares `draft` to be validated and written in `dialect`. With `by_case`, its lists will name cases too.
    pub fn new(draft: Draft, dialect: Dialect, by_case: bool, choices: &Choices) -> Result<Self> {
        let Draft { mut instance, columns } = draft;
        // The shipped recipes choose such a benchmark's variants by pull request, and a version would mislead them.
        let has_users_recipe = choices
            .recipe_for(&instance)
            .is_some_and(|recipe| recipe.is_the_users());
        if dialect.rules().rows_go_by_pull_request && instance.dialect != dialect && !has_users_recipe {
            instance.version.clear();
        }
        instance.dialect = dialect;
        instance.expected = Expected {
            is_open: true,
            is_by_case: by_case,
            ..Expected::default()
        };
        let mut subject = Self {
            at_base: Instance {
                test_patch: String::new(),
                ..instance.clone()
            },
            with_tests: instance,
            columns,
        };
        if dialect.rules().rows_hold_scripts {
            subject.write_scripts(choices)?;
        }
        Ok(subject)
    }

    pub fn id(&self) -> &str {
        &self.with_tests.id
    }

    pub fn fix(&self) -> Patch {
        self.with_tests.gold_patch.clone().unwrap_or(Patch::new(None))
    }

    /// Turns the recipe into the instances' own scripts, so that what is validated is the script that the row carries.
    fn write_scripts(&mut self, choices: &Choices) -> Result<()> {
        let script_and_parser = |plan: Plan| (script::eval_script(&plan), script::log_parser(&plan));
        let written = self.plans(choices)?.map(|plan| plan.ok().map(script_and_parser));
        for (instance, written) in [&mut self.at_base, &mut self.with_tests].into_iter().zip(written) {
            (instance.eval_script, instance.log_parser) = written.unzip();
        }
        Ok(())
    }

    /// Returns the plan without the test patch, and then the plan with it.
    fn plans(&self, choices: &Choices) -> Result<[MaybePlan<'_>; 2]> {
        let mut at_base = Plan::new(&self.at_base, choices)?;
        // A recipe may choose tests by the test patch's files, so the base gets those of them that it already has.
        if let Ok(plan) = &mut at_base {
            plan.procedure.test_files = diff::old_files(&self.with_tests.test_patch).into_iter().collect();
        }
        let plans = [at_base, Plan::new(&self.with_tests, choices)?];
        Ok(match self.obstacle(&plans) {
            Some(reason) => [Err(reason.to_owned()), Err(reason.to_owned())],
            None => plans,
        })
    }

    /// Returns the reason why the row cannot be validated, if there is one.
    fn obstacle(&self, plans: &[MaybePlan]) -> Option<&'static str> {
        let instance = &self.with_tests;
        if plans.iter().flatten().any(|plan| plan.own_image().is_some()) {
            // An image's scripts always apply the test patch, so they cannot show what passes at the base.
            Some("it would run on its image, which validate cannot use; give a --recipe, and no --images")
        } else if instance.fix().is_none() {
            Some("it has no fix in `patch`")
        } else if instance.rules().rows_go_by_pull_request && instance.pull_number.is_none() {
            Some("it has no pull request's number, which this dialect names rows by")
        } else {
            None
        }
    }

    /// Returns the row with its new lists, in the columns of its dialect.
    pub(super) fn validated_row(&self, lists: &Lists, flaky_tests: &[String]) -> Columns {
        let instance = &self.with_tests;
        let mut row = self.columns.clone();
        row.extend(columns(json!({
            "version": instance.version,
            "pull_number": instance.pull_number,
            "FAIL_TO_PASS": lists.fail_to_pass,
            "PASS_TO_PASS": lists.pass_to_pass,
            "FAIL_TO_FAIL": lists.fail_to_fail,
            "flaky_tests": flaky_tests,
            "test_unit": if instance.expected.is_by_case { "case" } else { "test" },
            "proofbox_format": ROW_FORMAT,
        })));
        instance.benchmark().write_row(instance, &lists.stages, &mut row);
        row
    }
}

/// Returns two tasks for each subject: the first without its test patch, and the second with it.
pub fn tasks<'a>(subjects: &'a [Subject], choices: &Choices) -> Result<Vec<Task<'a>>> {
    let mut tasks = Vec::new();
    for subject in subjects {
        let [at_base, with_tests] = subject.plans(choices)?;
        tasks.push(Task::new(&subject.at_base, at_base));
        tasks.push(Task::new(&subject.with_tests, with_tests));
    }
    Ok(tasks)
}

/// Returns the position, among the [`tasks`], of the task for the subject at position `subject`.
pub fn task_index(subject: usize, has_test_patch: bool) -> usize {
    2 * subject + usize::from(has_test_patch)
}
