//! How far the validation of one row has got, and which runs it still needs.

use super::observations::Observations;
use super::phase::Phase;
use super::rejection::Rejection;
use super::search::{MAX_ATTEMPTS, Search};
use crate::batch::WorkLeft;
use crate::benchmark::Outcome;
use crate::verdict::Verdict;

/// One run of a row's tests.
#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    /// The fix, under the toolchain that the search tries with this number. The best of these is the first round's fix.
    Attempt(usize),
    /// A round is one run of each phase. Rounds count from 0.
    Round(usize, Phase),
    /// A patch that makes the code exit at once.
    Probe,
}

impl Run {
    /// Returns the name of the run in logs and messages, as in `fix.2`.
    pub fn name(self) -> String {
        match self {
            Self::Attempt(0) => Self::Round(0, Phase::Fix).name(),
            Self::Attempt(number) => format!("toolchain.{}", number + 1),
            Self::Round(round, phase) => format!("{}.{}", phase.name(), round + 1),
            Self::Probe => "early-exit".to_owned(),
        }
    }

    /// Returns the run's number among its row's, which does not depend on what other runs have shown.
    pub fn slot(self) -> usize {
        match self {
            Self::Probe => 0,
            Self::Attempt(number) => 1 + number,
            Self::Round(round, phase) => 1 + MAX_ATTEMPTS + round * Phase::ALL.len() + phase as usize,
        }
    }

    /// Returns how many numbers a row needs for its runs.
    pub fn slots(repeats: usize) -> usize {
        Self::Round(repeats, Phase::Base).slot()
    }
}

/// The steps of a validation. Every row finishes one before any begins the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Toolchain,
    FirstRound,
    /// Only the rows that survive the first round are worth repeating.
    Repeats,
    Probe,
    Done,
}

pub struct RowState {
    pub step: Step,
    /// The runs of the present step that have not ended.
    pub pending: Vec<Run>,
    pub search: Search,
    pub observations: Observations,
    /// Whether an early exit resolves the row, if that was found out.
    pub is_forgeable: Option<bool>,
    repeats: usize,
    can_be_probed: bool,
}

impl RowState {
    pub fn new(search: Search, repeats: usize, can_be_probed: bool) -> Self {
        Self {
            step: Step::Toolchain,
            pending: vec![Run::Attempt(0)],
            search,
            observations: Observations::default(),
            is_forgeable: None,
            repeats,
            can_be_probed,
        }
    }

    pub fn reject(&mut self, rejection: Rejection) {
        self.observations = Observations::rejected(rejection);
        self.begin(Step::Done, Vec::new());
    }

    pub fn add(&mut self, run: Run, verdict: &Verdict, log: &[u8]) {
        self.pending.retain(|pending| *pending != run);
        match run {
            Run::Attempt(_) => {
                if let Some(best) = self.search.add(verdict, log) {
                    self.observations.add(Phase::Fix, &best);
                }
            }
            Run::Round(_, phase) => {
                self.observations.add(phase, verdict);
                self.observations.add_log(phase, log);
            }
            // A probe that does not get as far as the tests shows nothing about them.
            Run::Probe
                if matches!(
                    verdict.outcome,
                    Outcome::InfraError | Outcome::PatchFailed | Outcome::BuildFailed
                ) => {}
            Run::Probe => self.is_forgeable = Some(verdict.is_resolved()),
        }
        while self.pending.is_empty() && self.step != Step::Done {
            self.advance();
        }
    }

    fn advance(&mut self) {
        let observations = &self.observations;
        match self.step {
            Step::Toolchain if !self.search.is_over() => self.pending.push(Run::Attempt(self.search.attempts)),
            Step::Toolchain if !observations.has_unusable_run() => {
                let runs = [Phase::Base, Phase::Tests].map(|phase| Run::Round(0, phase));
                self.begin(Step::FirstRound, runs.into());
            }
            Step::FirstRound if !observations.is_hopeless() => {
                let runs = (1..self.repeats).flat_map(|round| Phase::ALL.map(|phase| Run::Round(round, phase)));
                self.begin(Step::Repeats, runs.collect());
            }
            Step::Repeats if self.can_be_probed && observations.is_sound() => self.begin(Step::Probe, vec![Run::Probe]),
            _ => self.begin(Step::Done, Vec::new()),
        }
    }

    fn begin(&mut self, step: Step, runs: Vec<Run>) {
        self.step = step;
        self.pending = runs;
    }

    pub fn outlook(&self) -> Outlook {
        let probes = usize::from(self.can_be_probed);
        let after_first_round = (self.repeats - 1) * Phase::ALL.len() + probes;
        let pending = self.pending.len();
        let base_is_pending = self.pending.contains(&Run::Round(0, Phase::Base));
        // A row is built twice: with its test patch for the first run of its fix, and without it for its base.
        let (runs, doubtful_runs, to_prepare) = match self.step {
            Step::Toolchain => (pending + 2, after_first_round, 2),
            Step::FirstRound => (pending, after_first_round, usize::from(base_is_pending)),
            Step::Repeats => (pending + probes, 0, 0),
            Step::Probe | Step::Done => (pending, 0, 0),
        };
        let is_decided = !matches!(self.step, Step::Toolchain | Step::FirstRound);
        Outlook {
            runs,
            doubtful_runs,
            to_prepare,
            prepared: self.search.attempts + usize::from(self.observations.has_run(Phase::Base)),
            decided: usize::from(is_decided && self.search.attempts > 0),
            survivors: usize::from(is_decided && self.step != Step::Done),
        }
    }
}

/// The work that is left for one row, or the sum of that for many.
#[derive(Clone, Copy, Default)]
pub struct Outlook {
    pub runs: usize,
    /// These further runs are made only if the row survives its first round.
    pub doubtful_runs: usize,
    pub to_prepare: usize,
    pub prepared: usize,
    /// How many rows are past their first round, and how many of those go on.
    pub decided: usize,
    pub survivors: usize,
}

impl Outlook {
    /// Puts a row's `new` outlook in the place of its `old` one, in this sum.
    pub fn replace(&mut self, old: Self, new: Self) {
        self.runs = self.runs + new.runs - old.runs;
        self.doubtful_runs = self.doubtful_runs + new.doubtful_runs - old.doubtful_runs;
        self.to_prepare = self.to_prepare + new.to_prepare - old.to_prepare;
        self.prepared = self.prepared + new.prepared - old.prepared;
        self.decided = self.decided + new.decided - old.decided;
        self.survivors = self.survivors + new.survivors - old.survivors;
    }

    /// Expects the undecided rows to survive as often as the others have.
    pub fn work_left(&self) -> WorkLeft {
        WorkLeft {
            most: self.runs + self.doubtful_runs,
            likely: self.runs + self.doubtful_runs * (self.survivors + 1) / (self.decided + 1),
            prepared: self.prepared,
            to_prepare: self.to_prepare,
        }
    }
}
