//! What the commands that make workspaces share: their flags, and the way from changes to a grading.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::cli::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use crate::cli::flags::{BindFlags, BuildFlags, LimitFlags, variables};
use crate::cli::{SOME_NOT_DONE, eval};
use crate::grade::{Grader, Plan, Task};
use crate::sandbox::{Mount, Network};
use crate::store::Store;
use crate::workspace::{Allowed, Blueprint};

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
    /// Also finds what is wrong with the other flags, before any work.
    pub fn checked_mounts(&self, build: &BuildFlags) -> Result<Vec<Mount>> {
        if build.options().network == Network::Host && !self.allow.is_empty() {
            return Err(bad_input!(
                "--net host opens the whole network, so --allow would limit nothing; give one"
            ));
        }
        if let Some(name) = self
            .env
            .iter()
            .find(|setting| variables(&[setting.to_os_string()]).is_empty())
        {
            return Err(bad_input!(
                "--env {}: is not set here; export it, or write NAME=VALUE",
                name.display()
            ));
        }
        self.binds.mounts()
    }

    /// Less what may differ from node to node: keys that are passed on, the endpoint's address, and hosts' paths.
    pub fn digest(&self) -> Result<Digest> {
        let targets: Vec<PathBuf> = self.binds.mounts()?.into_iter().map(|mount| mount.target).collect();
        Ok(Digest::of_json(&(&self.env, targets)))
    }

    pub fn blueprint(&self, grader: &Grader, plan: &Plan, build: &BuildFlags, life: Option<f64>) -> Result<Blueprint> {
        let mut blueprint = Blueprint::new(grader, plan, build.options(), life)?;
        (blueprint.mounts, blueprint.allowed) = (self.binds.mounts()?, self.allow.clone());
        blueprint.about.environment.extend(variables(&self.env));
        Ok(blueprint)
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
    pub fn benchmark(&self, store: &Store) -> Result<Benchmark> {
        self.access.checked_mounts(&self.build)?;
        Benchmark::load(
            store,
            &self.dataset,
            &GradingFlags {
                limits: self.limits,
                ..GradingFlags::default()
            },
        )
    }

    /// Hands `work` the way to a blueprint for each plan of `benchmark`.
    pub fn with_maker<T>(
        &self,
        store: &Store,
        benchmark: &Benchmark,
        work: impl FnOnce(&(dyn Fn(&Plan) -> Result<Blueprint> + Sync)) -> Result<T>,
    ) -> Result<T> {
        let builder = self.build.builder(store, &self.access.checked_mounts(&self.build)?)?;
        let grader = Grader::new(&builder, &benchmark.repos, Default::default());
        work(&|plan| {
            self.access
                .blueprint(&grader, plan, &self.build, self.limits.chosen().timeout)
        })
    }

    /// For the one instance that the flags choose.
    pub fn blueprint(&self, store: &Store) -> Result<Blueprint> {
        let benchmark = self.benchmark(store)?;
        let tasks = benchmark.tasks()?;
        let plan = only_plan(store, &benchmark, &tasks)?;
        self.with_maker(store, &benchmark, |make| make(plan))
    }
}

pub fn only_plan<'t>(store: &Store, benchmark: &Benchmark, tasks: &'t [Task]) -> Result<&'t Plan<'t>> {
    let [task] = tasks else {
        return Err(bad_input!(
            "choose one of the {} instances with -i, such as {}",
            tasks.len(),
            tasks[0].instance.id
        ));
    };
    benchmark.check(store, tasks)?;
    task.plan.as_ref().map_err(|why| bad_input!("{why}"))
}

/// One line.
pub fn prediction(instance_id: &str, model: &str, patch: &str, cost: Option<f64>) -> String {
    let mut prediction = json!({"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch});
    if let Some(cost) = cost {
        prediction["cost"] = cost.into();
    }
    format!("{prediction}\n")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Outputs {
    /// The predictions' model_name_or_path [default: the agent's program, or the folder's name]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Names the logs and reports
    #[arg(long, default_value = "run", value_name = "ID")]
    pub run_id: String,
    /// Where logs and reports go
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub out: PathBuf,
    /// Print result records, instead of the table
    #[arg(long)]
    json: bool,
}

impl Outputs {
    pub fn model_or(&self, path: &Path) -> String {
        self.model
            .clone()
            .unwrap_or_else(|| path.file_name().unwrap_or("model".as_ref()).to_string_lossy().into())
    }

    pub fn prediction(&self, instance_id: &str, unnamed: &Path, patch: &str, cost: Option<f64>) -> String {
        prediction(instance_id, &self.model_or(unnamed), patch, cost)
    }

    /// As `eval` would. Returns its exit status.
    pub fn grade(self, store: &Store, dataset: DatasetFlags, grading: GradingFlags, predictions: &Path) -> Result<u8> {
        let (Self { run_id, out, json, .. }, predictions) = (self, vec![predictions.to_owned()]);
        let arguments = eval::Arguments {
            dataset,
            predictions,
            run_id,
            out,
            json,
            grading,
            ..Default::default()
        };
        Ok(if eval::evaluate(store, &arguments)?.has_faults() {
            SOME_NOT_DONE
        } else {
            0
        })
    }
}
