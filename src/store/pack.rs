//! A pack: one append-only file of stored results.
//!
//! An entry is a header line, `KEY CHECKSUM LENGTH`, and that many bytes of zstd. A finished pack ends with an index
//! of its entries. One that has none, or a damaged one, is read header by header up to its torn tail.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::base::digest::Digest;

/// A collection removes whole packs, so a writer that lives for days goes on to another at this size.
pub const FULL_PACK: u64 = 64 << 20;
const HEADER_LENGTH: usize = 64 + 1 + 64 + 1 + 10 + 1;
const MAX_ENTRY_SIZE: u64 = 1 << 30;
const SLOT_LENGTH: usize = 16;
/// An index is its slots, then their number, their CRC-32 and this mark.
const INDEX_MARK: &[u8; 8] = b"\nindex1\n";
const FOOTER_LENGTH: usize = 8 + 4 + INDEX_MARK.len();

/// Where an entry is. This is all that is kept in memory for a result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// The first 64 bits of the key.
    key_prefix: u64,
    pub offset: u64,
}

impl Slot {
    fn new(key: Digest, offset: u64) -> Self {
        Self {
            key_prefix: u64::from_str_radix(&key.hex()[..16], 16).expect("a digest is in hex"),
            offset,
        }
    }

    fn from_bytes(bytes: &[u8; SLOT_LENGTH]) -> Self {
        let both = u128::from_be_bytes(*bytes);
        Self {
            key_prefix: (both >> 64) as u64,
            offset: both as u64,
        }
    }

    fn to_bytes(self) -> [u8; SLOT_LENGTH] {
        (u128::from(self.key_prefix) << 64 | u128::from(self.offset)).to_be_bytes()
    }
}

/// Returns the offsets in the sorted `slots` of the entries that may be for `key`, oldest first.
pub fn offsets(slots: &[Slot], key: Digest) -> impl Iterator<Item = u64> {
    let lowest = Slot::new(key, 0);
    let first = slots.partition_point(|slot| *slot < lowest);
    slots[first..]
        .iter()
        .take_while(move |slot| slot.key_prefix == lowest.key_prefix)
        .map(|slot| slot.offset)
}

struct Header {
    key: Digest,
    checksum: Digest,
    length: u64,
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut words = std::str::from_utf8(bytes).ok()?.split_ascii_whitespace();
        Some(Self {
            key: words.next()?.parse().ok()?,
            checksum: words.next()?.parse().ok()?,
            length: words.next()?.parse().ok().filter(|&length| length <= MAX_ENTRY_SIZE)?,
        })
    }
}

pub struct Entry {
    pub key: Digest,
    /// Covers the key too, so that a damaged header cannot give a result to another job.
    pub checksum: Digest,
    compressed: Vec<u8>,
}

impl Entry {
    pub fn new(key: Digest, content: &[u8]) -> io::Result<Self> {
        Ok(Self::from_compressed(key, zstd::encode_all(content, 3)?))
    }

    fn from_compressed(key: Digest, compressed: Vec<u8>) -> Self {
        Self {
            key,
            checksum: Digest::of(format!("{} {}", key.hex(), Digest::of(&compressed).hex())),
            compressed,
        }
    }

    /// Reads the entry at `offset`. Returns `None` if it is damaged or cut short.
    pub fn read(pack: &File, offset: u64) -> io::Result<Option<Self>> {
        let header = read_at(pack, offset, HEADER_LENGTH)?;
        let Some(header) = header.and_then(|bytes| Header::parse(&bytes)) else {
            return Ok(None);
        };
        let Some(compressed) = read_at(pack, offset + HEADER_LENGTH as u64, header.length as usize)? else {
            return Ok(None);
        };
        let entry = Self::from_compressed(header.key, compressed);
        Ok(Some(entry).filter(|entry| entry.checksum == header.checksum))
    }

    pub fn content(&self) -> Option<Vec<u8>> {
        zstd::decode_all(&self.compressed[..]).ok()
    }
}

/// Reads `length` bytes at `offset`. Returns `None` if the file is too short.
fn read_at(pack: &File, offset: u64, length: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; length];
    match pack.read_exact_at(&mut bytes, offset) {
        Ok(()) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error),
    }
}

/// The end of a finished pack, which describes its index.
struct Footer {
    index_offset: u64,
    index_length: u64,
    index_checksum: u32,
}

impl Footer {
    fn read(pack: &File) -> Option<Self> {
        let offset = pack.metadata().ok()?.len().checked_sub(FOOTER_LENGTH as u64)?;
        let bytes = read_at(pack, offset, FOOTER_LENGTH).ok()??;
        let (count, checksum) = bytes.strip_suffix(INDEX_MARK)?.split_first_chunk()?;
        let index_length = u64::from_be_bytes(*count).checked_mul(SLOT_LENGTH as u64)?;
        Some(Self {
            index_offset: offset.checked_sub(index_length)?,
            index_length,
            index_checksum: u32::from_be_bytes(checksum.try_into().ok()?),
        })
    }
}

/// Returns whether the pack's writer is done with it.
pub fn is_finished(pack: &File) -> bool {
    Footer::read(pack).is_some()
}

/// Returns the sorted slots of a pack that has just been opened.
pub fn slots(pack: &File) -> Vec<Slot> {
    read_index(pack).unwrap_or_else(|| scan_headers(pack))
}

fn read_index(pack: &File) -> Option<Vec<Slot>> {
    let footer = Footer::read(pack)?;
    let bytes = read_at(pack, footer.index_offset, footer.index_length as usize).ok()??;
    if crc32fast::hash(&bytes) != footer.index_checksum {
        return None;
    }
    Some(bytes.as_chunks().0.iter().map(Slot::from_bytes).collect())
}

fn scan_headers(pack: &File) -> Vec<Slot> {
    let mut reader = BufReader::new(pack);
    let mut slots = Vec::new();
    let mut offset = 0;
    let mut bytes = [0; HEADER_LENGTH];
    while reader.read_exact(&mut bytes).is_ok()
        && let Some(header) = Header::parse(&bytes)
        && reader.seek_relative(header.length as i64).is_ok()
    {
        slots.push(Slot::new(header.key, offset));
        offset += HEADER_LENGTH as u64 + header.length;
    }
    slots.sort_unstable();
    slots
}

pub struct Writer {
    file: File,
    length: u64,
    slots: BTreeSet<Slot>,
}

impl Writer {
    pub fn new(file: File) -> Self {
        Self {
            file,
            length: 0,
            slots: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Returns whether the pack is neither full nor removed.
    pub fn takes_more(&self) -> bool {
        self.length < FULL_PACK && self.file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
    }

    /// Returns the offsets of the entries that may be for `key`, oldest first.
    pub fn offsets(&self, key: Digest) -> impl Iterator<Item = u64> {
        self.slots
            .range(Slot::new(key, 0)..=Slot::new(key, u64::MAX))
            .map(|slot| slot.offset)
    }

    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let slot = Slot::new(entry.key, self.length);
        let length = entry.compressed.len();
        let header = format!("{} {} {length:010}\n", entry.key.hex(), entry.checksum.hex());
        self.write(&[header.as_bytes(), &entry.compressed].concat())?;
        self.slots.insert(slot);
        Ok(())
    }

    /// Appends all of `bytes` or none.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all_at(bytes, self.length) {
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Returns the sorted slots, and writes them as the index if there is room. The pack is readable without it.
    pub fn finish(mut self) -> Vec<Slot> {
        let slots: Vec<Slot> = std::mem::take(&mut self.slots).into_iter().collect();
        let index: Vec<u8> = slots.iter().flat_map(|slot| slot.to_bytes()).collect();
        let count = (slots.len() as u64).to_be_bytes();
        let checksum = crc32fast::hash(&index).to_be_bytes();
        let _ = self.write(&[&index[..], &count, &checksum, INDEX_MARK].concat());
        slots
    }
}
