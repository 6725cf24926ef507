//! One file of stored results.
//!
//! An entry is a header line, `KEY SEAL LENGTH`, and that many bytes of zstd. A finished pack ends with an index of
//! its entries. One that has none, or a damaged one, is read header by header up to its torn tail.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use crate::base::digest::Digest;

const HEADER_LENGTH: usize = 64 + 1 + 64 + 1 + 10 + 1;
const LARGEST_ENTRY: u64 = 1 << 30;
const SLOT_LENGTH: usize = 16;
/// After the slots come their number, their CRC-32 and this.
const INDEX_MARK: &[u8; 8] = b"\nindex1\n";
const FOOTER_LENGTH: usize = 8 + 4 + INDEX_MARK.len();

/// The start of a key and the offset of its entry, which is all that is kept in memory for a result.
pub type Slot = (u64, u64);

pub fn start_of(key: Digest) -> u64 {
    u64::from_str_radix(&key.hex()[..16], 16).expect("a digest is in hex")
}

pub struct Entry {
    pub key: Digest,
    pub seal: Digest,
    packed: Vec<u8>,
}

impl Entry {
    pub fn new(key: Digest, content: &[u8]) -> io::Result<Self> {
        Ok(Self::sealed(key, zstd::encode_all(content, 3)?))
    }

    /// The seal covers the key too, so that a damaged header cannot give a result to another job.
    fn sealed(key: Digest, packed: Vec<u8>) -> Self {
        Self {
            key,
            seal: Digest::of(format!("{} {}", key.hex(), Digest::of(&packed).hex())),
            packed,
        }
    }

    /// `None` if it is damaged.
    pub fn read(pack: &File, offset: u64) -> io::Result<Option<Self>> {
        let mut header = [0; HEADER_LENGTH];
        let Some((key, seal, length)) = read_at(pack, &mut header, offset)?.and_then(|()| parse(&header)) else {
            return Ok(None);
        };
        let mut packed = vec![0; length as usize];
        let is_read = read_at(pack, &mut packed, offset + HEADER_LENGTH as u64)?;
        Ok(is_read
            .map(|()| Self::sealed(key, packed))
            .filter(|entry| entry.seal == seal))
    }

    pub fn content(&self) -> Option<Vec<u8>> {
        zstd::decode_all(&self.packed[..]).ok()
    }
}

/// `None` if the file is too short.
fn read_at(pack: &File, buffer: &mut [u8], offset: u64) -> io::Result<Option<()>> {
    match pack.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        other => other.map(Some),
    }
}

fn parse(header: &[u8]) -> Option<(Digest, Digest, u64)> {
    let mut words = std::str::from_utf8(header).ok()?.split_ascii_whitespace();
    let (key, seal) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    Some((
        key,
        seal,
        words.next()?.parse().ok().filter(|&length| length <= LARGEST_ENTRY)?,
    ))
}

/// Whether its writer has done with it.
pub fn is_finished(pack: &File) -> bool {
    footer(pack).is_some()
}

/// Where the slots are, their length and their checksum.
fn footer(pack: &File) -> Option<(u64, u64, u32)> {
    let end = pack.metadata().ok()?.len().checked_sub(FOOTER_LENGTH as u64)?;
    let mut footer = [0; FOOTER_LENGTH];
    pack.read_exact_at(&mut footer, end).ok()?;
    let (count, checksum) = footer.strip_suffix(INDEX_MARK)?.split_first_chunk()?;
    let length = u64::from_be_bytes(*count).checked_mul(SLOT_LENGTH as u64)?;
    Some((
        end.checked_sub(length)?,
        length,
        u32::from_be_bytes(checksum.try_into().ok()?),
    ))
}

fn index(pack: &File) -> Option<Vec<Slot>> {
    let (start, length, checksum) = footer(pack)?;
    let mut bytes = vec![0; length as usize];
    pack.read_exact_at(&mut bytes, start).ok()?;
    let slot = |bytes: &[u8; SLOT_LENGTH]| {
        let both = u128::from_be_bytes(*bytes);
        ((both >> 64) as u64, both as u64)
    };
    (crc32fast::hash(&bytes) == checksum).then(|| bytes.as_chunks().0.iter().map(slot).collect())
}

/// In order. `pack` is newly opened.
pub fn slots(pack: &File) -> Vec<Slot> {
    index(pack).unwrap_or_else(|| {
        let (mut file, mut offset) = (BufReader::new(pack), 0);
        let next = || {
            let mut header = [0; HEADER_LENGTH];
            file.read_exact(&mut header).ok()?;
            let (key, _, length) = parse(&header)?;
            file.seek_relative(length as i64).ok()?;
            let slot = (start_of(key), offset);
            offset += HEADER_LENGTH as u64 + length;
            Some(slot)
        };
        let mut slots: Vec<Slot> = std::iter::from_fn(next).collect();
        slots.sort_unstable();
        slots
    })
}

pub struct Writer {
    pub file: File,
    pub length: u64,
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

    /// Of the entries that may be for `key`, oldest first.
    pub fn offsets(&self, key: Digest) -> impl Iterator<Item = u64> {
        let start = start_of(key);
        self.slots
            .range((start, 0)..=(start, u64::MAX))
            .map(|&(_, offset)| offset)
    }

    pub fn append(&mut self, Entry { key, seal, packed }: &Entry) -> io::Result<()> {
        let slot = (start_of(*key), self.length);
        let header = format!("{} {} {:010}\n", key.hex(), seal.hex(), packed.len());
        self.write(&[header.as_bytes(), packed].concat())?;
        self.slots.insert(slot);
        Ok(())
    }

    /// All of `bytes` or none.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(bytes, self.length)
            .inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Writes the index, if there is room: the pack is whole without.
    pub fn finish(mut self) -> Vec<Slot> {
        let slots: Vec<Slot> = std::mem::take(&mut self.slots).into_iter().collect();
        let index: Vec<u8> = slots
            .iter()
            .flat_map(|&(start, offset)| [start, offset])
            .flat_map(u64::to_be_bytes)
            .collect();
        let (count, checksum) = (
            (slots.len() as u64).to_be_bytes(),
            crc32fast::hash(&index).to_be_bytes(),
        );
        let _ = self.write(&[&index[..], &count, &checksum, INDEX_MARK].concat());
        slots
    }
}
