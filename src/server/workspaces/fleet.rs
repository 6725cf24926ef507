//! The workspaces that one server has started. They end with it, even if it is killed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;

use super::bodies::{Fork, Start};
use crate::base::error::bad_input;
use crate::base::parallel;
use crate::rootfs::{Builder, Built, ImageMetadata, Reference, Rootfs, shipped_names};
use crate::sandbox::ChosenLimits;
use crate::server::rejection::Rejection;
use crate::store::Store;
use crate::workspace::{ForkRequest, Name, Owner, Registry, RemoteWorkspace, StartRequest, WorkspaceSpec, host};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(7200);
const STOPS_AT_ONCE: usize = 8;

/// Builds the instance that has this id, and returns the spec of a workspace on it.
pub type SpecOfInstance<'a> = dyn Fn(&str) -> Result<WorkspaceSpec> + Sync + 'a;

pub struct Fleet<'a> {
    builder: &'a Builder<'a>,
    spec_of_instance: &'a SpecOfInstance<'a>,
    limits: ChosenLimits,
    most: usize,
    /// The largest file that a client may read.
    pub(super) largest_file: u64,
    registry: Registry,
    members: Mutex<BTreeMap<Name, Phase>>,
}

#[derive(PartialEq)]
enum Phase {
    Starting,
    Started,
}

impl<'a> Fleet<'a> {
    /// Makes a fleet of at most `most` workspaces. Those on a root filesystem get `limits`.
    pub fn new(
        builder: &'a Builder<'a>,
        spec_of_instance: &'a SpecOfInstance<'a>,
        limits: ChosenLimits,
        most: usize,
        largest_file: u64,
    ) -> Result<Self> {
        Ok(Self {
            builder,
            spec_of_instance,
            // The server's timeout is that of one grading.
            limits: ChosenLimits {
                timeout: None,
                ..limits
            },
            most,
            largest_file,
            registry: Registry::open(builder.store)?,
            members: Mutex::default(),
        })
    }

    pub(super) fn store(&self) -> &Store {
        self.builder.store
    }

    pub(super) fn names(&self) -> Vec<Name> {
        self.members.lock().unwrap().keys().cloned().collect()
    }

    pub(super) fn find(&self, name: &Name) -> Result<RemoteWorkspace<'_>, Rejection> {
        if !self.members.lock().unwrap().contains_key(name) {
            let reason = format!("this server has no workspace {name}");
            return Err(Rejection::new(StatusCode::NOT_FOUND, reason));
        }
        Ok(self.registry.find(name)?)
    }

    pub(super) fn start(&self, start: Start) -> Result<RemoteWorkspace<'_>, Rejection> {
        self.add(|name| {
            let mut spec = match (&start.instance_id, &start.rootfs) {
                (Some(id), None) => (self.spec_of_instance)(id)?,
                (None, Some(rootfs)) => {
                    WorkspaceSpec::on_rootfs(rootfs, &self.build(rootfs)?, self.builder.options, self.limits)
                }
                _ => return Err(bad_input!("give either `instance_id` or `rootfs`")),
            };
            let info = &mut spec.info;
            info.user = start.user.or(info.user.take());
            info.workdir = start.workdir.map(|folder| info.directory.join(folder));
            info.environment.extend(start.env.0);
            info.labels = start.labels;
            let request = StartRequest {
                name,
                spec,
                expires_after: start.expire.map_or(DEFAULT_EXPIRY, Duration::from),
                owner: Some(Owner::of(std::process::id())?),
            };
            host::spawn(self.store(), &request)
        })
    }

    /// Returns a shipped or stored root filesystem. A client must not have us read a path or ask a registry.
    fn build(&self, name: &str) -> Result<Built> {
        if shipped_names().any(|shipped| shipped == name) {
            return self.builder.build(&Rootfs::load(name, Path::new(""))?);
        }
        match ImageMetadata::named(self.store(), &Reference::parse(name)?)? {
            Some(_) => self.builder.build(&Rootfs::of_image(name)?),
            None => Err(bad_input!(
                "there is no shipped or stored root filesystem {name:?}; build or import it on the server's host"
            )),
        }
    }

    pub(super) fn fork(&self, parent: &RemoteWorkspace, fork: Fork) -> Result<RemoteWorkspace<'_>, Rejection> {
        self.add(|name| {
            let request = ForkRequest {
                name,
                labels: fork.labels,
                owner: None,
                expires_after: fork.expire.map(Duration::from),
            };
            parent.fork(self.store(), request)
        })
    }

    /// Has `launch` start a workspace under a new name, if there is room for one.
    fn add(&self, launch: impl FnOnce(Name) -> Result<()>) -> Result<RemoteWorkspace<'_>, Rejection> {
        let name = Name::random()?;
        let mut members = self.members.lock().unwrap();
        if members.len() >= self.most {
            members.retain(|name, phase| *phase == Phase::Starting || self.registry.check_is_free(name).is_err());
        }
        if members.len() >= self.most {
            let reason = format!(
                "the server allows {} workspaces; stop one, or raise --workspaces",
                self.most
            );
            return Err(Rejection::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        members.insert(name.clone(), Phase::Starting);
        drop(members);

        // Finding it fails if the client has hung up meanwhile, and then nobody would know its name.
        let started = launch(name.clone()).and_then(|()| self.registry.find(&name));
        self.members.lock().unwrap().insert(name.clone(), Phase::Started);
        if started.is_err() {
            self.stop(&name)?;
        }
        Ok(started?)
    }

    pub(super) fn stop(&self, name: &Name) -> Result<()> {
        if self.members.lock().unwrap().remove(name).is_some() {
            self.registry.stop(name)?;
        }
        Ok(())
    }

    pub fn stop_all(&self) -> Result<()> {
        parallel::try_map(&self.names(), STOPS_AT_ONCE, |name| self.stop(name)).map(drop)
    }
}
