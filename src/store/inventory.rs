//! Listing what the store and scratch hold, who uses it, and what it would take to get it again.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::handle::Store;
use super::layers::LayerReference;
use super::layout::{
    self, BLOBS, BUNDLES, DISK_IMAGES, LAYERS, LEASES, MIRRORS, REFERENCES, RESULTS, SPARE_COPIES, STAGING,
};
use super::leases::{self, Names};
use super::references::Kind;
use super::{files, pack};
use crate::base::digest::Digest;

/// What lies deeper than this is not measured.
const MAX_MEASURED_DEPTH: usize = 64;

/// The kinds of reference that lead to one layer, and the part that such a layer is counted in.
const LAYER_KINDS: [(Kind, Part); 4] = [
    (Kind::Rootfs, Part::Rootfs),
    (Kind::Sources, Part::Sources),
    (Kind::Build, Part::Builds),
    (Kind::SimilarBuild, Part::Builds),
];

/// A row of `proofbox store du`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Downloads,
    Mirrors,
    /// The rows and recipes of loaded bundles.
    Bundles,
    Rootfs,
    Sources,
    Builds,
    Results,
    References,
    /// What is being written, what killed writers left, and layers that nothing names.
    Loose,
    /// Unpacked layers in scratch.
    Layers,
    /// In the store, container images' layers; in scratch, the VM's disks.
    Images,
    Runs,
}

/// When a collection may remove an item that nobody has leased.
#[derive(Clone, PartialEq)]
pub(super) enum Retention {
    /// Always, since it was of use only to the process that made it.
    Temporary,
    /// When it is old or room is needed, since it can be made again from what is here.
    Derived,
    /// Only on request, since it takes a network or a bundle to bring it back.
    Fetched,
    /// Once none of these layers, which it refers to, exists.
    WithLayers(Vec<PathBuf>),
    Permanent,
}

/// A file or folder that is removed as a whole.
pub(super) struct Item {
    pub path: PathBuf,
    /// The name that keeps it when it is in a lease. A finished pack has none, since readers cope with its removal.
    pub lease_name: Option<String>,
    pub part: Part,
    pub retention: Retention,
    pub size: Size,
    pub unused_for: Duration,
}

impl Item {
    pub fn is_leased(&self, leased: &Names) -> bool {
        self.lease_name.as_ref().is_some_and(|name| leased.contains(name))
    }
}

pub(super) fn total_bytes(items: &[Item]) -> u64 {
    items.iter().map(|item| item.size.bytes).sum()
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Size {
    pub bytes: u64,
    pub files: u64,
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.files += other.files;
    }
}

/// Returns the size of a file or a tree. What cannot be read counts as empty.
pub(super) fn measure(path: &Path) -> Size {
    measure_at_depth(path, 0)
}

fn measure_at_depth(path: &Path, depth: usize) -> Size {
    let Ok(metadata) = path.symlink_metadata() else {
        return Size::default();
    };
    if metadata.is_dir() && depth < MAX_MEASURED_DEPTH {
        let mut size = Size::default();
        for entry in files::list_or_empty(path) {
            size += measure_at_depth(&entry, depth + 1);
        }
        return size;
    }
    let mut bytes = metadata.len();
    if depth > 0 {
        // A running VM's disk is mostly holes.
        bytes = bytes.min(metadata.blocks() * 512);
    }
    Size { bytes, files: 1 }
}

/// The content of a [`Kind::Fetched`].
#[derive(Default, Serialize, Deserialize)]
struct FetchedLayers {
    layers: Vec<Digest>,
}

/// What a collection needs of a [`Kind::Image`].
#[derive(Default, Deserialize)]
struct ImageLayers {
    layers: Vec<Digest>,
    kept: bool,
}

/// What the references say of the layers, by their paths.
#[derive(Default)]
struct LayerUses {
    parts: HashMap<PathBuf, Part>,
    fetched: HashSet<PathBuf>,
}

/// A list of items that is being made.
struct Inventory<'a> {
    root: &'a Path,
    now: SystemTime,
    items: Vec<Item>,
}

impl<'a> Inventory<'a> {
    fn new(root: &'a Path, now: SystemTime) -> Self {
        Self {
            root,
            now,
            items: Vec::new(),
        }
    }

    /// Adds an item and returns it, unless it has gone since it was listed.
    fn add(&mut self, path: PathBuf, part: Part, retention: Retention) -> Option<&mut Item> {
        self.items.push(Item {
            unused_for: files::age(&path, self.now)?,
            lease_name: Some(layout::relative_name(self.root, &path)),
            size: measure(&path),
            path,
            part,
            retention,
        });
        self.items.last_mut()
    }

    fn add_downloads(&mut self) -> io::Result<()> {
        for blob in files::list_own(&self.root.join(BLOBS))? {
            self.add(blob, Part::Downloads, Retention::Fetched);
        }
        for owner in files::list(&self.root.join(MIRRORS))? {
            for mirror in files::list(&owner)? {
                if mirror.extension() == Some("git".as_ref()) {
                    self.add(mirror, Part::Mirrors, Retention::Fetched);
                }
            }
        }
        for bundle in files::list_own(&self.root.join(BUNDLES))? {
            self.add(bundle, Part::Bundles, Retention::Fetched);
        }
        Ok(())
    }

    fn add_staged(&mut self) -> io::Result<()> {
        for staged in files::list_own(&self.root.join(STAGING))? {
            let name = layout::relative_name(self.root, &staged);
            let writer = name.split_once('+').map(|(writer, _)| writer.to_owned());
            let retention = match writer {
                Some(_) => Retention::Temporary,
                // It may be a download that can be resumed.
                None => Retention::Permanent,
            };
            if let Some(item) = self.add(staged, Part::Loose, retention) {
                item.lease_name = writer;
            }
        }
        Ok(())
    }

    fn add_packs(&mut self) -> io::Result<()> {
        for path in files::list_own(&self.root.join(RESULTS))? {
            let is_finished = File::open(&path).is_ok_and(|file| pack::is_finished(&file));
            if let Some(item) = self.add(path, Part::Results, Retention::Derived)
                && is_finished
            {
                item.lease_name = None;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Makes collections treat `layers` as they do downloads.
    pub fn keep_as_fetched(&self, layers: Vec<Digest>) -> Result<()> {
        let key = Digest::of_json(&layers);
        match self.reference::<FetchedLayers>(Kind::Fetched, key) {
            Some(_) => Ok(()),
            None => self.add_reference(Kind::Fetched, key, &FetchedLayers { layers }),
        }
    }

    /// Returns the time by the store's file system, so that it does not matter whether the nodes' clocks agree.
    fn now(&self) -> SystemTime {
        let written = || tempfile::tempfile_in(self.root.join(STAGING))?.metadata()?.modified();
        written().unwrap_or_else(|_| SystemTime::now())
    }

    /// Returns the files of other processes' leases. Those that have lapsed are removed instead.
    pub(super) fn live_leases(&self) -> io::Result<Vec<PathBuf>> {
        let now = self.now();
        let mut live = Vec::new();
        for file in files::list_own(&self.root.join(LEASES))? {
            if file == self.lease.file() {
                continue;
            }
            if files::age(&file, now) > Some(leases::LAPSES_AFTER) {
                let _ = std::fs::remove_file(file);
            } else {
                live.push(file);
            }
        }
        Ok(live)
    }

    /// Returns the names in all leases of the store, our own included.
    pub(super) fn all_leased(&self) -> io::Result<Names> {
        let mut leased = leases::read(self.lease.file())?;
        for file in self.live_leases()? {
            leased.append(&mut leases::read(&file)?);
        }
        Ok(leased)
    }

    /// Lists everything in the store.
    pub(super) fn inventory(&self) -> io::Result<Vec<Item>> {
        let mut inventory = Inventory::new(&self.root, self.now());
        inventory.add_downloads()?;
        inventory.add_staged()?;
        self.add_references_and_layers(&mut inventory)?;
        inventory.add_packs()?;
        Ok(inventory.items)
    }

    /// Lists the packs of results, oldest first.
    pub(super) fn pack_inventory(&self) -> io::Result<Vec<Item>> {
        let mut inventory = Inventory::new(&self.root, self.now());
        inventory.add_packs()?;
        Ok(inventory.items)
    }

    fn add_references_and_layers(&self, inventory: &mut Inventory) -> io::Result<()> {
        // A layer is published before its reference, so listing layers first keeps a new one from looking unnamed.
        let layers = files::list_own(&self.root.join(LAYERS))?;
        let mut uses = LayerUses::default();
        for folder in files::list(&self.root.join(REFERENCES))? {
            for path in files::list_own(&folder)? {
                let retention = self.classify_reference(&path, &mut uses)?;
                inventory.add(path, Part::References, retention);
            }
        }
        for layer in layers {
            let part = uses.parts.get(&layer).copied();
            let retention = if uses.fetched.contains(&layer) {
                Retention::Fetched
            } else if part.is_some() {
                Retention::Derived
            } else {
                Retention::Temporary
            };
            inventory.add(layer, part.unwrap_or(Part::Loose), retention);
        }
        Ok(())
    }

    /// Returns how long the reference at `path` is kept, and notes in `uses` what it says of layers.
    fn classify_reference(&self, path: &Path, uses: &mut LayerUses) -> io::Result<Retention> {
        let bytes = match fs_err::read(path) {
            Err(error) if files::is_gone(&error) => Vec::new(),
            other => other?,
        };
        let name = layout::relative_name(&self.root, path);
        let paths_of = |layers: &[Digest]| Vec::from_iter(layers.iter().map(|&layer| self.layer_path(layer)));
        if let Some(&(_, part)) = LAYER_KINDS.iter().find(|(kind, _)| kind.has(&name)) {
            let Ok(LayerReference { layer }) = serde_json::from_slice(&bytes) else {
                return Ok(Retention::WithLayers(Vec::new()));
            };
            // A layer that is also an image's is counted as the image's.
            uses.parts.entry(self.layer_path(layer)).or_insert(part);
            Ok(Retention::WithLayers(paths_of(&[layer])))
        } else if Kind::Fetched.has(&name) {
            let FetchedLayers { layers } = serde_json::from_slice(&bytes).unwrap_or_default();
            uses.fetched.extend(paths_of(&layers));
            Ok(Retention::WithLayers(paths_of(&layers)))
        } else if Kind::Image.has(&name) {
            let ImageLayers { layers, kept } = serde_json::from_slice(&bytes).unwrap_or_default();
            if kept {
                uses.fetched.extend(paths_of(&layers));
            }
            for layer in paths_of(&layers) {
                uses.parts.insert(layer, Part::Images);
            }
            // It outlives its layers, so that the name leads to the same image when that is pulled again.
            Ok(Retention::Fetched)
        } else if Kind::Refutation.has(&name) {
            Ok(Retention::Permanent)
        } else if Kind::Duration.has(&name) {
            Ok(Retention::Derived)
        } else {
            Ok(Retention::Fetched)
        }
    }

    /// Lists the unpacked layers, the spare copies of them, and the VM's disk images.
    pub(super) fn scratch_inventory(&self) -> Result<Vec<Item>> {
        let root = self.scratch_root()?;
        let mut inventory = Inventory::new(root, SystemTime::now());
        for layer in files::list_or_empty(&root.join(LAYERS)) {
            inventory.add(layer, Part::Layers, Retention::Temporary);
        }
        for node in files::list_or_empty(&root.join(SPARE_COPIES)) {
            for boot in files::list_or_empty(&node) {
                for spare in files::list_or_empty(&boot) {
                    inventory.add(spare, Part::Layers, Retention::Temporary);
                }
            }
        }
        // Only the VM backend knows which image is of which layer, so they are leased and dated together.
        let folder = root.join(DISK_IMAGES);
        let unused_for = files::age(&folder, inventory.now).unwrap_or_default();
        for image in files::list_or_empty(&folder) {
            if image.extension().is_some()
                && let Some(item) = inventory.add(image, Part::Images, Retention::Temporary)
            {
                item.lease_name = Some(DISK_IMAGES.to_owned());
                item.unused_for = unused_for;
            }
        }
        Ok(inventory.items)
    }
}
