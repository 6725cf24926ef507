//! Many small packs of results into few large ones.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::leases::{self, Names};
use super::pack::{self, Entry, Writer};
use super::results::FULL_PACK;
use super::survey::Item;
use super::{RESULTS, Store, entries, fresh_name, is_gone};
use crate::base::cancel;

/// With so many small packs, any run that has added to the store merges them as it ends.
pub(super) const MANY_PACKS: usize = 64;
const SMALL_PACK: u64 = FULL_PACK / 4;
/// Held while merging. It only saves work: two that merge at once leave duplicates, which the next merge drops.
const MERGING: &str = "merging";

/// Only a pack that is not finished has a guard.
fn is_written_to(pack: &Item, held: &Names, grace: Duration) -> bool {
    pack.guard.is_some() && (pack.is_in(held) || pack.unused_for < grace)
}

impl Store {
    /// Merges the small packs that nobody writes to, if there are at least `fewest`. Returns how many are gone.
    pub(super) fn merge_packs(&self, grace: Duration, fewest: usize) -> io::Result<u64> {
        if entries(&self.root.join(RESULTS)).len() < fewest {
            return Ok(0);
        }
        let (packs, held) = (self.survey_packs()?, self.leased()?);
        // Only neighbours, so that a later result for a key stays later.
        let rows: Vec<&[Item]> = packs
            .split(|pack| pack.size.bytes >= SMALL_PACK || is_written_to(pack, &held, grace))
            .filter(|row| row.len() > 1)
            .collect();
        if rows.iter().map(|row| row.len()).sum::<usize>() < fewest {
            return Ok(0);
        }
        if fewest == MANY_PACKS {
            self.lease.hold(&self.root.join(MERGING));
            if self
                .live_leases()?
                .iter()
                .flat_map(|file| leases::read(file))
                .any(|held| held.contains(MERGING))
            {
                return Ok(0);
            }
        }
        let groups = rows.into_iter().flat_map(|row| {
            let mut bytes = 0;
            row.split_inclusive(move |pack| {
                bytes = bytes % FULL_PACK + pack.size.bytes;
                bytes >= FULL_PACK
            })
        });
        groups
            .filter(|group| group.len() > 1)
            .map(|group| self.rewrite_packs(group))
            .sum()
    }

    /// Gives an index to the large packs that killed runs and earlier releases left without.
    pub(super) fn index_packs(&self, grace: Duration) -> io::Result<()> {
        let (packs, held) = (self.survey_packs()?, self.leased()?);
        let needs_index =
            |pack: &&Item| pack.guard.is_some() && pack.size.bytes >= SMALL_PACK && !is_written_to(pack, &held, grace);
        packs
            .iter()
            .filter(needs_index)
            .try_for_each(|pack| self.rewrite_packs(std::slice::from_ref(pack)).map(drop))
    }

    /// Replaces `packs`, which are in order, by one with the newest whole entry for each key.
    pub(super) fn rewrite_packs(&self, packs: &[Item]) -> io::Result<u64> {
        let staged = self.stage()?;
        let mut writer = Writer::new(staged.as_file().try_clone()?);
        for pack in packs.iter().rev() {
            match File::open(&pack.path).and_then(|file| self.copy_entries(&file, &mut writer)) {
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
        if !writer.finish().is_empty() {
            // It takes the place of its newest part, both in the order of packs and in the order of collection.
            let newest = packs
                .last()
                .and_then(|pack| pack.path.file_name()?.to_str()?.split('-').next());
            let unused_for = packs.iter().map(|pack| pack.unused_for).min().unwrap_or_default();
            let path = self
                .root
                .join(RESULTS)
                .join(format!("{}-{}.pack", newest.unwrap_or("0"), fresh_name()));
            staged.as_file().sync_all()?;
            staged
                .as_file()
                .set_modified(staged.as_file().metadata()?.modified()? - unused_for)?;
            staged.persist_noclobber(path)?;
        }
        Ok(self.remove(packs.iter().collect())?.files)
    }

    fn copy_entries(&self, pack: &File, writer: &mut Writer) -> io::Result<()> {
        for (_, offset) in pack::slots(pack).into_iter().rev() {
            cancel::check()?;
            let is_wanted = |entry: &Entry| writer.offsets(entry.key).next().is_none() && !self.is_refuted(entry);
            if let Some(entry) = Entry::read(pack, offset)?.filter(is_wanted) {
                writer.append(&entry)?;
            }
        }
        Ok(())
    }
}
