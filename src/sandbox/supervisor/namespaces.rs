//! The supervisor's side of the namespace backend: lays out a job, starts its keeper, and falls back where it must.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::base::{cancel, notice};
use crate::sandbox::cgroup::{self, Groups};
use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::supervisor::cpus::Cpus;
use crate::sandbox::supervisor::handle::Connection;
use crate::sandbox::supervisor::job_dir::JobDir;
use crate::sandbox::supervisor::keeper_process::{self, Process, Started};
use crate::sandbox::wire::{self, FromKeeper, ToKeeper};
use crate::sandbox::{
    Access, Enforced, EnforcedLimits, Isolation, Limits, Mechanism, Network, Options, Spec, host, init,
};
use crate::tree;

/// Below the job's directory: where writes to the root go. The root is mounted over it, which saves a directory.
pub const ROOT: &str = "0";

/// Set once an overlay has failed on the root, so that later sandboxes go straight to copying.
static OVERLAY_FAILS: AtomicBool = AtomicBool::new(false);

/// Everything that the keeper needs to know.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub job: PathBuf,
    /// The lowest comes first.
    pub layers: Vec<PathBuf>,
    pub root: Source,
    pub mounts: Vec<(Source, PathBuf)>,
    pub limits: Limits,
    pub options: Options,
    /// Who the sandbox's root is on the host, if not us.
    pub owner: Option<u32>,
    pub groups: Groups,
    pub cpus: Vec<usize>,
    pub pinned: bool,
    /// There is no layer and no mount, as when a root filesystem is installed: a plain directory that is thrown away.
    pub from_nothing: bool,
    /// The host's resolver settings, when its network is shared.
    pub resolv_conf: Option<String>,
}

impl Plan {
    /// The root's source, then each mount's.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        [&self.root]
            .into_iter()
            .chain(self.mounts.iter().map(|(source, _)| source))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    /// `upper` and `work` are relative to the job.
    Overlay {
        lowers: Vec<PathBuf>,
        upper: String,
        work: String,
    },
    Bind {
        path: PathBuf,
        writable: bool,
    },
}

/// How many of a spec's trees are overlays rather than copies.
#[derive(Clone, Copy, PartialEq)]
enum Overlays {
    All,
    RootOnly,
    None,
}

/// Owns the keeper. Its fields are dropped in order, so the directory goes only after the processes.
struct Running {
    _keeper: Process,
    _job: JobDir,
    _cpus: Cpus,
}

pub fn launch(spec: &Spec) -> Result<Connection> {
    let no_overlay = spec.options.no_overlay || OVERLAY_FAILS.load(Ordering::Relaxed);
    let mut overlays = if no_overlay { Overlays::None } else { Overlays::All };
    let mut pauses = [20, 80, 300, 600].into_iter().map(Duration::from_millis);
    loop {
        let error = match try_launch(spec, overlays) {
            Ok(connection) => return Ok(connection),
            Err(error) => error.downcast::<SetupError>()?,
        };
        let has_own_overlay = spec
            .mounts
            .iter()
            .any(|mount| matches!(mount.access, Access::CopyOnWrite { .. }));
        match (&error.stage, overlays) {
            (Stage::Overlay, Overlays::All) if has_own_overlay => overlays = Overlays::RootOnly,
            (Stage::Overlay, Overlays::All | Overlays::RootOnly) => {
                notice::say_once(format!(
                    "{}; every sandbox gets a copy of its files instead, which is slower",
                    error.summary()
                ));
                OVERLAY_FAILS.store(true, Ordering::Relaxed);
                overlays = Overlays::None;
            }
            _ => match pauses.next().filter(|_| error.may_pass()) {
                Some(pause) => std::thread::sleep(pause),
                None => return Err(error.into()),
            },
        }
    }
}

pub fn launch_without_fallback(spec: &Spec) -> Result<Connection> {
    try_launch(
        spec,
        if spec.options.no_overlay {
            Overlays::None
        } else {
            Overlays::All
        },
    )
}

fn try_launch(spec: &Spec, overlays: Overlays) -> Result<Connection> {
    cancel::check()?;
    let owner = host::sandbox_owner();
    let job = JobDir::new(&spec.scratch, owner)?;
    let stack = overlays != Overlays::None && !spec.layers.is_empty();
    if stack {
        check_overlay_is_safe(&job.path, &spec.layers).during(Stage::Overlay)?;
    }
    let root = private_tree(&job, ROOT, &spec.layers, &[], stack)?;
    let mut mounts = Vec::new();
    for (mount, number) in spec.mounts.iter().zip(1..) {
        let source = match &mount.access {
            Access::CopyOnWrite { except } => {
                let stack = overlays == Overlays::All && except.is_empty() && can_be_lower(&mount.source);
                private_tree(
                    &job,
                    &format!("{number}"),
                    std::slice::from_ref(&mount.source),
                    except,
                    stack,
                )?
            }
            access => Source::Bind {
                path: mount.source.clone(),
                writable: *access == Access::Writable,
            },
        };
        mounts.push((source, mount.target.clone()));
    }
    let cpus = Cpus::claim(spec.limits.cpus)?;
    let groups = if spec.options.no_cgroup {
        Groups::default()
    } else {
        job.make_cgroups(&spec.limits)
            .context("cannot set up a cgroup; --no-cgroup does without")?
    };
    let shares_network = spec.options.network == Network::Host;
    let plan = Plan {
        job: job.path.clone(),
        layers: spec.layers.clone(),
        root,
        mounts,
        limits: Limits {
            cpus: cpus.0.len(),
            ..spec.limits
        },
        options: spec.options,
        owner,
        groups,
        cpus: cpus.0.clone(),
        pinned: cpus.is_a_restriction(),
        from_nothing: spec.layers.is_empty() && spec.mounts.is_empty(),
        resolv_conf: shares_network
            .then(|| std::fs::read_to_string("/etc/resolv.conf").ok())
            .flatten(),
    };
    let isolation = isolation(&plan);
    for (name, value) in &isolation.inherited_rlimits {
        notice::say_once(format!(
            "jobs inherit a hard limit of {value} on {} (see `ulimit -Ha`), which can fail a build or a test",
            name.replace('_', " ")
        ));
    }
    let Started { keeper, init, process } =
        keeper_process::start(spec.options.network).context("cannot start the sandbox's keeper")?;
    let pid = process.0;
    let resources = Box::new(Running {
        _keeper: process,
        _job: job,
        _cpus: cpus,
    });
    let connection = Connection {
        keeper,
        init,
        isolation,
        resources,
    };
    wire::send(&connection.keeper, &ToKeeper::Start(Box::new(plan)), &[])?;
    loop {
        match wire::receive(&connection.keeper)? {
            Some((FromKeeper::MapIds, _)) => {
                for file in ["uid_map", "gid_map"] {
                    let map = format!("0 {} 1", owner.context("the keeper has no second user to map")?);
                    std::fs::write(format!("/proc/{pid}/{file}"), map).during(Stage::IdMap)?;
                }
                wire::send(&connection.keeper, &ToKeeper::IdsMapped, &[])?;
            }
            Some((FromKeeper::Ready, _)) => return Ok(connection),
            Some((FromKeeper::Failed(error), _)) => return Err(error.into()),
            _ => bail!("the sandbox's keeper died while starting"),
        }
    }
}

fn check_overlay_is_safe(writable: &Path, layers: &[PathBuf]) -> std::io::Result<()> {
    if let Some(remote) = layers
        .iter()
        .map(PathBuf::as_path)
        .chain([writable])
        .find(|path| !host::is_local(path))
    {
        return Err(std::io::Error::other(format!(
            "{} is not on a local file system",
            remote.display()
        )));
    }
    // Without these the kernel mounts all the same, and then cannot replace a directory of a lower layer.
    rustix::fs::setxattr(writable, "user.proofbox", b"", rustix::fs::XattrFlags::empty())
        .map_err(|error| std::io::Error::other(format!("the scratch directory takes no user attributes ({error})")))
}

/// Overlayfs cannot copy up a file whose owner or group has no id in the sandbox.
fn can_be_lower(dir: &Path) -> bool {
    let us = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let mapped = host::sandbox_owner().map_or(us, |owner| (owner, owner));
    host::is_local(dir)
        && dir
            .metadata()
            .is_ok_and(|metadata| (metadata.uid(), metadata.gid()) == mapped)
}

/// A writable view of `layers` that leaves them untouched: an overlay if `stack`, else a copy.
fn private_tree(job: &JobDir, name: &str, layers: &[PathBuf], except: &[PathBuf], stack: bool) -> Result<Source> {
    let path = job.make(name)?;
    if stack {
        let work = format!("{name}.work");
        job.make(&work)?;
        return Ok(Source::Overlay {
            lowers: layers.to_vec(),
            upper: name.to_owned(),
            work,
        });
    }
    for layer in layers {
        tree::copy_layer(layer, &path, host::sandbox_owner(), except)
            .with_context(|| format!("cannot copy {} into scratch", layer.display()))?;
    }
    Ok(Source::Bind { path, writable: true })
}

fn isolation(plan: &Plan) -> Isolation {
    let Plan {
        limits,
        options,
        groups,
        ..
    } = plan;
    let namespaces = ["user", "mount", "pid", "network", "ipc", "uts", "cgroup"];
    let private = |name: &&str| *name != "network" || options.network == Network::None;
    Isolation {
        backend: options.backend,
        accelerator: None,
        namespaces: namespaces.into_iter().filter(private).map(String::from).collect(),
        network: options.network,
        filesystem: if matches!(plan.root, Source::Overlay { .. }) {
            "overlay"
        } else {
            "copy"
        }
        .into(),
        proc: if options.host_proc { "host" } else { "private" }.into(),
        outer_container: host::outer_container(),
        inherited_rlimits: host::tight_rlimits(limits),
        seccomp: true,
        uid: 0,
        capabilities: init::WORKLOAD_CAPABILITIES
            .iter_names()
            .map(|(name, _)| name.to_lowercase())
            .collect(),
        limits: EnforcedLimits {
            timeout: Enforced::new(limits.timeout, Mechanism::Supervisor),
            memory: Enforced::new(limits.memory, cgroup::mechanism(&groups.memory)),
            pids: Enforced::new(limits.pids, cgroup::mechanism(&groups.pids)),
            cpus: Enforced::new(limits.cpus, Mechanism::Affinity),
            disk: Enforced::new(limits.disk, Mechanism::Watchdog),
            output: Enforced::new(limits.output, Mechanism::Supervisor),
        },
    }
}
