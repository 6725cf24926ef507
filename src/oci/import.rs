//! Bringing an image into the store.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::image::Image;
use super::metadata::{self, ImageMetadata};
use super::reference::Reference;
use super::source::Source;
use super::{layers, local};
use crate::base::digest::Digest;
use crate::base::error::{BadInput, bad_input};
use crate::base::{cancel, text};
use crate::store::{self, Store};

/// Stores an image under `name`, in place of any other. Garbage collection keeps it.
pub fn import(store: &Store, source: &Source, name: &Reference) -> Result<ImageMetadata> {
    let image = store_image(store, source, name)
        .map_err(|error| explain(error, &format!("cannot import {source}"), source))?
        .into_kept();
    image.save(store)?;
    Ok(image)
}

/// Stores the layers of each image in an archive. Returns the names that it has there, and its unsaved metadata.
pub fn store_archive(store: &Store, path: &Path) -> Result<Vec<(Vec<Reference>, ImageMetadata)>> {
    let store_one = |(names, image): (Vec<Reference>, Image)| {
        let name = names.first().cloned().unwrap_or_else(|| Reference::local("unnamed"));
        Ok((names, store_layers(store, image, &name)?))
    };
    let stored = local::open_all(store, path).and_then(|images| images.into_iter().map(store_one).collect());
    stored.with_context(|| format!("cannot load {}", path.display()))
}

/// Returns the image `name`, after pulling the layers that the store lacks.
///
/// A name that the store knows stays with the image that it first led to, even if its tag has moved.
pub fn pull_if_missing(store: &Store, name: &Reference) -> Result<ImageMetadata> {
    // A pull that waits for room may be waiting for a grading to end. So gradings take another lock than such pulls.
    let lock = Digest::of_json(&(metadata::key(name), store::is_patient()));
    store.in_turn(lock, || {
        let known = ImageMetadata::named(store, name)?;
        let origin = match &known {
            Some(image) if image.hold_layers(store) => return Ok(image.clone()),
            Some(image) => image.origin.as_ref().with_context(|| {
                format!("the store has lost a layer of {name}, which is in no registry; build or import it again")
            })?,
            None => name,
        };
        tracing::debug!(%name, %origin, "pulling an image");
        let source = Source::Registry(origin.clone());
        let mut image = store_image(store, &source, name)
            .map_err(|error| explain(error, &format!("cannot pull {name}"), &source))?;
        image.kept = known.is_some_and(|known| known.kept);
        image.save(store)?;
        Ok(image)
    })
}

/// Stores the layers of the image at `source`, and returns its metadata without saving it.
fn store_image(store: &Store, source: &Source, name: &Reference) -> Result<ImageMetadata> {
    store_layers(store, source.open(store)?, name)
}

fn store_layers(store: &Store, image: Image, name: &Reference) -> Result<ImageMetadata> {
    let layers = layers::store(store, name, &image, image.settings.directory.as_deref())?;
    let origin = image.remote.map(|remote| remote.pinned_name);
    Ok(ImageMetadata::new(name.clone(), origin, layers, image.settings))
}

/// Makes an error printable, since many quote the image, and decides whether it is the user's input that is at fault.
fn explain(error: anyhow::Error, headline: &str, source: &Source) -> anyhow::Error {
    // Callers recognise these two by their types.
    if cancel::signal().is_some() || store::has_vanished(&error) {
        return error;
    }
    let message = format!("{headline}: {}", text::one_line(&format!("{error:#}"), 1000));
    let is_bad_file = matches!(source, Source::Local { .. }) && !is_host_fault(&error);
    if error.is::<BadInput>() || is_bad_file {
        bad_input!("{message}")
    } else {
        anyhow!(message)
    }
}

/// Returns whether a system call failed, as opposed to a parser or a decompressor.
fn is_host_fault(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| {
        cause.raw_os_error().is_some()
            || matches!(
                cause.kind(),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::PermissionDenied
            )
    })
}
