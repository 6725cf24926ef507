//! The supervisor's side of the namespace backend: lays out a job, starts its keeper, and falls back where it must.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::unistd::{Pid, getegid, geteuid};
use rustix::io::Errno;

use super::connection::Connection;
use super::cpus::Cpus;
use super::gateway::{Gateway, Port};
use super::job_dir::JobDir;
use super::keeper_process::{self, KeeperProcess};
use super::root_copy::RootCopy;
use super::subordinate::Grant;
use crate::base::{cancel, notice};
use crate::sandbox::addresses::NAME_SERVER;
use crate::sandbox::cgroup::{self, Groups};
use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::plan::{Plan, PlannedMount, ROOT, Source};
use crate::sandbox::wire::{self, FromKeeper, ToKeeper};
use crate::sandbox::{
    Access, Enforced, EnforcedLimits, Isolation, Limits, Mechanism, Mount, Network, Spec, UserIds, Users, host, sys,
};
use crate::tree;

/// The pauses between tries after a transient failure, in milliseconds.
const RETRY_PAUSES: [u64; 4] = [20, 80, 300, 600];

/// Set once an overlay has failed on the root, so that later sandboxes go straight to copying.
static OVERLAY_FAILS: AtomicBool = AtomicBool::new(false);

/// Set once subordinate ids could not be mapped, so that later sandboxes do not try.
static SUBORDINATE_IDS_FAIL: AtomicBool = AtomicBool::new(false);

/// Which of a spec's private trees are overlays. The others are copies.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Overlays {
    All,
    RootOnly,
    None,
}

struct Resources {
    keeper: KeeperProcess,
    root_copy: Option<RootCopy>,
    gateway: Option<Gateway>,
    _job: JobDir,
    _cpus: Cpus,
}

impl Drop for Resources {
    /// Waits for the sandbox's processes. The job's directory is removed afterwards.
    fn drop(&mut self) {
        if self.keeper.wait()
            && let Some(copy) = &self.root_copy
            && let Err(error) = copy.keep_as_spare()
        {
            tracing::debug!(%error, "the copy of the layers is not kept");
        }
    }
}

pub fn launch(spec: &Spec) -> Result<Connection> {
    launch_with_heartbeat(spec, None)
}

/// Starts a sandbox, copying trees where overlays fail. See [`Plan::heartbeat`] for the second argument.
pub fn launch_with_heartbeat(spec: &Spec, heartbeat: Option<&Path>) -> Result<Connection> {
    let no_overlay = spec.options.no_overlay || OVERLAY_FAILS.load(Ordering::Relaxed);
    let mut overlays = if no_overlay { Overlays::None } else { Overlays::All };
    let is_copy_on_write = |mount: &Mount| matches!(mount.access, Access::CopyOnWrite { .. });
    let mut pauses = RETRY_PAUSES.into_iter().map(Duration::from_millis);
    loop {
        let error = match try_launch(spec, overlays, heartbeat) {
            Ok(connection) => return Ok(connection),
            Err(error) => error.downcast::<SetupError>()?,
        };
        tracing::debug!(?overlays, error = error.summary(), "the sandbox did not start");
        let overlay_failed = error.stage == Stage::Overlay && !error.is_transient() && overlays != Overlays::None;
        if overlay_failed && overlays == Overlays::All && spec.mounts.iter().any(is_copy_on_write) {
            overlays = Overlays::RootOnly;
        } else if overlay_failed {
            notice::say_once(format!(
                "{}; every sandbox gets a copy of its files instead, which is slower",
                error.summary()
            ));
            OVERLAY_FAILS.store(true, Ordering::Relaxed);
            overlays = Overlays::None;
        } else if error.stage == Stage::SubordinateIds && spec.users == Users::Auto {
            notice::say_once(format!("{}; all users share one uid instead", error.summary()));
            SUBORDINATE_IDS_FAIL.store(true, Ordering::Relaxed);
        } else if error.is_transient()
            && let Some(pause) = pauses.next()
        {
            std::thread::sleep(pause);
        } else {
            return Err(error.into());
        }
    }
}

pub fn launch_without_fallback(spec: &Spec) -> Result<Connection> {
    if spec.options.no_overlay {
        try_launch(spec, Overlays::None, None)
    } else {
        try_launch(spec, Overlays::All, None)
    }
}

fn try_launch(spec: &Spec, overlays: Overlays, heartbeat: Option<&Path>) -> Result<Connection> {
    cancel::check()?;
    let job = JobDir::new(&spec.scratch, host::sandbox_owner())?;
    let cpus = Cpus::claim(spec.limits.cpus)?;
    let (root, root_copy) = lay_out_root(spec, overlays, &job)?;
    let mut plan = lay_out(spec, root, overlays, &job, &cpus)?;
    plan.heartbeat = heartbeat.map(Path::to_owned);
    let mut isolation = describe_isolation(&plan);
    isolation.published = spec.reach.published.clone();
    let ports = isolation
        .published
        .iter_mut()
        .map(Port::publish)
        .collect::<Result<_>>()?;
    for (name, value) in &isolation.inherited_rlimits {
        notice::say_once(format!(
            "jobs inherit a hard limit of {value} on {} (see `ulimit -Ha`), which can fail a build or a test",
            name.replace('_', " ")
        ));
    }
    let started =
        keeper_process::start(spec.options.network, plan.user_ids()).context("cannot start the sandbox's keeper")?;
    let pid = started.process.pid;
    tracing::debug!(keeper = %pid, job = ?job.path, filesystem = isolation.filesystem, "starting a sandbox");
    let mut resources = Resources {
        keeper: started.process,
        // We could not restore the files of other users.
        root_copy: root_copy.filter(|_| plan.user_ids() == UserIds::OneUid),
        gateway: None,
        _job: job,
        _cpus: cpus,
    };
    // On a failure these are closed first, which ends the keeper that the resources wait for.
    let keeper = started.keeper;
    let init = started.init;
    let has_gateway = plan.has_gateway;
    send_plan(&keeper, pid, plan)?;
    if has_gateway {
        resources.gateway = Some(Gateway::start(spec, sys::receive_fd(&keeper)?.into(), ports)?);
    }
    Ok(Connection {
        keeper,
        keeper_pid: Some(pid.as_raw()),
        init,
        isolation,
        gateway: resources.gateway.as_ref().map(|gateway| gateway.control.clone()),
        resources: Box::new(resources),
    })
}

fn lay_out_root(spec: &Spec, overlays: Overlays, job: &JobDir) -> Result<(Source, Option<RootCopy>)> {
    let folder = Source::Bind {
        path: job.path.join(ROOT),
        writable: true,
    };
    if spec.layers.is_empty() {
        job.make(ROOT)?;
        Ok((folder, None))
    } else if overlays == Overlays::None {
        let copy = RootCopy::make(job, spec).context("cannot copy the root filesystem into scratch")?;
        Ok((folder, Some(copy)))
    } else {
        check_overlay_is_safe(&job.path, &spec.layers).during(Stage::Overlay)?;
        Ok((make_overlay(job, ROOT, &spec.layers)?, None))
    }
}

/// Makes the folders of the job's mounts, and its cgroups.
fn lay_out(spec: &Spec, root: Source, overlays: Overlays, job: &JobDir, cpus: &Cpus) -> Result<Plan> {
    let mut mounts = Vec::new();
    for (mount, number) in spec.mounts.iter().zip(1..) {
        mounts.push(PlannedMount {
            source: lay_out_mount(mount, &number.to_string(), overlays, job)?,
            target: mount.target.clone(),
        });
    }
    let groups = if spec.options.no_cgroup {
        Groups::default()
    } else {
        job.make_cgroups(&spec.limits)
            .context("cannot set up a cgroup; --no-cgroup does without")?
    };
    let needs_gateway = spec.options.network == Network::Outbound || !spec.reach.published.is_empty();
    let resolv_conf = match spec.options.network {
        Network::Host => std::fs::read_to_string("/etc/resolv.conf").ok(),
        Network::Outbound => Some(format!("nameserver {NAME_SERVER}\n")),
        Network::None => None,
    };
    Ok(Plan {
        job: job.path.clone(),
        layers: spec.layers.clone(),
        root,
        mounts,
        limits: Limits {
            cpus: cpus.0.len(),
            ..spec.limits
        },
        options: spec.options,
        owner: host::sandbox_owner(),
        users: choose_users(spec),
        has_gateway: needs_gateway && spec.options.network_of.is_none(),
        groups,
        cpus: cpus.0.clone(),
        pinned: cpus.is_a_restriction(),
        resolv_conf,
        heartbeat: None,
    })
}

fn choose_users(spec: &Spec) -> Users {
    if spec.users != Users::Auto {
        return spec.users;
    }
    // A file that a subordinate id made in a folder of the host would not be the caller's to change or remove.
    let writes_to_host = spec.mounts.iter().any(|mount| mount.access == Access::Writable);
    if writes_to_host || SUBORDINATE_IDS_FAIL.load(Ordering::Relaxed) || Grant::ours().is_none() {
        Users::One
    } else {
        Users::Subordinate
    }
}

fn lay_out_mount(mount: &Mount, name: &str, overlays: Overlays, job: &JobDir) -> Result<Source> {
    let Access::CopyOnWrite { except } = &mount.access else {
        return Ok(Source::Bind {
            path: mount.source.clone(),
            writable: mount.access == Access::Writable,
        });
    };
    if overlays == Overlays::All && except.is_empty() && can_be_lower(&mount.source) {
        return make_overlay(job, name, std::slice::from_ref(&mount.source));
    }
    let path = job.make(name)?;
    tree::copy_layer(&mount.source, &path, host::sandbox_owner(), except)
        .with_context(|| format!("cannot copy {} into scratch", mount.source.display()))?;
    Ok(Source::Bind { path, writable: true })
}

/// Sends the plan, and waits until the keeper has carried it out.
fn send_plan(keeper: &UnixStream, pid: Pid, plan: Plan) -> Result<()> {
    let owner = plan.owner;
    let ids = plan.user_ids();
    wire::send(keeper, &ToKeeper::Start(Box::new(plan)), &[])?;
    loop {
        match wire::receive(keeper)? {
            Some((FromKeeper::MapIds, _)) if ids == UserIds::SubordinateIds => {
                let grant = Grant::ours().ok_or(io::Error::other("this host grants you none"));
                grant.and_then(|grant| grant.map(pid)).during(Stage::SubordinateIds)?;
                wire::send(keeper, &ToKeeper::IdsMapped, &[])?;
            }
            Some((FromKeeper::MapIds, _)) => {
                let map = format!("0 {} 1", owner.context("the keeper has no second user to map")?);
                for file in ["uid_map", "gid_map"] {
                    std::fs::write(format!("/proc/{pid}/{file}"), &map).during(Stage::IdMap)?;
                }
                wire::send(keeper, &ToKeeper::IdsMapped, &[])?;
            }
            Some((FromKeeper::Ready, _)) => return Ok(()),
            Some((FromKeeper::Failed(error), _)) => return Err(error.into()),
            _ => bail!("the sandbox's keeper died while starting"),
        }
    }
}

fn check_overlay_is_safe(writable: &Path, layers: &[PathBuf]) -> io::Result<()> {
    for path in layers.iter().map(PathBuf::as_path).chain([writable]) {
        if !host::is_local(path) {
            let why = format!("{} is not on a local file system", path.display());
            return Err(io::Error::other(why));
        }
    }
    // Without user attributes the kernel mounts all the same, and then cannot replace a directory of a lower layer.
    match rustix::fs::setxattr(writable, "user.proofbox", b"", rustix::fs::XattrFlags::empty()) {
        Err(error @ (Errno::NOTSUP | Errno::PERM)) => Err(io::Error::other(format!(
            "the scratch directory takes no user attributes ({error})"
        ))),
        other => Ok(other?),
    }
}

/// Returns whether `dir` can be a lower layer. Overlayfs cannot copy up a file whose owner has no id in the sandbox.
fn can_be_lower(dir: &Path) -> bool {
    let uid = host::sandbox_owner().unwrap_or(geteuid().as_raw());
    let gid = host::sandbox_owner().unwrap_or(getegid().as_raw());
    let is_mapped = |metadata: std::fs::Metadata| metadata.uid() == uid && metadata.gid() == gid;
    host::is_local(dir) && dir.metadata().is_ok_and(is_mapped)
}

fn make_overlay(job: &JobDir, name: &str, layers: &[PathBuf]) -> Result<Source> {
    let work = format!("{name}.work");
    job.make(name)?;
    job.make(&work)?;
    Ok(Source::Overlay {
        lowers: layers.to_vec(),
        upper: name.to_owned(),
        work,
    })
}

fn describe_isolation(plan: &Plan) -> Isolation {
    let limits = &plan.limits;
    let mut namespaces = vec!["user", "mount", "pid", "network", "ipc", "uts", "cgroup"];
    if plan.options.network == Network::Host {
        namespaces.retain(|name| *name != "network");
    }
    let filesystem = match plan.root {
        Source::Overlay { .. } => "overlay",
        Source::Bind { .. } => "copy",
    };
    let capabilities = plan
        .capabilities()
        .map(|it| it.to_string().replace("CAP_", "").to_lowercase());
    Isolation {
        backend: plan.options.backend,
        accelerator: None,
        namespaces: namespaces.into_iter().map(String::from).collect(),
        network: plan.options.network,
        published: Vec::new(),
        filesystem: filesystem.into(),
        proc: if plan.options.host_proc { "host" } else { "private" }.into(),
        outer_container: host::outer_container(),
        inherited_rlimits: host::tight_rlimits(limits),
        seccomp: true,
        users: plan.user_ids(),
        user: None,
        uid: 0,
        capabilities: capabilities.collect(),
        limits: EnforcedLimits {
            timeout: Enforced::new(limits.timeout, Mechanism::Supervisor),
            memory: Enforced::new(limits.memory, cgroup::mechanism(&plan.groups.memory)),
            pids: Enforced::new(limits.pids, cgroup::mechanism(&plan.groups.pids)),
            cpus: Enforced::new(limits.cpus, Mechanism::Affinity),
            disk: Enforced::new(limits.disk, Mechanism::Watchdog),
            output: Enforced::new(limits.output, Mechanism::Supervisor),
        },
    }
}
