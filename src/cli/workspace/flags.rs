//! The flags that say what a workspace is made from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::units::parse_seconds;
use crate::cli::flags::{BindFlags, BuildFlags, LimitFlags, UserFlags, variables};
use crate::cli::help::headings;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::grade::{Grader, Plan, Task};
use crate::rootfs::{LockFile, PackageName, Rootfs};
use crate::sandbox::{Allowed, Command, Mount, Network, Options, Published, Reach, Users};
use crate::store::{Store, again_if_vanished};
use crate::workspace::{Handle, Labels, Name, Owner, WorkspaceSpec};

#[derive(Default, clap::Args)]
pub struct EnvFlags {
    /// Set this variable, or without a value pass on the host's
    ///
    /// The flag may be repeated.
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    #[arg(help_heading = headings::INSIDE)]
    env: Vec<OsString>,
    // The Python API gives values this way, since every user of the host can read a command line.
    #[arg(long, env = "PROOFBOX_ENV_JSON", hide = true, value_parser = parse_variables)]
    env_json: Option<BTreeMap<String, String>>,
}

impl From<Vec<OsString>> for EnvFlags {
    fn from(env: Vec<OsString>) -> Self {
        Self { env, env_json: None }
    }
}

impl EnvFlags {
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        let from_json = self.env_json.iter().flatten();
        let from_json = from_json.map(|(name, value)| (name.into(), value.into()));
        from_json.chain(variables(&self.env)).collect()
    }
}

fn parse_variables(json: &str) -> serde_json::Result<BTreeMap<String, String>> {
    serde_json::from_str(json)
}

// The flags of one command in a workspace.
#[derive(Default, clap::Args)]
pub struct CommandFlags {
    /// Kill the command, and all that it started, after this many seconds
    #[arg(long, short, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<f64>,
    /// Start the command in this directory [default: the workspace's]
    #[arg(long, short, value_name = "DIR", help_heading = headings::INSIDE)]
    pub workdir: Option<PathBuf>,
    /// Run the command as this user [default: the workspace's]
    #[arg(long, short, value_name = "NAME|UID[:GROUP]")]
    #[arg(help_heading = headings::INSIDE)]
    pub user: Option<String>,
    #[command(flatten)]
    pub env: EnvFlags,
}

impl CommandFlags {
    pub fn command(&self, workspace: &impl Handle, argv: Vec<OsString>) -> Command {
        let mut command = workspace.command(argv);
        command.directory.extend(&self.workdir);
        command.user = self.user.clone().or(command.user);
        command.environment.extend(self.env.variables());
        command
    }
}

// The flags of a workspace that lives in a process of its own.
#[derive(clap::Args)]
pub struct BackgroundFlags {
    /// Give the new workspace this name [default: a random one]
    #[arg(long)]
    pub name: Option<Name>,
    /// Attach a note of your own, which `workspace list --json` shows
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// End the workspace when this process ends
    #[arg(long, value_name = "PID")]
    owner: Option<u32>,
}

impl BackgroundFlags {
    pub fn labels(&self) -> Labels {
        let pairs = self
            .label
            .iter()
            .map(|label| label.split_once('=').unwrap_or((label, "")));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Returns the owner, if there is one. From now on this process stops with it too, since a build can take long.
    pub fn follow_owner(&self) -> Result<Option<Owner>> {
        let owner = self.owner.map(Owner::of).transpose()?;
        if let Some(owner) = owner {
            owner.follow()?;
        }
        Ok(owner)
    }
}

#[derive(clap::Args)]
pub struct AccessFlags {
    /// Let the workspace reach this host, and no host that is not listed
    ///
    /// The way out is an HTTP proxy, unless --net is outbound. Without a port, it allows 80 and 443. `*.example.com`
    /// and addresses work too. The flag may be repeated.
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[arg(help_heading = headings::NETWORK)]
    allow: Vec<Allowed>,
    #[command(flatten)]
    env: EnvFlags,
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
        if build.options().network == Network::None && self.allow.iter().any(Allowed::needs_outbound_network) {
            return Err(bad_input!(
                "--allow: an HTTP proxy takes no `*` for a host or a port, and no network; give --net outbound"
            ));
        }
        let is_unset = |setting: &&OsString| variables(std::slice::from_ref(setting)).is_empty();
        if let Some(name) = self.env.env.iter().find(is_unset) {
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
        Ok(Digest::of_json(&(&self.env.env, targets)))
    }

    /// Builds the instance, and returns the spec of a workspace on it with the access that these flags give.
    pub fn spec(
        &self,
        grader: &Grader,
        plan: &Plan,
        build: &BuildFlags,
        lifetime: Option<f64>,
    ) -> Result<WorkspaceSpec> {
        self.grant(WorkspaceSpec::new(grader, plan, build.options(), lifetime)?)
    }

    fn grant(&self, mut spec: WorkspaceSpec) -> Result<WorkspaceSpec> {
        spec.mounts = self.binds.mounts()?;
        spec.allowed = self.allow.clone();
        spec.info.environment.extend(self.env.variables());
        Ok(spec)
    }
}

/// Makes the dataset optional, for the commands that also take a root filesystem by itself.
pub fn dataset_or_rootfs(argument: clap::Arg) -> clap::Arg {
    if argument.get_id() != "datasets" {
        return argument;
    }
    argument.required(false).required_unless_present("rootfs")
}

#[derive(clap::Args)]
pub struct WorkspaceFlags {
    /// Start commands in this directory, which is made if it is missing [default: the checkout, or the root
    /// filesystem's own]
    #[arg(long, short, value_name = "DIR", help_heading = headings::INSIDE)]
    workdir: Option<PathBuf>,
    #[command(flatten)]
    user: UserFlags,
    /// Add this Debian package, such as gdb or an editor
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "NAME", value_parser = |name: &str| PackageName::try_from(name.to_owned()))]
    #[arg(help_heading = headings::INSIDE)]
    package: Vec<PackageName>,
    /// Make this TCP port of the workspace reachable on the host's loopback
    ///
    /// Without HOST_PORT, a free port is chosen, which `workspace list --json` shows. The flag may be repeated.
    #[arg(long, short, value_name = "[HOST_PORT:]PORT")]
    #[arg(help_heading = headings::NETWORK)]
    publish: Vec<Published>,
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
    pub fn options(&self) -> Options {
        self.build.options()
    }

    fn checked_mounts(&self) -> Result<Vec<Mount>> {
        let reach = Reach {
            published: self.publish.clone(),
            ..Reach::default()
        };
        reach.check(&self.build.options())?;
        self.access.checked_mounts(&self.build)
    }

    pub fn workload(&self, store: &Store) -> Result<Workload> {
        self.checked_mounts()?;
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
        let builder = self.build.builder(store, &self.checked_mounts()?)?;
        let grader = Grader::new(&builder, &workload.repos, Default::default());
        let lifetime = self.limits.chosen().timeout;
        work(&|plan| {
            let mut spec = self.access.spec(&grader, plan, &self.build, lifetime)?;
            spec.add_packages(&builder, &plan.rootfs, &self.package)?;
            Ok(self.completed(spec))
        })
    }

    /// Builds the one instance that the flags choose, or else their root filesystem. Returns a workspace's spec on it.
    pub fn only_spec(&self, store: &Store) -> Result<WorkspaceSpec> {
        match &self.dataset.rootfs {
            Some(rootfs) if self.dataset.datasets.is_empty() => self.spec_on_rootfs(store, rootfs),
            _ => {
                let workload = self.workload(store)?;
                let tasks = workload.tasks()?;
                let plan = only_plan(store, &workload, &tasks)?;
                self.with_spec_builder(store, &workload, |build_spec| build_spec(plan))
            }
        }
    }

    /// Adds what the flags say of a workspace, whatever it is made from.
    fn completed(&self, mut spec: WorkspaceSpec) -> WorkspaceSpec {
        spec.info.workdir = self.workdir.as_ref().map(|folder| spec.info.directory.join(folder));
        spec.info.user = self.user.user.clone().or(spec.info.user);
        if self.user.users != Users::Auto {
            spec.users = self.user.users;
        }
        spec.published = self.publish.clone();
        spec
    }

    fn spec_on_rootfs(&self, store: &Store, name: &str) -> Result<WorkspaceSpec> {
        let dataset = &self.dataset;
        if !dataset.instances.is_empty() || dataset.recipe.is_some() || dataset.repos.is_some() {
            return Err(bad_input!(
                "-i, --recipe and --repos need a dataset; name one, or leave them out"
            ));
        }
        let builder = self.build.builder(store, &self.checked_mounts()?)?;
        let rootfs = Rootfs::load(name, Path::new(""))?.with_packages(&self.package, &LockFile::Shipped(None));
        let built = again_if_vanished(|| {
            let built = builder.build(&rootfs)?;
            built.unpack(store)?;
            Ok(built)
        })?;
        let spec = WorkspaceSpec::on_rootfs(name, &built, builder.options, self.limits.chosen());
        Ok(self.completed(self.access.grant(spec)?))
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
