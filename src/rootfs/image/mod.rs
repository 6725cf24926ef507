//! Container images as root filesystems: imported or pulled, and kept in the store under a name.

mod credentials;
mod export;
mod files;
mod layers;
mod manifest;
mod reference;
mod registry;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
pub use export::Export;
pub use reference::Reference;
use serde::{Deserialize, Serialize};
pub use source::Source;

use super::{Builder, Built};
use crate::base::digest::Digest;
use crate::base::error::{BadInput, bad_input};
use crate::base::{cancel, notice, text};
use crate::store::{self, Kind, Store};

const FORMAT: u32 = 1;

/// How an image wants its commands to start.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub environment: Vec<(String, String)>,
    pub directory: Option<PathBuf>,
}

/// What the store knows under an image's name.
#[derive(Clone, Serialize, Deserialize)]
pub struct ImageMetadata {
    format: u32,
    pub name: Reference,
    /// Where this very image can be pulled again; `None` if it came from a file.
    pub origin: Option<Reference>,
    /// Whether collections treat its layers as fetched. Those of an image that was pulled in passing make room.
    pub kept: bool,
    pub layers: Vec<Digest>,
    #[serde(flatten)]
    settings: Settings,
}

fn key(name: &Reference) -> Digest {
    Digest::of_json(&("image", name))
}

/// Whether this process's store has an image of that name.
pub(super) fn is_known(name: &Reference) -> bool {
    store::is_in_open_store(Kind::Image, key(name))
}

impl Settings {
    fn of(process: &manifest::Process) -> Result<Self> {
        let pairs = process.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let environment: Vec<(String, String)> = pairs
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        ensure!(
            !process.env.iter().flatten().any(|pair| pair.contains('\0')),
            "its Env holds a zero byte"
        );
        let directory = process.working_dir.as_deref().filter(|path| !path.is_empty());
        Ok(Self {
            environment,
            directory: directory.map(|path| Path::new("/").join(path)),
        })
    }
}

impl ImageMetadata {
    pub fn named(store: &Store, name: &Reference) -> Result<Option<Self>> {
        store.reference(Kind::Image, key(name)).map(Self::read).transpose()
    }

    /// By name.
    pub fn all(store: &Store) -> Result<Vec<Self>> {
        let mut images = store
            .references(Kind::Image)
            .into_iter()
            .map(Self::read)
            .collect::<Result<Vec<_>>>()?;
        images.sort_by_cached_key(|image| image.name.to_string());
        Ok(images)
    }

    fn read(record: serde_json::Value) -> Result<Self> {
        match record["format"].as_u64() {
            Some(format) if format > FORMAT.into() => Err(bad_input!(
                "the store's image {} has format {format}, and this release reads {FORMAT}; upgrade proofbox",
                record["name"]
            )),
            _ => serde_json::from_value(record).context("an image's record in the store is damaged; import it again"),
        }
    }

    pub fn built(&self) -> Built {
        Built(self.layers.clone(), Some(self.settings.clone().into()))
    }

    /// Looking does not count as a use.
    pub fn is_whole(&self, store: &Store) -> bool {
        self.layers.iter().all(|&layer| store.lists_layer(layer))
    }

    /// Holds the layers that are there, even if another is not: they need not be pulled again.
    fn hold(&self, store: &Store) -> bool {
        self.layers.iter().filter(|&&layer| !store.has_layer(layer)).count() == 0
    }

    /// Makes this image of a bundle, whose layers are in the store, what its name means there.
    pub fn adopt(&self, store: &Store) -> Result<()> {
        let is_another = |own: &Self| own.built().digest() != self.built().digest() && own.is_whole(store);
        if Self::named(store, &self.name)?.as_ref().is_some_and(is_another) {
            return Err(super::fetch::in_the_way(&self.name.to_string()));
        }
        ensure!(self.hold(store), "the bundle lacks a layer of {}", self.name);
        self.clone().into_kept().save(store)
    }

    pub(super) fn into_kept(self) -> Self {
        Self {
            format: FORMAT,
            kept: true,
            ..self
        }
    }

    fn save(&self, store: &Store) -> Result<()> {
        store.replace_reference(Kind::Image, key(&self.name), self)
    }

    /// Its layers go with a later collection, unless another image has them.
    pub fn forget(&self, store: &Store) {
        store.remove_reference(Kind::Image, key(&self.name));
    }

    fn make(store: &Store, source: &Source, name: &Reference, kept: bool) -> Result<Self> {
        let parts = source.open(store)?;
        let settings = Settings::of(&parts.process)?;
        let layers = layers::store(store, &name.to_string(), &parts, settings.directory.as_deref())?;
        let user = parts
            .process
            .user
            .as_deref()
            .and_then(|user| user.split(':').next())
            .unwrap_or_default();
        if !["", "0", "root"].contains(&user) {
            notice::say(format!(
                "{name} asks for the user {}; a sandbox has only root",
                text::one_line(user, 40)
            ));
        }
        let origin = parts.registry.map(|(_, pinned)| pinned);
        Ok(Self {
            format: FORMAT,
            name: name.clone(),
            origin,
            kept,
            layers,
            settings,
        })
    }
}

/// An image's own words are in many of these errors, and must not drive a terminal.
fn explained(error: anyhow::Error, doing: String, is_input: bool) -> anyhow::Error {
    if cancel::signal().is_some() || store::has_vanished(&error) {
        return error;
    }
    let is_the_hosts = |cause: &(dyn std::error::Error + 'static)| {
        use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, StorageFull};
        cause.downcast_ref::<std::io::Error>().is_some_and(|error| {
            error.raw_os_error().is_some() || matches!(error.kind(), StorageFull | QuotaExceeded | PermissionDenied)
        })
    };
    let message = format!("{doing}: {}", text::one_line(&format!("{error:#}"), 1000));
    if error.is::<BadInput>() || is_input && !error.chain().any(is_the_hosts) {
        bad_input!("{message}")
    } else {
        anyhow!(message)
    }
}

impl Builder<'_> {
    /// Stores an image under `name`, in place of any other, to be kept like a download.
    pub fn import(&self, source: &Source, name: &Reference) -> Result<ImageMetadata> {
        let image = ImageMetadata::make(self.store, source, name, true).map_err(|error| {
            explained(
                error,
                format!("cannot import {source}"),
                matches!(source, Source::Local { .. }),
            )
        })?;
        image.save(self.store).map(|()| image)
    }

    /// The image of this name, if all of it is in the store, or has been and can be pulled again.
    pub(super) fn find_image(&self, name: &Reference) -> Result<Option<ImageMetadata>> {
        Ok(
            ImageMetadata::named(self.store, name)?
                .filter(|image| image.origin.is_some() || image.is_whole(self.store)),
        )
    }

    /// Pulls it if need be, and has collections treat it like any download.
    pub fn keep_image(&self, name: &Reference) -> Result<()> {
        match store::again_if_vanished(|| self.image(name))? {
            ImageMetadata { kept: true, .. } => Ok(()),
            passing => passing.into_kept().save(self.store),
        }
    }

    /// Pulls it if need be. A name that the store knows stays with the image that it first led to.
    pub(super) fn image(&self, name: &Reference) -> Result<ImageMetadata> {
        // One who waits for room may be waiting for a grading, which must not wait for it.
        self.store
            .in_turn(Digest::of_json(&(key(name), store::is_patient())), || {
                let known = ImageMetadata::named(self.store, name)?;
                let origin = match &known {
                    Some(image) if image.hold(self.store) => return Ok(image.clone()),
                    Some(image) => image.origin.as_ref().with_context(|| {
                        format!("the store has lost a layer of {name}, which came from a file; import it again")
                    })?,
                    None => name,
                };
                let kept = known.as_ref().is_some_and(|image| image.kept);
                let image = ImageMetadata::make(self.store, &Source::Registry(origin.clone()), name, kept)
                    .map_err(|error| explained(error, format!("cannot pull {name}"), false))?;
                image.save(self.store).map(|()| image)
            })
    }
}
