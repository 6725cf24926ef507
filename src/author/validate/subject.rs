//! One row that is being validated.

use anyhow::Result;
use serde_json::json;

use super::observations::Lists;
use super::script;
use crate::author::columns;
use crate::base::notice;
use crate::benchmark::{Adjustment, Dialect, Draft, Expected, Instance, ROW_FORMAT};
use crate::dataset::{Columns, Patch, diff};
use crate::grade::{Choices, Plan, Task};
use crate::recipe::Recipe;
use crate::rootfs;
use crate::source::{CommitFiles, Repos};
use crate::store::Store;

/// A plan, or the reason why there is none.
type MaybePlan<'a> = Result<Plan<'a>, String>;

/// A row as two instances with open lists of tests: one without its test patch, and one with it.
pub struct Subject {
    at_base: Instance,
    with_tests: Instance,
    columns: Columns,
}

impl Subject {
    /// Prepares `draft` to be validated and written in `dialect`. `by_case` says whether its lists will name cases too,
    /// and without it the recipe does.
    pub fn new(draft: Draft, dialect: Dialect, by_case: Option<bool>, choices: &mut Choices) -> Result<Self> {
        let carried = draft.recipe()?;
        let Draft {
            mut instance, columns, ..
        } = draft;
        // Validating again is how a row gets another recipe, so here the user's goes before the one that it carries.
        if let Some(carried) = carried
            && !choices.recipe_for(&instance).is_some_and(Recipe::is_the_users)
        {
            let recipe = Recipe::from_carried(&carried, &instance.place, &choices.recipes)?;
            let recipe = recipe.adjusted(Adjustment::default());
            choices.recipes_of_rows.insert(instance.id.clone(), recipe.into());
        }
        // The shipped recipes choose such a benchmark's variants by pull request, and a version would mislead them.
        let has_users_recipe = choices
            .recipe_for(&instance)
            .is_some_and(|recipe| recipe.is_the_users());
        if dialect.rules().rows_go_by_pull_request && instance.dialect != dialect && !has_users_recipe {
            instance.version.clear();
        }
        instance.dialect = dialect;
        let mut lists_cases = false;
        if let Some(recipe) = choices.recipe_for(&instance) {
            recipe.check_usable(&instance, choices.environment.rootfs.is_some())?;
            lists_cases = recipe.settings_for(&instance).cases.is_some_and(|cases| cases.listed);
        }
        instance.expected = Expected {
            is_open: true,
            is_by_case: by_case.unwrap_or(lists_cases),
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
        subject.write_scripts(choices)?;
        Ok(subject)
    }

    /// Has the row built with `adjustment` to its recipe from now on.
    pub(super) fn adjust(&mut self, adjustment: Adjustment, choices: &mut Choices) -> Result<()> {
        if let Some(recipe) = choices.recipe_for(&self.with_tests) {
            let recipe = recipe.adjusted(adjustment);
            choices.recipes_of_rows.insert(self.id().to_owned(), recipe.into());
        }
        self.write_scripts(choices)
    }

    /// Has the row judged by `lists` from now on, as `eval` will judge it.
    pub(super) fn close_lists(&mut self, lists: &Lists) {
        let expected = &mut self.with_tests.expected;
        expected.fail_to_pass = lists.fail_to_pass.clone();
        expected.pass_to_pass = lists.pass_to_pass.clone();
        expected.is_open = false;
    }

    pub(super) fn test_patch(&self) -> &str {
        &self.with_tests.test_patch
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    pub(super) fn rootfs_of_recipe(&self, choices: &Choices) -> Option<String> {
        let settings = choices.recipe_for(&self.with_tests)?.settings_for(&self.with_tests);
        Some(settings.rootfs.unwrap_or(rootfs::DEFAULT.into()))
    }

    /// Returns the files of the base commit, unless there is no clone to read them from, as with a bundle.
    pub(super) fn base_files(&self, store: &Store, repos: &Repos) -> Option<CommitFiles> {
        let Instance { repo, base_commit, .. } = &self.with_tests;
        let files = CommitFiles::open(store, repos, repo, base_commit);
        if files.is_err() {
            notice::say_once(
                "without their clones, rows get no workarounds for probes, and an interface only for new files",
            );
        }
        files.ok()
    }

    /// Returns the task without the test patch, and then the task with it.
    pub fn tasks(&self, choices: &Choices) -> Result<[Task<'_>; 2]> {
        let [at_base, with_tests] = self.plans(choices)?;
        Ok([
            Task::new(&self.at_base, at_base),
            Task::new(&self.with_tests, with_tests),
        ])
    }

    pub fn id(&self) -> &str {
        &self.with_tests.id
    }

    pub fn fix(&self) -> Patch {
        self.with_tests.gold_patch.clone().unwrap_or(Patch::new(None))
    }

    /// Turns the recipe into the instances' own scripts, so that what is validated is the script that the row carries.
    fn write_scripts(&mut self, choices: &Choices) -> Result<()> {
        if !self.with_tests.rules().rows_hold_scripts {
            return Ok(());
        }
        for instance in [&mut self.at_base, &mut self.with_tests] {
            instance.eval_script = None;
            instance.log_parser = None;
        }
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

    /// Returns the row with its new lists and the columns `added`, in the columns of its dialect.
    pub(super) fn validated_row(&self, lists: &Lists, added: Columns) -> Columns {
        let instance = &self.with_tests;
        let mut row = self.columns.clone();
        row.extend(columns(json!({
            "version": instance.version,
            "pull_number": instance.pull_number,
            "FAIL_TO_PASS": lists.fail_to_pass,
            "PASS_TO_PASS": lists.pass_to_pass,
            "FAIL_TO_FAIL": lists.fail_to_fail,
            "test_unit": if instance.expected.is_by_case { "case" } else { "test" },
            "proofbox_format": ROW_FORMAT,
        })));
        row.extend(added);
        instance.benchmark().write_row(instance, &lists.stages, &mut row);
        row
    }
}
