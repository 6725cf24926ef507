//! Prepares an instance: unpacks its layers, checks its test patch, and traces one build of its base.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::keys::{Inputs, SimilarTraceKey, TraceKey};
use super::nested_checkout;
use super::plan::Plan;
use super::recording::Recording;
use super::rerun::MAX_RERUNS;
use super::resources::Resources;
use super::set_up;
use crate::base::digest::Digest;
use crate::base::{cancel, notice};
use crate::environment::{Job, Procedure};
use crate::reuse::{self, Mode};
use crate::sandbox::{Mount, Network, Sandbox, Spec};
use crate::source;
use crate::store::Store;

#[derive(Debug, thiserror::Error)]
#[error("the test patch does not apply to the base commit{place}: {failure}")]
pub struct TestPatchFails {
    place: String,
    failure: String,
}

pub struct Prepared {
    pub inputs: Inputs,
    /// The unpacked layers, the lowest first.
    pub layers: Vec<PathBuf>,
    pub trace: Option<Trace>,
    /// Where the checkout has turned out to be, if that is not where the plan has it.
    nested_checkout: Option<PathBuf>,
}

/// The trace of the base build, which candidates replay.
pub struct Trace {
    layer: Digest,
    folder: PathBuf,
}

impl Prepared {
    /// Returns the inode of each unpacked layer. It changes when the layer is unpacked again.
    pub fn layer_inodes(&self) -> Vec<Option<u64>> {
        let folders = self.layers.iter().chain(self.trace.as_ref().map(|trace| &trace.folder));
        folders.map(|folder| Some(folder.metadata().ok()?.ino())).collect()
    }

    /// Unpacks again any layer whose files have changed.
    ///
    /// The root filesystem and the trace are large, so they are checked only `with_rootfs`, or on an image with the
    /// checkout.
    pub fn repair(&self, store: &Store, with_rootfs: bool) -> Result<()> {
        let mut layers = self.inputs.checkout();
        if with_rootfs || self.inputs.sources.is_none() {
            layers.extend(&self.inputs.rootfs.layers);
            layers.extend(self.trace.as_ref().map(|trace| trace.layer));
        }
        layers.into_iter().try_for_each(|layer| store.recount(layer))
    }

    /// Returns `procedure` with the directory in which these layers have the checkout.
    pub fn locate<'p>(&self, procedure: &Procedure<'p>) -> Procedure<'p> {
        Procedure {
            directory: self.nested_checkout.as_ref().unwrap_or(&procedure.directory).clone(),
            ..procedure.clone()
        }
    }

    pub fn trace_mount(&self) -> Option<Mount> {
        Some(reuse::mount(&self.trace.as_ref()?.folder, reuse::DIRECTORY))
    }
}

/// Makes or finds the stored layers that an instance is graded on.
pub fn inputs(resources: &Resources, plan: &Plan) -> Result<Inputs> {
    if plan.must_be_imported && resources.builder.find(&plan.rootfs)?.is_none() {
        let name = &plan.rootfs.name;
        bail!("{name} is in no namespace, so it is not pulled; `proofbox rootfs import` it, or give --namespace");
    }
    let sources = match plan.sources() {
        Some(wanted) => Some(source::layer(resources.store(), resources.repos, wanted)?),
        None => None,
    };
    let mut inputs = Inputs {
        rootfs: resources.builder.build(&plan.rootfs)?,
        sources,
        set_up: None,
    };
    inputs.set_up = set_up::layer(resources, plan, &inputs, true)?;
    Ok(inputs)
}

/// Returns the folders of the layers, the lowest first.
pub fn unpack(store: &Store, inputs: &Inputs) -> Result<Vec<PathBuf>> {
    let mut layers = inputs.rootfs.unpack(store)?;
    for layer in inputs.checkout() {
        layers.push(store.unpacked(layer)?);
    }
    Ok(layers)
}

/// Returns where the layers have the checkout, if that is not where the plan has it.
pub fn find_nested_checkout(store: &Store, plan: &Plan, inputs: &Inputs) -> Result<Option<PathBuf>> {
    if !plan.instance.benchmark().may_nest_its_checkout() {
        return Ok(None);
    }
    Ok(nested_checkout::find(
        &unpack(store, inputs)?,
        &plan.procedure.directory,
    ))
}

/// Tells whether preparing the instance traces a build of its base.
///
/// Only root's builds are traced. The observer replays as root, and could make a write that another user is denied.
pub fn traces_a_build(resources: &Resources, plan: &Plan, prepared: &Prepared) -> bool {
    !resources.options.cold
        && prepared.nested_checkout.is_none()
        && plan.procedure.user_on(&prepared.inputs.rootfs).is_none()
        && resources.observer(Mode::Record).is_some()
        && plan.environment.is_worth_tracing(&plan.procedure)
}

/// `idle_workers` have nothing to do until this instance is ready, so the build may use their cores.
pub fn prepare(resources: &Resources, plan: &Plan, idle_workers: usize) -> Result<Prepared> {
    let inputs = inputs(resources, plan)?;
    let layers = unpack(resources.store(), &inputs)?;
    let nested_checkout = find_nested_checkout(resources.store(), plan, &inputs)?;
    let mut prepared = Prepared {
        inputs,
        layers,
        trace: None,
        nested_checkout,
    };
    let base = Base {
        resources,
        plan,
        prepared: &prepared,
    };
    let key = TraceKey::new(plan, &prepared.inputs, &resources.builder.options);
    if plan.own_image().is_some()
        && resources.builder.options.network == Network::None
        && !resources.options.is_checking
    {
        notice::say_once("images run with no network; `eval --check` lists the instances that need it");
    }
    // A trace exists only if the test patch has applied before.
    if resources.options.cold || resources.cache().find_trace(&key).is_none() {
        base.check()?;
    }
    if !traces_a_build(resources, plan, &prepared) {
        return Ok(prepared);
    }
    match base.trace(&key, idle_workers) {
        Ok(layer) => {
            let folder = resources.store().unpacked(layer)?;
            prepared.trace = Some(Trace { layer, folder });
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

/// An instance's base, with no candidate.
struct Base<'a> {
    resources: &'a Resources<'a>,
    plan: &'a Plan<'a>,
    prepared: &'a Prepared,
}

impl Base<'_> {
    fn spec(&self) -> Result<Spec> {
        self.resources
            .builder
            .spec(self.prepared.layers.clone(), self.plan.limits_for_the_base())
    }

    /// Fails if the environment is faulty or the test patch does not apply. Any later failure of it is the candidate's.
    fn check(&self) -> Result<()> {
        let Self { resources, plan, .. } = self;
        let image = plan.own_image().map(|_| &plan.rootfs.name);
        let mut outcome = self.check_once();
        // A signal from outside or a damaged layer can fail a check too, and a check costs little.
        for _ in 0..MAX_RERUNS {
            if matches!(outcome, Ok(None)) {
                break;
            }
            cancel::check()?;
            self.prepared.repair(resources.store(), true)?;
            outcome = self.check_once();
        }
        let Some(failure) = outcome? else {
            return Ok(());
        };
        let place = image
            .map(|name| format!(", as the image {name} has it"))
            .unwrap_or_default();
        Err(TestPatchFails { place, failure }.into())
    }

    fn check_once(&self) -> Result<Option<String>> {
        let sandbox = Sandbox::create(&self.spec()?)?;
        let procedure = self.prepared.locate(&self.plan.procedure);
        let mut job = Job::new(sandbox, &procedure, &self.prepared.inputs.rootfs, None);
        let failure = self.plan.environment.check(&mut job);
        job.sandbox.finish_with(failure)
    }

    /// Returns the layer that holds the trace of the base build, which is recorded now if the store has none.
    fn trace(&self, key: &TraceKey, idle_workers: usize) -> Result<Digest> {
        let cache = self.resources.cache();
        let groups = SimilarTraceKey::all(self.plan, &self.prepared.inputs);
        let mut is_new = false;
        let layer = cache.trace(key, |out| {
            is_new = true;
            let unpacked = |group| self.resources.store().unpacked(cache.similar_trace(group)?).ok();
            self.record_trace(groups.iter().find_map(unpacked), idle_workers, out)
        })?;
        if is_new {
            groups.iter().for_each(|group| cache.set_similar_trace(group, layer));
        }
        Ok(layer)
    }

    /// The build replays what it can from the trace in the folder `similar`.
    fn record_trace(&self, mut similar: Option<PathBuf>, idle_workers: usize, out: &mut dyn io::Write) -> Result<()> {
        let _admitted = self.resources.admission.admit(self.plan, self.plan.limits.memory)?;
        notice::say(format!("preparing {}", self.plan.instance.id));
        let mut recording = Recording {
            resources: self.resources,
            plan: self.plan,
            inputs: &self.prepared.inputs,
            spec: self.spec()?,
        };
        let temporary = self.resources.store().temporary_directory()?;
        if similar.is_none() {
            similar = recording.in_parallel(idle_workers, temporary.path())?;
        }
        if let Some(folder) = &similar {
            recording.borrow_from(folder);
        }
        let keep = |trace: &mut dyn io::Read| Ok(io::copy(trace, out).map(drop)?);
        recording.record(&self.plan.procedure, keep)
    }
}
