//! What the store and scratch hold, who uses it, and what it would take to get it again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::layers::LayerReference;
use super::leases::{self, Names, name_of};
use super::scratch::IMAGES;
use super::{BLOBS, BUNDLES, Kind, LAYERS, LEASES, MIRRORS, REFERENCES, RESULTS, STAGING, Store, pack, runs};
use super::{all_entries, entries, is_gone, own_entries};
use crate::base::digest::Digest;

/// Fifteen heartbeats.
const LEASE_LASTS: Duration = Duration::from_secs(900);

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
    Layers,
    /// In the store, container images' layers; in scratch, the VM's disks.
    Images,
    Runs,
}

#[derive(Clone, PartialEq)]
pub(super) enum Worth {
    /// To its writer alone.
    Nothing,
    /// It can be made again from what is here.
    Derived,
    /// Only a network or a bundle can bring it back.
    Fetched,
    /// A reference, for as long as one of these layers exists.
    AsMuchAs(Vec<PathBuf>),
    Permanent,
}

/// What is removed as one.
pub(super) struct Item {
    pub path: PathBuf,
    /// The name that keeps it when it is in a lease.
    pub guard: Option<String>,
    pub part: Part,
    pub worth: Worth,
    pub size: Size,
    pub unused_for: Duration,
}

impl Item {
    pub fn is_in(&self, held: &Names) -> bool {
        self.guard.as_ref().is_some_and(|guard| held.contains(guard))
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Size {
    pub bytes: u64,
    pub files: u64,
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            bytes: self.bytes + other.bytes,
            files: self.files + other.files,
        };
    }
}

#[derive(Default, Serialize)]
pub struct Share {
    #[serde(flatten)]
    pub size: Size,
    pub bytes_in_use: u64,
    /// What a collection leaves unless it is told otherwise.
    pub bytes_fetched: u64,
}

#[derive(Serialize)]
pub struct Usage {
    pub path: String,
    #[serde(flatten)]
    pub total: Share,
    pub parts: BTreeMap<Part, Share>,
}

/// The content of a [`Kind::Fetched`].
#[derive(Serialize, Deserialize)]
struct FetchedLayers {
    layers: Vec<Digest>,
}

/// What a collection needs of a [`Kind::Image`].
#[derive(Default, Deserialize)]
struct ImageLayers {
    layers: Vec<Digest>,
    kept: bool,
}

struct Survey<'a> {
    root: &'a Path,
    now: SystemTime,
    items: Vec<Item>,
}

impl Survey<'_> {
    /// `None` if it has gone since it was listed.
    fn add(&mut self, path: PathBuf, part: Part, worth: Worth) -> Option<&mut Item> {
        let (unused_for, guard) = (leases::age(&path, self.now)?, Some(name_of(self.root, &path)));
        self.items.push(Item {
            size: measure(&path, 0),
            path,
            guard,
            part,
            worth,
            unused_for,
        });
        self.items.last_mut()
    }
}

fn measure(path: &Path, depth: usize) -> Size {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() && depth < 64 => {
            entries(path).iter().fold(Size::default(), |mut size, entry| {
                size += measure(entry, depth + 1);
                size
            })
        }
        // A VM's disk is mostly holes.
        Ok(metadata) if depth > 0 => Size {
            bytes: metadata.len().min(metadata.blocks() * 512),
            files: 1,
        },
        Ok(metadata) => Size {
            bytes: metadata.len(),
            files: 1,
        },
        Err(_) => Size::default(),
    }
}

/// What `list` finds in each folder of `folder`.
fn nested(folder: &Path, list: fn(&Path) -> io::Result<Vec<PathBuf>>) -> io::Result<Vec<PathBuf>> {
    Ok(all_entries(folder)?
        .iter()
        .map(|inner| list(inner))
        .collect::<io::Result<Vec<_>>>()?
        .concat())
}

impl Store {
    /// Has collections treat `layers` as they do downloads.
    pub fn keep_as_fetched(&self, layers: Vec<Digest>) -> Result<()> {
        let key = Digest::of_json(&layers);
        match self.reference::<FetchedLayers>(Kind::Fetched, key) {
            Some(_) => Ok(()),
            None => self.add_reference(Kind::Fetched, key, &FetchedLayers { layers }),
        }
    }

    /// By the store's own clock, so that it does not matter whether the nodes' clocks agree.
    fn now(&self) -> SystemTime {
        let written = || tempfile::tempfile_in(self.root.join(STAGING))?.metadata()?.modified();
        written().unwrap_or_else(|_| SystemTime::now())
    }

    /// The files of other processes' leases. Those that have lapsed are removed.
    pub(super) fn live_leases(&self) -> io::Result<Vec<PathBuf>> {
        let now = self.now();
        let others = own_entries(&self.root.join(LEASES))?
            .into_iter()
            .filter(|file| file != self.lease.file());
        let (lapsed, live): (Vec<_>, _) = others.partition(|file| leases::age(file, now) > Some(LEASE_LASTS));
        lapsed.iter().for_each(|file| drop(std::fs::remove_file(file)));
        Ok(live)
    }

    pub(super) fn clear_lapsed_leases(&self) {
        let _ = self.live_leases();
    }

    /// What the lease files hold, our own included.
    pub(super) fn leased(&self) -> io::Result<Names> {
        let mut held = leases::read(self.lease.file())?;
        for file in self.live_leases()? {
            held.append(&mut leases::read(&file)?);
        }
        Ok(held)
    }

    pub(super) fn survey(&self) -> io::Result<Vec<Item>> {
        let mut survey = Survey {
            root: &self.root,
            now: self.now(),
            items: Vec::new(),
        };
        for blob in own_entries(&self.root.join(BLOBS))? {
            survey.add(blob, Part::Downloads, Worth::Fetched);
        }
        for mirror in nested(&self.root.join(MIRRORS), all_entries)?
            .into_iter()
            .filter(|it| it.extension() == Some("git".as_ref()))
        {
            survey.add(mirror, Part::Mirrors, Worth::Fetched);
        }
        for bundle in own_entries(&self.root.join(BUNDLES))? {
            survey.add(bundle, Part::Bundles, Worth::Fetched);
        }
        for staged in own_entries(&self.root.join(STAGING))? {
            // One without its writer's name may be a download that can be resumed.
            let writer = name_of(&self.root, &staged)
                .split_once('+')
                .map(|(writer, _)| writer.to_owned());
            let worth = if writer.is_some() {
                Worth::Nothing
            } else {
                Worth::Permanent
            };
            survey
                .add(staged, Part::Loose, worth)
                .into_iter()
                .for_each(|item| item.guard.clone_from(&writer));
        }
        self.survey_layers(&mut survey)?;
        survey.items.extend(self.survey_packs()?);
        Ok(survey.items)
    }

    pub(super) fn survey_packs(&self) -> io::Result<Vec<Item>> {
        let mut survey = Survey {
            root: &self.root,
            now: self.now(),
            items: Vec::new(),
        };
        for path in own_entries(&self.root.join(RESULTS))? {
            let is_finished = File::open(&path).is_ok_and(|file| pack::is_finished(&file));
            if let Some(item) = survey.add(path, Part::Results, Worth::Derived).filter(|_| is_finished) {
                item.guard = None;
            }
        }
        Ok(survey.items)
    }

    fn survey_layers(&self, survey: &mut Survey) -> io::Result<()> {
        // Listed first, since a layer is published before its reference.
        let layers = own_entries(&self.root.join(LAYERS))?;
        let (mut parts, mut fetched, mut of_images) = (HashMap::new(), HashSet::new(), HashSet::new());
        let kinds = [
            (Kind::Rootfs, Part::Rootfs),
            (Kind::Sources, Part::Sources),
            (Kind::Build, Part::Builds),
            (Kind::SimilarBuild, Part::Builds),
        ];
        for path in nested(&self.root.join(REFERENCES), own_entries)? {
            let bytes =
                fs_err::read(&path).or_else(|error| if is_gone(&error) { Ok(Vec::new()) } else { Err(error) })?;
            let name = name_of(&self.root, &path);
            let worth = if let Some((_, part)) = kinds.iter().find(|(kind, _)| kind.has(&name)) {
                let layer = serde_json::from_slice(&bytes)
                    .ok()
                    .map(|LayerReference { layer }| self.layer_path(layer));
                parts.extend(layer.clone().map(|layer| (layer, *part)));
                Worth::AsMuchAs(layer.into_iter().collect())
            } else if Kind::Fetched.has(&name) {
                let FetchedLayers { layers } =
                    serde_json::from_slice(&bytes).unwrap_or(FetchedLayers { layers: Vec::new() });
                let layers: Vec<PathBuf> = layers.into_iter().map(|layer| self.layer_path(layer)).collect();
                fetched.extend(layers.clone());
                Worth::AsMuchAs(layers)
            } else if Kind::Image.has(&name) {
                let ImageLayers { layers, kept } = serde_json::from_slice(&bytes).unwrap_or_default();
                let layers = layers.into_iter().map(|layer| self.layer_path(layer));
                fetched.extend(layers.clone().filter(|_| kept));
                of_images.extend(layers);
                // It outlives its layers, so that the name leads to the same image when that is pulled again.
                Worth::Fetched
            } else if Kind::Refutation.has(&name) {
                Worth::Permanent
            } else if Kind::Duration.has(&name) {
                Worth::Derived
            } else {
                Worth::Fetched
            };
            survey.add(path, Part::References, worth);
        }
        for layer in layers {
            let part = of_images
                .contains(&layer)
                .then_some(Part::Images)
                .or(parts.get(&layer).copied());
            let worth = if fetched.contains(&layer) {
                Worth::Fetched
            } else {
                part.map_or(Worth::Nothing, |_| Worth::Derived)
            };
            survey.add(layer, part.unwrap_or(Part::Loose), worth);
        }
        Ok(())
    }

    pub(super) fn survey_scratch(&self) -> Result<Vec<Item>> {
        let root = self.scratch_root()?;
        let mut survey = Survey {
            root,
            now: SystemTime::now(),
            items: Vec::new(),
        };
        for layer in entries(&root.join(LAYERS)) {
            survey.add(layer, Part::Layers, Worth::Nothing);
        }
        // Only the VM backend knows which image is of which layer, so they are held together.
        let unused_for = leases::age(&root.join(IMAGES), survey.now).unwrap_or_default();
        for image in entries(&root.join(IMAGES))
            .into_iter()
            .filter(|image| image.extension().is_some())
        {
            if let Some(item) = survey.add(image, Part::Images, Worth::Nothing) {
                (item.guard, item.unused_for) = (Some(IMAGES.to_owned()), unused_for);
            }
        }
        Ok(survey.items)
    }

    pub fn usage(&self) -> Result<Usage> {
        Ok(Usage::of(&self.root, &self.survey()?, &self.leased()?))
    }

    pub fn scratch_usage(&self) -> Result<Usage> {
        let root = self.scratch_root()?;
        let mut usage = Usage::of(root, &self.survey_scratch()?, &runs::held(root)?);
        let size = measure(&root.join(runs::RUNS), 0);
        usage.add(
            Part::Runs,
            Share {
                size,
                bytes_in_use: size.bytes,
                bytes_fetched: 0,
            },
        );
        Ok(usage)
    }
}

impl Usage {
    fn of(root: &Path, items: &[Item], held: &Names) -> Self {
        let mut usage = Self {
            path: root.display().to_string(),
            total: Share::default(),
            parts: BTreeMap::new(),
        };
        for item in items {
            let bytes_if = |holds| if holds { item.size.bytes } else { 0 };
            let (bytes_in_use, bytes_fetched) = (bytes_if(item.is_in(held)), bytes_if(item.worth == Worth::Fetched));
            usage.add(
                item.part,
                Share {
                    size: item.size,
                    bytes_in_use,
                    bytes_fetched,
                },
            );
        }
        usage
    }

    fn add(&mut self, part: Part, more: Share) {
        for share in [&mut self.total, self.parts.entry(part).or_default()] {
            share.size += more.size;
            share.bytes_in_use += more.bytes_in_use;
            share.bytes_fetched += more.bytes_fetched;
        }
    }
}
