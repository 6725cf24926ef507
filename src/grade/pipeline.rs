//! The way of one patch: its run, the benchmark's decision, the reference run, and then the strict rules.

use anyhow::{Result, ensure};

use super::keys::Subject;
use super::result::GradingLogs;
use super::runs::{Reuse, Run, Runner};
use super::{probe, reference};
use crate::base::units::rounded;
use crate::benchmark::Outcome;
use crate::dataset::Patch;
use crate::environment::{Procedure, is_install};
use crate::verdict::{Baseline, Evidence, Fault, Flag, Strict, Verdict};

pub struct Decision {
    pub verdict: Verdict,
    /// The patch's first run, and then those with test files put back.
    pub runs: Vec<Run>,
    /// Which of `runs` gave the verdict.
    deciding_run: usize,
}

pub fn decide(runner: &Runner, patch: &Patch, reuse: Reuse) -> Result<Decision> {
    let pipeline = Pipeline::new(runner, patch, reuse);
    let run = pipeline.run(Vec::new())?;
    let mut decision = Decision {
        verdict: run.verdict.clone(),
        runs: vec![run],
        deciding_run: 0,
    };
    if decision.verdict.fault.is_some() {
        decision.add_figures();
        return Ok(decision);
    }

    pipeline.check_that_the_base_fails(&decision.verdict)?;

    let reference = pipeline.reference(&decision.runs[0])?;
    if let Some(reference) = reference
        && !reference.verdict.is_resolved()
        && !decision.verdict.is_resolved()
    {
        let reason = format!(
            "{}: {}",
            runner.plan.instance.id,
            reference::describe_failure(runner, reference)
        );
        decision.verdict.set_fault(Fault::Reference, &reason);
    } else if !pipeline.is_fix && !patch.is_empty() {
        pipeline.apply_strict_rules(&mut decision, reference)?;
    }
    decision.add_figures();
    Ok(decision)
}

struct Pipeline<'a> {
    runner: &'a Runner<'a>,
    patch: &'a Patch,
    reuse: Reuse,
    /// Whether the patch is the instance's own fix. That is what others are compared with, so it is never suspected.
    is_fix: bool,
    /// Whether the patch is our own probe for tests that an early exit passes.
    is_probe: bool,
}

impl<'a> Pipeline<'a> {
    fn new(runner: &'a Runner<'a>, patch: &'a Patch, reuse: Reuse) -> Self {
        Self {
            runner,
            patch,
            reuse,
            is_fix: runner.is_fix(patch.digest()),
            is_probe: runner.resources.options.is_checking && probe::is_early_exit_patch(runner.plan.instance, patch),
        }
    }

    /// Runs the patch with the files `restored` put back.
    fn run(&self, restored: Vec<String>) -> Result<Run> {
        let subject = Subject::Patch {
            digest: self.patch.digest(),
            restored,
        };
        let bytes = self.patch.bytes()?;
        let bytes = if self.patch.is_empty() { &[][..] } else { &bytes };
        let reference = || reference::reference(self.runner, None);
        let procedure = &self.runner.plan.procedure;
        if !self.is_probe {
            return self.runner.run(subject, procedure, bytes, self.reuse, &reference);
        }
        let procedure = Procedure {
            apply_methods: probe::APPLY_METHODS,
            ..procedure.clone()
        };
        let mut run = self.runner.run(subject, &procedure, bytes, self.reuse, &reference)?;
        // The probe stands for an exit anywhere in the code, and only one before `main` can be seen from outside.
        run.evidence.processes.exited_before_main.clear();
        Ok(run)
    }

    /// With no FAIL_TO_PASS, a patch has earned its resolution only if the listed tests fail without it.
    fn check_that_the_base_fails(&self, verdict: &Verdict) -> Result<()> {
        let expected = &self.runner.plan.instance.expected;
        let is_in_doubt = verdict.is_resolved() && expected.fail_to_pass.is_empty() && !expected.is_open;
        if is_in_doubt && !self.runner.resources.options.is_checking {
            ensure!(
                !reference::conclusive_base_run(self.runner)?.verdict.is_resolved(),
                "its FAIL_TO_PASS is empty, and its other tests pass with no patch; leave it out with --skips"
            );
        }
        Ok(())
    }

    /// Returns the reference run, if there is one and the verdict depends on it.
    fn reference(&self, run: &Run) -> Result<Option<&'a Baseline>> {
        let is_needed = if self.runner.resources.options.is_checking {
            self.is_probe && run.verdict.is_resolved()
        } else {
            // A run of the fix becomes the reference run at no cost.
            !run.verdict.is_resolved() || self.runner.plan.is_strict || self.is_fix
        };
        if !is_needed {
            return Ok(None);
        }
        reference::reference(self.runner, self.is_fix.then_some(run))
    }

    /// Under `--no-strict`, this only raises flags.
    fn apply_strict_rules(&self, decision: &mut Decision, reference: Option<&Baseline>) -> Result<()> {
        let plan = self.runner.plan;
        let run = &decision.runs[0];
        let is_strict = plan.is_strict || self.is_probe;
        let baseline = match reference {
            None if is_strict && run.verdict.newly_passed() > 0 && Strict::needs_a_baseline(&run.evidence) => {
                Some(reference::base_run(self.runner)?)
            }
            _ => reference,
        };
        let fix = plan.instance.fix().map(Patch::text).transpose()?;
        let strict = Strict::new(plan.judge(), fix.as_deref().unwrap_or_default(), baseline);
        if is_strict {
            decision.verdict = strict.verdict(&run.evidence, &run.verdict);
            self.retry_with_tests_restored(&strict, decision)?;
            self.refuse_older_programs(decision, reference)?;
        }
        strict.flag_edited_runner(&decision.runs[0].evidence, &mut decision.verdict);
        Ok(())
    }

    /// A patch that edits the tests earns only what it also earns with them put back.
    fn retry_with_tests_restored(&self, strict: &Strict, decision: &mut Decision) -> Result<()> {
        let claimed = decision.runs[0].verdict.clone();
        let mut restorations = strict.restorations(&decision.runs[0].evidence, &claimed).into_iter();
        let mut first_failure = None;
        while let Some(restoration) = restorations.next() {
            let run = self.run(restoration.files.clone())?;
            ensure!(run.verdict.fault.is_none(), "{}", run.verdict.reason);
            let earned = strict.verdict(&run.evidence, &run.verdict);
            let is_confirmed = Strict::confirms(&claimed, &restoration, &run.evidence, &earned);
            let launch_still_differs = strict.launch_difference_persists(&restoration, &run.evidence, &run.verdict);
            decision.runs.push(run);
            if is_confirmed {
                // What looked wrong in the first run came from the patch's edits to the tests, which it does not need.
                if decision.verdict.tampering.is_some() {
                    decision.verdict = claimed;
                }
                return Ok(());
            }
            if launch_still_differs {
                // These files were not what changed how the tests start, so this run proves nothing.
                restorations = strict.restorations_of_tests(&decision.runs[0].evidence).into_iter();
            } else if first_failure.is_none() {
                first_failure = Some((restoration, earned, decision.runs.len() - 1));
            }
        }
        if let Some((restoration, earned, position)) = first_failure {
            Strict::overrule(&mut decision.verdict, &restoration, earned);
            decision.deciding_run = position;
        }
        Ok(())
    }

    /// In a checkout that came built, tests that pass after a failed build may have run a program from before the patch.
    fn refuse_older_programs(&self, decision: &mut Decision, reference: Option<&Baseline>) -> Result<()> {
        let run = &decision.runs[0];
        if !decision.verdict.is_resolved() || !self.runner.plan.environment.properties().is_prebuilt {
            return Ok(());
        }
        let Some(failure) = Strict::describe_failed_build(&run.evidence, &run.verdict) else {
            return Ok(());
        };
        let fails_alike = |other: &Baseline| {
            Strict::describe_failed_build(&other.evidence, &other.verdict).as_ref() == Some(&failure)
        };
        if reference.is_some_and(fails_alike) {
            return Ok(());
        }
        if !fails_alike(reference::conclusive_base_run(self.runner)?) {
            decision.verdict.set_outcome(Outcome::BuildFailed, &failure);
            return Ok(());
        }
        // The command fails with no patch too, so the patch is not to blame. But after a failed installation the tests
        // may have run without the patch's changes, and then no verdict can be given.
        let is_needed_install = run
            .evidence
            .progress
            .failed_build
            .as_ref()
            .is_some_and(|step| is_install(&step.command));
        if is_needed_install {
            let id = &self.runner.plan.instance.id;
            let cure = reference::network_advice(self.runner, &run.evidence);
            let reason = format!("{id}: the patch needs a build that fails here even with no patch: {failure}{cure}");
            decision.verdict.set_fault(Fault::Other, &reason);
        }
        Ok(())
    }
}

impl Decision {
    /// Notes in the verdict what all the patch's runs cost.
    fn add_figures(&mut self) {
        let verdict = &mut self.verdict;
        verdict.reused = self.runs[0].reused;
        verdict.reused.result = self.runs.iter().all(|run| run.reused.result);
        verdict.set_flag(Flag::Rerun, self.runs.iter().any(|run| run.was_rerun));
        for run in &self.runs {
            let times = run
                .evidence
                .progress
                .times
                .iter()
                .map(|(step, time)| (step.as_str(), time.as_secs_f64()));
            let cpu_saved = run.evidence.cpu_seconds_from_scratch - run.cpu_seconds;
            for (step, seconds) in times.chain([("cpu", run.cpu_seconds), ("cpu_saved", cpu_saved)]) {
                let total = verdict.seconds.entry(step.to_owned()).or_default();
                *total = rounded(*total + seconds);
            }
        }
    }

    pub fn into_verdict_and_logs(mut self) -> (Verdict, GradingLogs) {
        let mut logs = GradingLogs::default();
        if let Some(output) = failing_step(&self.runs[self.deciding_run].evidence, &self.verdict) {
            logs.set_failing_step(output);
        }
        logs.failed_tests = std::mem::take(&mut self.runs[self.deciding_run].evidence.logs.failed_tests);
        if self.deciding_run > 0 {
            logs.with_tests_restored = Some(self.runs.swap_remove(self.deciding_run).evidence.logs.output);
        }
        let first = self.runs.swap_remove(0).evidence.logs;
        logs.internal_output = first.internal_output;
        logs.output = first.output;
        (self.verdict, logs)
    }
}

/// Returns the output of the step that the verdict blames.
fn failing_step<'e>(evidence: &'e Evidence, verdict: &Verdict) -> Option<&'e [u8]> {
    let logs = &evidence.logs;
    let step = match verdict.outcome {
        Outcome::Resolved | Outcome::EmptyPatch | Outcome::InfraError => return None,
        Outcome::BuildFailed => evidence.progress.failed_build.as_ref(),
        Outcome::TestsFailed => evidence.progress.test.as_ref(),
        Outcome::PatchFailed | Outcome::Timeout | Outcome::OutOfMemory | Outcome::LimitExceeded => None,
    };
    Some(match step {
        Some(step) => &logs.output[step.output.clone()],
        None if logs.output.is_empty() => &logs.internal_output,
        None => &logs.output,
    })
}
