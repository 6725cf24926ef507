//! An image's layers as the store's. Each is verified, and made once for all the images that have it on the same base.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::files::Slice;
use super::manifest::Descriptor;
use super::source::{Layer, Parts};
use crate::base::digest::{Digest, Hashing};
use crate::base::units::show_size;
use crate::base::{notice, parallel};
use crate::store::{Kind, Partial, Store};
use crate::tree::{self, Allowance, Stack};

/// Raise it when a change alters what is made of a layer.
const REVISION: u32 = 1;
/// Layers past this many are merged into the last. The VM has 22 disks for all of a sandbox's layers and mounts.
const MOST_KEPT_APART: usize = 14;
const DOWNLOADS_AT_ONCE: usize = 3;
const HOSTS: &str = "127.0.0.1 localhost proofbox\n::1 localhost ip6-localhost ip6-loopback\n";

/// What one stored layer is made of: some of the image's, or with none, what a container engine would add.
struct Step {
    key: Digest,
    layers: Range<usize>,
}

fn steps(layers: &[Layer], directory: Option<&Path>) -> Vec<Step> {
    let (count, apart) = (layers.len(), layers.len().min(MOST_KEPT_APART));
    let ranges = (0..apart).map(|at| at..if at + 1 == apart { count } else { at + 1 });
    let mut key = Digest::of_json(&("image layer", REVISION));
    let step = |range: Range<usize>| {
        let ids: Vec<_> = layers[range.clone()]
            .iter()
            .map(|layer| (layer.id, layer.is_bare))
            .collect();
        key = Digest::of_json(&(key, ids, range.is_empty().then_some((HOSTS, directory))));
        Step { key, layers: range }
    };
    ranges.chain(std::iter::once(count..count)).map(step).collect()
}

/// Stores what is missing of the image, whose working directory is `directory`. Returns its layers, lowest first.
pub fn store(store: &Store, name: &str, parts: &Parts, directory: Option<&Path>) -> Result<Vec<Digest>> {
    let steps = steps(&parts.layers, directory);
    let missing = || {
        steps
            .iter()
            .filter(|step| store.find_layer(Kind::Rootfs, step.key).is_none())
    };
    let maker = Maker {
        store,
        name,
        parts,
        directory,
    };
    // The blobs are all downloaded first, and each goes as its layer is stored.
    let sizes = Vec::from_iter(maker.blobs(&Vec::from_iter(missing())).iter().map(|blob| blob.size));
    let size = sizes.iter().fold(0, |sum: u64, &size| sum.saturating_add(size));
    ensure!(
        size <= tree::MOST_BYTES,
        "it is over {}, the limit for an image",
        show_size(tree::MOST_BYTES)
    );
    let _room = store.reserve(size + sizes.iter().max().unwrap_or(&0))?;
    loop {
        // Images with a base in common wait for each other, rather than each download it.
        let first = missing().next().map(|step| step.key);
        let made = store.in_turn(Digest::of_json(&("pull", first)), || {
            let missing: Vec<&Step> = missing().collect();
            (missing.first().map(|step| step.key) == first).then(|| maker.make(&steps, &missing))
        });
        if let Some(layers) = made {
            return layers.map(stackable);
        }
    }
}

/// An overlay takes no directory twice, and the upper copy of a layer hides all of the lower.
fn stackable(mut layers: Vec<Digest>) -> Vec<Digest> {
    let empty = Digest::of([0; 1024]);
    let mut seen = HashSet::from([empty]);
    layers.reverse();
    layers.retain(|&layer| seen.insert(layer));
    layers.reverse();
    if layers.is_empty() { vec![empty] } else { layers }
}

struct Maker<'a> {
    store: &'a Store,
    name: &'a str,
    parts: &'a Parts,
    directory: Option<&'a Path>,
}

impl Maker<'_> {
    fn make(&self, steps: &[Step], missing: &[&Step]) -> Result<Vec<Digest>> {
        let mut downloads = self.download(missing)?;
        let (mut stack, mut stored, mut known) = (Stack::new(self.store.spool()?), Vec::new(), 0);
        for step in steps {
            let layer = self.store.layer(Kind::Rootfs, step.key, |out| {
                for &layer in &stored[known..] {
                    self.store.read_layer(layer, |stream| stack.recall(stream))?;
                }
                known = stored.len() + 1;
                for at in step.layers.clone() {
                    let which = || format!("layer {} of {}", at + 1, self.parts.layers.len());
                    self.play(&self.parts.layers[at], &mut stack, &mut downloads)
                        .with_context(which)?;
                }
                if step.layers.is_empty() {
                    stack.provide_file(Path::new("etc/hosts"), HOSTS)?;
                    self.directory
                        .map(|path| stack.provide_directory(path))
                        .transpose()
                        .context("its WorkingDir")?;
                }
                self.finish(&mut stack, &stored, out)
            })?;
            stored.push(layer);
        }
        downloads.into_values().for_each(Partial::discard);
        Ok(stored)
    }

    /// Those that must be downloaded for these steps, each once.
    fn blobs(&self, missing: &[&Step]) -> Vec<&Descriptor> {
        let layers = missing.iter().flat_map(|step| &self.parts.layers[step.layers.clone()]);
        let remote = layers
            .filter(|layer| layer.file.is_none())
            .filter_map(|layer| layer.blob.as_ref());
        let blobs: BTreeMap<Digest, &Descriptor> = remote.map(|blob| (blob.digest, blob)).collect();
        blobs.into_values().collect()
    }

    fn download(&self, missing: &[&Step]) -> Result<BTreeMap<Digest, Partial>> {
        let blobs = self.blobs(missing);
        if !blobs.is_empty() {
            let size = blobs.iter().fold(0, |sum: u64, blob| sum.saturating_add(blob.size));
            notice::say(format!(
                "pulling {}: {} of {} layers, {}",
                self.name,
                blobs.len(),
                self.parts.layers.len(),
                show_size(size)
            ));
        }
        let fetch = |blob: &&Descriptor| Ok((blob.digest, self.download_one(blob)?));
        Ok(parallel::try_map(&blobs, DOWNLOADS_AT_ONCE, fetch)?
            .into_iter()
            .collect())
    }

    fn download_one(&self, blob: &Descriptor) -> Result<Partial> {
        let (registry, _) = self
            .parts
            .registry
            .as_ref()
            .expect("a layer without a file is a registry's");
        let partial = self.store.partial(blob.digest)?;
        registry.download(blob, partial.path()).map(|()| partial)
    }

    fn play(&self, layer: &Layer, stack: &mut Stack, downloads: &mut BTreeMap<Digest, Partial>) -> Result<()> {
        let file = match (&layer.file, &layer.blob) {
            (Some(file), None) => file.clone(),
            (Some(file), Some(blob)) => blob
                .check(file.size, Digest::of_reader(file.clone())?)
                .map(|()| file.clone())?,
            (None, blob) => {
                let blob = blob.as_ref().expect("a registry describes its layers");
                let partial = downloads
                    .remove(&blob.digest)
                    .map_or_else(|| self.download_one(blob), Ok)?;
                let file = Slice::of(fs_err::File::open(partial.path())?.into_file())?;
                // It stays readable while it is open, and one that is refused leaves nothing behind.
                partial.discard();
                file
            }
        };
        let allowance = Allowance::for_packed(file.size)?;
        let mut stream = io::BufReader::with_capacity(1 << 17, Hashing::new(tree::decompressed(file)?));
        let has_end_mark = stack.play(&mut stream, allowance)?;
        let digest = stream.into_inner().finish().1;
        if layer.is_bare {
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

    fn finish(&self, stack: &mut Stack, stored: &[Digest], out: &mut dyn Write) -> Result<()> {
        // Kept as it is, since it may say that a layer has vanished and can be made again.
        let failure = RefCell::new(None);
        let read_below = |at: usize, read: &mut dyn FnMut(&mut dyn Read) -> io::Result<()>| {
            self.store.read_layer(stored[at], read).map_err(|error| {
                failure.replace(Some(error));
                io::ErrorKind::Other.into()
            })
        };
        stack
            .finish_layer(&read_below, out)
            .map_err(|error| failure.take().unwrap_or(error.into()))
    }
}
