//! The result cache. Each writer appends to a pack of its own, so that any number of candidates takes few files.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::files;
use super::handle::Store;
use super::layout::{self, RESULTS};
use super::pack::{Entry, Writer};
use super::pack_set::{Location, MAX_LISTINGS, OwnPack};
use super::references::Kind;
use crate::base::digest::Digest;

/// A pack that is being read is marked as used this often.
const MARK_EVERY: Duration = Duration::from_secs(60);

impl Store {
    /// Returns the newest result for `key` that is intact and has not been refuted.
    pub fn result(&self, key: Digest) -> Option<Vec<u8>> {
        self.entries_for(key)
            .iter()
            .rev()
            .find(|entry| !self.is_refuted(entry))?
            .content()
    }

    /// Stores a result. With no `bytes`, it instead refutes for good whatever is stored for `key` now.
    pub fn add_result(&self, key: Digest, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return self.refute(key);
        }
        let entry = Entry::new(key, bytes)?;
        self.note_growth();
        self.packs.lock().unwrap().append(&entry, || self.begin_pack())
    }

    /// Hides the present entries for `key`. The marks are references, since any pack may be evicted.
    fn refute(&self, key: Digest) -> io::Result<()> {
        for entry in self.entries_for(key) {
            self.write_new(&self.reference_path(Kind::Refutation, entry.checksum), b"{}")?;
        }
        Ok(())
    }

    pub(super) fn is_refuted(&self, entry: &Entry) -> bool {
        self.reference_path(Kind::Refutation, entry.checksum).exists()
    }

    /// Returns the intact entries for `key`, oldest first.
    fn entries_for(&self, key: Digest) -> Vec<Entry> {
        for attempt in 0..MAX_LISTINGS {
            let mut packs = self.packs.lock().unwrap();
            if attempt > 0 || !packs.is_listed() {
                packs.list(&self.root.join(RESULTS));
            }
            let locations = packs.locations(key);
            drop(packs);
            if let Some(entries) = read_entries(&locations, key) {
                return entries;
            }
        }
        Vec::new()
    }

    fn begin_pack(&self) -> io::Result<OwnPack> {
        let folder = self.root.join(RESULTS);
        let path = self.leased(folder.join(format!("{}.pack", layout::unique_name())));
        fs_err::create_dir_all(folder)?;
        let writer = Writer::new(fs_err::File::create_new(&path)?.into_file());
        Ok(OwnPack { path, writer })
    }
}

/// Reads the intact entries for `key`. Returns `None` if a pack has gone, since its entries may be in a new one.
fn read_entries(locations: &[Location], key: Digest) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for location in locations {
        match read_and_mark_used(location) {
            Ok(Some(entry)) if entry.key == key => entries.push(entry),
            Err(error) if files::is_gone(&error) => return None,
            _ => tracing::debug!("{} has no intact entry for {key}", location.pack.display()),
        }
    }
    Some(entries)
}

fn read_and_mark_used(Location { pack, offset }: &Location) -> io::Result<Option<Entry>> {
    let file = File::open(pack)?;
    if files::is_older_than(pack, MARK_EVERY) {
        let _ = files::touch(pack);
    }
    Entry::read(&file, *offset)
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
        for (key, bytes) in &entries {
            store.add_result(*key, bytes).unwrap();
        }
        drop(store);
        let pack = files::list_or_empty(&dir.path().join(RESULTS)).remove(0);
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
        std::fs::remove_file(files::list_or_empty(&dir.path().join(RESULTS)).pop().unwrap()).unwrap();
        assert_eq!(open().result(key), None);
    }
}
