//! Gets the evidence for one patch: from the cache, or by running it until a run stands.

use anyhow::{Result, bail};

use super::gather::{Gathered, Request, gather};
use super::keys::{EvidenceKey, Inputs, Key, ReferenceKey, Subject};
use super::plan::Plan;
use super::prepare::{self, Prepared};
use super::rerun::{self, Next, Reruns, Signs};
use super::resources::Resources;
use super::task::Task;
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::environment::Procedure;
use crate::reuse::Mode;
use crate::sandbox::{Limit, Network};
use crate::store::again_if_vanished;
use crate::verdict::{Baseline, Evidence, Reused, Verdict};

/// How much earlier work a run may draw on. Each level takes in the one before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reuse {
    Nothing,
    /// Commands of the base build are replayed.
    Commands,
    /// Evidence is taken from the cache, if it is there.
    Evidence,
}

/// Returns the reference run, if there is one. It is made only if this is called.
type Reference<'f, 'r> = &'f dyn Fn() -> Result<Option<&'r Baseline>>;

/// A run that stands.
#[derive(Clone)]
pub struct Run {
    pub subject: Subject,
    pub evidence: Evidence,
    /// The benchmark's decision on the evidence.
    pub verdict: Verdict,
    pub reused: Reused,
    pub cpu_seconds: f64,
    pub was_rerun: bool,
    /// Whether the run is new, and another one would give the same.
    pub is_storable: bool,
}

/// Runs patches on one instance, for one grading.
pub struct Runner<'a> {
    pub resources: &'a Resources<'a>,
    pub task: &'a Task<'a>,
    pub plan: &'a Plan<'a>,
    /// Names the grading in messages.
    pub name: String,
    pub idle_workers: usize,
    /// Is called as soon as the instance is prepared or has failed to be.
    pub on_ready: &'a dyn Fn(),
}

impl Runner<'_> {
    /// Fails if the parser is a program that cannot be loaded, so that nothing is built in vain.
    pub fn check_parser(&self) -> Result<()> {
        let check = || self.resources.harness.check(&self.plan.procedure.parser);
        self.task.parser_loads.get_or_make(check).copied()
    }

    /// Returns the benchmark's decision. If the parser is a program, its answer is first added to `evidence`.
    pub fn judge(&self, evidence: &mut Evidence) -> Result<Verdict> {
        if evidence.progress.test.is_some() {
            let parser = &self.plan.procedure.parser;
            evidence.answer = self.resources.harness.parse(parser, evidence.test_output())?;
        }
        Ok(self.plan.judge().by_benchmark(evidence))
    }

    pub fn inputs(&self) -> Result<&Inputs> {
        let make = || again_if_vanished(|| prepare::inputs(self.resources, self.plan));
        self.task.inputs.get_or_make(make)
    }

    pub fn prepared(&self) -> Result<&Prepared> {
        let make = || again_if_vanished(|| prepare::prepare(self.resources, self.plan, self.idle_workers));
        let prepared = self.task.prepared.get_or_make(make);
        (self.on_ready)();
        prepared
    }

    /// Returns the layers that runs are made on. If one had to be made again, they are not those that were first found.
    pub fn current_inputs(&self) -> Result<&Inputs> {
        match self.task.prepared.get() {
            Some(prepared) => Ok(&prepared.inputs),
            None => self.inputs(),
        }
    }

    pub fn reference_key(&self) -> Result<ReferenceKey<'_>> {
        Ok(ReferenceKey::new(
            self.plan,
            self.current_inputs()?,
            &self.resources.builder.options,
        ))
    }

    pub fn evidence_key(&self, subject: &Subject) -> Result<EvidenceKey> {
        let instance = self.reference_key()?.digest();
        Ok(EvidenceKey::new(
            instance,
            subject.clone(),
            self.plan,
            &self.resources.builder.options,
        ))
    }

    /// Returns the cached run of `subject`, if there is one.
    pub fn cached(&self, subject: &Subject) -> Result<Option<Run>> {
        let Some(mut evidence) = self.resources.cache().evidence(&self.evidence_key(subject)?) else {
            return Ok(None);
        };
        evidence.progress.times.clear();
        Ok(Some(Run {
            subject: subject.clone(),
            verdict: self.judge(&mut evidence)?,
            evidence,
            reused: Reused {
                result: true,
                ..Reused::default()
            },
            cpu_seconds: 0.0,
            was_rerun: false,
            is_storable: false,
        }))
    }

    pub fn store(&self, run: &Run) -> Result<()> {
        if run.is_storable {
            self.resources
                .cache()
                .add_evidence(&self.evidence_key(&run.subject)?, &run.evidence);
        }
        Ok(())
    }

    pub fn run(
        &self,
        subject: Subject,
        procedure: &Procedure,
        patch: &[u8],
        reuse: Reuse,
        reference: Reference,
    ) -> Result<Run> {
        if reuse == Reuse::Evidence
            && let Some(run) = self.cached(&subject)?
        {
            return Ok(run);
        }
        let prepared = self.prepared()?;
        let replays = reuse >= Reuse::Commands && prepared.trace.is_some();
        let (restored, is_fix) = match &subject {
            Subject::Patch { digest, restored } => (&restored[..], self.is_fix(*digest)),
            Subject::Reference => (&[][..], true),
            Subject::Base => (&[][..], false),
        };
        let mut procedure = procedure.clone();
        if procedure.test_first.is_some() && !is_fix && !can_run_tests_first(reference)? {
            procedure.test_first = None;
        }
        let mode = if replays { Mode::Replay } else { Mode::Watch };
        let mut observer = self.resources.observer(mode);

        let mut reruns = Reruns::default();
        let mut previous = None;
        let mut observer_kept_dying = false;
        loop {
            let inodes = prepared.layer_inodes();
            let request = Request {
                procedure: &procedure,
                patch,
                is_fix,
                restored,
                forces_build: matches!(subject, Subject::Base),
                observer,
            };
            let mut gathered = gather(self.resources, self.plan, prepared, request)?;
            let mut verdict = self.judge(&mut gathered.evidence)?;
            // The tests that ran first may need others before them, or may have spoilt the suite's run.
            if is_fix && gathered.evidence.progress.ran_tests_first && !verdict.is_resolved() {
                procedure.test_first = None;
                continue;
            }
            let mut signs = self.signs(&gathered, &verdict, is_fix, reference)?;
            if !signs.is_resolved {
                prepared.repair(self.resources.store(), may_depend_on_the_rootfs(&gathered.evidence))?;
                signs.layer_was_repaired = prepared.layer_inodes() != inodes;
            }
            let summary = (
                verdict.outcome,
                verdict.reason.clone(),
                gathered.evidence.processes.unexplained_kills,
            );
            signs.repeats_previous_run = previous.as_ref() == Some(&summary);
            let was_rerun = previous.replace(summary).is_some();

            let next = rerun::decide(signs, &mut reruns);
            tracing::debug!("{}: {}, so {next:?}", self.name, verdict.outcome);
            let is_doubtful = match next {
                Next::Keep { is_doubtful } => is_doubtful,
                Next::KeepAsDiskHog => {
                    gathered.evidence.exceeded_limit = Some(Limit::Disk);
                    verdict = self.plan.judge().by_benchmark(&gathered.evidence);
                    true
                }
                Next::GiveUp(why) => bail!(why),
                Next::Again => continue,
                Next::AgainWithoutCases => {
                    procedure.cases = None;
                    continue;
                }
                Next::AgainWithoutReplay => {
                    if observer.replace(Mode::Watch) == Some(Mode::Replay) {
                        let why = one_line(&gathered.observer_failure.unwrap_or_default(), 200);
                        notice::say(format!(
                            "{}: reuse broke off ({why}); grading from scratch",
                            self.plan.instance.id
                        ));
                    }
                    continue;
                }
                Next::AgainWithoutObserver => {
                    observer = None;
                    observer_kept_dying = true;
                    continue;
                }
            };
            // A step of ours also fails when a limit ends the sandbox under it, and then the limit is the cause.
            if let (Some(error), None) = (gathered.error, gathered.evidence.exceeded_limit) {
                return Err(error);
            }
            self.resources.explain_reuse(&self.name, &gathered.findings);
            if observer == Some(Mode::Replay) && !gathered.evidence.ran_unwatched {
                let mut savings = self.resources.savings.lock().unwrap();
                savings.add(&gathered.findings, gathered.report.cpu_seconds);
            }
            gathered.evidence.observer_kept_dying = observer_kept_dying;
            return Ok(Run {
                subject: subject.clone(),
                is_storable: !is_doubtful && !observer_kept_dying && self.is_repeatable(&gathered.evidence, &verdict),
                evidence: gathered.evidence,
                verdict,
                reused: Reused {
                    result: false,
                    commands: gathered.findings.commands,
                    compiler_runs: gathered.findings.compiler_runs,
                },
                cpu_seconds: gathered.report.cpu_seconds,
                was_rerun,
            });
        }
    }

    pub fn is_fix(&self, patch: Digest) -> bool {
        self.plan.instance.fix().is_some_and(|fix| fix.digest() == patch)
    }

    fn signs(&self, gathered: &Gathered, verdict: &Verdict, is_fix: bool, reference: Reference) -> Result<Signs> {
        let Gathered { evidence, report, .. } = gathered;
        let is_resolved = verdict.is_resolved() && gathered.error.is_none();
        let has_extra_kills = match evidence.processes.unexplained_kills {
            0 => false,
            // A kill cannot make a test pass, but it can look like tampering.
            _ if is_resolved && evidence.processes.killed_runners.is_empty() && !evidence.ran_unwatched => false,
            // The fix is what sets the standard.
            _ if is_fix => !is_resolved,
            _ if evidence.exceeded_limit.is_some() => false,
            kills => kills > reference()?.map_or(0, |it| it.evidence.processes.unexplained_kills),
        };
        Ok(Signs {
            is_resolved,
            exceeded_limit: evidence.exceeded_limit,
            asked_for_optional_cases: evidence.progress.asked_for_cases && !self.plan.instance.expected.is_by_case,
            observer_failed: gathered.observer_failure.is_some(),
            interference: report.interference,
            held_the_disk: report.held_the_disk,
            was_suspended: report.was_suspended,
            was_signalled_from_outside: !evidence.processes.signals_from_outside.is_empty(),
            has_extra_kills,
            layer_was_repaired: false,
            repeats_previous_run: false,
        })
    }

    /// Tells whether nothing that we cannot see may have made the run fail.
    fn is_repeatable(&self, evidence: &Evidence, verdict: &Verdict) -> bool {
        if verdict.is_resolved() {
            return true;
        }
        let may_be_an_outage =
            self.resources.builder.options.network == Network::Host && !evidence.logs.output.is_empty();
        let may_be_load = self.plan.is_timing_sensitive && verdict.outcome == Outcome::TestsFailed;
        !may_be_an_outage && !may_be_load && !evidence.ran_unwatched
    }
}

/// Tells whether the instance's own fix has resolved with some tests run first, so that others may be run that way.
fn can_run_tests_first(reference: Reference) -> Result<bool> {
    Ok(reference()?.is_some_and(|it| it.verdict.is_resolved() && it.evidence.progress.ran_tests_first))
}

/// Returns false if the tools ran and turned the patch down before anything was built.
fn may_depend_on_the_rootfs(evidence: &Evidence) -> bool {
    evidence.progress.rejection.is_none() || evidence.progress.lacked_a_tool || !evidence.logs.output.is_empty()
}
