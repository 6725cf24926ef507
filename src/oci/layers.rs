//! Converting an image's layers to the store's.
//!
//! Each is verified, and converted once for all the images that have it on the same lower layers.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::files::Slice;
use super::image::{Image, Layer, LayerData};
use super::manifest::Blob;
use super::reference::Reference;
use crate::base::digest::{Digest, Hashing};
use crate::base::units::show_size;
use crate::base::{notice, parallel};
use crate::store::{Kind, Partial, Store};
use crate::tree::{self, Allowance, Stack};

/// Raise this when a change alters what a layer is converted to.
const REVISION: u32 = 1;
/// Layers past this many are merged into the last. The VM has 22 disks for all of a sandbox's layers and mounts.
pub const MAX_SEPARATE_LAYERS: usize = 14;
const DOWNLOADS_AT_ONCE: usize = 3;
pub const HOSTS: &str = "127.0.0.1 localhost proofbox\n::1 localhost ip6-localhost ip6-loopback\n";

/// Blobs that have been downloaded and not yet converted, by digest.
type Downloads = BTreeMap<Digest, Partial>;

/// The plan for one stored layer.
struct Step {
    /// The store's key, which covers all the steps below too.
    key: Digest,
    /// The image's layers that it merges. The last step has none, and adds what a container engine would.
    layers: Range<usize>,
}

/// Stores what is missing of an image whose working directory is `directory`. Returns its layers, lowest first.
pub fn store(store: &Store, name: &Reference, image: &Image, directory: Option<&Path>) -> Result<Vec<Digest>> {
    let converter = Converter {
        store,
        name,
        image,
        directory,
        steps: plan_steps(&image.layers, directory),
    };
    let _room = store.reserve(converter.room_needed()?)?;
    let first_key = |steps: &[&Step]| steps.first().map(|step| step.key);
    loop {
        // Images with a base in common wait for each other, so that only one downloads it.
        let awaited = first_key(&converter.missing_steps());
        let converted = store.in_turn(Digest::of_json(&("pull", awaited)), || {
            let missing = converter.missing_steps();
            if first_key(&missing) != awaited {
                // Another image has stored that layer meanwhile, and may be at work on the next.
                return None;
            }
            Some(converter.convert(&missing))
        });
        if let Some(layers) = converted {
            return layers.map(without_repeats);
        }
    }
}

fn plan_steps(layers: &[Layer], directory: Option<&Path>) -> Vec<Step> {
    let count = layers.len();
    let mut ranges: Vec<Range<usize>> = (0..count.min(MAX_SEPARATE_LAYERS)).map(|at| at..at + 1).collect();
    if let Some(last) = ranges.last_mut() {
        last.end = count;
    }
    ranges.push(count..count);

    let mut steps = Vec::new();
    let mut key = Digest::of_json(&("image layer", REVISION));
    for range in ranges {
        let merged = layers[range.clone()].iter();
        let ids: Vec<_> = merged.map(|layer| (layer.id, layer.is_plain_tarball)).collect();
        let additions = if range.is_empty() {
            Some((HOSTS, directory))
        } else {
            None
        };
        key = Digest::of_json(&(key, ids, additions));
        steps.push(Step { key, layers: range });
    }
    steps
}

/// Drops empty layers, and all but the top copy of a repeated one, which hides the others. An overlay refuses repeats.
pub fn without_repeats(mut layers: Vec<Digest>) -> Vec<Digest> {
    let empty_tar = Digest::of([0; 1024]);
    let mut seen = HashSet::from([empty_tar]);
    layers.reverse();
    layers.retain(|&layer| seen.insert(layer));
    layers.reverse();
    if layers.is_empty() { vec![empty_tar] } else { layers }
}

fn total_size(blobs: &[Blob]) -> u64 {
    blobs.iter().map(|blob| blob.size).fold(0, u64::saturating_add)
}

struct Converter<'a> {
    store: &'a Store,
    name: &'a Reference,
    image: &'a Image,
    directory: Option<&'a Path>,
    steps: Vec<Step>,
}

impl Converter<'_> {
    fn missing_steps(&self) -> Vec<&Step> {
        let is_missing = |step: &&Step| self.store.find_layer(Kind::Rootfs, step.key).is_none();
        self.steps.iter().filter(is_missing).collect()
    }

    /// Returns the blobs that must be downloaded for `steps`, each once.
    fn blobs_for(&self, steps: &[&Step]) -> Vec<Blob> {
        let mut blobs = BTreeMap::new();
        for layer in steps.iter().flat_map(|step| &self.image.layers[step.layers.clone()]) {
            if let LayerData::InRegistry(blob) = layer.data {
                blobs.insert(blob.digest, blob);
            }
        }
        blobs.into_values().collect()
    }

    /// Estimates the peak use of disk. All blobs are downloaded first, and each is deleted as its layer is stored.
    fn room_needed(&self) -> Result<u64> {
        let blobs = self.blobs_for(&self.missing_steps());
        let total = total_size(&blobs);
        ensure!(
            total <= tree::MAX_BYTES,
            "it is over {}, the limit for an image",
            show_size(tree::MAX_BYTES)
        );
        let largest = blobs.iter().map(|blob| blob.size).max().unwrap_or(0);
        Ok(total + largest)
    }

    /// Returns the stored layer of every step, after making those that are `missing`.
    fn convert(&self, missing: &[&Step]) -> Result<Vec<Digest>> {
        let mut downloads = self.download_all(&self.blobs_for(missing))?;
        let mut stack = Stack::new(self.store.spool()?);
        let mut stored = Vec::new();
        // The stack knows this many of the stored layers. The others are read only if a step above them is missing.
        let mut in_stack = 0;
        for step in &self.steps {
            let layer = self.store.layer(Kind::Rootfs, step.key, |out| {
                for &layer in &stored[in_stack..] {
                    self.store.read_layer(layer, |stream| stack.recall(stream))?;
                }
                in_stack = stored.len() + 1;
                self.apply_step(step, &mut stack, &mut downloads)?;
                self.write_top_layer(&mut stack, &stored, out)
            })?;
            stored.push(layer);
        }
        downloads.into_values().for_each(Partial::discard);
        Ok(stored)
    }

    fn download_all(&self, blobs: &[Blob]) -> Result<Downloads> {
        if !blobs.is_empty() {
            notice::say(format!(
                "pulling {}: {} of {} layers, {}",
                self.name,
                blobs.len(),
                self.image.layers.len(),
                show_size(total_size(blobs))
            ));
        }
        let files = parallel::try_map(blobs, DOWNLOADS_AT_ONCE, |blob| self.download(blob))?;
        Ok(blobs.iter().map(|blob| blob.digest).zip(files).collect())
    }

    fn download(&self, blob: &Blob) -> Result<Partial> {
        let remote = self.image.remote.as_ref();
        let remote = remote.expect("only an image in a registry has layers to download");
        let partial = self.store.partial(blob.digest)?;
        remote.registry.download(blob, partial.path())?;
        Ok(partial)
    }

    fn apply_step(&self, step: &Step, stack: &mut Stack, downloads: &mut Downloads) -> Result<()> {
        for at in step.layers.clone() {
            let layer = &self.image.layers[at];
            self.open_verified(layer, downloads)
                .and_then(|file| apply_layer(layer, file, stack))
                .with_context(|| format!("layer {} of {}", at + 1, self.image.layers.len()))?;
        }
        if step.layers.is_empty() {
            stack.provide_file(Path::new("etc/hosts"), HOSTS)?;
            if let Some(directory) = self.directory {
                stack.provide_directory(directory).context("its WorkingDir")?;
            }
        }
        Ok(())
    }

    /// Opens a layer's compressed bytes, once they are known to be those that the manifest promises.
    fn open_verified(&self, layer: &Layer, downloads: &mut Downloads) -> Result<Slice> {
        match &layer.data {
            LayerData::InFile { file, blob } => {
                if let Some(blob) = blob {
                    blob.check(file.size, Digest::of_reader(file.clone())?)?;
                }
                Ok(file.clone())
            }
            LayerData::InRegistry(blob) => {
                let partial = match downloads.remove(&blob.digest) {
                    Some(partial) => partial,
                    None => self.download(blob)?,
                };
                let file = Slice::whole(fs_err::File::open(partial.path())?.into_file())?;
                // The file stays readable while it is open, and a layer that is refused leaves nothing behind.
                partial.discard();
                Ok(file)
            }
        }
    }

    /// Writes what has been applied to `stack` since the `stored` layers.
    fn write_top_layer(&self, stack: &mut Stack, stored: &[Digest], out: &mut dyn Write) -> Result<()> {
        // The store's own error is passed on, because its type may say that a layer has vanished and can be made again.
        let store_error = RefCell::new(None);
        let read_stored = |at: usize, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>| {
            self.store.read_layer(stored[at], read).map_err(|error| {
                store_error.replace(Some(error));
                io::ErrorKind::Other.into()
            })
        };
        stack
            .finish_layer(&read_stored, out)
            .map_err(|error| store_error.take().unwrap_or(error.into()))
    }
}

/// Decompresses `file` on to `stack`, and verifies the tar stream.
fn apply_layer(layer: &Layer, file: Slice, stack: &mut Stack) -> Result<()> {
    let allowance = Allowance::for_packed(file.size)?;
    let mut stream = io::BufReader::with_capacity(1 << 17, Hashing::new(tree::decompressed(file)?));
    let has_end_mark = stack.play(&mut stream, allowance)?;
    let (_, digest) = stream.into_inner().finish();
    if layer.is_plain_tarball {
        // No digest is promised, so only the end mark shows that it is whole.
        ensure!(has_end_mark, "the tar archive is truncated: it has no end mark");
    } else {
        ensure!(
            digest == layer.id,
            "it has the wrong digest: it unpacks to {digest}, and not to {}",
            layer.id
        );
    }
    Ok(())
}
