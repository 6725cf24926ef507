//! Removing what nobody uses, least recently used first.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::leases::{self, Names};
use super::scratch::IMAGES;
use super::survey::{Item, Part, Size, Worth};
use super::{STAGING, Store, entries, fresh_name, is_gone, runs};
use crate::base::units::show_size;
use crate::base::{cancel, notice};
use crate::tree;

/// NFS may take a minute to show one node's lease to another, and some processes cannot write one.
pub const GRACE: Duration = Duration::from_secs(600);
/// How often a long run looks after the store.
const UPKEEP_EVERY: Duration = Duration::from_secs(300);

pub struct Policy {
    /// What was used within this time stays, whatever else is asked.
    pub grace: Duration,
    /// What has not been used for this long goes.
    pub unused_for: Duration,
    /// More goes until the store has no more bytes than this.
    pub limit: Option<u64>,
    pub fetched_too: bool,
}

pub struct Collected {
    pub removed: Size,
    /// How many packs of results went into larger ones.
    pub merged_packs: u64,
    pub bytes_left: u64,
}

impl Policy {
    /// The items to remove. References go afterwards, with their layers.
    pub(super) fn choose<'a>(&self, items: &'a [Item], held: &Names, among: impl Fn(&Item) -> bool) -> Vec<&'a Item> {
        let may_go = |item: &&Item| match item.worth {
            _ if !among(item) || item.is_in(held) || item.unused_for < self.grace => false,
            Worth::Nothing | Worth::Derived => true,
            Worth::Fetched => self.fetched_too,
            Worth::AsMuchAs(_) | Worth::Permanent => false,
        };
        let mut chosen: Vec<&Item> = items.iter().filter(may_go).collect();
        chosen.sort_by_key(|item| (item.worth != Worth::Nothing, Reverse(item.unused_for)));
        let mut left: u64 = items.iter().map(|item| item.size.bytes).sum();
        chosen.retain(|item| {
            let goes = item.worth == Worth::Nothing
                || item.unused_for >= self.unused_for
                || self.limit.is_some_and(|limit| left > limit);
            left -= if goes { item.size.bytes } else { 0 };
            goes
        });
        chosen
    }
}

impl Store {
    pub fn collect(&self, policy: &Policy) -> Result<Collected> {
        let collect = || {
            let items = self.survey()?;
            let mut removed = self.remove(policy.choose(&items, &self.leased()?, |_| true))?;
            let is_dangling = |item: &&Item| matches!(&item.worth, Worth::AsMuchAs(layers) if !layers.iter().any(|layer| layer.exists()));
            removed += self.remove(items.iter().filter(is_dangling).collect())?;
            let bytes_left = items.iter().map(|item| item.size.bytes).sum::<u64>() - removed.bytes;
            // It needs room, which a full disk may still lack.
            let merged = self
                .index_packs(policy.grace)
                .and_then(|()| self.merge_packs(policy.grace, 2));
            let merged_packs =
                merged.inspect_err(|error| notice::say(format!("cannot merge packs of results: {error}")));
            io::Result::Ok(Collected {
                removed,
                merged_packs: merged_packs.unwrap_or(0),
                bytes_left,
            })
        };
        collect().with_context(|| format!("cannot collect the store at {}", self.root.display()))
    }

    /// Removes the unpacked layers and disk images that no run on this node uses.
    pub fn collect_scratch(&self, grace: Duration) -> Result<Size> {
        let root = self.scratch_root()?;
        runs::remove_those_of_other_nodes(root);
        let items = self.survey_scratch()?;
        let idle = items.iter().filter(|item| item.unused_for >= grace).collect();
        self.remove_from_scratch(idle)
    }

    /// Removes these layers from scratch, with the VM's disks of them, unless a run on this node uses them.
    pub(super) fn remove_unpacked<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let root = self.scratch_root()?;
        let item = |name: &str| Item {
            path: root.join(name),
            guard: Some(name.to_owned()),
            part: Part::Layers,
            worth: Worth::Nothing,
            size: Size::default(),
            unused_for: Duration::ZERO,
        };
        self.remove_from_scratch(Vec::from_iter(names.map(item)).iter().collect())?;
        // A disk serves one unpacking only, so nobody can want one whose layer has gone.
        let is_orphan = |disk: &PathBuf| tree::source_of(disk).is_some_and(|layer| !layer.exists());
        entries(&root.join(IMAGES))
            .into_iter()
            .filter(is_orphan)
            .for_each(|disk| drop(std::fs::remove_file(disk)));
        Ok(())
    }

    fn remove_from_scratch(&self, items: Vec<&Item>) -> Result<Size> {
        let root = self.scratch_root()?;
        Ok(remove_unheld(
            root,
            items,
            || runs::held(root),
            &self.work_directory()?.join("removed-"),
        )?)
    }

    pub(super) fn remove(&self, mut items: Vec<&Item>) -> io::Result<Size> {
        // On a full disk, our own lease may not have been written.
        let ours = self.lease.names();
        items.retain(|item| !item.is_in(&ours));
        let aside = self.root.join(STAGING).join(self.staged_prefix());
        let _ = std::fs::create_dir(self.root.join(STAGING));
        remove_unheld(&self.root, items, || self.leased(), &aside)
    }

    /// Runs `work`. If that adds to the store, keeps the store to few files and within `limit`, meanwhile and afterwards.
    pub fn with_upkeep<T>(&self, limit: Option<u64>, work: impl FnOnce() -> T) -> T {
        limit.inspect(|&limit| _ = self.room.limit.set(limit));
        let (working, ended) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            if limit.is_some() {
                scope.spawn(move || {
                    while ended.recv_timeout(UPKEEP_EVERY) == Err(RecvTimeoutError::Timeout) {
                        self.keep_up(limit);
                    }
                });
            }
            let _working = working;
            work()
        });
        self.keep_up(limit);
        result
    }

    fn keep_up(&self, limit: Option<u64>) {
        if !self.has_grown.load(Ordering::Relaxed) || cancel::signal().is_some() {
            return;
        }
        let Some(bytes) = limit else {
            self.clear_lapsed_leases();
            return drop(self.merge_packs(GRACE, super::merge::MANY_PACKS));
        };
        match self.collect(&Policy {
            grace: GRACE,
            unused_for: Duration::MAX,
            limit,
            fetched_too: false,
        }) {
            Ok(collected) if collected.bytes_left <= bytes => {}
            Ok(_) => notice::say_once(format!(
                "the store stays over its limit of {}: what is left is in use, lately used or fetched; see `proofbox store du`",
                show_size(bytes)
            )),
            Err(error) => notice::say_once(format!("{error:#}")),
        }
    }
}

/// A directory is first renamed to a path that begins with `aside`, so that nobody ever finds half of it.
fn remove_unheld(
    root: &Path,
    items: Vec<&Item>,
    held: impl Fn() -> io::Result<Names>,
    aside: &Path,
) -> io::Result<Size> {
    let (mut removed, mut set_aside, mut refusal) = (Size::default(), Vec::new(), None);
    let result = leases::while_nothing_is_taken(root, items, held, |item, held| {
        if item.is_in(held) {
            return;
        }
        let result = if item.path.is_dir() {
            let mut target = aside.as_os_str().to_owned();
            target.push(fresh_name());
            fs_err::rename(&item.path, &target).map(|()| set_aside.push(target))
        } else {
            fs_err::remove_file(&item.path)
        };
        match result {
            Ok(()) => removed += item.size,
            Err(error) if is_gone(&error) => {}
            Err(error) => refusal = Some(error),
        }
    });
    set_aside.iter().for_each(|path| drop(tree::remove(Path::new(path))));
    // In a group's store, some files may be another member's.
    refusal.inspect(|error| notice::say(format!("not everything could be removed: {error}")));
    result.map(|()| removed)
}
