//! The sizes that `proofbox store du` shows.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::handle::Store;
use super::inventory::{self, Item, Part, Retention, Size};
use super::layout::RUNS;
use super::leases::Names;
use super::runs;
use crate::base::digest::Digest;

/// The size of the store or of scratch.
#[derive(Serialize)]
pub struct Usage {
    pub path: String,
    #[serde(flatten)]
    pub total: Share,
    pub parts: BTreeMap<Part, Share>,
}

/// The size of one part, or of all parts together.
#[derive(Default, Serialize)]
pub struct Share {
    #[serde(flatten)]
    pub size: Size,
    pub bytes_in_use: u64,
    /// What a collection leaves unless it is told otherwise.
    pub bytes_fetched: u64,
}

impl Store {
    pub fn usage(&self) -> Result<Usage> {
        Ok(Usage::of(&self.root, &self.inventory()?, &self.all_leased()?))
    }

    /// Returns the size of a layer's file, or 0 if the store lacks it.
    pub fn packed_size(&self, layer: Digest) -> u64 {
        self.layer_path(layer).metadata().map_or(0, |metadata| metadata.len())
    }

    pub fn scratch_usage(&self) -> Result<Usage> {
        let root = self.scratch_root()?;
        let mut usage = Usage::of(root, &self.scratch_inventory()?, &runs::all_leased(root)?);
        let size = inventory::measure(&root.join(RUNS));
        let share = Share {
            size,
            bytes_in_use: size.bytes,
            bytes_fetched: 0,
        };
        usage.add(Part::Runs, &share);
        Ok(usage)
    }
}

impl Usage {
    fn of(root: &Path, items: &[Item], leased: &Names) -> Self {
        let mut usage = Self {
            path: root.display().to_string(),
            total: Share::default(),
            parts: BTreeMap::new(),
        };
        for item in items {
            let bytes_if = |condition| if condition { item.size.bytes } else { 0 };
            let share = Share {
                size: item.size,
                bytes_in_use: bytes_if(item.is_leased(leased)),
                bytes_fetched: bytes_if(item.retention == Retention::Fetched),
            };
            usage.add(item.part, &share);
        }
        usage
    }

    fn add(&mut self, part: Part, more: &Share) {
        for share in [&mut self.total, self.parts.entry(part).or_default()] {
            share.size += more.size;
            share.bytes_in_use += more.bytes_in_use;
            share.bytes_fetched += more.bytes_fetched;
        }
    }
}
