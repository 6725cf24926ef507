//! Stored results: append-only packs, one for each writer, so that any number of candidates takes few files.
//!
//! An entry is a header line, `KEY DIGEST LENGTH`, and that many bytes of zstd. A torn tail is ignored.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{Store, writer_name};
use crate::base::digest::Digest;

const HEADER_LENGTH: usize = 64 + 1 + 64 + 1 + 10 + 1;
const LARGEST_ENTRY: u64 = 1 << 30;

pub(super) struct Results {
    folder: PathBuf,
    places: Mutex<HashMap<Digest, Place>>,
    /// Our own pack, once we have written to it, and its length.
    ours: Mutex<Option<(Arc<Path>, File, u64)>>,
}

#[derive(Clone)]
struct Place {
    pack: Arc<Path>,
    offset: u64,
    length: u64,
    digest: Digest,
}

impl Store {
    fn results(&self) -> &Results {
        self.results.get_or_init(|| {
            let folder = self.root.join("results");
            let mut packs: Vec<PathBuf> =
                std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
            // Oldest first, so that an entry written to replace a damaged or refuted one wins.
            packs.sort();
            let mut places = HashMap::new();
            for pack in packs {
                let _ = index(pack.into(), &mut places);
            }
            Results { folder, places: Mutex::new(places), ours: Mutex::default() }
        })
    }

    pub fn result(&self, key: Digest) -> Option<Vec<u8>> {
        let place = self.results().places.lock().unwrap().get(&key)?.clone();
        let mut packed = vec![0; place.length as usize];
        File::open(&place.pack).ok()?.read_exact_at(&mut packed, place.offset).ok()?;
        (seal(key, &packed) == place.digest).then(|| zstd::decode_all(&packed[..]).ok()).flatten()
    }

    pub fn add_result(&self, key: Digest, bytes: &[u8]) -> io::Result<()> {
        let results = self.results();
        let packed = zstd::encode_all(bytes, 3)?;
        let (digest, length) = (seal(key, &packed), packed.len() as u64);
        let mut ours = results.ours.lock().unwrap();
        let (pack, file, end) = match &mut *ours {
            Some(open) => open,
            none => {
                fs_err::create_dir_all(&results.folder)?;
                let path = results.folder.join(format!("{}.pack", writer_name()));
                let file = fs_err::File::create_new(&path)?.into_file();
                none.insert((path.into(), file, 0))
            }
        };
        let mut entry = Vec::new();
        writeln!(entry, "{} {} {length:010}", key.hex(), digest.hex())?;
        entry.extend(packed);
        // At the end of the last whole entry, so that one failed write does not hide those after it.
        file.write_all_at(&entry, *end)?;
        let place = Place { pack: pack.clone(), offset: *end + HEADER_LENGTH as u64, length, digest };
        *end += entry.len() as u64;
        results.places.lock().unwrap().insert(key, place);
        Ok(())
    }
}

/// Covers the key too, so that a damaged header cannot give a result to another job.
fn seal(key: Digest, packed: &[u8]) -> Digest {
    Digest::of(format!("{} {}", key.hex(), Digest::of(packed).hex()))
}

/// Stops at the first header that is not whole.
fn index(pack: Arc<Path>, places: &mut HashMap<Digest, Place>) -> Option<()> {
    let mut file = BufReader::new(File::open(&pack).ok()?);
    let mut offset = 0;
    loop {
        let mut header = [0; HEADER_LENGTH];
        file.read_exact(&mut header).ok()?;
        let mut words = std::str::from_utf8(&header).ok()?.split_ascii_whitespace();
        let (key, digest) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let length = words.next()?.parse().ok().filter(|&length| length <= LARGEST_ENTRY)?;
        offset += HEADER_LENGTH as u64;
        places.insert(key, Place { pack: pack.clone(), offset, length, digest });
        offset += length;
        file.seek_relative(length as i64).ok()?;
    }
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
        entries.iter().for_each(|(key, bytes)| store.add_result(*key, bytes).unwrap());
        let pack = dir.path().join(format!("results/{}.pack", writer_name()));
        let whole = std::fs::read(&pack).unwrap();
        assert!(entries.iter().all(|(key, bytes)| open().result(*key).as_ref() == Some(bytes)));
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                std::fs::write(&pack, damaged).unwrap();
                let store = open();
                assert!(entries.iter().all(|(key, bytes)| store.result(*key).is_none_or(|found| found == *bytes)));
                assert!(at < whole.len() * 3 / 4 || store.result(entries[0].0).is_some());
            }
        }
    }
}
