//! Workspaces: a built instance in a sandbox that lives between commands, and what people and agents do with one.

pub mod agent;
mod allowed;
mod command;
pub mod host;
mod patch;
mod proxy;
mod remote;
pub mod transfer;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use allowed::Allowed;
use anyhow::Result;
pub use command::{Run, in_session};
pub use patch::patch;
use proxy::Proxy;
pub use remote::{Folder, Name, Remains};
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::grade::{Grader, Plan};
use crate::rootfs::Builder;
use crate::sandbox::{
    Access, Command, Input, Isolation, Limits, Mount, Network, Options, Sandbox, Shared, Spec, Standing,
};
use crate::store::{Store, again_if_vanished};

/// Ours, inside a workspace.
const OWN_FOLDER: &str = "/.proofbox";
/// The checkout as it was at the start, read-only.
const BASE: &str = "/.proofbox/base";
/// Where agents and their prompts expect the checkout, whatever the benchmark.
const USUAL_DIRECTORY: &str = "/testbed";
const LONGEST_LIFE: f64 = 30.0 * 24.0 * 3600.0;

/// All that a workspace is made from. Its layers are in the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blueprint {
    pub about: About,
    rootfs: Vec<Digest>,
    checkout: Digest,
    pub options: Options,
    pub mounts: Vec<Mount>,
    pub allowed: Vec<Allowed>,
}

/// What a workspace's users need to know of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct About {
    pub instance_id: String,
    /// Of the checkout.
    pub directory: PathBuf,
    /// Where commands start, if not there.
    pub start: Option<PathBuf>,
    /// The user's mounts inside the checkout, named from there. They are no changes.
    mounted: Vec<PathBuf>,
    /// `output` is for each command, and `timeout` for the workspace's whole life.
    pub limits: Limits,
    /// Of every command. Later entries win.
    pub environment: Vec<(OsString, OsString)>,
}

impl Blueprint {
    /// Builds the instance's base, unless that is in the store. Without a `life`, it may last a month.
    pub fn new(grader: &Grader, plan: &Plan, options: Options, life: Option<f64>) -> Result<Self> {
        let built = again_if_vanished(|| grader.built_base(plan))?;
        let about = About {
            instance_id: plan.instance.id.clone(),
            directory: plan.directory.clone(),
            start: None,
            mounted: Vec::new(),
            limits: Limits {
                timeout: life.unwrap_or(LONGEST_LIFE),
                ..plan.limits
            },
            environment: built.rootfs.command(["true"], "/").environment,
        };
        let (rootfs, checkout) = (built.rootfs.0, built.checkout);
        Ok(Self {
            about,
            rootfs,
            checkout,
            options,
            mounts: Vec::new(),
            allowed: Vec::new(),
        })
    }

    fn spec(&self, store: &Store) -> Result<Spec> {
        let layers = self
            .rootfs
            .iter()
            .chain([&self.checkout])
            .map(|&layer| store.unpacked(layer));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let source = layers[self.rootfs.len()].join(self.about.directory.strip_prefix("/")?);
        let mut spec = Builder::new(store, self.options, false).spec(layers, self.about.limits)?;
        spec.mounts = [Mount {
            source,
            target: BASE.into(),
            access: Access::Layer,
        }]
        .into();
        spec.mounts.extend(self.mounts.iter().map(|mount| {
            let inside = mount
                .target
                .strip_prefix(USUAL_DIRECTORY)
                .map(|rest| self.about.directory.join(rest));
            Mount {
                target: inside.unwrap_or(mount.target.clone()),
                ..mount.clone()
            }
        }));
        Ok(spec)
    }
}

/// For one of `among` instances that are worked through in turn. Images are large, so each is let go after its work.
pub fn in_turn<T>(store: &Store, plan: &Plan, among: usize, work: impl FnOnce() -> T) -> T {
    if plan.is_on_an_image() && among > 1 {
        store.hold(true, || ()).during(work)
    } else {
        work()
    }
}

/// A workspace, of this process or of its own.
pub trait Reach {
    fn about(&self) -> &About;

    /// A socket over which one command can be run.
    fn line(&self) -> Result<UnixStream>;

    fn standing(&self, looks_first: bool) -> Result<Standing>;

    fn command(&self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        let About {
            start,
            directory,
            environment,
            ..
        } = self.about();
        Command {
            environment: environment.clone(),
            ..Command::new(argv, start.as_ref().unwrap_or(directory))
        }
    }
}

/// Dropping it kills every process in it and removes all that it wrote.
pub struct Workspace {
    about: About,
    isolation: Isolation,
    shared: Shared,
    proxy: Arc<Proxy>,
}

impl Workspace {
    pub fn open(store: &Store, blueprint: &Blueprint) -> Result<Self> {
        let (mut spec, mut about) = (blueprint.spec(store)?, blueprint.about.clone());
        let inside = spec
            .mounts
            .iter()
            .filter_map(|mount| mount.target.strip_prefix(&about.directory).ok());
        about.mounted = inside
            .filter(|path| !path.as_os_str().is_empty())
            .map(Path::to_owned)
            .collect();
        let is_closed = blueprint.options.network == Network::None;
        let proxy = Arc::new(Proxy::new(if is_closed {
            blueprint.allowed.clone()
        } else {
            Vec::new()
        }));
        let certificates = proxy::certificates().filter(|_| !is_closed || !blueprint.allowed.is_empty());
        about.environment.splice(..0, proxy.environment(certificates.as_ref()));
        spec.mounts.extend(certificates);
        let mut sandbox = Sandbox::create(&spec)?;
        if about.directory != Path::new(USUAL_DIRECTORY) {
            let link = [
                Path::new("ln"),
                Path::new("-sT"),
                &about.directory,
                Path::new(USUAL_DIRECTORY),
            ];
            // If the name is taken, it stays as it is.
            sandbox.exec(&Command::new(link, "/"), Input::Nothing, &mut Vec::new())?;
        }
        let (answering, isolation) = (proxy.clone(), sandbox.isolation().clone());
        let shared = sandbox.share(proxy.ports(), move |port, line| answering.answer(port, line))?;
        Ok(Self {
            about,
            isolation,
            shared,
            proxy,
        })
    }
}

impl Reach for Workspace {
    fn about(&self) -> &About {
        &self.about
    }

    fn line(&self) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.shared.attach(theirs);
        Ok(ours)
    }

    fn standing(&self, looks_first: bool) -> Result<Standing> {
        Ok(self.shared.standing(looks_first))
    }
}
