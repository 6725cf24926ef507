//! What a workspace is made from.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::allowed::Allowed;
use crate::base::digest::Digest;
use crate::grade::{Grader, Plan};
use crate::rootfs::Builder;
use crate::sandbox::{Access, Limits, Mount, Options, Spec};
use crate::store::{Store, again_if_vanished};

/// Where a workspace sees, read-only, the checkout as it was at the start.
pub(super) const BASE_CHECKOUT: &str = "/.proofbox/base";
/// Where agents and their prompts expect the checkout, whatever the benchmark.
pub(super) const USUAL_DIRECTORY: &str = "/testbed";
const DEFAULT_LIFETIME: f64 = 30.0 * 24.0 * 3600.0;

/// All that a workspace is made from. Its layers are in the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkspaceSpec {
    pub info: Info,
    rootfs: Vec<Digest>,
    checkout: Digest,
    pub options: Options,
    pub mounts: Vec<Mount>,
    pub allowed: Vec<Allowed>,
}

/// What a process needs to know of a workspace to run commands in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Info {
    pub instance_id: String,
    /// Where the checkout is.
    pub directory: PathBuf,
    /// Where commands start, if not in the checkout.
    #[serde(rename = "start")]
    pub workdir: Option<PathBuf>,
    /// The user's mounts inside the checkout, relative to it. They do not count as changes.
    pub(super) mounted: Vec<PathBuf>,
    /// `output` limits each command, and `timeout` the workspace's whole life.
    pub limits: Limits,
    /// The variables of every command. Later entries win.
    pub environment: Vec<(OsString, OsString)>,
}

impl WorkspaceSpec {
    /// Builds the instance's base, unless that is in the store. `lifetime` is in seconds, and a month by default.
    pub fn new(grader: &Grader, plan: &Plan, options: Options, lifetime: Option<f64>) -> Result<Self> {
        let built = again_if_vanished(|| grader.built_base(plan))?;
        let info = Info {
            instance_id: plan.instance.id.clone(),
            directory: plan.procedure.directory.clone(),
            workdir: None,
            mounted: Vec::new(),
            limits: Limits {
                timeout: lifetime.unwrap_or(DEFAULT_LIFETIME),
                ..plan.limits
            },
            environment: built.rootfs.command(["true"], "/").environment,
        };
        Ok(Self {
            info,
            rootfs: built.rootfs.layers,
            checkout: built.checkout,
            options,
            mounts: Vec::new(),
            allowed: Vec::new(),
        })
    }

    /// Unpacks the layers, and returns the spec of the workspace's sandbox.
    pub(super) fn sandbox_spec(&self, store: &Store) -> Result<Spec> {
        let layers = self.rootfs.iter().map(|&layer| store.unpacked(layer));
        let mut layers = layers.collect::<Result<Vec<_>>>()?;
        let checkout = store.unpacked(self.checkout)?;
        let base = Mount {
            source: checkout.join(self.info.directory.strip_prefix("/")?),
            target: BASE_CHECKOUT.into(),
            access: Access::Layer,
        };
        layers.push(checkout);
        let mut spec = Builder::new(store, self.options, false).spec(layers, self.info.limits)?;
        spec.mounts = vec![base];
        for mut mount in self.mounts.iter().cloned() {
            // The usual directory may be only a link to the checkout, made after the mounts.
            if let Ok(rest) = mount.target.strip_prefix(USUAL_DIRECTORY) {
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
