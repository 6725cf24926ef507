//! Git's pack and index files, written here because git's own bytes vary with its version, its zlib and the clock.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha1::{Digest, Sha1};

use crate::tree::FIXED_MTIME;

/// A SHA-1 object id.
pub type Id = [u8; 20];

const COMMIT: u8 = 1;
const SUBMODULE_MODE: u32 = 0o160000;

pub struct Object<'a> {
    pub id: Id,
    /// The object's type, as packs number them.
    kind: u8,
    pub content: &'a [u8],
}

impl Object<'_> {
    /// Returns the ids of a commit's parents. Other objects have none.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        let headers = self
            .content
            .split(|&byte| byte == b'\n')
            .take_while(|line| self.kind == COMMIT && !line.is_empty());
        headers.filter_map(|line| std::str::from_utf8(line.strip_prefix(b"parent ")?).ok())
    }
}

pub fn parse_id(text: &str) -> Result<Id> {
    hex::FromHex::from_hex(text).with_context(|| format!("{text:?} is not a SHA-1 object id"))
}

/// Reads the output of `git cat-file --batch`.
pub fn parse_batch(mut output: &[u8]) -> Result<Vec<Object<'_>>> {
    let mut objects = Vec::new();
    while let Some(end) = memchr::memchr(b'\n', output) {
        let header = std::str::from_utf8(&output[..end])?;
        let [id, kind, size] = header.split(' ').collect::<Vec<_>>()[..] else {
            bail!("the clone is incomplete: {header}")
        };
        let kind = ["commit", "tree", "blob", "tag"]
            .iter()
            .position(|known| *known == kind)
            .context("unknown object type")?;
        let (content, rest) = output[end + 1..]
            .split_at_checked(size.parse()?)
            .context("git's output is cut short")?;
        objects.push(Object {
            id: parse_id(id)?,
            kind: kind as u8 + 1,
            content,
        });
        output = rest.get(1..).unwrap_or_default();
    }
    Ok(objects)
}

/// The two files of a version 2 pack.
pub struct Pack {
    pub data: Vec<u8>,
    pub index: Vec<u8>,
}

/// Packs `objects`, which are sorted by id. Nothing is compressed, since the layer will be.
pub fn pack(objects: &[Object]) -> Pack {
    let mut data = [*b"PACK", 2u32.to_be_bytes(), (objects.len() as u32).to_be_bytes()].concat();
    let mut ranges = Vec::new();
    for object in objects {
        let start = data.len();
        append_object_header(&mut data, object);
        append_stored_zlib(&mut data, object.content);
        ranges.push(start..data.len());
    }
    let data = with_trailer(data);
    Pack {
        index: pack_index(objects, &ranges, &data),
        data,
    }
}

/// Appends an object's type and size: four bits of the size beside the type, and then seven in each further byte.
fn append_object_header(out: &mut Vec<u8>, object: &Object) {
    const MORE_FOLLOWS: u8 = 0x80;
    let mut byte = object.kind << 4 | (object.content.len() & 15) as u8;
    let mut rest = object.content.len() >> 4;
    while rest > 0 {
        out.push(byte | MORE_FOLLOWS);
        byte = (rest & 0x7f) as u8;
        rest >>= 7;
    }
    out.push(byte);
}

/// Appends `content` as a zlib stream of uncompressed blocks, ended by an empty one.
fn append_stored_zlib(out: &mut Vec<u8>, content: &[u8]) {
    out.extend([0x78, 0x01]);
    let mut append_block = |block: &[u8], is_last: bool| {
        let length = block.len() as u16;
        out.push(is_last.into());
        out.extend(length.to_le_bytes());
        out.extend((!length).to_le_bytes());
        out.extend(block);
    };
    for block in content.chunks(u16::MAX.into()) {
        append_block(block, false);
    }
    append_block(&[], true);
    out.extend(adler2::adler32_slice(content).to_be_bytes());
}

/// Returns the index of `pack`, in which each of `objects` fills one of `ranges`.
fn pack_index(objects: &[Object], ranges: &[Range<usize>], pack: &[u8]) -> Vec<u8> {
    const IS_LARGE: u32 = 1 << 31;
    let mut index = [*b"\xfftOc", 2u32.to_be_bytes()].concat();
    for first_byte in 0..=255 {
        let count = objects.partition_point(|object| object.id[0] <= first_byte);
        index.extend((count as u32).to_be_bytes());
    }
    index.extend(objects.iter().flat_map(|object| object.id));
    for range in ranges {
        index.extend(crc32fast::hash(&pack[range.clone()]).to_be_bytes());
    }
    // An offset that needs more than 31 bits goes into a second table.
    let mut large_offsets = Vec::new();
    for range in ranges {
        if range.start < IS_LARGE as usize {
            index.extend((range.start as u32).to_be_bytes());
        } else {
            index.extend((IS_LARGE | large_offsets.len() as u32).to_be_bytes());
            large_offsets.push(range.start as u64);
        }
    }
    index.extend(large_offsets.into_iter().flat_map(u64::to_be_bytes));
    index.extend(&pack[pack.len() - size_of::<Id>()..]);
    with_trailer(index)
}

/// Appends the SHA-1 of all that comes before, with which each of these files ends.
fn with_trailer(mut file: Vec<u8>) -> Vec<u8> {
    file.extend(Sha1::digest(&file));
    file
}

/// An entry of git's index.
pub struct Tracked {
    mode: u32,
    pub id: Id,
    pub path: PathBuf,
}

impl Tracked {
    pub fn is_submodule(&self) -> bool {
        self.mode == SUBMODULE_MODE
    }
}

/// Reads the output of `git ls-files --stage -z`.
pub fn parse_stage(output: &[u8]) -> Result<Vec<Tracked>> {
    let parse = |line: &[u8]| {
        let (facts, path) = line.split_at(memchr::memchr(b'\t', line).context("git listed a file without a name")?);
        let [mode, id, _] = std::str::from_utf8(facts)?.split(' ').collect::<Vec<_>>()[..] else {
            bail!("git listed a file oddly")
        };
        Ok(Tracked {
            mode: u32::from_str_radix(mode, 8)?,
            id: parse_id(id)?,
            path: OsStr::from_bytes(&path[1..]).into(),
        })
    };
    output
        .split(|&byte| byte == 0)
        .filter(|line| !line.is_empty())
        .map(parse)
        .collect()
}

/// Returns a version 2 index that is up to date for the files as a layer will hold them.
pub fn index(entries: &[Tracked], work_tree: &Path) -> Result<Vec<u8>> {
    let mut index = [*b"DIRC", 2u32.to_be_bytes(), (entries.len() as u32).to_be_bytes()].concat();
    for entry in entries {
        let start = index.len();
        let path = entry.path.as_os_str().as_bytes();
        let size = if entry.is_submodule() {
            0
        } else {
            fs_err::symlink_metadata(work_tree.join(&entry.path))?.len() as u32
        };
        // The fields are change time and modification time (two each), device, inode, mode, user, group and size.
        index.extend(
            [0, 0, FIXED_MTIME as u32, 0, 0, 0, entry.mode, 0, 0, size]
                .map(u32::to_be_bytes)
                .as_flattened(),
        );
        index.extend(entry.id);
        index.extend((path.len().min(0xfff) as u16).to_be_bytes());
        index.extend(path);
        index.resize(start + (index.len() - start + 1).next_multiple_of(8), 0);
    }
    Ok(with_trailer(index))
}
