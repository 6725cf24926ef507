//! Deriving a row's lists of tests, by running them at its base, with its test patch, and with its fix too.

mod output;
mod rows;
mod script;
mod tally;

use anyhow::Result;
pub use output::Output;
use serde::Serialize;
use tally::Tally;
pub use tally::{Ground, Rejection};

use crate::benchmark::{Dialect, Draft, Expected, Instance};
use crate::dataset::{Candidate, Columns, Patch, diff};
use crate::grade::{Choices, Plan, Record, Task};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Base,
    Tests,
    Fix,
}

const PHASES: [(Phase, &str); 3] = [(Phase::Base, "base"), (Phase::Tests, "tests"), (Phase::Fix, "fix")];

/// A row on trial.
pub struct Subject {
    at_base: Instance,
    with_tests: Instance,
    columns: Columns,
}

impl Subject {
    pub fn new(Draft { instance, columns }: Draft, dialect: Dialect, by_case: bool, choices: &Choices) -> Result<Self> {
        let recipe = choices.recipe_for(&instance);
        // Where rows go by pull request, a version would mislead the shipped recipes.
        let keeps_version =
            !dialect.rules().rows_go_by_pull_request || recipe.is_some_and(|recipe| recipe.is_the_users());
        let version = if keeps_version || instance.dialect == dialect {
            instance.version
        } else {
            String::new()
        };
        let expected = Expected {
            is_open: true,
            is_by_case: by_case,
            ..Expected::default()
        };
        let with_tests = Instance {
            dialect,
            version,
            expected,
            ..instance
        };
        let at_base = Instance {
            test_patch: String::new(),
            ..with_tests.clone()
        };
        let mut subject = Self {
            at_base,
            with_tests,
            columns,
        };
        if dialect.rules().rows_hold_scripts {
            // The trial runs the very script that the row will carry.
            let written = |plan: Plan| (script::eval_script(&plan), script::log_parser(&plan));
            let [at_base, with_tests] = subject.plans(choices)?.map(|plan| plan.ok().map(written).unzip());
            (subject.at_base.eval_script, subject.at_base.log_parser) = at_base;
            (subject.with_tests.eval_script, subject.with_tests.log_parser) = with_tests;
        }
        Ok(subject)
    }

    /// A recipe may choose tests by the test patch's files, so the base is told of those that it has.
    fn plans(&self, choices: &Choices) -> Result<[Result<Plan<'_>, String>; 2]> {
        let mut plans = [
            Plan::new(&self.at_base, choices)?,
            Plan::new(&self.with_tests, choices)?,
        ];
        if let Ok(at_base) = &mut plans[0] {
            at_base.procedure.test_files = diff::old_files(&self.with_tests.test_patch).into_iter().collect();
        }
        if plans.iter().flatten().any(|plan| plan.own_image().is_some()) {
            // An image's scripts always apply the test patch, so they cannot show what passes at the base.
            let why = "it would run on its image, which validate cannot use; give a --recipe, and no --images";
            return Ok([Err(why.to_owned()), Err(why.to_owned())]);
        }
        Ok(plans.map(|plan| self.unfitness().map_or(plan, |why| Err(why.to_owned()))))
    }

    fn unfitness(&self) -> Option<&'static str> {
        let instance = &self.with_tests;
        if instance.fix().is_none() {
            return Some("it has no fix in `patch`");
        }
        let lacks_number = instance.rules().rows_go_by_pull_request && instance.pull_number.is_none();
        lacks_number.then_some("it has no pull request's number, which this dialect names rows by")
    }
}

/// Two for each subject.
pub fn tasks<'a>(subjects: &'a [Subject], choices: &Choices) -> Result<Vec<Task<'a>>> {
    let mut tasks = Vec::new();
    for subject in subjects {
        let [at_base, with_tests] = subject.plans(choices)?;
        tasks.extend([
            Task::new(&subject.at_base, at_base),
            Task::new(&subject.with_tests, with_tests),
        ]);
    }
    Ok(tasks)
}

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
}

/// Every run of every subject, and what those that are done have shown.
pub struct Trials<'a> {
    subjects: &'a [Subject],
    tasks: &'a [Task<'a>],
    repeats: usize,
    tallies: Vec<Tally>,
    is_done: Vec<bool>,
}

impl<'a> Trials<'a> {
    pub fn new(subjects: &'a [Subject], tasks: &'a [Task<'a>], repeats: usize) -> Self {
        let tally = |pair: &[Task]| match &pair[1].plan {
            Ok(_) => Tally::default(),
            Err(why) => Tally::rejected(Rejection::new(Ground::Unfit, why)),
        };
        let (tallies, is_done) = (
            tasks.chunks(2).map(tally).collect(),
            vec![false; subjects.len() * 3 * repeats],
        );
        Self {
            subjects,
            tasks,
            repeats,
            tallies,
            is_done,
        }
    }

    /// The runs as candidates, each of a model that is named like `fix.2`.
    pub fn runs(&self) -> Vec<Candidate> {
        let fixes: Vec<_> = self
            .subjects
            .iter()
            .map(|it| it.with_tests.gold_patch.clone().unwrap_or(Patch::new(None)))
            .collect();
        let run = |index| {
            let (subject, round, (phase, name)) = self.place(index);
            let patch = if phase == Phase::Fix {
                fixes[subject].clone()
            } else {
                Patch::new(None)
            };
            let instance = 2 * subject + usize::from(phase != Phase::Base);
            Candidate::new(index, instance, format!("{name}.{}", round + 1), patch)
        };
        (0..self.is_done.len()).map(run).collect()
    }

    /// Of the run at `index`: its subject, its round and its phase.
    fn place(&self, index: usize) -> (usize, usize, (Phase, &'static str)) {
        (index / 3 / self.repeats, index / 3 % self.repeats, PHASES[index % 3])
    }

    /// The first round, and once that is done, the others of the rows that it left a chance.
    pub fn pending<'c>(&self, runs: &'c [Candidate], is_first_round: bool) -> Vec<&'c Candidate> {
        let is_worthwhile: Vec<bool> = (self.tallies.iter().zip(self.tasks.chunks(2)))
            .map(|(tally, pair)| {
                if is_first_round {
                    pair[1].plan.is_ok()
                } else {
                    !tally.is_hopeless()
                }
            })
            .collect();
        let is_due = |run: &&Candidate| {
            let (subject, round, _) = self.place(run.index);
            !self.is_done[run.index] && (round == 0) == is_first_round && is_worthwhile[subject]
        };
        runs.iter().filter(is_due).collect()
    }

    pub fn add(&mut self, record: &Record) {
        let (subject, _, (phase, _)) = self.place(record.index);
        self.is_done[record.index] = true;
        self.tallies[subject].add(phase, &record.verdict);
    }

    /// Writes the rows that are kept.
    pub fn conclude(&self, output: &mut Output) -> Result<Vec<Finding<'a>>> {
        let mut findings = Vec::new();
        for ((subject, tally), pair) in self.subjects.iter().zip(&self.tallies).zip(self.tasks.chunks(2)) {
            let (instance_id, flaky_tests) = (subject.with_tests.id.as_str(), tally.flaky());
            let (ground, reason, fail_to_pass) = match (tally.conclude(), &pair[1].plan) {
                (Ok(lists), Ok(plan)) => {
                    output.add(rows::row(subject, &lists, &flaky_tests), plan)?;
                    (None, summary(tally, &lists, flaky_tests.len()), lists.fail_to_pass)
                }
                (Err(Rejection { ground, reason }), _) => (Some(ground), reason, Vec::new()),
                (Ok(_), Err(_)) => unreachable!("a row without a plan is rejected at the start"),
            };
            let kept = ground.is_none();
            findings.push(Finding {
                format: 1,
                instance_id,
                kept,
                ground,
                reason,
                fail_to_pass,
                flaky_tests,
            });
        }
        Ok(findings)
    }
}

fn summary(tally: &Tally, lists: &tally::Lists, flaky: usize) -> String {
    let counts = [
        (lists.fail_to_pass.len(), "FAIL_TO_PASS"),
        (lists.pass_to_pass.len(), "PASS_TO_PASS"),
        (lists.fail_to_fail.len(), "FAIL_TO_FAIL"),
        (flaky, "flaky"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"));
    let remark = if tally.tests_need_the_fix_to_build {
        "; the tests do not build without the fix"
    } else {
        ""
    };
    Vec::from_iter(counts).join(", ") + remark
}
