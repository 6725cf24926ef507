//! Turns the files of a running workspace into layers: in scratch for a fork, and in the store for a snapshot.
//!
//! A fork adds one layer, of what has changed since the fork before it. Layers are merged when they grow too many.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use super::fork_layer::HeldLayer;
use super::local::Workspace;
use super::spec::WorkspaceSpec;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::sandbox::{Allowed, LayerContent, LayerQuery, Network, UserIds, Users};
use crate::store::Store;
use crate::tree::Times;

/// A fork gets at most this many layers of its parent's changes, and this many that the parent had inherited.
const MAX_LAYERS: usize = 6;
/// A smaller layer counts as this large, since each costs some folders and a look-up.
const LEAST_BYTES: u64 = 64 << 10;

pub struct Forks<'a> {
    workspace: &'a Workspace,
    /// What a fork is made from, apart from its layers.
    spec: Mutex<WorkspaceSpec>,
    folder: PathBuf,
    layers: Mutex<Layers>,
}

/// Both lists have the lowest first.
struct Layers {
    inherited: Vec<Arc<HeldLayer>>,
    /// The sandbox has a mark for each of these.
    own: Vec<Arc<HeldLayer>>,
}

impl<'a> Forks<'a> {
    /// New layers are made in `folder`.
    pub fn new(workspace: &'a Workspace, mut spec: WorkspaceSpec, folder: PathBuf) -> Self {
        if workspace.isolation.users == UserIds::SubordinateIds {
            // A fork that fell back to one uid could not use these files.
            spec.users = Users::Subordinate;
        }
        let layers = Layers {
            inherited: workspace.inherited.clone(),
            own: Vec::new(),
        };
        Self {
            workspace,
            spec: Mutex::new(spec),
            folder,
            layers: Mutex::new(layers),
        }
    }

    /// Replaces what the outbound network leads to, for the workspace and for its later forks.
    pub fn set_allowed(&self, allowed: Option<Vec<Allowed>>) -> Result<()> {
        let mut spec = self.spec.lock().unwrap();
        if spec.options.network != Network::Outbound {
            return Err(bad_input!("the workspace was not started with --net outbound"));
        }
        self.workspace.sandbox.set_allowed(allowed.clone())?;
        spec.is_cut_off = allowed.as_ref().is_some_and(Vec::is_empty);
        spec.allowed = allowed.unwrap_or_default();
        Ok(())
    }

    /// Returns the spec of a workspace with the same files, and its layers, which must be held until it has started.
    pub fn fork(&self) -> Result<(WorkspaceSpec, Vec<Arc<HeldLayer>>)> {
        let mut layers = self.layers.lock().unwrap();
        let Layers { inherited, own } = &mut *layers;
        if inherited.len() > MAX_LAYERS {
            let kept = count_to_keep(inherited);
            let count = inherited.len() - kept;
            let merged = self.unpack(LayerContent::TopLayers { count })?;
            inherited.splice(kept.., merged);
        }
        if own.len() == MAX_LAYERS {
            own.truncate(count_to_keep(own));
        }
        own.extend(self.unpack(LayerContent::ChangesSince { marks: own.len() })?);

        let held = [&inherited[..], &own[..]].concat();
        let listed = held.iter().map(|held| held.layer.clone()).collect();
        Ok((self.spec.lock().unwrap().of_fork(listed), held))
    }

    fn unpack(&self, content: LayerContent) -> Result<Option<Arc<HeldLayer>>> {
        let sandbox = &self.workspace.sandbox;
        let isolation = &self.workspace.isolation;
        // Without an overlay the layers are copied outside the sandbox, where subordinate ids' files cannot be read.
        let keeps_owners = isolation.users == UserIds::SubordinateIds && isolation.filesystem == "overlay";
        let layer = sandbox.layer(query(content), |archive| {
            HeldLayer::unpack(&self.folder, archive, keeps_owners)
        });
        Ok(layer.context("cannot copy the workspace's changes")?.map(Arc::new))
    }

    /// Stores the workspace's changes, and returns all the layers of its files.
    pub fn snapshot(&self, store: &Store) -> Result<Vec<Digest>> {
        let mut layers = self.spec.lock().unwrap().stored_layers();
        ensure!(
            layers.iter().all(|&layer| store.has_layer(layer)),
            "its root filesystem has been removed from the store; build or import that again first"
        );
        let count = self.workspace.inherited.len();
        if count > 0 {
            layers.push(self.store(store, LayerContent::TopLayers { count })?);
        }
        layers.push(self.store(store, LayerContent::Changes)?);
        Ok(layers)
    }

    fn store(&self, store: &Store, content: LayerContent) -> Result<Digest> {
        let sandbox = &self.workspace.sandbox;
        let stored = store.add_layer(|out| {
            sandbox.layer(query(content), |archive| Ok(io::copy(archive, out)?))?;
            Ok(())
        });
        stored.context("cannot store the workspace's changes")
    }
}

fn query(content: LayerContent) -> LayerQuery {
    let times = Times::Kept;
    LayerQuery { content, times }
}

/// Returns how many of too many layers stay as they are. The others are to become one.
///
/// A layer that is much larger than all above it stays, so that a build is not copied again for the edits after it.
fn count_to_keep(layers: &[Arc<HeldLayer>]) -> usize {
    let size = |index: usize| layers[index].layer.bytes.max(LEAST_BYTES);
    let mut kept = MAX_LAYERS - 1;
    let mut merged: u64 = (kept..layers.len()).map(size).sum();
    while kept > 0 && size(kept - 1) <= 2 * merged {
        kept -= 1;
        merged += size(kept);
    }
    kept
}
