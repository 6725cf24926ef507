//! Preparing an instance: its layers unpacked, its test patch checked, and one build of the base recorded.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::job::Job;
use super::{Grader, Inputs, Plan};
use crate::base::digest::Digest;
use crate::base::{cancel, notice};
use crate::reuse::{self, Mode};
use crate::rootfs::Builder;
use crate::sandbox::{Access, Limits, Mount, Sandbox, Spec};
use crate::store::{Kind, Store};
use crate::tree::Times;

/// Tracing slows the base build, and a tight limit meant for candidates should not cost them their reuse.
const TIME_ALLOWANCE: f64 = 3.0;

pub struct Prepared {
    pub inputs: Inputs,
    layers: Vec<PathBuf>,
    /// The base build's compiler runs.
    pub record: Option<PathBuf>,
}

impl Prepared {
    /// Tells one unpacking of the layers from another.
    pub fn copies(&self) -> Vec<Option<u64>> {
        self.layers.iter().map(|layer| layer.metadata().ok().map(|metadata| metadata.ino())).collect()
    }

    /// Unpacks again any layer that has lost a file, and returns [`Self::copies`].
    pub fn mend(&self, store: &Store) -> Result<Vec<Option<u64>>> {
        self.inputs.rootfs.0.iter().chain([&self.inputs.sources]).try_for_each(|&layer| store.recount(layer))?;
        Ok(self.copies())
    }

    pub fn spec(&self, builder: &Builder, plan: &Plan, with_record: bool) -> Result<Spec> {
        let mut spec = builder.spec(self.layers.clone(), plan.limits)?;
        let mount =
            |record: &PathBuf| Mount { source: record.clone(), target: reuse::DIRECTORY.into(), access: Access::Layer };
        spec.mounts.extend(self.record.as_ref().filter(|_| with_record).map(mount));
        Ok(spec)
    }
}

impl Grader<'_> {
    pub(super) fn prepare(&self, plan: &Plan) -> Result<Prepared> {
        let store = self.builder.store;
        let inputs = self.inputs(plan)?;
        let mut layers = inputs.rootfs.unpack(store)?;
        layers.push(store.unpacked(inputs.sources)?);
        let mut prepared = Prepared { inputs, layers, record: None };
        let key = (
            &prepared.inputs.rootfs.0,
            prepared.inputs.sources,
            &plan.instance.test_patch,
            &plan.steps,
            &plan.test_build,
        );
        let key = Digest::of_json(&("build", reuse::REVISION, key));
        let usual = Limits::default();
        let limits = Limits {
            timeout: plan.limits.timeout.max(usual.timeout) * TIME_ALLOWANCE,
            memory: plan.limits.memory,
            ..usual
        };
        let spec = self.builder.spec(prepared.layers.clone(), limits)?;
        // A record exists only for a test patch that applied.
        if self.cold || store.find_layer(Kind::Build, key).is_none() {
            check_test_patch(&spec, plan)?;
        }
        // The observer finds a process's files by its pid, which a borrowed /proc numbers differently.
        if !self.cold && !spec.options.host_proc {
            match store.layer(Kind::Build, key, |out| self.record_base_build(&spec, plan, out)) {
                Ok(layer) => prepared.record = Some(store.unpacked(layer)?),
                Err(error) => {
                    cancel::check()?;
                    notice::say(format!("{}: every candidate is built from scratch: {error:#}", plan.instance.id));
                }
            }
        }
        Ok(prepared)
    }

    fn record_base_build(&self, spec: &Spec, plan: &Plan, out: &mut dyn io::Write) -> Result<()> {
        let _admitted = self.admission.admit(plan, false)?;
        notice::say(format!("preparing {}", plan.instance.id));
        let mut job = Job::new(Sandbox::create(spec)?, plan, Some(Mode::Record));
        let built = job.build_base();
        let mut sandbox = job.sandbox;
        let exported = built.and_then(|()| {
            sandbox.export(Path::new(reuse::DIRECTORY), Path::new(""), Times::Fixed, |record| {
                Ok(io::copy(record, out).map(drop)?)
            })
        });
        sandbox.finish_with(exported)
    }
}

/// If the test patch fails later, the candidate is the cause.
fn check_test_patch(spec: &Spec, plan: &Plan) -> Result<()> {
    let mut job = Job::new(Sandbox::create(spec)?, plan, None);
    let rejection = job.try_test_patch();
    if let Some(why) = job.sandbox.finish_with(rejection)? {
        bail!("the test patch does not apply to the base commit: {why}");
    }
    Ok(())
}
