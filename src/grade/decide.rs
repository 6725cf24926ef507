//! A job's verdict with its figures and logs, and which stands when a candidate is graded more than once.

use super::Plan;
use super::job::Evidence;
use super::judge::Case;
use super::record::{Attempt, Audit, Flag, Logs, Outcome, Reused, Verdict};
use crate::base::notice;
use crate::base::units::rounded;
use crate::reuse::Findings;
use crate::sandbox::Network;

pub fn verdict(plan: &Plan, evidence: &Evidence) -> Verdict {
    let (progress, output, breach) = (&evidence.progress, &evidence.logs.output, evidence.report.breach);
    Case {
        plan,
        progress,
        output,
        breach,
    }
    .verdict()
}

pub struct Decided {
    pub verdict: Verdict,
    pub logs: Logs,
    /// Neither a limit nor the host can have had a hand in it.
    pub is_repeatable: bool,
}

impl Decided {
    pub fn new(plan: &Plan, evidence: Evidence) -> Self {
        let mut verdict = verdict(plan, &evidence);
        // A package index may have been down.
        let may_lack_packages = evidence.progress.install_failed && evidence.isolation.network == Network::Host;
        let is_repeatable = verdict.outcome == Outcome::Resolved
            || (evidence.report.breach.is_none() && !evidence.was_disturbed() && !may_lack_packages);
        let method = evidence.progress.applied_by;
        verdict.applied_by = method.map(|method| method.name.to_owned());
        verdict.raise(Flag::FuzzyApply, method.is_some_and(|method| method.is_fuzzy));
        verdict.raise(Flag::RerunAlone, evidence.rerun_alone);
        let times = evidence
            .progress
            .times
            .iter()
            .map(|(step, time)| (*step, time.as_secs_f64()));
        verdict.seconds = times
            .chain([("cpu", evidence.report.cpu_seconds)])
            .map(|(step, time)| (step.to_owned(), rounded(time)))
            .collect();
        let Findings {
            commands,
            compiler_runs,
            ..
        } = evidence.findings;
        (verdict.reused, verdict.trades) = (
            Reused {
                result: false,
                commands,
                compiler_runs,
            },
            plan.trades,
        );
        (verdict.isolation, verdict.peak, verdict.limit) = (
            Some(evidence.isolation),
            Some(evidence.report.peak),
            evidence.report.breach,
        );
        Self {
            verdict,
            logs: evidence.logs,
            is_repeatable,
        }
    }

    /// Whichever stands after an audit of the job called `name`.
    pub fn against(mut self, mut cold: Self, name: &str) -> Self {
        let Some(difference) = self.verdict.difference_from(&cold.verdict) else {
            self.verdict.audit = Some(Audit::Agrees);
            return self;
        };
        notice::say(format!(
            "AUDIT FAILED for {name}: {difference}; the result from scratch stands"
        ));
        cold.verdict.audit = Some(Audit::Differs);
        cold.verdict.raise(Flag::AuditMismatch, true);
        cold
    }

    /// A flaky suite fails or hangs. A patch that does not apply or build fails the same way each time.
    pub fn deserves_a_retry(&self, plan: &Plan) -> bool {
        let is_distrusted = plan.is_strict && self.verdict.flags.contains(&Flag::EditsTestRunner);
        matches!(self.verdict.outcome, Outcome::TestsFailed | Outcome::Timeout) && !is_distrusted
    }

    pub fn into_first_attempt(mut self) -> Self {
        self.verdict.attempts = vec![Attempt::of(&self.verdict)];
        self
    }

    /// The later attempt stands, with the history and the cost of all.
    pub fn followed_by(mut self, mut next: Self) -> Self {
        let (earlier, later) = (&mut self.verdict, &mut next.verdict);
        earlier.attempts.push(Attempt::of(later));
        later.attempts = std::mem::take(&mut earlier.attempts);
        let differs = |pair: &[Attempt]| (pair[0].outcome, &pair[0].failed) != (pair[1].outcome, &pair[1].failed);
        later.raise(Flag::Flaky, later.attempts.windows(2).any(differs));
        later.raise(Flag::AuditMismatch, earlier.audit == Some(Audit::Differs));
        later.audit = earlier.audit;
        for (step, seconds) in &earlier.seconds {
            let total = later.seconds.entry(step.clone()).or_default();
            *total = rounded(*total + seconds);
        }
        self.logs.earlier_attempts.push(self.logs.output);
        next.logs.earlier_attempts = self.logs.earlier_attempts;
        next
    }
}
