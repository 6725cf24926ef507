//! Git's pack and index files, written here because git's own bytes vary with its version, its zlib and the clock.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha1::{Digest, Sha1};

use crate::tree::FIXED_MTIME;

type Id = [u8; 20];

const COMMIT: u8 = 1;
const SUBMODULE_MODE: u32 = 0o160000;

pub struct Object<'a> {
    pub id: Id,
    /// As packs number them.
    kind: u8,
    content: &'a [u8],
}

impl Object<'_> {
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        let headers = self
            .content
            .split(|&byte| byte == b'\n')
            .take_while(|line| self.kind == COMMIT && !line.is_empty());
        headers.filter_map(|line| std::str::from_utf8(line.strip_prefix(b"parent ")?).ok())
    }
}

fn parse_id(text: &str) -> Result<Id> {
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

/// A version 2 pack and its index, of objects sorted by id. Nothing is compressed; the layer will be.
pub fn pack(objects: &[Object]) -> (Vec<u8>, Vec<u8>) {
    let mut pack = [*b"PACK", 2u32.to_be_bytes(), (objects.len() as u32).to_be_bytes()].concat();
    let (mut checksums, mut offsets, mut far_offsets) = (Vec::new(), Vec::new(), Vec::new());
    for object in objects {
        let start = pack.len();
        let (mut byte, mut size) = (
            object.kind << 4 | (object.content.len() & 15) as u8,
            object.content.len() >> 4,
        );
        while size > 0 {
            pack.push(byte | 0x80);
            (byte, size) = ((size & 0x7f) as u8, size >> 7);
        }
        pack.push(byte);
        append_stored_zlib(&mut pack, object.content);
        checksums.extend(crc32fast::hash(&pack[start..]).to_be_bytes());
        if start < 1 << 31 {
            offsets.extend((start as u32).to_be_bytes());
        } else {
            offsets.extend((1 << 31 | (far_offsets.len() / 8) as u32).to_be_bytes());
            far_offsets.extend((start as u64).to_be_bytes());
        }
    }
    let pack = sealed(pack);
    let mut index = [*b"\xfftOc", 2u32.to_be_bytes()].concat();
    for first_byte in 0..=255 {
        index.extend((objects.partition_point(|object| object.id[0] <= first_byte) as u32).to_be_bytes());
    }
    index.extend(objects.iter().flat_map(|object| object.id));
    index.extend([&checksums, &offsets, &far_offsets, &pack[pack.len() - 20..]].concat());
    (pack, sealed(index))
}

fn append_stored_zlib(out: &mut Vec<u8>, content: &[u8]) {
    out.extend([0x78, 0x01]);
    for (block, last) in content
        .chunks(u16::MAX.into())
        .map(|block| (block, 0))
        .chain([(&[][..], 1)])
    {
        out.push(last);
        out.extend(
            [block.len() as u16, !(block.len() as u16)]
                .map(u16::to_le_bytes)
                .as_flattened(),
        );
        out.extend(block);
    }
    out.extend(adler2::adler32_slice(content).to_be_bytes());
}

fn sealed(mut file: Vec<u8>) -> Vec<u8> {
    file.extend(Sha1::digest(&file));
    file
}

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
    let parse = |record: &[u8]| {
        let (facts, path) = record.split_at(memchr::memchr(b'\t', record).context("git listed a file without a name")?);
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
        .filter(|record| !record.is_empty())
        .map(parse)
        .collect()
}

/// A version 2 index that is up to date for the files as a layer will hold them.
pub fn index(entries: &[Tracked], work_tree: &Path) -> Result<Vec<u8>> {
    let mut index = [*b"DIRC", 2u32.to_be_bytes(), (entries.len() as u32).to_be_bytes()].concat();
    for entry in entries {
        let (start, path) = (index.len(), entry.path.as_os_str().as_bytes());
        let size = if entry.is_submodule() {
            0
        } else {
            fs_err::symlink_metadata(work_tree.join(&entry.path))?.len() as u32
        };
        // Change time, modification time, device, inode, mode, user, group, size.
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
    Ok(sealed(index))
}
