//! Grading one candidate: prepare its instance, run the steps in a sandbox, decide.

mod admission;
mod ahead;
mod apply;
mod built_base;
mod decide;
mod fail_fast;
mod image;
mod job;
mod judge;
mod lists;
mod plan;
mod prepare;
mod record;
pub mod regrade;
mod runner;
mod script;

use std::collections::BTreeMap;
use std::time::Instant;

use admission::Admission;
use anyhow::{Result, bail, ensure};
use decide::Decided;
pub use image::Images;
use job::{Evidence, Job};
pub use lists::Lists;
pub use plan::{Choices, Plan, Steps, Trades};
use prepare::Prepared;
pub use prepare::{Readiness, TEST_PATCH_FAILS};
use record::Reused;
pub use record::{Audit, Digests, Flag, Graded, Logs, Outcome, Record, Verdict};
pub use script::{END as TESTS_END, START as TESTS_START};

use crate::base::digest::Digest;
use crate::base::parallel::Once;
use crate::base::units::rounded;
use crate::base::{notice, text};
use crate::dataset::{Candidate, Instance};
use crate::reuse::{Findings, Mode};
use crate::rootfs::{Builder, Built};
use crate::sandbox::{Interference, Limit, Limits, Sandbox, host};
use crate::source::{self, Repos};
use crate::store::{Kind, again_if_vanished};

/// Raise it when a change could alter a verdict or its record, so that stored results lapse.
const REVISION: u32 = 3;

pub struct Grader<'a> {
    builder: &'a Builder<'a>,
    repos: &'a Repos,
    manner: Manner,
    admission: Admission,
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Reuse nothing, and store nothing.
    pub cold: bool,
    /// Say why each command was not replayed.
    pub verbose: bool,
    /// How many more times to run a candidate whose tests fail.
    pub retries: usize,
    /// The instances are on trial: run everything, an empty patch too.
    pub is_checking: bool,
}

impl Manner {
    fn uses_stored_results(&self) -> bool {
        !self.cold && !self.is_checking && self.retries == 0
    }
}

/// What the scheduler has in mind for one grading.
#[derive(Clone, Copy)]
pub struct Occasion {
    /// Workers that have nothing to do until the instance is prepared.
    pub idle_workers: usize,
    pub is_audited: bool,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Lasted {
    seconds: f64,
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
    /// `None` on an image.
    sources: Option<Digest>,
}

impl<'a> Task<'a> {
    pub fn new(instance: &'a Instance, plan: Result<Plan<'a>, String>) -> Self {
        Self {
            instance,
            plan,
            inputs: Once::default(),
            prepared: Once::default(),
        }
    }

    /// Whether a further candidate can start without waiting for another's preparation.
    pub fn is_ready(&self) -> bool {
        self.plan.is_err() || self.prepared.is_settled()
    }
}

impl<'a> Grader<'a> {
    pub fn new(builder: &'a Builder<'a>, repos: &'a Repos, manner: Manner) -> Self {
        Self {
            builder,
            repos,
            manner,
            admission: Admission::new(&builder.options),
        }
    }

    /// How long a grading took before. For an instance never graded, which has to be prepared too, its time limit.
    pub fn expected_seconds(&self, task: &Task) -> f64 {
        let Ok(plan) = &task.plan else { return 0.0 };
        let known = self.builder.store.reference(Kind::Duration, plan.identity);
        known.map_or(plan.limits.timeout, |Lasted { seconds }| seconds)
    }

    /// Of all that decides `task`'s verdicts and is known before any work. The cores may differ from node to node.
    pub fn fingerprint(&self, task: &Task) -> Digest {
        let (
            Instance {
                id, repo, base_commit, ..
            },
            Manner {
                cold,
                retries,
                is_checking,
                ..
            },
        ) = (task.instance, self.manner);
        let plan = task.plan.as_ref().ok();
        let plan = plan.map(|plan| {
            (
                plan.identity,
                plan.recipe,
                &plan.rootfs.name,
                Limits { cpus: 0, ..plan.limits },
            )
        });
        Digest::of_json(&(
            REVISION,
            id,
            repo,
            base_commit,
            plan,
            cold,
            retries,
            is_checking,
            self.builder.options,
        ))
    }

    /// The root filesystem that `task` would be graded on, if it is built.
    pub fn rootfs_of(&self, task: &Task) -> Option<Digest> {
        Some(self.builder.find(&task.plan.as_ref().ok()?.rootfs).ok()??.digest())
    }

    /// A fault of ours becomes an `infra_error`. `on_ready` is called once the instance is prepared.
    pub fn grade(&self, task: &Task, candidate: &Candidate, occasion: Occasion, on_ready: impl FnOnce()) -> Graded {
        let began = Instant::now();
        let mut digests = Digests {
            rootfs: None,
            recipe: None,
            sources: None,
            patch: candidate.patch.digest(),
        };
        let unrun = |outcome, reason: &str| (Verdict::without_tests(task.instance, outcome, reason), Logs::default());
        let (mut verdict, logs) = if candidate.patch.is_empty() && !self.manner.is_checking {
            unrun(Outcome::EmptyPatch, "the patch is empty")
        } else {
            (candidate.patch.text().map_err(anyhow::Error::from))
                .and_then(|patch| self.try_grade(task, (candidate.index, &patch), occasion, &mut digests, on_ready))
                .unwrap_or_else(|error| unrun(Outcome::InfraError, &format!("{}: {error:#}", task.instance.id)))
        };
        if let Ok(plan) = &task.plan {
            verdict = verdict.under(plan);
        }
        verdict.seconds.entry("cpu".into()).or_default();
        verdict
            .seconds
            .entry("total".into())
            .or_insert_with(|| rounded(began.elapsed().as_secs_f64()));
        Graded {
            record: Record::new(task.instance, candidate, verdict, digests),
            logs,
        }
    }

    fn try_grade(
        &self,
        task: &Task,
        (index, patch): (usize, &str),
        occasion: Occasion,
        digests: &mut Digests,
        on_ready: impl FnOnce(),
    ) -> Result<(Verdict, Logs)> {
        let plan = task.plan.as_ref().map_err(|why| anyhow::anyhow!("{why}"))?;
        let store = self.builder.store;
        let mut key_for = |inputs: &Inputs| {
            (digests.rootfs, digests.recipe, digests.sources) =
                (Some(inputs.rootfs.digest()), Some(plan.recipe), inputs.sources);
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
        if let Some((verdict, logs)) = (self.manner.uses_stored_results() && !occasion.is_audited)
            .then(|| record::from_stored(store.result(key)?))
            .flatten()
        {
            return Ok((
                Verdict {
                    seconds: BTreeMap::new(),
                    reused: Reused {
                        result: true,
                        ..Reused::default()
                    },
                    ..verdict
                },
                logs,
            ));
        }
        let prepared = task
            .prepared
            .get_or_make(|| again_if_vanished(|| self.prepare(plan, occasion.idle_workers)));
        on_ready();
        let prepared = prepared?;
        let key = key_for(&prepared.inputs);
        let name = format!("{} #{index}", plan.instance.id);
        let evidence = self.gather_evidence(plan, prepared, patch, prepared.record.is_some())?;
        self.explain(&name, &evidence.findings);
        let ran_tests = evidence.progress.test.is_some() && evidence.progress.stopped_at.is_none();
        let mut decided = Decided::new(plan, evidence);
        if occasion.is_audited {
            decided = decided.against(
                Decided::new(plan, self.gather_evidence(plan, prepared, patch, false)?),
                &name,
            );
        }
        if self.manner.retries > 0 {
            decided = self.retry(plan, prepared, patch, decided)?;
        }
        if !self.manner.cold {
            if self.manner.uses_stored_results() {
                self.keep(key, &decided);
            }
            if ran_tests && store.reference::<Lasted>(Kind::Duration, plan.identity).is_none() {
                let lasted = Lasted {
                    seconds: decided.verdict.seconds["total"],
                };
                let _ = store.add_reference(Kind::Duration, plan.identity, &lasted);
            }
        }
        Ok((decided.verdict, decided.logs))
    }

    fn retry(&self, plan: &Plan, prepared: &Prepared, patch: &str, first: Decided) -> Result<Decided> {
        let mut decided = first.into_first_attempt();
        while decided.deserves_a_retry(plan) && decided.verdict.attempts.len() <= self.manner.retries {
            let evidence = self.gather_evidence(plan, prepared, patch, prepared.record.is_some())?;
            decided = decided.followed_by(Decided::new(plan, evidence));
        }
        Ok(decided)
    }

    fn keep(
        &self,
        key: Digest,
        Decided {
            verdict,
            logs,
            is_repeatable,
        }: &Decided,
    ) {
        // An empty entry refutes what is stored.
        let refutation = (verdict.audit == Some(Audit::Differs)).then(Vec::new);
        let mut entries = refutation
            .into_iter()
            .chain(is_repeatable.then(|| record::to_stored(verdict, logs)));
        if let Err(error) = entries.try_for_each(|entry| self.builder.store.add_result(key, &entry)) {
            notice::say_once(format!("results cannot be stored for reuse: {error}"));
        }
    }

    fn explain(&self, name: &str, findings: &Findings) {
        if self.manner.verbose {
            let line = |(command, why): &(String, String)| {
                format!("\n  ran {}: {}", text::one_line(command, 300), text::one_line(why, 300))
            };
            let Findings {
                commands,
                compiler_runs,
                misses,
                ..
            } = findings;
            let misses: String = misses.iter().map(line).collect();
            notice::say(format!(
                "{name}: replayed {commands} commands and {compiler_runs} compiler runs{misses}"
            ));
        }
    }

    fn inputs(&self, plan: &Plan) -> Result<Inputs> {
        if plan.image.is_some_and(|image| image.is_unpublished) && self.builder.find(&plan.rootfs)?.is_none() {
            // Docker Hub has its own images under such names.
            let name = &plan.rootfs.name;
            bail!("{name} is in no namespace, so it is not pulled; `proofbox rootfs import` it, or give --namespace");
        }
        let snapshot = || source::layer(self.builder.store, self.repos, plan.sources());
        let sources = (!plan.is_on_an_image()).then(snapshot).transpose()?;
        Ok(Inputs {
            rootfs: self.builder.build(&plan.rootfs)?,
            sources,
        })
    }

    fn gather_evidence(&self, plan: &Plan, prepared: &Prepared, patch: &str, replay: bool) -> Result<Evidence> {
        let evidence = self.run_undisturbed(plan, prepared, patch, replay)?;
        self.clear_image(plan, prepared, patch, &evidence).map(|()| evidence)
    }

    /// Runs the job, and again if something other than the candidate may have decided how it went.
    fn run_undisturbed(&self, plan: &Plan, prepared: &Prepared, patch: &str, mut replay: bool) -> Result<Evidence> {
        let (mut alone, mut mended) = (false, false);
        loop {
            let admitted = self.admission.admit(plan, alone)?;
            let spec = prepared.spec(self.builder, plan, replay)?;
            let copies = prepared.copies();
            let job = Job::new(Sandbox::create(&spec)?, plan, replay.then_some(Mode::Replay));
            let mut evidence = job.on(&prepared.inputs.rootfs).grade(patch)?;
            evidence.rerun_alone = alone;
            if evidence.report.breach.is_some()
                && evidence.progress.cases.is_some()
                && !plan.instance.expected.is_by_case
            {
                // Asking for the cases may be what passed the limit.
                drop(admitted);
                return self.run_undisturbed(&plan.without_cases(), prepared, patch, replay);
            }
            if let Some(why) = evidence
                .observer_failure
                .as_ref()
                .filter(|_| evidence.report.breach.is_none())
            {
                notice::say(format!(
                    "{}: reuse broke off ({}); grading from scratch",
                    plan.instance.id,
                    text::one_line(why, 200)
                ));
                replay = false;
            } else if decide::verdict(plan, &evidence).outcome == Outcome::Resolved {
                return Ok(evidence);
            } else if prepared.mend(self.builder.store, evidence.may_depend_on_the_rootfs())? != copies {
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
