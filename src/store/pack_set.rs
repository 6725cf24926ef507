//! What one process knows of the packs of results: the index of each that it has seen, and the one that it writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::files;
use super::pack::{self, Entry, Slot, Writer};
use crate::base::digest::Digest;

/// How often the packs are listed while a merge keeps removing them.
pub const MAX_LISTINGS: usize = 3;

#[derive(Default)]
pub struct PackSet {
    /// `None` until the first look-up. The paths sort by the time of their making.
    indexes: Option<BTreeMap<PathBuf, Vec<Slot>>>,
    ours: Option<OwnPack>,
}

pub struct OwnPack {
    pub path: PathBuf,
    pub writer: Writer,
}

/// Where an entry is.
pub struct Location {
    pub pack: PathBuf,
    pub offset: u64,
}

impl PackSet {
    pub fn is_listed(&self) -> bool {
        self.indexes.is_some()
    }

    /// Lists `folder`, reads the index of each new pack, and forgets those that have gone.
    pub fn list(&mut self, folder: &Path) {
        for _ in 0..MAX_LISTINGS {
            let mut known = self.indexes.take().unwrap_or_default();
            let indexes = self.indexes.insert(BTreeMap::new());
            let mut is_complete = true;
            for path in files::list_or_empty(folder) {
                if let Some(slots) = known.remove(&path) {
                    indexes.insert(path, slots);
                } else if let Ok(file) = File::open(&path) {
                    indexes.insert(path, pack::slots(&file));
                } else {
                    // It may have just been merged into a pack that this listing lacks.
                    is_complete = false;
                }
            }
            if is_complete {
                return;
            }
        }
    }

    /// Returns where entries for `key` may be, oldest first.
    pub fn locations(&self, key: Digest) -> Vec<Location> {
        let at = |pack: &Path, offset| Location {
            pack: pack.to_owned(),
            offset,
        };
        let mut locations = Vec::new();
        for (path, slots) in self.indexes.iter().flatten() {
            locations.extend(pack::offsets(slots, key).map(|offset| at(path, offset)));
        }
        if let Some(ours) = &self.ours {
            locations.extend(ours.writer.offsets(key).map(|offset| at(&ours.path, offset)));
        }
        locations
    }

    /// Appends `entry` to our own pack. `begin` makes one if there is none that takes more.
    pub fn append(&mut self, entry: &Entry, begin: impl FnOnce() -> io::Result<OwnPack>) -> io::Result<()> {
        if self.ours.as_ref().is_some_and(|ours| !ours.writer.takes_more()) {
            self.finish_ours();
        }
        let ours = match &mut self.ours {
            Some(ours) => ours,
            none => none.insert(begin()?),
        };
        ours.writer.append(entry)
    }

    fn finish_ours(&mut self) {
        let Some(OwnPack { path, writer }) = self.ours.take() else {
            return;
        };
        if writer.is_empty() {
            let _ = std::fs::remove_file(path);
            return;
        }
        let slots = writer.finish();
        if let Some(indexes) = &mut self.indexes {
            indexes.retain(|path, _| path.exists());
            indexes.insert(path, slots);
        }
    }
}

impl Drop for PackSet {
    fn drop(&mut self) {
        // Nothing more is looked up, so the indexes need no updating.
        self.indexes = None;
        self.finish_ours();
    }
}
