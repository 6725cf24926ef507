//! The runs that validate a set of rows: which are still to do, and what they have shown.

use anyhow::Result;
use serde::Serialize;

use super::observations::{Lists, Observations};
use super::output::Output;
use super::phase::Phase;
use super::rejection::{Ground, Rejection};
use super::subject::{Subject, task_index};
use crate::dataset::{Candidate, Patch};
use crate::grade::{CandidateResult, Plan, Task};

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
}

/// One run of one subject's tests.
struct Run {
    subject: usize,
    /// A round is one run of each phase. Rounds count from 0.
    round: usize,
    phase: Phase,
    is_done: bool,
}

pub struct Trials<'a> {
    subjects: &'a [Subject],
    tasks: &'a [Task<'a>],
    /// A run's position here is its index as a candidate.
    runs: Vec<Run>,
    /// What each subject's finished runs have shown.
    observations: Vec<Observations>,
}

impl<'a> Trials<'a> {
    pub fn new(subjects: &'a [Subject], tasks: &'a [Task<'a>], repeats: usize) -> Self {
        let mut trials = Self {
            subjects,
            tasks,
            runs: Vec::new(),
            observations: Vec::new(),
        };
        for subject in 0..subjects.len() {
            trials.observations.push(match trials.plan(subject) {
                Ok(_) => Observations::default(),
                Err(reason) => Observations::rejected(Rejection::new(Ground::Unfit, reason)),
            });
            for round in 0..repeats {
                trials.runs.extend(Phase::ALL.map(|phase| Run {
                    subject,
                    round,
                    phase,
                    is_done: false,
                }));
            }
        }
        trials
    }

    /// Returns a subject's plan with its test patch, or the reason why it has none.
    fn plan(&self, subject: usize) -> Result<&'a Plan<'a>, &'a String> {
        self.tasks[task_index(subject, true)].plan.as_ref()
    }

    /// Returns every run as a candidate, whose model is named after its phase and round, as in `fix.2`.
    pub fn runs(&self) -> Vec<Candidate> {
        let candidate = |(index, run): (usize, &Run)| {
            let patch = match run.phase {
                Phase::Fix => self.subjects[run.subject].fix(),
                Phase::Base | Phase::Tests => Patch::new(None),
            };
            let task = task_index(run.subject, run.phase != Phase::Base);
            Candidate::new(index, task, format!("{}.{}", run.phase.name(), run.round + 1), patch)
        };
        self.runs.iter().enumerate().map(candidate).collect()
    }

    /// Returns the unfinished runs of the first round, or else those of later rounds for rows that may still be kept.
    pub fn pending<'c>(&self, candidates: &'c [Candidate], is_first_round: bool) -> Vec<&'c Candidate> {
        let is_worth_running = |subject: usize| {
            if is_first_round {
                self.plan(subject).is_ok()
            } else {
                !self.observations[subject].is_hopeless()
            }
        };
        let is_worth_running = Vec::from_iter((0..self.subjects.len()).map(is_worth_running));
        let is_pending = |candidate: &&Candidate| {
            let run = &self.runs[candidate.index];
            !run.is_done && (run.round == 0) == is_first_round && is_worth_running[run.subject]
        };
        candidates.iter().filter(is_pending).collect()
    }

    pub fn add(&mut self, result: &CandidateResult) {
        let run = &mut self.runs[result.index];
        run.is_done = true;
        self.observations[run.subject].add(run.phase, &result.verdict);
    }

    /// Writes the rows that are kept to `output`, and returns what became of every row.
    pub fn conclude(&self, output: &mut Output) -> Result<Vec<Finding<'a>>> {
        let mut findings = Vec::new();
        for (index, (subject, observations)) in self.subjects.iter().zip(&self.observations).enumerate() {
            let mut finding = Finding {
                format: FORMAT,
                instance_id: subject.id(),
                kept: false,
                ground: None,
                reason: String::new(),
                fail_to_pass: Vec::new(),
                flaky_tests: observations.flaky_tests(),
            };
            match observations.lists() {
                Ok(lists) => {
                    let plan = self.plan(index).expect("a row without a plan is rejected at the start");
                    output.add(subject.validated_row(&lists, &finding.flaky_tests), plan)?;
                    finding.kept = true;
                    finding.reason = describe_kept_row(observations, &lists, finding.flaky_tests.len());
                    finding.fail_to_pass = lists.fail_to_pass;
                }
                Err(rejection) => {
                    finding.ground = Some(rejection.ground);
                    finding.reason = rejection.reason;
                }
            }
            findings.push(finding);
        }
        Ok(findings)
    }
}

fn describe_kept_row(observations: &Observations, lists: &Lists, flaky_count: usize) -> String {
    let counts = [
        (lists.fail_to_pass.len(), "FAIL_TO_PASS"),
        (lists.pass_to_pass.len(), "PASS_TO_PASS"),
        (lists.fail_to_fail.len(), "FAIL_TO_FAIL"),
        (flaky_count, "flaky"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, list)| format!("{count} {list}"));
    let mut description = Vec::from_iter(counts).join(", ");
    if observations.tests_need_the_fix_to_build {
        description += "; the tests do not build without the fix";
    }
    description
}
