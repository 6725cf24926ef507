//! Merging many small packs of results into few large ones.

use std::fs::File;
use std::io;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::files;
use super::handle::Store;
use super::inventory::Item;
use super::layout::{self, RESULTS};
use super::leases::{self, Names};
use super::pack::{self, Entry, FULL_PACK, Writer};
use crate::base::cancel;

/// With so many small packs, any run that has added to the store merges them as it ends.
pub(super) const MANY_PACKS: usize = 64;
const SMALL_PACK: u64 = FULL_PACK / 4;
/// A name that is leased while merging. It only saves work: two merges at once leave duplicates, which the next drops.
const MERGING: &str = "merging";

impl Store {
    /// Merges small packs if there are very many, and no other process is doing so.
    pub(super) fn merge_packs_if_many(&self, grace: Duration) -> io::Result<()> {
        if files::list_or_empty(&self.root.join(RESULTS)).len() < MANY_PACKS {
            return Ok(());
        }
        let packs = self.pack_inventory()?;
        let runs = mergeable_runs(&packs, &self.all_leased()?, grace);
        if runs.iter().map(|run| run.len()).sum::<usize>() < MANY_PACKS {
            return Ok(());
        }
        self.lease.add(&self.root.join(MERGING));
        for lease in self.live_leases()? {
            if leases::read(&lease).is_ok_and(|names| names.contains(MERGING)) {
                return Ok(());
            }
        }
        self.merge_runs(&runs).map(drop)
    }

    /// Indexes the large packs that killed runs left unfinished, and merges small ones. Returns how many were merged.
    pub(super) fn compact_packs(&self, grace: Duration) -> io::Result<u64> {
        let packs = self.pack_inventory()?;
        let leased = self.all_leased()?;
        for pack in &packs {
            if is_unfinished(pack) && pack.size.bytes >= SMALL_PACK && !may_be_written_to(pack, &leased, grace) {
                self.rewrite_packs(std::slice::from_ref(pack))?;
            }
        }
        let packs = self.pack_inventory()?;
        self.merge_runs(&mergeable_runs(&packs, &self.all_leased()?, grace))
    }

    /// Merges each run into packs of about the full size. Returns how many packs are gone.
    fn merge_runs(&self, runs: &[&[Item]]) -> io::Result<u64> {
        let mut merged = 0;
        for run in runs {
            let mut bytes = 0;
            let fills_a_pack = |pack: &Item| {
                bytes += pack.size.bytes;
                let is_full = bytes >= FULL_PACK;
                bytes %= FULL_PACK;
                is_full
            };
            for group in run.split_inclusive(fills_a_pack).filter(|group| group.len() > 1) {
                merged += self.rewrite_packs(group)?;
            }
        }
        Ok(merged)
    }

    /// Replaces `packs`, oldest first, by one with the newest intact entry for each key. Returns how many are gone.
    pub(super) fn rewrite_packs(&self, packs: &[Item]) -> io::Result<u64> {
        let staged = self.stage()?;
        let mut writer = Writer::new(staged.as_file().try_clone()?);
        for pack in packs.iter().rev() {
            match File::open(&pack.path).and_then(|file| self.copy_entries(&file, &mut writer)) {
                Err(error) if !files::is_gone(&error) => return Err(error),
                _ => {}
            }
        }
        if !writer.finish().is_empty() {
            self.publish_in_place_of(staged, packs)?;
        }
        Ok(self.remove(packs.iter().collect())?.files)
    }

    /// Copies the intact entries, newest first, whose keys `writer` lacks and which have not been refuted.
    fn copy_entries(&self, pack: &File, writer: &mut Writer) -> io::Result<()> {
        for slot in pack::slots(pack).into_iter().rev() {
            cancel::check()?;
            if let Some(entry) = Entry::read(pack, slot.offset)?
                && writer.offsets(entry.key).next().is_none()
                && !self.is_refuted(&entry)
            {
                writer.append(&entry)?;
            }
        }
        Ok(())
    }

    /// Publishes a merged pack with the place of its newest part, in the order of both look-up and eviction.
    fn publish_in_place_of(&self, merged: NamedTempFile, parts: &[Item]) -> io::Result<()> {
        let newest_name = parts.last().and_then(|pack| pack.path.file_name()?.to_str());
        let made_at = newest_name.and_then(|name| name.split('-').next()).unwrap_or("0");
        let name = format!("{made_at}-{}.pack", layout::unique_name());
        let unused_for = parts.iter().map(|pack| pack.unused_for).min().unwrap_or_default();
        let file = merged.as_file();
        file.sync_all()?;
        file.set_modified(file.metadata()?.modified()? - unused_for)?;
        merged.persist_noclobber(self.root.join(RESULTS).join(name))?;
        Ok(())
    }
}

/// Returns the runs of small, idle packs. Only neighbours may merge, so that a later result for a key stays later.
fn mergeable_runs<'a>(packs: &'a [Item], leased: &Names, grace: Duration) -> Vec<&'a [Item]> {
    packs
        .split(|pack| pack.size.bytes >= SMALL_PACK || may_be_written_to(pack, leased, grace))
        .filter(|run| run.len() > 1)
        .collect()
}

fn is_unfinished(pack: &Item) -> bool {
    pack.lease_name.is_some()
}

fn may_be_written_to(pack: &Item, leased: &Names, grace: Duration) -> bool {
    is_unfinished(pack) && (pack.is_leased(leased) || pack.unused_for < grace)
}
