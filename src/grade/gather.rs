//! One run in one sandbox: applies a patch, builds, tests, and gathers the evidence.

use std::ffi::OsString;
use std::time::Instant;

use anyhow::Result;

use super::plan::Plan;
use super::prepare::Prepared;
use super::resources::Resources;
use crate::base::cancel;
use crate::environment::apply::{self, Applied};
use crate::environment::{FileChanges, Job, Procedure, TestOutlines, commands, outline_tests};
use crate::reuse::{Findings, Mode};
use crate::sandbox::{Report, Sandbox};
use crate::verdict::Evidence;

/// What to run.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub procedure: &'a Procedure<'a>,
    /// It is empty for a run of the base.
    pub patch: &'a [u8],
    /// Whether the patch is the instance's own fix.
    pub is_fix: bool,
    /// The files to put back after the patch, besides those of the test patch.
    pub restored: &'a [String],
    /// Whether to build everything that any patch could need.
    pub forces_build: bool,
    pub observer: Option<Mode>,
}

pub struct Gathered {
    pub evidence: Evidence,
    pub report: Report,
    /// What was replayed.
    pub findings: Findings,
    /// Why the observer broke off, if it did.
    pub observer_failure: Option<String>,
    /// Why a step of ours failed, if one did. A limit or a signal may be the real cause.
    pub error: Option<anyhow::Error>,
}

#[derive(Default)]
struct Aftermath {
    files: FileChanges,
    outlines: TestOutlines,
}

pub fn gather(resources: &Resources, plan: &Plan, prepared: &Prepared, request: Request) -> Result<Gathered> {
    let _admitted = resources.admission.admit(plan, plan.limits.memory)?;
    let mut spec = resources.builder.spec(prepared.layers.clone(), plan.limits)?;
    if request.observer == Some(Mode::Replay) {
        spec.mounts.extend(prepared.trace_mount());
    }
    let procedure = prepared.locate(request.procedure);
    let mut job = Job::new(
        Sandbox::create(&spec)?,
        &procedure,
        &prepared.inputs.rootfs,
        request.observer,
    );
    job.takes_snapshots = true;

    let began = Instant::now();
    let (aftermath, error) = match run_steps(&mut job, plan, prepared, request) {
        Ok(aftermath) => (aftermath, None),
        Err(error) => (Aftermath::default(), Some(error)),
    };
    job.progress.add_time("total", began.elapsed());
    cancel::check()?;

    let isolation = job.sandbox.isolation().clone();
    let report = job.sandbox.finish()?;
    let evidence = Evidence {
        progress: job.progress,
        logs: job.logs,
        answer: None,
        files: aftermath.files,
        outlines: aftermath.outlines,
        processes: std::mem::take(&mut job.findings.processes),
        ran_unwatched: job.ran_unwatched,
        observer_kept_dying: false,
        exceeded_limit: report.exceeded_limit,
        peak: Some(report.peak),
        cpu_seconds_from_scratch: report.cpu_seconds + job.findings.saved_seconds,
        isolation: Some(isolation),
    };
    Ok(Gathered {
        evidence,
        report,
        findings: job.findings,
        observer_failure: job.observer_failure,
        error,
    })
}

fn run_steps(job: &mut Job, plan: &Plan, prepared: &Prepared, request: Request) -> Result<Aftermath> {
    let environment = &*plan.environment;
    let began = Instant::now();
    environment.set_up(job, request.patch, request.forces_build)?;
    let restored: Vec<OsString> = request.restored.iter().map(OsString::from).collect();
    let applied = apply::candidate(job, environment, request.patch, &restored);
    job.progress.add_time("apply", began.elapsed());

    let is_verbatim = match applied? {
        Applied::Verbatim => true,
        Applied::Altered => false,
        Applied::Rejected(rejection) => {
            job.progress.rejection = Some(rejection);
            return Ok(Aftermath::default());
        }
    };
    environment.build_and_test(job, request.patch, is_verbatim)?;

    let mut files = job.file_changes(&prepared.layers)?;
    files.note_edited_test_scripts(&String::from_utf8_lossy(request.patch));
    commands::collect_cases(job)?;
    let fix = request.is_fix.then(|| String::from_utf8_lossy(request.patch));
    let outlines = outline_tests(job, fix.as_deref());
    Ok(Aftermath { files, outlines })
}
