//! Stored results: append-only packs, one at a time for each writer, so that any number of candidates takes few files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use super::pack::{self, Entry, Slot, Writer};
use super::{Kind, RESULTS, Store, entries, fresh_name, is_gone, leases};
use crate::base::digest::Digest;

/// A pack is what a collection removes, so a writer that lives for days goes on to another at this size.
pub(super) const FULL_PACK: u64 = 64 << 20;
/// A pack that is being read is marked as used this often.
const MARK_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Results(Mutex<Packs>);

#[derive(Default)]
struct Packs {
    /// Listed at the first look-up, and again when one has gone. Their names begin with the time of their making.
    listed: Option<BTreeMap<PathBuf, Vec<Slot>>>,
    ours: Option<(PathBuf, Writer)>,
}

impl Packs {
    fn list(&mut self, folder: &Path) {
        let mut known = self.listed.take().unwrap_or_default();
        let listed = self.listed.insert(BTreeMap::new());
        // One that goes while we read has been merged into a pack that the listing may lack.
        for _ in 0..3 {
            known.append(listed);
            let paths = entries(folder);
            let count = paths.len();
            listed.extend(paths.into_iter().filter_map(|path| {
                let slots = known
                    .remove(&path)
                    .or_else(|| Some(pack::slots(&File::open(&path).ok()?)))?;
                Some((path, slots))
            }));
            if listed.len() == count {
                break;
            }
        }
    }

    /// Where entries for `key` may be, oldest first.
    fn places(&self, key: Digest) -> Vec<(PathBuf, u64)> {
        let start = pack::start_of(key);
        let mut places = Vec::new();
        for (path, slots) in self.listed.iter().flatten() {
            let from_first = slots[slots.partition_point(|slot| slot.0 < start)..].iter();
            places.extend(
                from_first
                    .take_while(|slot| slot.0 == start)
                    .map(|slot| (path.clone(), slot.1)),
            );
        }
        if let Some((path, writer)) = &self.ours {
            places.extend(writer.offsets(key).map(|offset| (path.clone(), offset)));
        }
        places
    }

    fn finish_ours(&mut self) {
        let Some((path, writer)) = self.ours.take() else { return };
        if writer.length == 0 {
            let _ = std::fs::remove_file(path);
        } else if let (slots, Some(listed)) = (writer.finish(), &mut self.listed) {
            listed.retain(|path, _| path.exists());
            listed.insert(path, slots);
        }
    }
}

impl Drop for Packs {
    fn drop(&mut self) {
        self.listed = None;
        self.finish_ours();
    }
}

impl Store {
    fn packs(&self) -> MutexGuard<'_, Packs> {
        self.results.0.lock().unwrap()
    }

    /// The newest that is whole and has not been refuted.
    pub fn result(&self, key: Digest) -> Option<Vec<u8>> {
        self.entries_for(key)
            .iter()
            .rev()
            .find(|entry| !self.is_refuted(entry))?
            .content()
    }

    pub(super) fn is_refuted(&self, entry: &Entry) -> bool {
        self.reference_path(Kind::Refutation, entry.seal).exists()
    }

    fn entries_for(&self, key: Digest) -> Vec<Entry> {
        for attempt in 0..3 {
            let mut packs = self.packs();
            if attempt > 0 || packs.listed.is_none() {
                packs.list(&self.root.join(RESULTS));
            }
            let places = packs.places(key);
            drop(packs);
            let read: Vec<_> = places
                .iter()
                .map(|(path, offset)| read_and_mark(path, *offset))
                .collect();
            if !read.iter().any(|entry| entry.as_ref().is_err_and(is_gone)) {
                return read
                    .into_iter()
                    .flatten()
                    .flatten()
                    .filter(|entry| entry.key == key)
                    .collect();
            }
        }
        Vec::new()
    }

    /// With no `bytes`, refutes for good whatever is stored for `key` now.
    pub fn add_result(&self, key: Digest, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            let refute = |entry: &Entry| self.write_new(&self.reference_path(Kind::Refutation, entry.seal), b"{}");
            return self.entries_for(key).iter().try_for_each(refute);
        }
        let entry = Entry::new(key, bytes)?;
        let mut packs = self.packs();
        let has_room =
            |writer: &Writer| writer.length < FULL_PACK && writer.file.metadata().is_ok_and(|m| m.nlink() > 0);
        if packs.ours.as_ref().is_some_and(|(_, writer)| !has_room(writer)) {
            packs.finish_ours();
        }
        let (_, writer) = match &mut packs.ours {
            Some(open) => open,
            none => none.insert(self.begin_pack()?),
        };
        self.note_growth();
        writer.append(&entry)
    }

    fn begin_pack(&self) -> io::Result<(PathBuf, Writer)> {
        let folder = self.root.join(RESULTS);
        let path = folder.join(format!("{}.pack", fresh_name()));
        self.lease.hold(&path);
        fs_err::create_dir_all(folder)?;
        let file = fs_err::File::create_new(&path)?.into_file();
        Ok((path, Writer::new(file)))
    }
}

fn read_and_mark(path: &Path, offset: u64) -> io::Result<Option<Entry>> {
    let file = File::open(path)?;
    if leases::age(path, SystemTime::now()) > Some(MARK_EVERY) {
        let _ = leases::touch(path);
    }
    Entry::read(&file, offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_anywhere_is_a_miss_and_never_a_wrong_result() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Store::open(Some(dir.path().into()), None).unwrap();
        let entries = ["first", "second"].map(|text| (Digest::of(text), text.as_bytes().to_vec()));
        let store = open();
        entries
            .iter()
            .for_each(|(key, bytes)| store.add_result(*key, bytes).unwrap());
        drop(store);
        let pack = super::entries(&dir.path().join(RESULTS)).remove(0);
        let whole = std::fs::read(&pack).unwrap();
        assert!(
            entries
                .iter()
                .all(|(key, bytes)| open().result(*key).as_ref() == Some(bytes))
        );
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                std::fs::write(&pack, damaged).unwrap();
                let store = open();
                assert!(
                    entries
                        .iter()
                        .all(|(key, bytes)| store.result(*key).is_none_or(|found| found == *bytes))
                );
                assert!(at < whole.len() / 2 || store.result(entries[0].0).is_some());
            }
        }
    }

    #[test]
    fn a_refuted_result_stays_hidden_whichever_pack_goes() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Store::open(Some(dir.path().into()), None).unwrap();
        let key = Digest::of("key");
        open().add_result(key, b"wrong").unwrap();
        open().add_result(key, b"").unwrap();
        assert_eq!(open().result(key), None);
        // Packs are named by the millisecond.
        std::thread::sleep(Duration::from_millis(2));
        open().add_result(key, b"right").unwrap();
        assert_eq!(open().result(key).unwrap(), b"right");
        std::fs::remove_file(entries(&dir.path().join(RESULTS)).pop().unwrap()).unwrap();
        assert_eq!(open().result(key), None);
    }
}
