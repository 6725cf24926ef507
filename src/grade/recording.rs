//! Recorded builds: the base's, whose trace is stored, and a parallel one that may run ahead of it.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::keys::Inputs;
use super::plan::Plan;
use super::resources::Resources;
use crate::environment::{Job, Procedure};
use crate::reuse::{self, Mode};
use crate::sandbox::{Backend, Sandbox, Spec, host};
use crate::tree::{self, Unpack};

/// A parallel build gets at most one compiler for each this many bytes of its memory limit.
const MEMORY_FOR_A_COMPILER: u64 = 512 << 20;

pub struct Recording<'a> {
    pub resources: &'a Resources<'a>,
    pub plan: &'a Plan<'a>,
    pub inputs: &'a Inputs,
    pub spec: Spec,
}

impl Recording<'_> {
    /// Makes the build replay what it can from the trace in `folder`.
    pub fn borrow_from(&mut self, folder: &Path) {
        let mount = reuse::mount(folder, reuse::SIMILAR_TRACE_DIRECTORY);
        self.spec.mounts.push(mount);
    }

    /// Traces a serial build as a parallel one, on the cores of `idle_workers` too, into a new folder in `place`.
    ///
    /// Returns `None` if that would gain nothing, or if it goes wrong.
    pub fn in_parallel(&self, idle_workers: usize, place: &Path) -> Result<Option<PathBuf>> {
        let limits = &self.spec.limits;
        let compilers = (1 + idle_workers)
            .min(limits.cpus)
            .min((limits.memory / MEMORY_FOR_A_COMPILER) as usize);
        if compilers < 2 || self.spec.options.backend != Backend::Namespaces {
            return Ok(None);
        }
        let Some(parallel) = self.plan.procedure.in_parallel(compilers) else {
            return Ok(None);
        };
        let unpack = Unpack {
            owner: host::sandbox_owner(),
            ..Unpack::default()
        };
        let folder = place.join("trace");
        fs_err::create_dir(&folder)?;
        std::os::unix::fs::chown(&folder, unpack.owner, unpack.owner)?;
        let keep = |trace: &mut dyn io::Read| {
            // A sparse file costs the sandbox nothing, but the host its full size.
            let trace = io::Read::take(trace, limits.disk);
            Ok(tree::unpack(trace, tree::open_root(&folder)?, &unpack)?)
        };
        Ok(self.record(&parallel, keep).is_ok().then_some(folder))
    }

    /// Builds the base, and hands the trace to `keep` as a tar stream.
    pub fn record(&self, procedure: &Procedure, keep: impl FnOnce(&mut dyn io::Read) -> Result<()>) -> Result<()> {
        let sandbox = Sandbox::create(&self.spec)?;
        let mut job = Job::new(sandbox, procedure, &self.inputs.rootfs, Some(Mode::Record));
        let built = self.plan.environment.build_base(&mut job);
        if !self.spec.mounts.is_empty() {
            let name = format!("{}, while preparing", self.plan.instance.id);
            self.resources.explain_reuse(&name, &job.findings);
        }
        let mut sandbox = job.sandbox;
        let exported = built.and_then(|()| reuse::export(&mut sandbox, keep));
        sandbox.finish_with(exported)
    }
}
