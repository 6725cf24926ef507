//! A tree as an uncompressed EROFS image. Written out because hosts that need the VM rarely have mkfs.erofs.
//!
//! The image is a superblock, each file's blocks in turn, and a table of extended inodes.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::base::cancel;
use crate::tree::{self, DEEPEST};

/// Raise it when a change alters the image, so that cached ones lapse.
pub const REVISION: u32 = 2;
const BLOCK: usize = 4096;
const INODE: usize = 64;
/// An inode's id is its offset in the table, in units of this.
const SLOT: usize = 32;
const DIRECTORY_ENTRY: usize = 12;
/// The first inode stays unused, since the C library skips directory entries whose id is 0.
const ROOT: usize = 1;
/// Where in an inode its count of links lies.
const LINKS: std::ops::Range<usize> = 44..48;

struct Image<'a> {
    file: &'a File,
    except: &'a [PathBuf],
    owner: u32,
    blocks: u64,
    inodes: Vec<[u8; INODE]>,
    /// For each file that has several names, by device and inode: its index, and how many of them were met.
    linked: HashMap<(u64, u64), (usize, u32)>,
}

/// A name, an index into the inode table, and a mode.
type Child = (Vec<u8>, usize, u32);

/// The image's root holds `source` under `name`. Sockets, FIFOs, devices and the paths in `except` are left out.
pub fn write(source: &Path, name: &str, except: &[PathBuf], owner: u32, file: &File) -> io::Result<()> {
    let mut image = Image {
        file,
        except,
        owner,
        blocks: 1,
        inodes: vec![[0; INODE]; ROOT + 1],
        linked: HashMap::new(),
    };
    tree::note_source(file, source);
    let metadata = fs_err::metadata(source)?;
    let tree = image
        .add(source, &metadata, ROOT, 0)?
        .ok_or_else(|| io::Error::other("it is neither a file nor a folder"))?;
    image.directory(
        ROOT,
        ROOT,
        libc::S_IFDIR | 0o755,
        &metadata,
        vec![(name.into(), tree, metadata.mode())],
    )?;
    let table = image.inodes.concat();
    let (table_block, _) = image.append(&table[..])?;
    let mut superblock = [0xe0f5_e1e2, 0, 0].map(u32::to_le_bytes).concat();
    superblock.extend([BLOCK.ilog2() as u8, 0]);
    superblock.extend(((ROOT * INODE / SLOT) as u16).to_le_bytes());
    superblock.extend([image.inodes.len() as u64, 0].map(u64::to_le_bytes).as_flattened());
    superblock.extend(
        [0, image.blocks as u32, table_block]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    file.write_all_at(&superblock, 1024)?;
    file.set_len(image.blocks * BLOCK as u64)
}

impl Image<'_> {
    /// Returns the first block and the length.
    fn append(&mut self, mut content: impl Read) -> io::Result<(u32, u64)> {
        let first = u32::try_from(self.blocks).map_err(|_| io::ErrorKind::FileTooLarge)?;
        self.file.seek(SeekFrom::Start(self.blocks * BLOCK as u64))?;
        let length = io::copy(&mut content, &mut self.file)?;
        self.blocks += length.div_ceil(BLOCK as u64);
        Ok((first, length))
    }

    fn add(&mut self, path: &Path, metadata: &Metadata, parent: usize, depth: usize) -> io::Result<Option<usize>> {
        cancel::check()?;
        let (kind, index) = (metadata.file_type(), self.inodes.len());
        let is_whiteout = kind.is_char_device() && metadata.rdev() == 0;
        if !(kind.is_dir() || kind.is_file() || kind.is_symlink() || is_whiteout)
            || self.except.iter().any(|hidden| hidden == path)
        {
            return Ok(None);
        }
        if depth > DEEPEST {
            return Err(io::Error::other(format!(
                "{} is nested more than {DEEPEST} directories deep",
                path.display()
            )));
        }
        if kind.is_file() && metadata.nlink() > 1 {
            let (first, names) = self
                .linked
                .entry((metadata.dev(), metadata.ino()))
                .or_insert((index, 0));
            *names += 1;
            if *names > 1 {
                self.inodes[*first][LINKS].copy_from_slice(&names.to_le_bytes());
                return Ok(Some(*first));
            }
        }
        self.inodes.push([0; INODE]);
        let extent = if kind.is_dir() {
            let mut children = Vec::new();
            for entry in fs_err::read_dir(path)? {
                let entry = entry?;
                let child = entry.metadata()?;
                let added = self.add(&entry.path(), &child, index, depth + 1)?;
                children.extend(added.map(|added| (entry.file_name().into_vec(), added, child.mode())));
            }
            return self
                .directory(index, parent, metadata.mode(), metadata, children)
                .map(|()| Some(index));
        } else if kind.is_file() {
            self.append(fs_err::File::open(path)?.into_file())?
        } else if kind.is_symlink() {
            self.append(&fs_err::read_link(path)?.into_os_string().into_vec()[..])?
        } else {
            (0, 0)
        };
        self.set_inode(index, metadata.mode(), metadata, extent, 1);
        Ok(Some(index))
    }

    /// Each block holds as many sorted entries as fit, and then their names.
    fn directory(
        &mut self,
        index: usize,
        parent: usize,
        mode: u32,
        times: &Metadata,
        mut children: Vec<Child>,
    ) -> io::Result<()> {
        children.extend([(".".into(), index, mode), ("..".into(), parent, mode)]);
        children.sort();
        let links = children
            .iter()
            .filter(|(_, _, mode)| mode & libc::S_IFMT == libc::S_IFDIR)
            .count();
        let (mut content, mut rest) = (Vec::new(), &children[..]);
        while !rest.is_empty() {
            let mut used = 0;
            let fits = |(name, ..): &&Child| {
                used += DIRECTORY_ENTRY + name.len();
                used <= BLOCK
            };
            let block;
            (block, rest) = rest.split_at(rest.iter().take_while(fits).count());
            content.resize(content.len().next_multiple_of(BLOCK), 0);
            let mut name_offset = block.len() * DIRECTORY_ENTRY;
            for (name, child, mode) in block {
                let kind = [libc::S_IFREG, libc::S_IFDIR, libc::S_IFCHR]
                    .iter()
                    .position(|kind| mode & libc::S_IFMT == *kind);
                content.extend(((child * INODE / SLOT) as u64).to_le_bytes());
                content.extend((name_offset as u16).to_le_bytes());
                // Types are numbered from 1 in that order; 7 is a symbolic link.
                content.extend([kind.map_or(7, |kind| kind as u8 + 1), 0]);
                name_offset += name.len();
            }
            content.extend(block.iter().flat_map(|(name, ..)| name));
        }
        let extent = self.append(&content[..])?;
        self.set_inode(index, mode, times, extent, links as u32);
        Ok(())
    }

    fn set_inode(&mut self, index: usize, mode: u32, times: &Metadata, (block, size): (u32, u64), links: u32) {
        const EXTENDED_AND_FLAT: u16 = 1;
        let mut inode = [EXTENDED_AND_FLAT, 0, (mode & !0o6000) as u16, 0]
            .map(u16::to_le_bytes)
            .concat();
        inode.extend(size.to_le_bytes());
        inode.extend(
            [block, index as u32, self.owner, self.owner]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        inode.extend(times.mtime().to_le_bytes());
        inode.extend([times.mtime_nsec() as u32, links].map(u32::to_le_bytes).as_flattened());
        self.inodes[index][..inode.len()].copy_from_slice(&inode);
    }
}
