//! The keys of all that grading stores. Each covers every input that can change its value, our own code included.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::SystemTime;

use serde::Serialize;

use super::options::GradeOptions;
use super::plan::Plan;
use crate::base::digest::Digest;
use crate::benchmark::{ApplyMethod, Dialect, Expected, SetUp};
use crate::environment::{SpeedOptions, Steps};
use crate::rootfs::Built;
use crate::sandbox::{Backend, Limits, Network, Options, host};
use crate::testlog::Parser;

// build.rs hashes the source files behind each of these, so stored values lapse by themselves when that code changes.
const TRACING_CODE: &str = env!("PROOFBOX_TRACING_CODE");
const GATHERING_CODE: &str = env!("PROOFBOX_GATHERING_CODE");
const JUDGING_CODE: &str = env!("PROOFBOX_JUDGING_CODE");

/// The stored layers that an instance is graded on.
#[derive(Clone)]
pub struct Inputs {
    pub rootfs: Built,
    /// It is `None` where the root filesystem brings the checkout.
    pub sources: Option<Digest>,
    /// What the benchmark does to the checkout before any candidate, if it does anything.
    pub set_up: Option<Digest>,
}

impl Inputs {
    /// Returns the layers above the root filesystem, the lowest first.
    pub fn checkout(&self) -> Vec<Digest> {
        self.sources.into_iter().chain(self.set_up).collect()
    }
}

pub trait Key: Serialize + Sized {
    /// Keeps keys of different types apart.
    const KIND: &'static str;

    fn digest(&self) -> Digest {
        Digest::of_json(&(Self::KIND, self))
    }
}

/// All of a plan that decides what is run, and what is noted of the run.
#[derive(Serialize)]
struct Work<'a> {
    environment: &'static str,
    directory: &'a Path,
    test_patch: &'a str,
    test_files: &'a [OsString],
    apply_methods: &'a [ApplyMethod],
    without_programs: &'a [String],
    user: Option<&'a str>,
    steps: &'a Steps,
    keep_going: bool,
    test_build: &'a [String],
    test_first: Option<&'a str>,
    cases_command: Option<&'a str>,
    needs_cases: bool,
    test_layout: String,
    speed: SpeedOptions,
    /// Only under `--fail-fast` do the rules have a say in what runs.
    stops_by: Option<Criteria<'a>>,
}

impl<'a> Work<'a> {
    fn of(plan: &'a Plan) -> Self {
        let procedure = &plan.procedure;
        Self {
            environment: plan.environment.properties().name,
            directory: &procedure.directory,
            test_patch: &plan.instance.test_patch,
            test_files: &procedure.test_files,
            apply_methods: procedure.apply_methods,
            without_programs: &procedure.without_programs,
            user: procedure.user.as_deref(),
            steps: &procedure.steps,
            keep_going: procedure.keep_going,
            test_build: &procedure.test_build,
            test_first: procedure.test_first.as_deref(),
            cases_command: procedure.cases.as_ref().and_then(|cases| cases.command.as_deref()),
            needs_cases: plan.instance.expected.is_by_case,
            test_layout: format!("{:?}", procedure.test_layout),
            speed: procedure.speed,
            stops_by: procedure.speed.fail_fast.then(|| Criteria::of(plan)),
        }
    }
}

/// All of a plan that decides what is made of a run's evidence.
#[derive(Serialize)]
struct Criteria<'a> {
    code: &'static str,
    dialect: Dialect,
    expected: &'a Expected,
    parser: &'a Parser,
    suite: &'a str,
}

impl<'a> Criteria<'a> {
    fn of(plan: &'a Plan) -> Self {
        Self {
            code: JUDGING_CODE,
            dialect: plan.instance.dialect,
            expected: &plan.instance.expected,
            parser: &plan.procedure.parser,
            suite: &plan.procedure.suite,
        }
    }
}

/// Names the evidence of an instance's own fix, once that has resolved. It holds on any host, so bundles can carry it.
#[derive(Serialize)]
pub struct ReferenceKey<'a> {
    code: &'static str,
    rootfs: Digest,
    checkout: Vec<Digest>,
    work: Work<'a>,
    fix: Option<Digest>,
    /// The number of cores is left out, since it differs from node to node.
    limits: Limits,
    network: Network,
}

impl Key for ReferenceKey<'_> {
    const KIND: &'static str = "reference run";
}

impl<'a> ReferenceKey<'a> {
    pub fn new(plan: &'a Plan, inputs: &Inputs, options: &Options) -> Self {
        Self {
            code: GATHERING_CODE,
            rootfs: inputs.rootfs.digest(),
            checkout: inputs.checkout(),
            work: Work::of(plan),
            fix: plan.instance.fix().map(|fix| fix.digest()),
            limits: Limits { cpus: 0, ..plan.limits },
            network: options.network,
        }
    }
}

/// What is run on an instance.
#[derive(Clone, Serialize)]
pub enum Subject {
    /// A patch, after which the files `restored` are put back.
    Patch { digest: Digest, restored: Vec<String> },
    /// No patch, with everything built that any patch could need.
    Base,
    /// The instance's own fix. Only a failure is stored under this subject, and a success under a [`ReferenceKey`].
    Reference,
}

/// Names the evidence of one run on this kind of host.
#[derive(Serialize)]
pub struct EvidenceKey {
    /// The digest of the [`ReferenceKey`], which covers the instance and its environment.
    instance: Digest,
    subject: Subject,
    cpus: usize,
    options: Options,
    inherited_rlimits: BTreeMap<String, u64>,
}

impl Key for EvidenceKey {
    const KIND: &'static str = "evidence";
}

impl EvidenceKey {
    pub fn new(instance: Digest, subject: Subject, plan: &Plan, options: &Options) -> Self {
        Self {
            instance,
            subject,
            cpus: plan.limits.cpus,
            options: *options,
            inherited_rlimits: host::tight_rlimits(&plan.limits),
        }
    }
}

/// Names the trace of an instance's base build.
#[derive(Serialize)]
pub struct TraceKey<'a> {
    code: &'static str,
    rootfs: Digest,
    checkout: Vec<Digest>,
    test_patch: &'a str,
    without_programs: &'a [String],
    steps: &'a Steps,
    test_build: &'a [String],
    no_lto: bool,
    /// What was built with more memory might not have been built with less.
    memory: u64,
    // On another kind of host, or with other cores, few commands could be replayed.
    host: Digest,
    backend: Backend,
    cpus: usize,
}

impl Key for TraceKey<'_> {
    const KIND: &'static str = "trace";
}

impl<'a> TraceKey<'a> {
    pub fn new(plan: &'a Plan, inputs: &Inputs, options: &Options) -> Self {
        Self {
            code: TRACING_CODE,
            rootfs: inputs.rootfs.digest(),
            checkout: inputs.checkout(),
            test_patch: &plan.instance.test_patch,
            without_programs: &plan.procedure.without_programs,
            steps: &plan.procedure.steps,
            test_build: &plan.procedure.test_build,
            no_lto: plan.procedure.speed.no_lto,
            memory: plan.limits.memory,
            host: Digest::of_json(&host::kind()),
            backend: options.backend,
            cpus: plan.limits.cpus,
        }
    }
}

/// Names the latest trace of a group of builds that resemble each other. A new trace can borrow from it.
#[derive(Serialize)]
pub struct SimilarTraceKey<'a> {
    code: &'static str,
    repo: String,
    rootfs: Digest,
    directory: &'a Path,
    no_lto: bool,
    memory: u64,
    shares: Likeness<'a>,
}

#[derive(Serialize)]
enum Likeness<'a> {
    Commit(&'a str),
    Version(&'a str),
    Project,
}

impl Key for SimilarTraceKey<'_> {
    const KIND: &'static str = "similar trace";
}

impl<'a> SimilarTraceKey<'a> {
    /// Returns the groups that the plan's build belongs to, the closest first.
    pub fn all(plan: &'a Plan, inputs: &Inputs) -> [Self; 3] {
        let instance = plan.instance;
        let likenesses = [
            Likeness::Commit(&instance.base_commit),
            Likeness::Version(&instance.version),
            Likeness::Project,
        ];
        likenesses.map(|shares| Self {
            code: TRACING_CODE,
            repo: instance.repo.to_lowercase(),
            rootfs: inputs.rootfs.digest(),
            directory: &plan.procedure.directory,
            no_lto: plan.procedure.speed.no_lto,
            memory: plan.limits.memory,
            shares,
        })
    }
}

/// Names the layer of [`Inputs::set_up`]. It holds in any release that runs the same script, so bundles can carry it.
#[derive(Serialize)]
pub struct SetUpKey<'a> {
    rootfs: Digest,
    sources: Option<Digest>,
    directory: &'a Path,
    script: &'a str,
    /// Keeps the layer to one process, which is to reuse nothing.
    only_for: Option<SystemTime>,
    /// An installation that could download nothing serves only runs that cannot either.
    pub lacked_a_network: bool,
}

impl Key for SetUpKey<'_> {
    const KIND: &'static str = "set-up";
}

impl<'a> SetUpKey<'a> {
    pub fn new(plan: &'a Plan, inputs: &Inputs, script: &'a str, only_for: Option<SystemTime>) -> Self {
        Self {
            rootfs: inputs.rootfs.digest(),
            sources: inputs.sources,
            directory: &plan.procedure.directory,
            script,
            only_for,
            lacked_a_network: false,
        }
    }
}

/// Names a checkout that was built for workspaces.
#[derive(Serialize)]
pub struct BuiltBaseKey<'a> {
    code: &'static str,
    rootfs: Digest,
    checkout: Vec<Digest>,
    directory: &'a Path,
    steps: Option<&'a Steps>,
    keep_going: bool,
}

impl Key for BuiltBaseKey<'_> {
    const KIND: &'static str = "built base";
}

impl<'a> BuiltBaseKey<'a> {
    pub fn new(plan: &'a Plan, inputs: &Inputs, steps: Option<&'a Steps>) -> Self {
        Self {
            code: GATHERING_CODE,
            rootfs: inputs.rootfs.digest(),
            checkout: inputs.checkout(),
            directory: &plan.procedure.directory,
            steps,
            keep_going: plan.procedure.keep_going,
        }
    }
}

/// Names a layer that only hides these paths of the layers below it.
#[derive(Serialize)]
pub struct HiddenPathsKey<'a>(pub &'a [&'a Path]);

impl Key for HiddenPathsKey<'_> {
    const KIND: &'static str = "hidden paths";
}

/// Names how long an instance's grading took. It is only a hint for the scheduler, and is known before any work.
#[derive(Serialize)]
pub struct DurationKey<'a> {
    test_patch: &'a str,
    steps: &'a Steps,
    speed: SpeedOptions,
}

impl Key for DurationKey<'_> {
    const KIND: &'static str = "duration";
}

impl<'a> DurationKey<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self {
            test_patch: &plan.instance.test_patch,
            steps: &plan.procedure.steps,
            speed: plan.procedure.speed,
        }
    }
}

/// Covers all that is known before any work and can change an instance's verdicts. A journal is resumed only if it is equal.
#[derive(Serialize)]
pub struct PlanKey<'a> {
    code: &'static str,
    repo: &'a str,
    base_commit: &'a str,
    fix: Option<Digest>,
    recipe: Digest,
    rootfs_name: &'a str,
    set_up: Option<SetUp>,
    work: Work<'a>,
    criteria: Criteria<'a>,
    is_strict: bool,
    /// The number of cores is left out, since it differs from node to node.
    limits: Limits,
    grade_options: GradeOptions,
    options: Options,
}

impl Key for PlanKey<'_> {
    const KIND: &'static str = "plan";
}

impl<'a> PlanKey<'a> {
    pub fn new(plan: &'a Plan, grade_options: GradeOptions, options: Options) -> Self {
        Self {
            code: GATHERING_CODE,
            repo: &plan.instance.repo,
            base_commit: &plan.instance.base_commit,
            fix: plan.instance.fix().map(|fix| fix.digest()),
            recipe: plan.recipe,
            rootfs_name: &plan.rootfs.name,
            set_up: plan.environment.set_up_once(plan.instance),
            work: Work::of(plan),
            criteria: Criteria::of(plan),
            is_strict: plan.is_strict,
            limits: Limits { cpus: 0, ..plan.limits },
            grade_options,
            options,
        }
    }
}
