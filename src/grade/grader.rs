//! The grader, as other modules use it. It wraps the pipeline in audits, retries and the cache.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::admission::Admission;
use super::built_base::{self, BuiltBase};
use super::keys::{DurationKey, Inputs, Key, PlanKey, ReferenceKey, TraceKey};
use super::options::{GradeOptions, ScheduleHints};
use super::pipeline::{self, Decision};
use super::plan::Plan;
use super::prepare::{self, TestPatchFails};
use super::reference;
use super::resources::Resources;
use super::result::{CandidateResult, Digests, Graded, GradingLogs};
use super::runs::{Reuse, Runner};
use super::set_up;
use super::task::Task;
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::parallel::Once;
use crate::base::units::rounded;
use crate::benchmark::Outcome;
use crate::dataset::{Candidate, Patch};
use crate::harness::Harness;
use crate::oci::ImageMetadata;
use crate::rootfs::{Builder, Reference};
use crate::source::Repos;
use crate::store::{Store, again_if_vanished};
use crate::verdict::{Attempt, Audit, Fault, Flag, Verdict};

pub struct Grader<'a>(Resources<'a>);

/// What the store holds for one instance.
pub struct Stored {
    /// It is `None` where the root filesystem brings the checkout.
    pub sources: Option<Digest>,
    pub has_build: bool,
}

pub enum Readiness {
    Built,
    WasBuilt,
    NeedsNoBuild,
    /// Candidates can still be graded, each from scratch.
    BuildNotStored,
}

impl<'a> Grader<'a> {
    pub fn new(builder: &'a Builder<'a>, repos: &'a Repos, options: GradeOptions) -> Self {
        Self(Resources {
            builder,
            repos,
            options,
            admission: Admission::new(&builder.options),
            harness: Harness::new(builder, !options.cold),
            savings: Mutex::default(),
        })
    }

    /// Returns one line that says why, if reuse has saved little so far.
    pub fn explain_small_savings(&self) -> Option<String> {
        self.0.savings.lock().unwrap().explain_if_small()
    }

    pub fn store(&self) -> &'a Store {
        self.0.store()
    }

    /// Grades one candidate. A fault of ours becomes an `infra_error`. `on_ready` is called once the instance is prepared.
    pub fn grade(&self, task: &Task, candidate: &Candidate, hints: ScheduleHints, on_ready: impl FnOnce()) -> Graded {
        let began = Instant::now();
        let mut digests = Digests::of_patch(candidate.patch.digest());
        let on_ready = Cell::new(Some(on_ready));
        let on_ready = || on_ready.take().map_or((), |call| call());
        let graded = self.try_grade(task, candidate, hints, &on_ready, &mut digests);
        let (mut verdict, logs) = graded.unwrap_or_else(|error| {
            let is_test_patch = error.chain().any(|cause| cause.is::<TestPatchFails>());
            let fault = if is_test_patch { Fault::TestPatch } else { Fault::Other };
            let mut verdict = Verdict::without_tests(task.instance, Outcome::InfraError, "");
            verdict.set_fault(fault, &format!("{}: {error:#}", task.instance.id));
            (verdict, GradingLogs::default())
        });
        if let Ok(plan) = &task.plan {
            plan.label(&mut verdict);
        }
        verdict.seconds.entry("cpu".into()).or_default();
        verdict
            .seconds
            .entry("total".into())
            .or_insert(rounded(began.elapsed().as_secs_f64()));
        Graded {
            result: CandidateResult::new(task.instance, candidate, verdict, digests),
            logs,
        }
    }

    fn try_grade(
        &self,
        task: &Task,
        candidate: &Candidate,
        hints: ScheduleHints,
        on_ready: &dyn Fn(),
        digests: &mut Digests,
    ) -> Result<(Verdict, GradingLogs)> {
        if !self.would_run(candidate) {
            let verdict = Verdict::without_tests(task.instance, Outcome::EmptyPatch, "the patch is empty");
            return Ok((verdict, GradingLogs::default()));
        }
        let mut runner = self.runner(task, hints.idle_workers)?;
        runner.name += &format!(" #{}", candidate.index);
        runner.on_ready = on_ready;
        runner.check_parser()?;
        runner.inputs()?;

        let decision = self.decide(&runner, &candidate.patch, hints.is_audited);
        let inputs = runner.current_inputs()?;
        digests.rootfs = Some(inputs.rootfs.digest());
        digests.recipe = Some(runner.plan.recipe);
        digests.sources = inputs.sources;
        self.retry(&runner, &candidate.patch, decision?)
    }

    fn would_run(&self, candidate: &Candidate) -> bool {
        !candidate.patch.is_empty() || self.0.options.is_checking
    }

    fn runner<'r>(&'r self, task: &'r Task, idle_workers: usize) -> Result<Runner<'r>> {
        Ok(Runner {
            resources: &self.0,
            task,
            plan: task.gradable_plan().map_err(|why| anyhow!("{why}"))?,
            name: task.instance.id.clone(),
            idle_workers,
            on_ready: &|| (),
        })
    }

    /// Sends a patch through the pipeline, audits the result if asked to, and stores what may be stored.
    fn decide(&self, runner: &Runner, patch: &Patch, is_audited: bool) -> Result<Decision> {
        let caches = self.0.options.caches_evidence();
        let reuse = if caches && !is_audited {
            Reuse::Evidence
        } else {
            Reuse::Commands
        };
        let mut decision = pipeline::decide(runner, patch, reuse)?;
        if is_audited {
            decision = self.audit(runner, patch, decision)?;
        }
        // A failed run of the fix may be flaky, so it is not cached here. The reference run stores it if every try
        // fails.
        let is_failed_fix = runner.is_fix(patch.digest()) && !decision.verdict.is_resolved();
        if caches && !is_failed_fix {
            decision.runs.iter().try_for_each(|run| runner.store(run))?;
        }
        let first = &decision.runs[0];
        if !self.0.options.cold && !first.reused.result && first.verdict.test_step.is_some() {
            self.0
                .cache()
                .add_duration(&DurationKey::new(runner.plan), decision.verdict.seconds["total"]);
        }
        Ok(decision)
    }

    /// Grades the patch again from scratch. If the results differ, that one stands.
    fn audit(&self, runner: &Runner, patch: &Patch, mut warm: Decision) -> Result<Decision> {
        let mut cold = pipeline::decide(runner, patch, Reuse::Nothing)?;
        runner.plan.label(&mut warm.verdict);
        let Some(difference) = warm.verdict.difference_from(&cold.verdict) else {
            warm.verdict.audit = Some(Audit::Agrees);
            return Ok(warm);
        };
        notice::say(format!(
            "AUDIT FAILED for {}: {difference}; the result from scratch stands",
            runner.name
        ));
        if self.0.options.caches_evidence() {
            for run in &warm.runs {
                self.0.cache().refute_evidence(&runner.evidence_key(&run.subject)?);
            }
        }
        cold.verdict.audit = Some(Audit::Differs);
        cold.verdict.set_flag(Flag::AuditMismatch, true);
        Ok(cold)
    }

    /// Under `--retries`, grades the patch again while its tests fail. The last attempt stands, with the cost of all.
    fn retry(&self, runner: &Runner, patch: &Patch, first: Decision) -> Result<(Verdict, GradingLogs)> {
        let (mut verdict, mut logs) = first.into_verdict_and_logs();
        if self.0.options.retries == 0 {
            return Ok((verdict, logs));
        }
        verdict.attempts.push(Attempt::of(&verdict));
        // A flaky suite fails or hangs. A patch that does not apply or build, or that cheats, does the same each time.
        let may_be_flaky =
            |it: &Verdict| matches!(it.outcome, Outcome::TestsFailed | Outcome::Timeout) && it.tampering.is_none();
        while may_be_flaky(&verdict) && verdict.attempts.len() <= self.0.options.retries {
            let (mut next, mut next_logs) = pipeline::decide(runner, patch, Reuse::Commands)?.into_verdict_and_logs();
            next.merge_earlier_attempts(verdict);
            next_logs.earlier_attempts = logs.earlier_attempts;
            next_logs.earlier_attempts.push(logs.output);
            verdict = next;
            logs = next_logs;
        }
        Ok((verdict, logs))
    }

    /// Returns how long a grading took before. An instance that was never graded counts as its time limit.
    pub fn expected_seconds(&self, task: &Task) -> f64 {
        let Ok(plan) = &task.plan else { return 0.0 };
        self.0
            .cache()
            .duration(&DurationKey::new(plan))
            .unwrap_or(plan.limits.timeout)
    }

    /// Returns a hash of every input that can change this task's verdicts and is known before any work.
    pub fn fingerprint(&self, task: &Task) -> Digest {
        let plan = task.plan.as_ref().ok();
        let key = plan.map(|plan| PlanKey::new(plan, self.0.options, self.0.builder.options).digest());
        Digest::of_json(&(&task.instance.id, key))
    }

    /// Returns the root filesystem that `task` would be graded on, if it is built.
    pub fn rootfs_of(&self, task: &Task) -> Option<Digest> {
        let plan = task.plan.as_ref().ok()?;
        Some(self.0.builder.find(&plan.rootfs).ok()??.digest())
    }

    /// Makes the layers that an instance is graded on, and looks for its stored trace and reference run.
    pub fn make_layers(&self, plan: &Plan) -> Result<Stored> {
        let inputs = prepare::inputs(&self.0, plan)?;
        let options = &self.0.builder.options;
        // This marks the reference run as used, so that a bundle which is being made includes it.
        self.0
            .cache()
            .find_reference(&ReferenceKey::new(plan, &inputs, options));
        Ok(Stored {
            sources: inputs.sources,
            has_build: self
                .0
                .cache()
                .find_trace(&TraceKey::new(plan, &inputs, options))
                .is_some(),
        })
    }

    /// Does all that the first candidate of `task` would have to wait for, the reference run included.
    pub fn make_ready(&self, task: &Task, idle_workers: usize) -> Result<Readiness> {
        let runner = self.runner(task, idle_workers)?;
        runner.check_parser()?;
        let had_build = again_if_vanished(|| self.make_layers(runner.plan))?.has_build;
        let has_trace = runner.prepared()?.trace.is_some();
        if let Some(reference) = reference::reference(&runner, None)?
            && !reference.verdict.is_resolved()
        {
            return Err(anyhow!(reference::describe_failure(&runner, reference)));
        }
        Ok(match has_trace {
            true if had_build => Readiness::WasBuilt,
            true => Readiness::Built,
            false if prepare::traces_a_build(&self.0, runner.plan, runner.prepared()?) => Readiness::BuildNotStored,
            false => Readiness::NeedsNoBuild,
        })
    }

    /// Returns the instance's base, built without its test patch, for a workspace. It is made once and stored.
    pub fn built_base(&self, plan: &Plan) -> Result<BuiltBase> {
        built_base::make(&self.0, plan)
    }

    /// Returns the image that grading `candidate` would have to pull or unpack.
    pub fn image_for<'t>(&self, task: &'t Task, candidate: &Candidate) -> Option<&'t Reference> {
        let plan = task.gradable_plan().ok()?;
        let image = plan.rootfs.image()?;
        if !self.would_run(candidate) || self.try_cache_without_image(task, plan, candidate) {
            return None;
        }
        Some(image)
    }

    /// Tells whether grading `candidate` would download an image.
    pub fn must_pull(&self, task: &Task, candidate: &Candidate) -> bool {
        let Some(name) = self.image_for(task, candidate) else {
            return false;
        };
        let image = ImageMetadata::named(self.store(), name).ok().flatten();
        !image.is_some_and(|image| image.is_whole(self.store()))
    }

    /// Tells whether the cache alone can grade `candidate`, so that its evicted image need not be pulled again.
    ///
    /// If so, this sets the task's inputs from the image's digest, which keeps grading from pulling it either.
    fn try_cache_without_image(&self, task: &Task, plan: &Plan, candidate: &Candidate) -> bool {
        if plan.own_image().is_none() || !self.0.options.caches_evidence() {
            return false;
        }
        let Ok(Some(rootfs)) = self.0.builder.find(&plan.rootfs) else {
            return false;
        };
        if rootfs.layers.iter().all(|&layer| self.store().lists_layer(layer)) {
            return false;
        }
        let mut inputs = Inputs {
            rootfs,
            sources: None,
            set_up: None,
        };
        match set_up::layer(&self.0, plan, &inputs, false) {
            Ok(layer) => inputs.set_up = layer,
            Err(_) => return false,
        }
        // This copy of the task cannot be prepared, so only the cache can answer for it.
        let mut copy = Task::new(task.instance, Ok(plan.clone()));
        copy.prepared = Once::refusing("its evidence is not cached");
        let answer = || {
            copy.inputs.get_or_make(|| Ok(inputs.clone()))?;
            pipeline::decide(&self.runner(&copy, 0)?, &candidate.patch, Reuse::Evidence)?;
            task.inputs.get_or_make(|| Ok(inputs.clone())).map(drop)
        };
        answer().is_ok()
    }

    /// Gets the image that `plan` rests on, if any, and keeps it for work without a network. Nothing is built.
    pub fn keep_image(&self, plan: &Plan) -> Result<()> {
        if plan.own_image().is_some() {
            // This fails for a missing image that must be imported, so that the call below never tries to pull one.
            again_if_vanished(|| prepare::inputs(&self.0, plan))?;
        }
        plan.rootfs
            .image()
            .map_or(Ok(()), |name| self.0.builder.keep_image(name))
    }

    /// Gets the layers of `task` before its turn comes. If that fails, its candidates meet the same error.
    pub fn fetch_ahead(&self, task: &Task) {
        if let Ok(plan) = &task.plan {
            let fetched = again_if_vanished(|| prepare::inputs(&self.0, plan));
            let _ = task.inputs.get_or_make(|| fetched);
        }
    }
}
