//! Grading one candidate: prepare its instance, run the steps in a sandbox, decide.

mod admission;
mod apply;
mod decide;
mod job;
mod plan;
mod prepare;
mod record;
mod script;

use std::collections::BTreeMap;
use std::time::Instant;

use admission::Admission;
use anyhow::{Result, bail, ensure};
pub use decide::Lists;
use job::{Evidence, Job};
pub use plan::{Choices, Plan};
use prepare::Prepared;
use record::{Digests, Logs, Reused, Verdict};
pub use record::{Graded, Outcome, Record};

use crate::base::digest::Digest;
use crate::base::parallel::Once;
use crate::base::units::rounded;
use crate::base::{notice, text};
use crate::dataset::{Candidate, Instance};
use crate::reuse::Mode;
use crate::rootfs::{Builder, Built};
use crate::sandbox::{Interference, Limit, Sandbox, host};
use crate::source::{self, Repos};
use crate::store::again_if_vanished;

/// Raise it when a change could alter a verdict or its record, so that stored results lapse.
const REVISION: u32 = 1;

pub struct Grader<'a> {
    builder: &'a Builder<'a>,
    repos: &'a Repos,
    /// Reuse nothing, and store nothing.
    cold: bool,
    admission: Admission,
}

/// An instance, and what is made for it once however many candidates it has.
pub struct Task<'a> {
    pub instance: &'a Instance,
    /// Or why it cannot be graded.
    pub plan: Result<Plan<'a>, String>,
    inputs: Once<Inputs>,
    prepared: Once<Prepared>,
}

/// The stored layers that an instance is graded on.
#[derive(Clone)]
struct Inputs {
    rootfs: Built,
    sources: Digest,
}

impl<'a> Task<'a> {
    pub fn new(instance: &'a Instance, plan: Result<Plan<'a>, String>) -> Self {
        Self { instance, plan, inputs: Once::default(), prepared: Once::default() }
    }

    /// Whether a further candidate can start without waiting for another's preparation.
    pub fn is_ready(&self) -> bool {
        self.plan.is_err() || self.prepared.is_settled()
    }
}

impl<'a> Grader<'a> {
    pub fn new(builder: &'a Builder<'a>, repos: &'a Repos, cold: bool) -> Self {
        Self { builder, repos, cold, admission: Admission::new(&builder.options) }
    }

    /// A fault of ours becomes an `infra_error`. `on_ready` is called once the instance is prepared.
    pub fn grade(&self, task: &Task, candidate: &Candidate, on_ready: impl FnOnce()) -> Graded {
        let began = Instant::now();
        let patch = candidate.patch.as_deref().unwrap_or_default();
        let mut digests = Digests { rootfs: None, recipe: None, sources: None, patch: Digest::of(patch) };
        let unrun = |outcome, reason: &str| (Verdict::without_tests(task.instance, outcome, reason), Logs::default());
        let (mut verdict, logs) = if patch.trim().is_empty() {
            unrun(Outcome::EmptyPatch, "the patch is empty")
        } else {
            self.try_grade(task, patch, &mut digests, on_ready)
                .unwrap_or_else(|error| unrun(Outcome::InfraError, &format!("{}: {error:#}", task.instance.id)))
        };
        verdict.seconds.entry("cpu".into()).or_default();
        verdict.seconds.entry("total".into()).or_insert_with(|| rounded(began.elapsed().as_secs_f64()));
        Graded { record: Record::new(task.instance, candidate, verdict, digests), logs }
    }

    fn try_grade(
        &self,
        task: &Task,
        patch: &str,
        digests: &mut Digests,
        on_ready: impl FnOnce(),
    ) -> Result<(Verdict, Logs)> {
        let plan = task.plan.as_ref().map_err(|why| anyhow::anyhow!("{why}"))?;
        let store = self.builder.store;
        let mut key_for = |inputs: &Inputs| {
            (digests.rootfs, digests.recipe, digests.sources) =
                (Some(inputs.rootfs.digest()), Some(plan.recipe), Some(inputs.sources));
            Digest::of_json(&(
                "result",
                REVISION,
                &*digests,
                plan.identity,
                plan.limits,
                self.builder.options,
                host::tight_rlimits(&plan.limits),
            ))
        };
        let key = key_for(task.inputs.get_or_make(|| again_if_vanished(|| self.inputs(plan)))?);
        if let Some((verdict, logs)) = (!self.cold).then(|| record::from_stored(&store.result(key)?)).flatten() {
            return Ok((
                Verdict { seconds: BTreeMap::new(), reused: Reused { result: true, compiler_runs: 0 }, ..verdict },
                logs,
            ));
        }
        let prepared = task.prepared.get_or_make(|| again_if_vanished(|| self.prepare(plan)));
        on_ready();
        let prepared = prepared?;
        let key = key_for(&prepared.inputs);
        let evidence = self.gather_evidence(plan, prepared, patch)?;
        let was_disturbed = evidence.was_disturbed();
        let (verdict, logs) = decide::decide(plan, evidence);
        let is_repeatable = verdict.outcome == Outcome::Resolved || (verdict.limit.is_none() && !was_disturbed);
        if is_repeatable
            && !self.cold
            && let Err(error) = store.add_result(key, &record::to_stored(&verdict, &logs))
        {
            notice::say_once(format!("results cannot be stored for reuse: {error}"));
        }
        Ok((verdict, logs))
    }

    fn inputs(&self, plan: &Plan) -> Result<Inputs> {
        let Instance { repo, base_commit, .. } = plan.instance;
        let sources = source::layer(self.builder.store, self.repos, repo, base_commit, &plan.directory)?;
        Ok(Inputs { rootfs: self.builder.build(&plan.rootfs)?, sources })
    }

    /// Runs the job, and again if something other than the candidate may have decided how it went.
    fn gather_evidence(&self, plan: &Plan, prepared: &Prepared, patch: &str) -> Result<Evidence> {
        let (mut replay, mut alone, mut mended) = (prepared.record.is_some(), false, false);
        loop {
            let _admitted = self.admission.admit(plan, alone)?;
            let spec = prepared.spec(self.builder, plan, replay)?;
            let copies = prepared.copies();
            let mut evidence = Job::new(Sandbox::create(&spec)?, plan, replay.then_some(Mode::Replay)).grade(patch)?;
            evidence.rerun_alone = alone;
            if let Some(why) = evidence.observer_failure.as_ref().filter(|_| evidence.report.breach.is_none()) {
                notice::say(format!(
                    "{}: reuse broke off ({}); grading from scratch",
                    plan.instance.id,
                    text::one_line(why, 200)
                ));
                replay = false;
            } else if decide::outcome(plan, &evidence) == Outcome::Resolved {
                return Ok(evidence);
            } else if prepared.mend(self.builder.store)? != copies {
                // A file that something took from scratch would fail any patch.
                ensure!(
                    !std::mem::replace(&mut mended, true),
                    "something keeps changing the scratch directory; move it with --scratch"
                );
            } else if !evidence.was_disturbed() {
                return Ok(evidence);
            } else if !alone {
                alone = true;
            } else if evidence.report.held_the_disk {
                evidence.report.breach = Some(Limit::Disk);
                return Ok(evidence);
            } else {
                // A candidate can kill its own shell, twice; it cannot bring about any of these.
                match evidence.report.interference {
                    None | Some(Interference::OutOfMemoryNearby) => return Ok(evidence),
                    Some(cause) => bail!("{}", cause.describe()),
                }
            }
        }
    }
}
