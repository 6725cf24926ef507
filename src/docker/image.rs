//! The store's images and the shipped root filesystems, as Docker names them.

use std::path::Path;

use anyhow::Result;

use super::error::{DockerError, daemon_error};
use crate::base::digest::Digest;
use crate::rootfs::{Builder, Built, ImageMetadata, ImageSource, Reference, Rootfs, Settings, shipped_names};
use crate::store::{Store, again_if_vanished};

/// The store keeps images only by name, so one without a name is kept in this repository, with its id as the tag.
const UNTAGGED: &str = "localhost/proofbox-untagged";
/// A shorter start of an id is more likely to be a name.
const MIN_ID_PREFIX: usize = 6;

/// An image under one of its names.
#[derive(Clone)]
pub struct Image {
    /// It covers the layers and all settings.
    pub id: Digest,
    pub name: Reference,
    pub built: Built,
    /// What the store keeps under the name. A shipped root filesystem has none.
    stored: Option<ImageMetadata>,
}

impl From<ImageMetadata> for Image {
    fn from(stored: ImageMetadata) -> Self {
        let image = Self::new(stored.name.clone(), Built::from(&stored));
        Self {
            stored: Some(stored),
            ..image
        }
    }
}

impl Image {
    fn new(name: Reference, built: Built) -> Self {
        Self {
            id: id_of(&built),
            name,
            built,
            stored: None,
        }
    }

    /// Describes a dataset's instance that `name` stands for. Its layers are not known before it is built.
    pub fn of_instance(name: &str, directory: &Path) -> Self {
        let settings = Settings {
            directory: Some(directory.to_owned()),
            ..Built::default().settings()
        };
        Self {
            id: Digest::of(name),
            name: Reference::parse(name).unwrap_or_else(|_| Reference::local(name)),
            built: Built::image(Vec::new(), settings),
            stored: None,
        }
    }

    /// Returns each name that the store has, and each shipped root filesystem that is built.
    pub fn all(builder: &Builder) -> Result<Vec<Self>> {
        let stored = ImageMetadata::all(builder.store)?.into_iter();
        let mut images: Vec<Self> = stored.map(Self::from).collect();
        for name in shipped_names() {
            images.extend(Self::find(builder, name)?);
        }
        Ok(images)
    }

    /// Returns the image that has this name or id, if it is here or is known well enough to be pulled again.
    pub fn find(builder: &Builder, word: &str) -> Result<Option<Self>> {
        if let Ok(name) = Reference::parse(word) {
            if let Some(rootfs) = shipped(&name)? {
                return Ok(builder.find(&rootfs)?.map(|built| Self::new(name, built)));
            }
            if let Some(stored) = ImageMetadata::available(builder.store, &name)? {
                return Ok(Some(stored.into()));
            }
        }
        let digits = word.strip_prefix("sha256:").unwrap_or(word);
        if digits.len() < MIN_ID_PREFIX || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let mut images = Self::all(builder)?;
        images.retain(|image| image.id.hex().starts_with(digits));
        if images.iter().any(|image| image.id != images[0].id) {
            return Err(daemon_error!("several images have an id that begins with {digits}"));
        }
        Ok(images.into_iter().next())
    }

    pub fn get(builder: &Builder, word: &str) -> Result<Self> {
        let in_full = || Reference::parse(word).map_or(word.to_owned(), |name| name.familiar());
        Self::find(builder, word)?.ok_or_else(|| DockerError::NoSuchImage(in_full()).into())
    }

    /// Downloads what the name means in its registry today, or builds a shipped root filesystem.
    pub fn pull(builder: &Builder, word: &str) -> Result<Self> {
        let name = Reference::parse(word)?;
        if let Some(rootfs) = shipped(&name)? {
            return Ok(Self::new(name, again_if_vanished(|| builder.build(&rootfs))?));
        }
        let was_kept = ImageMetadata::named(builder.store, &name)?.is_some_and(|known| known.kept);
        let mut stored = again_if_vanished(|| builder.import(&ImageSource::Registry(name.clone()), &name))?;
        // Like the image of a dataset's row, it may be evicted to make room, since it can be pulled again.
        stored.kept = was_kept;
        stored.save(builder.store)?;
        Ok(stored.into())
    }

    /// Stores each image of an archive under the names that the archive gives it.
    pub fn load(store: &Store, archive: &Path) -> Result<Vec<Self>> {
        let mut images = Vec::new();
        for (names, stored) in again_if_vanished(|| crate::oci::store_archive(store, archive))? {
            images.extend(Self::save(store, &Built::from(&stored), &names)?);
        }
        Ok(images)
    }

    /// Stores `built` under each of `names`, or without a name if there is none.
    pub fn save(store: &Store, built: &Built, names: &[Reference]) -> Result<Vec<Self>> {
        if names.is_empty() {
            return Ok(vec![built.save_as(store, &untagged_name(id_of(built))?)?.into()]);
        }
        let mut images = Vec::new();
        for name in names {
            images.push(built.save_as(store, name)?.into());
        }
        // Now that it has a name, it is no longer listed without one.
        if let Some(untagged) = ImageMetadata::named(store, &untagged_name(id_of(built))?)? {
            untagged.forget(store);
        }
        Ok(images)
    }

    /// Returns the image with all its layers in the store. Those that were evicted are pulled again.
    pub fn whole(&self, builder: &Builder) -> Result<Built> {
        let rootfs = match shipped(&self.name)? {
            Some(rootfs) => rootfs,
            None => Rootfs::of_image(&self.name.in_full())?,
        };
        again_if_vanished(|| builder.build(&rootfs))
    }

    /// Returns `REPOSITORY:TAG`, unless the image has no name.
    pub fn tag(&self) -> Option<String> {
        let name = self.name.familiar();
        (!name.starts_with(UNTAGGED)).then_some(name)
    }

    /// Returns the image's name in its registry, with the digest that it has there.
    pub fn origin(&self) -> Option<&Reference> {
        self.stored.as_ref()?.origin.as_ref()
    }

    pub fn is_named(&self, word: &str) -> bool {
        Reference::parse(word).is_ok_and(|name| name == self.name)
    }

    /// Returns this image under each of its names.
    pub fn aliases(&self, builder: &Builder) -> Result<Vec<Self>> {
        let mut images = Self::all(builder)?;
        images.retain(|other| other.id == self.id);
        Ok(images)
    }

    /// Returns the bytes that its layers take in the store, where they are compressed.
    pub fn size(&self, store: &Store) -> u64 {
        self.built.layers.iter().map(|&layer| store.packed_size(layer)).sum()
    }

    /// Removes this name. A later garbage collection removes the layers that no other image has.
    pub fn forget(&self, store: &Store) -> Result<()> {
        let Some(stored) = &self.stored else {
            return Err(daemon_error!(
                "{} is shipped with proofbox, and cannot be removed",
                self.name
            ));
        };
        stored.forget(store);
        Ok(())
    }
}

fn id_of(built: &Built) -> Digest {
    Digest::of_json(&(&built.layers, built.settings()))
}

fn untagged_name(id: Digest) -> Result<Reference> {
    Reference::parse(&format!("{UNTAGGED}:{}", id.hex()))
}

fn shipped(name: &Reference) -> Result<Option<Rootfs>> {
    let name = name.to_string();
    if !shipped_names().any(|shipped| shipped == name) {
        return Ok(None);
    }
    Rootfs::load(&name, Path::new("")).map(Some)
}
