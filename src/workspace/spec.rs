//! What a workspace is made from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::fork_layer::ForkLayer;
use super::name::Name;
use super::owner::Owner;
use crate::base::digest::Digest;
use crate::grade::{Grader, Plan};
use crate::rootfs::{Builder, Built, LockFile, PackageName, Rootfs, Settings};
use crate::sandbox::{Access, Allowed, ChosenLimits, Limits, Mount, Network, Options, Published, Reach, Spec, Users};
use crate::store::{Store, again_if_vanished};

/// Where a workspace sees, read-only, the checkout as it was at the start.
pub(super) const BASE_CHECKOUT: &str = "/.proofbox/base";
/// Where agents and their prompts expect the checkout, whatever the benchmark.
pub(super) const USUAL_DIRECTORY: &str = "/testbed";
const DEFAULT_LIFETIME: f64 = 30.0 * 24.0 * 3600.0;

/// Asks for a workspace in a process of its own.
#[derive(Serialize, Deserialize)]
pub struct StartRequest {
    pub name: Name,
    pub spec: WorkspaceSpec,
    pub expires_after: Duration,
    pub owner: Option<Owner>,
}

/// All that a workspace is made from.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkspaceSpec {
    pub info: Info,
    rootfs: Vec<Digest>,
    /// Only the workspace of an instance has one.
    checkout: Option<Digest>,
    /// A fork has these on top: the changes of the workspaces that it descends from.
    pub(super) inherited: Vec<ForkLayer>,
    pub options: Options,
    pub mounts: Vec<Mount>,
    pub users: Users,
    /// These narrow an outbound network. With no network, an HTTP proxy leads to them.
    pub allowed: Vec<Allowed>,
    /// An outbound network starts out leading nowhere.
    pub(super) is_cut_off: bool,
    pub published: Vec<Published>,
}

/// What a process needs to know of a workspace to run commands in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Info {
    /// The name of the root filesystem, if the workspace was started on one and not on an instance.
    pub rootfs: Option<String>,
    pub instance_id: Option<String>,
    /// The root filesystem's own settings.
    pub settings: Settings,
    /// Where the checkout is. Without one, this is the root filesystem's working directory.
    pub directory: PathBuf,
    /// Where commands start, if not in `directory`. It is made if it is missing.
    pub workdir: Option<PathBuf>,
    /// Who commands run as, if not as root.
    pub user: Option<String>,
    /// The caller's own notes.
    pub labels: BTreeMap<String, String>,
    /// The user's mounts inside the checkout, relative to it. They do not count as changes.
    pub(super) mounted: Vec<PathBuf>,
    /// `output` limits each command, and `timeout` the workspace's whole life.
    pub limits: Limits,
    /// The variables of every command. Later entries win.
    pub environment: Vec<(OsString, OsString)>,
}

impl Info {
    pub fn start_directory(&self) -> &Path {
        self.workdir.as_ref().unwrap_or(&self.directory)
    }
}

impl WorkspaceSpec {
    /// Describes a workspace that has the user, directory and variables of the root filesystem `name`.
    pub fn on_rootfs(name: &str, built: &Built, options: Options, limits: ChosenLimits) -> Self {
        let defaults = Limits {
            timeout: DEFAULT_LIFETIME,
            ..Limits::default()
        };
        let mut spec = Self::on(built, options, limits.over(defaults));
        spec.info.rootfs = Some(name.to_owned());
        spec.info.user = built.user().map(str::to_owned);
        spec
    }

    /// Builds the instance's base, unless that is in the store. `lifetime` is in seconds, and a month by default.
    pub fn new(grader: &Grader, plan: &Plan, options: Options, lifetime: Option<f64>) -> Result<Self> {
        let built = again_if_vanished(|| grader.built_base(plan))?;
        let limits = Limits {
            timeout: lifetime.unwrap_or(DEFAULT_LIFETIME),
            ..plan.limits
        };
        let mut spec = Self::on(&built.rootfs, options, limits);
        spec.checkout = Some(built.checkout);
        spec.info.instance_id = Some(plan.instance.id.clone());
        spec.info.directory = built.directory;
        Ok(spec)
    }

    fn on(built: &Built, options: Options, limits: Limits) -> Self {
        let info = Info {
            rootfs: None,
            instance_id: None,
            settings: built.settings(),
            directory: built.directory().unwrap_or(Path::new("/")).to_owned(),
            workdir: None,
            user: None,
            labels: BTreeMap::new(),
            mounted: Vec::new(),
            limits,
            environment: built.command(["true"], "/").environment,
        };
        Self {
            info,
            rootfs: built.layers.clone(),
            checkout: None,
            inherited: Vec::new(),
            options,
            mounts: Vec::new(),
            users: built.default_users(),
            allowed: Vec::new(),
            is_cut_off: false,
            published: Vec::new(),
        }
    }

    /// Returns the spec of a fork, which has `inherited` in place of this workspace's own.
    pub(super) fn of_fork(&self, inherited: Vec<ForkLayer>) -> Self {
        let on_any_port = |published: &Published| Published {
            host_port: 0,
            ..*published
        };
        Self {
            inherited,
            published: self.published.iter().map(on_any_port).collect(),
            ..self.clone()
        }
    }

    /// Installs `packages` on the instance's `rootfs`, beneath the checkout. The base stays built as it was.
    pub fn add_packages(&mut self, builder: &Builder, rootfs: &Rootfs, packages: &[PackageName]) -> Result<()> {
        if !packages.is_empty() {
            let plain = builder.build(rootfs)?;
            let extended = builder.build(&rootfs.clone().with_packages(packages, &LockFile::Shipped(None)))?;
            self.rootfs.splice(..plain.layers.len(), extended.layers);
        }
        Ok(())
    }

    /// Returns what crosses the edge of the sandbox's own network.
    fn reach(&self) -> Reach {
        let is_outbound = self.options.network == Network::Outbound;
        Reach {
            allowed: if is_outbound { self.allowed.clone() } else { Vec::new() },
            published: self.published.clone(),
        }
    }

    pub(super) fn has_checkout(&self) -> bool {
        self.checkout.is_some()
    }

    /// Returns the layers that are in the store, lowest first.
    pub(super) fn stored_layers(&self) -> Vec<Digest> {
        self.rootfs.iter().copied().chain(self.checkout).collect()
    }

    /// Unpacks the layers, and returns the spec of the workspace's sandbox.
    pub(super) fn sandbox_spec(&self, store: &Store) -> Result<Spec> {
        let layers = self.stored_layers().into_iter().map(|layer| store.unpacked(layer));
        let mut layers = layers.collect::<Result<Vec<_>>>()?;
        layers.extend(self.inherited.iter().map(|layer| layer.path.clone()));
        let mut spec = Builder::new(store, self.options).spec(layers, self.info.limits)?;
        spec.users = self.users;
        spec.reach = self.reach();
        if let Some(checkout) = self.checkout {
            spec.mounts.push(Mount {
                source: store.unpacked(checkout)?.join(self.info.directory.strip_prefix("/")?),
                target: BASE_CHECKOUT.into(),
                access: Access::Layer,
            });
        }
        for mut mount in self.mounts.iter().cloned() {
            // The usual directory may be only a link to the checkout, made after the mounts.
            if self.has_checkout()
                && let Ok(rest) = mount.target.strip_prefix(USUAL_DIRECTORY)
            {
                mount.target = self.info.directory.join(rest);
            }
            spec.mounts.push(mount);
        }
        Ok(spec)
    }
}

/// Does `work` for one of `instances` instances. Images are large, so of several, each is released after its work.
pub fn releasing_image<T>(store: &Store, plan: &Plan, instances: usize, work: impl FnOnce() -> T) -> T {
    if plan.own_image().is_some() && instances > 1 {
        store.hold(true, || ()).during(work)
    } else {
        work()
    }
}
