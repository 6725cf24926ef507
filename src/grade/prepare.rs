//! Preparing an instance: its layers unpacked, its test patch checked, and one build of the base recorded.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::image::Trial;
use super::job::Job;
use super::{Grader, Inputs, Plan, Steps, Task};
use crate::base::digest::Digest;
use crate::base::parallel::Once;
use crate::base::{cancel, notice};
use crate::reuse::{self, Mode};
use crate::rootfs::{Builder, Built};
use crate::sandbox::{Access, Backend, Limits, Mount, Sandbox, Spec, host};
use crate::store::{Kind, Store, again_if_vanished};
use crate::tree::{self, Times, Unpack};

/// Tracing slows the base build, and a tight limit meant for candidates should not cost them their reuse.
const TIME_ALLOWANCE: f64 = 3.0;
/// What one compiler is given room for, when a rehearsal decides how many to run.
const MEMORY_FOR_A_COMPILER: u64 = 512 << 20;

pub const TEST_PATCH_FAILS: &str = "the test patch does not apply to the base commit";

pub struct Prepared {
    pub inputs: Inputs,
    layers: Vec<PathBuf>,
    /// The base build's commands.
    pub record: Option<PathBuf>,
    pub(super) trial: Once<Trial>,
}

pub struct Gathered {
    /// `None` on an image.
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

fn mount(record: &Path, target: &str) -> Mount {
    Mount {
        source: record.to_owned(),
        target: target.into(),
        access: Access::Layer,
    }
}

/// For work on the base, with no candidate.
pub(super) fn patient_limits(plan: &Plan) -> Limits {
    let usual = Limits::default();
    Limits {
        timeout: plan.limits.timeout.max(usual.timeout) * TIME_ALLOWANCE,
        memory: plan.limits.memory,
        cpus: plan.limits.cpus,
        disk: plan.limits.disk.max(usual.disk),
        ..usual
    }
}

impl Inputs {
    /// Lowest first.
    pub(super) fn unpack(&self, store: &Store) -> Result<Vec<PathBuf>> {
        let mut layers = self.rootfs.unpack(store)?;
        layers.extend(self.sources.map(|sources| store.unpacked(sources)).transpose()?);
        Ok(layers)
    }
}

impl Prepared {
    /// Tells one unpacking of the layers from another.
    pub fn copies(&self) -> Vec<Option<u64>> {
        self.layers
            .iter()
            .map(|layer| layer.metadata().ok().map(|metadata| metadata.ino()))
            .collect()
    }

    /// Unpacks again any layer that has lost a file, and returns [`Self::copies`].
    pub fn mend(&self, store: &Store, rootfs_too: bool) -> Result<Vec<Option<u64>>> {
        let rootfs = self
            .inputs
            .rootfs
            .0
            .iter()
            .filter(|_| rootfs_too || self.inputs.sources.is_none());
        rootfs
            .chain(&self.inputs.sources)
            .try_for_each(|&layer| store.recount(layer))?;
        Ok(self.copies())
    }

    pub fn spec(&self, builder: &Builder, plan: &Plan, with_record: bool) -> Result<Spec> {
        let mut spec = builder.spec(self.layers.clone(), plan.limits)?;
        spec.mounts.extend(
            self.record
                .as_ref()
                .filter(|_| with_record)
                .map(|record| mount(record, reuse::DIRECTORY)),
        );
        Ok(spec)
    }
}

impl Grader<'_> {
    /// Makes the layers that an instance is graded on, and looks for a stored build of it.
    pub fn gather(&self, plan: &Plan) -> Result<Gathered> {
        let inputs = self.inputs(plan)?;
        let has_build = self
            .builder
            .store
            .find_layer(Kind::Build, self.build_key(plan, &inputs))
            .is_some();
        Ok(Gathered {
            sources: inputs.sources,
            has_build,
        })
    }

    /// Does all that `task`'s first candidate would have to wait for.
    pub fn make_ready(&self, task: &Task, idle_workers: usize) -> Result<Readiness> {
        let plan = task.plan.as_ref().map_err(|why| anyhow!("{why}"))?;
        again_if_vanished(|| {
            let had_build = self.gather(plan)?.has_build;
            Ok(match self.prepare(plan, idle_workers)?.record {
                Some(_) if had_build => Readiness::WasBuilt,
                Some(_) => Readiness::Built,
                None if !self.records_a_build(plan) => Readiness::NeedsNoBuild,
                None => Readiness::BuildNotStored,
            })
        })
    }

    /// `idle_workers` have nothing to do until this instance is ready.
    pub(super) fn prepare(&self, plan: &Plan, idle_workers: usize) -> Result<Prepared> {
        let store = self.builder.store;
        let inputs = self.inputs(plan)?;
        let layers = inputs.unpack(store)?;
        let mut prepared = Prepared {
            inputs,
            layers,
            record: None,
            trial: Once::default(),
        };
        if plan.is_on_an_image() {
            return self.vet_image(plan, &prepared).map(|()| prepared);
        }
        let key = self.build_key(plan, &prepared.inputs);
        let spec = self.builder.spec(prepared.layers.clone(), patient_limits(plan))?;
        // A record exists only for a test patch that applied.
        if self.manner.cold || store.find_layer(Kind::Build, key).is_none() {
            check_test_patch(&spec, plan, &prepared.inputs.rootfs)?;
        }
        if !self.records_a_build(plan) {
            return Ok(prepared);
        }
        let (kin, mut is_new) = (kin(plan, &prepared.inputs), false);
        let recorded = store.layer(Kind::Build, key, |out| {
            is_new = true;
            self.record_base_build(spec, plan, &prepared.inputs.rootfs, &kin, idle_workers, out)
        });
        match recorded {
            Ok(layer) => {
                prepared.record = Some(store.unpacked(layer)?);
                kin.iter()
                    .filter(|_| is_new)
                    .for_each(|&family| store.suggest_layer(Kind::SimilarBuild, family, layer));
            }
            Err(error) => {
                cancel::check()?;
                notice::say(format!(
                    "{}: every candidate is built from scratch: {error:#}",
                    plan.instance.id
                ));
            }
        }
        Ok(prepared)
    }

    fn records_a_build(&self, plan: &Plan) -> bool {
        let builds_nothing =
            matches!(&plan.steps, Steps::Commands { build, .. } if build.is_empty()) && plan.test_build.is_empty();
        // The observer finds a process's files by its pid, which a borrowed /proc numbers differently.
        !(self.manner.cold || self.builder.options.host_proc || builds_nothing || plan.is_on_an_image())
    }

    fn build_key(&self, plan: &Plan, inputs: &Inputs) -> Digest {
        let (rootfs, sources) = (&inputs.rootfs.0, inputs.sources);
        let work = (
            &plan.instance.test_patch,
            &plan.steps,
            &plan.test_build,
            plan.trades.no_lto,
        );
        // On another kind of host, or with other cores, few commands would be replayed.
        let place = (host::kind(), self.builder.options.backend, plan.limits.cpus);
        // What was built with more memory might not have been with less.
        let work = (work, plan.limits.memory);
        Digest::of_json(&("build", reuse::REVISION, rootfs, sources, work, place))
    }

    fn record_base_build(
        &self,
        mut spec: Spec,
        plan: &Plan,
        rootfs: &Built,
        kin: &[Digest],
        idle_workers: usize,
        out: &mut dyn io::Write,
    ) -> Result<()> {
        let store = self.builder.store;
        let _admitted = self.admission.admit(plan, false)?;
        notice::say(format!("preparing {}", plan.instance.id));
        let mut donor = kin
            .iter()
            .find_map(|&family| store.unpacked(store.find_layer(Kind::SimilarBuild, family)?).ok());
        let compilers = (1 + idle_workers)
            .min(spec.limits.cpus)
            .min((spec.limits.memory / MEMORY_FOR_A_COMPILER) as usize);
        let may_rehearse = donor.is_none() && compilers > 1 && spec.options.backend == Backend::Namespaces;
        let rehearsal = store.temporary_directory()?;
        if let Some(hurried) = may_rehearse.then(|| plan.in_parallel(compilers)).flatten() {
            // The benchmark's serial build then only replays the compilers. If this one goes wrong, it runs them.
            let unpack = Unpack {
                owner: host::sandbox_owner(),
                ..Unpack::default()
            };
            let folder = rehearsal.path().join("record");
            fs_err::create_dir(&folder)?;
            std::os::unix::fs::chown(&folder, unpack.owner, unpack.owner)?;
            let keep = |record: &mut dyn io::Read| Ok(tree::unpack(record, tree::open_root(&folder)?, &unpack)?);
            donor = self.record(&spec, &hurried, rootfs, keep).ok().map(|()| folder.clone());
        }
        spec.mounts
            .extend(donor.map(|record| mount(&record, reuse::SIMILAR_TRACE_DIRECTORY)));
        self.record(&spec, plan, rootfs, |record| Ok(io::copy(record, out).map(drop)?))
    }

    fn record(
        &self,
        spec: &Spec,
        plan: &Plan,
        rootfs: &Built,
        keep: impl FnOnce(&mut dyn io::Read) -> Result<()>,
    ) -> Result<()> {
        let mut job = Job::new(Sandbox::create(spec)?, plan, Some(Mode::Record)).on(rootfs);
        let built = job.build_base();
        if !spec.mounts.is_empty() {
            self.explain(&format!("{}, while preparing", plan.instance.id), &job.findings);
        }
        let mut sandbox = job.sandbox;
        let exported =
            built.and_then(|()| sandbox.export(Path::new(reuse::DIRECTORY), Path::new(""), Times::Fixed, keep));
        sandbox.finish_with(exported)
    }
}

/// Keys of the families of builds that this one is likely to resemble, closest first. All are of its own project.
fn kin(plan: &Plan, inputs: &Inputs) -> Vec<Digest> {
    let instance = plan.instance;
    let project = (
        reuse::REVISION,
        instance.repo.to_lowercase(),
        &inputs.rootfs.0,
        &plan.directory,
        plan.trades.no_lto,
        plan.limits.memory,
    );
    [
        ("commit", instance.base_commit.as_str()),
        ("version", &instance.version),
        ("project", ""),
    ]
    .map(|likeness| Digest::of_json(&(&project, likeness)))
    .into()
}

/// If the test patch fails later, the candidate is the cause.
fn check_test_patch(spec: &Spec, plan: &Plan, rootfs: &Built) -> Result<()> {
    let mut job = Job::new(Sandbox::create(spec)?, plan, None).on(rootfs);
    let rejection = job.try_test_patch();
    if let Some(why) = job.sandbox.finish_with(rejection)? {
        bail!("{TEST_PATCH_FAILS}: {why}");
    }
    Ok(())
}
