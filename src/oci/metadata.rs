//! What the store keeps under an image's name.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::reference::Reference;
use super::settings::Settings;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::store::{self, Kind, Store};

const FORMAT: u32 = 1;

/// A stored image. The metadata of a pulled image outlives its layers, so that its name keeps its meaning.
#[derive(Clone, Serialize, Deserialize)]
pub struct ImageMetadata {
    format: u32,
    pub name: Reference,
    /// Where this very image can be pulled again, or `None` if it came from a file or was built here.
    pub origin: Option<Reference>,
    /// Whether garbage collection keeps the layers, as it keeps downloads. Otherwise they are evicted to make room.
    pub kept: bool,
    /// The store's layers, lowest first.
    pub layers: Vec<Digest>,
    #[serde(flatten)]
    pub settings: Settings,
}

/// Returns the store's key for the metadata of the image `name`.
pub(super) fn key(name: &Reference) -> Digest {
    Digest::of_json(&("image", name))
}

impl ImageMetadata {
    /// Describes an image that may be evicted.
    pub fn new(name: Reference, origin: Option<Reference>, layers: Vec<Digest>, settings: Settings) -> Self {
        Self {
            format: FORMAT,
            name,
            origin,
            kept: false,
            layers,
            settings,
        }
    }

    /// Returns whether the store that this process has opened knows an image of this name.
    pub fn exists(name: &Reference) -> bool {
        store::is_in_open_store(Kind::Image, key(name))
    }

    pub fn named(store: &Store, name: &Reference) -> Result<Option<Self>> {
        store.reference(Kind::Image, key(name)).map(Self::from_json).transpose()
    }

    /// Returns the image of this name if all its layers are stored, or if it can be pulled again.
    pub fn available(store: &Store, name: &Reference) -> Result<Option<Self>> {
        let image = Self::named(store, name)?;
        Ok(image.filter(|image| image.origin.is_some() || image.is_whole(store)))
    }

    /// Returns all of the store's images, sorted by name.
    pub fn all(store: &Store) -> Result<Vec<Self>> {
        let stored = store.references(Kind::Image).into_iter();
        let mut images: Vec<Self> = stored.map(Self::from_json).collect::<Result<_>>()?;
        images.sort_by_cached_key(|image| image.name.to_string());
        Ok(images)
    }

    fn from_json(json: serde_json::Value) -> Result<Self> {
        match json["format"].as_u64() {
            Some(format) if format > FORMAT.into() => Err(bad_input!(
                "the store's image {} has format {format}, and this release reads {FORMAT}; upgrade proofbox",
                json["name"]
            )),
            _ => serde_json::from_value(json).context("an image's metadata in the store is damaged; import it again"),
        }
    }

    /// Returns whether all the layers are stored. Unlike [`Self::hold_layers`], this does not count as using them.
    pub fn is_whole(&self, store: &Store) -> bool {
        self.layers.iter().all(|&layer| store.lists_layer(layer))
    }

    /// Protects the stored layers from eviction, and returns whether all are there.
    pub fn hold_layers(&self, store: &Store) -> bool {
        let mut is_whole = true;
        // The loop goes on after a missing layer, so that the others need not be pulled again.
        for &layer in &self.layers {
            is_whole &= store.has_layer(layer);
        }
        is_whole
    }

    pub fn into_kept(self) -> Self {
        Self {
            format: FORMAT,
            kept: true,
            ..self
        }
    }

    /// Makes this the image that its name means in `store`.
    pub fn save(&self, store: &Store) -> Result<()> {
        store.replace_reference(Kind::Image, key(&self.name), self)
    }

    /// Removes the name. A later garbage collection removes the layers that no other image has.
    pub fn forget(&self, store: &Store) {
        store.remove_reference(Kind::Image, key(&self.name));
    }
}
