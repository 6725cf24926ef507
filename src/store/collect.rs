//! Garbage collection: removing what nobody uses, least recently used first.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::handle::Store;
use super::inventory::{self, Item, Part, Retention, Size};
use super::layout::{self, DISK_IMAGES, STAGING};
use super::leases::{self, Names};
use super::{files, runs};
use crate::base::units::show_size;
use crate::base::{cancel, notice};
use crate::tree;

/// What was used this recently is spared. Some processes cannot write a lease, and not every network file system shows one at once.
pub const GRACE: Duration = Duration::from_secs(600);
/// How often a long run brings the store under its limit.
const UPKEEP_EVERY: Duration = Duration::from_secs(300);

pub struct Policy {
    /// What was used within this time stays, whatever else is asked.
    pub grace: Duration,
    /// What has not been used for this long goes.
    pub unused_for: Duration,
    /// More goes until the store has no more bytes than this.
    pub limit: Option<u64>,
    /// Whether what only a network or a bundle can bring back may go too.
    pub fetched_too: bool,
}

pub struct Collected {
    pub removed: Size,
    /// How many packs of results went into larger ones.
    pub merged_packs: u64,
    pub bytes_left: u64,
}

impl Policy {
    /// Returns the policy that removes only as much as it takes to fit in `limit` bytes.
    pub(super) fn fitting(limit: u64, grace: Duration) -> Self {
        Self {
            grace,
            unused_for: Duration::MAX,
            limit: Some(limit),
            fetched_too: false,
        }
    }

    /// Returns the items to remove, of those that `among` accepts. References to layers are never chosen.
    pub(super) fn choose<'a>(&self, items: &'a [Item], leased: &Names, among: impl Fn(&Item) -> bool) -> Vec<&'a Item> {
        let mut removable: Vec<&Item> = items
            .iter()
            .filter(|item| among(item) && self.may_remove(item, leased))
            .collect();
        removable.sort_by_key(|item| (item.retention != Retention::Temporary, Reverse(item.unused_for)));
        let mut bytes_left = inventory::total_bytes(items);
        let mut chosen = Vec::new();
        for item in removable {
            let is_over_limit = self.limit.is_some_and(|limit| bytes_left > limit);
            if is_over_limit || item.retention == Retention::Temporary || item.unused_for >= self.unused_for {
                bytes_left -= item.size.bytes;
                chosen.push(item);
            }
        }
        chosen
    }

    fn may_remove(&self, item: &Item, leased: &Names) -> bool {
        if item.is_leased(leased) || item.unused_for < self.grace {
            return false;
        }
        match item.retention {
            Retention::Temporary | Retention::Derived => true,
            Retention::Fetched => self.fetched_too,
            Retention::WithLayers(_) | Retention::Permanent => false,
        }
    }
}

impl Store {
    /// Removes what `policy` chooses and the references to it, and merges small packs of results.
    pub fn collect(&self, policy: &Policy) -> Result<Collected> {
        self.try_collect(policy)
            .with_context(|| format!("cannot collect the store at {}", self.root.display()))
    }

    fn try_collect(&self, policy: &Policy) -> io::Result<Collected> {
        let items = self.inventory()?;
        let mut removed = self.remove(policy.choose(&items, &self.all_leased()?, |_| true))?;
        removed += self.remove(items.iter().filter(|item| is_dangling(item)).collect())?;
        // Merging needs room, which a full disk may still lack.
        let merged_packs = self.compact_packs(policy.grace).unwrap_or_else(|error| {
            notice::say(format!("cannot merge packs of results: {error}"));
            0
        });
        Ok(Collected {
            removed,
            merged_packs,
            bytes_left: inventory::total_bytes(&items) - removed.bytes,
        })
    }

    /// Removes the unpacked layers and disk images that no run on this node uses.
    pub fn collect_scratch(&self, grace: Duration) -> Result<Size> {
        runs::remove_those_of_other_nodes(self.scratch_root()?);
        let mut items = self.scratch_inventory()?;
        items.retain(|item| item.unused_for >= grace);
        self.remove_from_scratch(&items)
    }

    /// Removes these layers from scratch, with the VM's disks of them, unless a run on this node uses them.
    pub(super) fn remove_unpacked<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let root = self.scratch_root()?;
        let to_item = |name: &str| Item {
            path: root.join(name),
            lease_name: Some(name.to_owned()),
            part: Part::Layers,
            retention: Retention::Temporary,
            size: Size::default(),
            unused_for: Duration::ZERO,
        };
        self.remove_from_scratch(&Vec::from_iter(names.map(to_item)))?;
        // A disk serves one unpacking only, so nobody can want one whose layer has gone.
        for disk in files::list_or_empty(&root.join(DISK_IMAGES)) {
            if tree::source_of(&disk).is_some_and(|layer| !layer.exists()) {
                let _ = std::fs::remove_file(disk);
            }
        }
        Ok(())
    }

    fn remove_from_scratch(&self, items: &[Item]) -> Result<Size> {
        let root = self.scratch_root()?;
        let trash_prefix = self.work_directory()?.join("removed-");
        Ok(remove_unleased(root, items, || runs::all_leased(root), &trash_prefix)?)
    }

    /// Removes those of `items` that nobody has leased from the store.
    pub(super) fn remove(&self, mut items: Vec<&Item>) -> io::Result<Size> {
        // On a full disk, our own lease may not have been written.
        let ours = self.lease.names();
        items.retain(|item| !item.is_leased(&ours));
        let staging = self.root.join(STAGING);
        let _ = std::fs::create_dir(&staging);
        let trash_prefix = staging.join(self.staged_prefix());
        remove_unleased(&self.root, items, || self.all_leased(), &trash_prefix)
    }

    /// Runs `work`. If it adds to the store, keeps the store to few files and within `limit`, meanwhile and afterwards.
    pub fn with_upkeep<T>(&self, limit: Option<u64>, work: impl FnOnce() -> T) -> T {
        let result = std::thread::scope(|scope| {
            // Nothing is ever sent. Dropping the sender, even in a panic, ends the thread.
            let (_working, ended) = mpsc::channel::<()>();
            if let Some(bytes) = limit {
                let _ = self.size_limit.set(bytes);
                scope.spawn(move || {
                    while ended.recv_timeout(UPKEEP_EVERY) == Err(RecvTimeoutError::Timeout) {
                        self.do_upkeep(limit);
                    }
                });
            }
            work()
        });
        self.do_upkeep(limit);
        result
    }

    fn do_upkeep(&self, limit: Option<u64>) {
        if !self.has_grown() || cancel::signal().is_some() {
            return;
        }
        let Some(limit) = limit else {
            // Listing the leases removes those that have lapsed.
            let _ = self.live_leases();
            let _ = self.merge_packs_if_many(GRACE);
            return;
        };
        match self.collect(&Policy::fitting(limit, GRACE)) {
            Ok(collected) if collected.bytes_left <= limit => {}
            Ok(_) => notice::say_once(format!(
                "the store stays over its limit of {}: what is left is in use, lately used or fetched; see `proofbox store du`",
                show_size(limit)
            )),
            Err(error) => notice::say_once(format!("{error:#}")),
        }
    }
}

/// Returns whether `item` is a reference whose layers have all gone.
fn is_dangling(item: &Item) -> bool {
    match &item.retention {
        Retention::WithLayers(layers) => !layers.iter().any(|layer| layer.exists()),
        _ => false,
    }
}

/// Removes those of `items` that are in no lease, and returns their size.
///
/// A directory is first renamed to a path that begins with `trash_prefix`, so that nobody ever finds half of it.
fn remove_unleased<'a>(
    root: &Path,
    items: impl IntoIterator<Item = &'a Item>,
    read_leases: impl Fn() -> io::Result<Names>,
    trash_prefix: &Path,
) -> io::Result<Size> {
    let mut removed = Size::default();
    let mut trash = Vec::new();
    let mut last_error = None;
    let result = leases::with_leases_frozen(root, items, read_leases, |item, leased| {
        if item.is_leased(leased) {
            return;
        }
        tracing::debug!("removing {}", item.path.display());
        let result = if item.path.is_dir() {
            let mut target = trash_prefix.as_os_str().to_owned();
            target.push(layout::unique_name());
            fs_err::rename(&item.path, &target).map(|()| trash.push(PathBuf::from(target)))
        } else {
            fs_err::remove_file(&item.path)
        };
        match result {
            Ok(()) => removed += item.size,
            Err(error) if files::is_gone(&error) => {}
            Err(error) => last_error = Some(error),
        }
    });
    for directory in trash {
        let _ = tree::remove(&directory);
    }
    // In a group's store, some files may be another member's.
    if let Some(error) = last_error {
        notice::say(format!("not everything could be removed: {error}"));
    }
    result.map(|()| removed)
}
