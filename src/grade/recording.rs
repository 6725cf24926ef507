//! Builds under the recorder: the base's, whose trace is stored, and parallel ones that only run ahead of a serial one.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::keys::Inputs;
use super::plan::Plan;
use super::resources::Resources;
use crate::environment::{Job, Procedure};
use crate::reuse::{self, Mode};
use crate::sandbox::{Backend, Sandbox, Spec, host};
use crate::tree::{self, Times, Unpack};

/// A parallel build gets at most one compiler for each this many bytes of its memory limit.
const MEMORY_FOR_A_COMPILER: u64 = 512 << 20;

pub struct Recording<'a> {
    pub resources: &'a Resources<'a>,
    pub plan: &'a Plan<'a>,
    pub inputs: &'a Inputs,
    pub spec: Spec,
    /// It is applied first, unless it is empty.
    pub patch: &'a [u8],
}

/// The trace of a parallel build, from which a serial one can replay its compilers.
pub struct ParallelTrace {
    pub folder: PathBuf,
    pub cpu_seconds: f64,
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
    pub fn in_parallel(&self, idle_workers: usize, place: &Path) -> Result<Option<ParallelTrace>> {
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
        let cpu_seconds = self.record(&parallel, keep).ok();
        Ok(cpu_seconds.map(|cpu_seconds| ParallelTrace { folder, cpu_seconds }))
    }

    /// Builds, hands the trace to `keep` as a tar stream, and returns the CPU time that the build took.
    pub fn record(&self, procedure: &Procedure, keep: impl FnOnce(&mut dyn io::Read) -> Result<()>) -> Result<f64> {
        let sandbox = Sandbox::create(&self.spec)?;
        let mut job = Job::new(sandbox, procedure, &self.inputs.rootfs, Some(Mode::Record));
        let built = self.build(&mut job);
        if self.patch.is_empty() && !self.spec.mounts.is_empty() {
            let name = format!("{}, while preparing", self.plan.instance.id);
            self.resources.explain_reuse(&name, &job.findings);
        }
        let mut sandbox = job.sandbox;
        match built.and_then(|()| sandbox.export(Path::new(reuse::DIRECTORY), Path::new(""), Times::Fixed, keep)) {
            Ok(()) => Ok(sandbox.finish()?.cpu_seconds),
            Err(error) => sandbox.finish_with(Err(error)),
        }
    }

    fn build(&self, job: &mut Job) -> Result<()> {
        if !self.patch.is_empty() {
            job.run_checked("git apply --whitespace=nowarn", self.patch)?;
        }
        self.plan.environment.build_base(job)
    }
}
