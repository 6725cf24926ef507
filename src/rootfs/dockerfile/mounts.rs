//! The mounts of a `RUN`. Each shows a layer, so a command never sees a folder of the host.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::build::Build;
use super::copy::Input;
use super::destination::{Destination, Target};
use super::files::shown;
use super::stage::Stage;
use super::syntax::{self, MountKind};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::sandbox::{Access, Mount, Sandbox};
use crate::store::Kind;
use crate::tree::{Node, Times};

/// What the layer of a bind mount calls its file or folder.
const BOUND: &str = "bound";

/// A mount, told so exactly that it can be part of a key.
#[derive(Serialize)]
pub(super) struct PlannedMount {
    target: PathBuf,
    content: Content,
}

#[derive(Serialize)]
enum Content {
    Bound { input: Input, is_writable: bool },
    Cache { id: String },
    Empty,
}

impl Build<'_> {
    pub(super) fn plan_mounts(&self, mounts: &[syntax::Mount], stage: &Stage) -> Result<Vec<PlannedMount>> {
        let mut planned = Vec::new();
        for mount in mounts {
            let target = stage.absolute(&stage.expand(&mount.target)?);
            let content = match &mount.kind {
                MountKind::Bind {
                    from,
                    source,
                    is_writable,
                } => Content::Bound {
                    input: self.files_input(stage.expand(source)?, from.as_deref())?,
                    is_writable: *is_writable,
                },
                MountKind::Cache { id: Some(id) } => Content::Cache { id: stage.expand(id)? },
                MountKind::Cache { id: None } => Content::Cache {
                    id: target.display().to_string(),
                },
                MountKind::Tmpfs => Content::Empty,
            };
            planned.push(PlannedMount { target, content });
        }
        Ok(planned)
    }

    pub(super) fn sandbox_mounts(&self, planned: &[PlannedMount], stage: &Stage) -> Result<Vec<Mount>> {
        let store = self.builder.store;
        let private = Access::CopyOnWrite { except: Vec::new() };
        let mut mounts = Vec::new();
        for PlannedMount { target, content } in planned {
            let (source, access) = match content {
                Content::Bound { input, is_writable } => match (self.bound_files(input)?, is_writable) {
                    (source, false) => (source, Access::ReadOnly),
                    (source, true) if source.is_dir() => (source, private.clone()),
                    _ => {
                        return Err(bad_input!(
                            "only a folder can be mounted with rw; COPY the file instead"
                        ));
                    }
                },
                Content::Cache { id } => match store.find_layer(Kind::Rootfs, self.cache_key(id)?) {
                    Some(saved) => (store.unpacked(saved)?, private.clone()),
                    None => (self.empty_folder()?, private.clone()),
                },
                Content::Empty => (self.empty_folder()?, private.clone()),
            };
            let target = self.mount_point(target, stage)?;
            mounts.push(Mount { source, target, access });
        }
        // A mount inside another must come after it.
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(mounts)
    }

    fn empty_folder(&self) -> Result<PathBuf> {
        self.builder.store.unpacked(self.builder.empty_layer(self.mode)?)
    }

    /// Returns `target` with the stage's links followed, since a sandbox mounts on no link.
    fn mount_point(&self, target: &Path, stage: &Stage) -> Result<PathBuf> {
        let path = Node::root(&self.unpack(&stage.layers)?)?.resolve(target)?.path;
        if path.as_os_str().is_empty() || path.starts_with("proc") || path == Path::new("dev") {
            return Err(bad_input!(
                "nothing can be mounted on {}; choose another target",
                shown(target)
            ));
        }
        Ok(Path::new("/").join(path))
    }

    /// Returns a copy in scratch of what a bind mount names.
    fn bound_files(&self, input: &Input) -> Result<PathBuf> {
        let target = Target {
            path: BOUND.into(),
            must_be_folder: false,
        };
        let copy = |to: &mut Destination| self.copy_input(input, false, &target, to).map(drop);
        let layer = self.add_files(&self.no_files()?, &(BOUND, input), copy)?;
        Ok(self.builder.store.unpacked(layer)?.join(BOUND))
    }

    /// Returns the key of a cache. Each Dockerfile has its own caches, so that none can plant files in another's build.
    fn cache_key(&self, id: &str) -> Result<Digest> {
        let file = std::path::absolute(&self.dockerfile.request.file)?;
        Ok(Digest::of_json(&("cache mount", file.to_string_lossy(), id)))
    }

    /// Stores what a command left in its caches. A cache may always be empty, so a failure does no harm.
    pub(super) fn save_caches(&self, planned: &[PlannedMount], stage: &Stage, sandbox: &mut Sandbox) {
        for PlannedMount { target, content } in planned {
            if let Content::Cache { id } = content
                && let Err(error) = self.save_cache(id, target, stage, sandbox)
            {
                tracing::debug!(id, "a cache is not saved: {error:#}");
            }
        }
    }

    fn save_cache(&self, id: &str, target: &Path, stage: &Stage, sandbox: &mut Sandbox) -> Result<()> {
        let store = self.builder.store;
        let folder = self.mount_point(target, stage)?;
        let layer = store.add_layer(|out| {
            sandbox.export(&folder, Path::new(""), Times::Kept, |files| {
                Ok(io::copy(files, out).map(drop)?)
            })
        })?;
        // Files that cannot be unpacked would fail every later build.
        store.unpacked(layer)?;
        store.suggest_layer(Kind::Rootfs, self.cache_key(id)?, layer);
        Ok(())
    }
}
