//! The flags that say what a workspace is made from.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::cli::flags::{BindFlags, BuildFlags, LimitFlags, variables};
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::grade::{Grader, Plan, Task};
use crate::sandbox::{Mount, Network};
use crate::store::Store;
use crate::workspace::{Allowed, WorkspaceSpec};

#[derive(clap::Args)]
#[command(next_help_heading = "What goes into a workspace; nothing else does")]
pub struct AccessFlags {
    /// Let it reach this host, through a proxy outside; without a port, 80 and 443; may be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow: Vec<Allowed>,
    /// Set a variable, or with no value pass on the host's
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    #[command(flatten)]
    binds: BindFlags,
}

impl AccessFlags {
    /// Returns the mounts, after checking all of these flags, so that a mistake shows before any work.
    pub fn checked_mounts(&self, build: &BuildFlags) -> Result<Vec<Mount>> {
        if build.options().network == Network::Host && !self.allow.is_empty() {
            return Err(bad_input!(
                "--net host opens the whole network, so --allow would limit nothing; give one"
            ));
        }
        let is_unset = |setting: &&OsString| variables(std::slice::from_ref(setting)).is_empty();
        if let Some(name) = self.env.iter().find(is_unset) {
            return Err(bad_input!(
                "--env {}: is not set here; export it, or write NAME=VALUE",
                name.display()
            ));
        }
        self.binds.mounts()
    }

    /// Returns a hash of these flags. It leaves out what may differ from node to node: the values of variables that
    /// are passed on, the allowed hosts, and paths on the host.
    pub fn digest(&self) -> Result<Digest> {
        let targets: Vec<PathBuf> = self.binds.mounts()?.into_iter().map(|mount| mount.target).collect();
        Ok(Digest::of_json(&(&self.env, targets)))
    }

    /// Builds the instance, and returns the spec of a workspace on it with the access that these flags give.
    pub fn spec(
        &self,
        grader: &Grader,
        plan: &Plan,
        build: &BuildFlags,
        lifetime: Option<f64>,
    ) -> Result<WorkspaceSpec> {
        let mut spec = WorkspaceSpec::new(grader, plan, build.options(), lifetime)?;
        spec.mounts = self.binds.mounts()?;
        spec.allowed = self.allow.clone();
        spec.info.environment.extend(variables(&self.env));
        Ok(spec)
    }
}

#[derive(clap::Args)]
pub struct WorkspaceFlags {
    #[command(flatten)]
    pub dataset: DatasetFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    build: BuildFlags,
}

impl WorkspaceFlags {
    pub fn workload(&self, store: &Store) -> Result<Workload> {
        self.access.checked_mounts(&self.build)?;
        let grading = GradingFlags {
            limits: self.limits,
            ..GradingFlags::default()
        };
        Workload::load(store, &self.dataset, &grading)
    }

    /// Calls `work` with a function that builds any instance of `workload` and returns a workspace's spec for it.
    pub fn with_spec_builder<T>(
        &self,
        store: &Store,
        workload: &Workload,
        work: impl FnOnce(&(dyn Fn(&Plan) -> Result<WorkspaceSpec> + Sync)) -> Result<T>,
    ) -> Result<T> {
        let builder = self.build.builder(store, &self.access.checked_mounts(&self.build)?)?;
        let grader = Grader::new(&builder, &workload.repos, Default::default());
        let lifetime = self.limits.chosen().timeout;
        work(&|plan| self.access.spec(&grader, plan, &self.build, lifetime))
    }

    /// Builds the one instance that the flags choose, and returns the spec of a workspace on it.
    pub fn only_spec(&self, store: &Store) -> Result<WorkspaceSpec> {
        let workload = self.workload(store)?;
        let tasks = workload.tasks()?;
        let plan = only_plan(store, &workload, &tasks)?;
        self.with_spec_builder(store, &workload, |build_spec| build_spec(plan))
    }
}

/// Returns the plan of the only task. It is an error if the flags chose several.
pub fn only_plan<'t>(store: &Store, workload: &Workload, tasks: &'t [Task]) -> Result<&'t Plan<'t>> {
    let [task] = tasks else {
        return Err(bad_input!(
            "choose one of the {} instances with -i, such as {}",
            tasks.len(),
            tasks[0].instance.id
        ));
    };
    workload.check(store, tasks)?;
    task.plan.as_ref().map_err(|why| bad_input!("{why}"))
}
