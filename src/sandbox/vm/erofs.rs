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
use crate::tree::{self, MAX_DEPTH};

/// Raise it when a change alters the image, so that cached ones lapse.
pub const REVISION: u32 = 2;
const MAGIC: u32 = 0xe0f5_e1e2;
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
    /// The files that have several names, by device and inode.
    linked: HashMap<(u64, u64), LinkedFile>,
}

struct LinkedFile {
    index: usize,
    names_met: u32,
}

/// An entry of a directory. They sort by name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Child {
    name: Vec<u8>,
    /// Its place in the inode table.
    index: usize,
    mode: u32,
}

/// Where a file's content lies in the image.
#[derive(Default)]
struct Extent {
    first_block: u32,
    length: u64,
}

/// Writes an image whose root holds `source` under `name`. It leaves out special files and the paths in `except`.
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
    let Some(index) = image.add(source, &metadata, ROOT, 0)? else {
        return Err(io::Error::other("it is neither a file nor a folder"));
    };
    let tree = Child {
        name: name.into(),
        index,
        mode: metadata.mode(),
    };
    image.write_directory(ROOT, ROOT, libc::S_IFDIR | 0o755, &metadata, vec![tree])?;
    image.finish()
}

impl Image<'_> {
    /// Writes the inode table and the superblock.
    fn finish(mut self) -> io::Result<()> {
        let table = self.inodes.concat();
        let table = self.append(&table[..])?;
        let mut superblock = Vec::new();
        superblock.extend(MAGIC.to_le_bytes());
        // There is no checksum and no optional feature.
        superblock.extend([0; 8]);
        superblock.extend([BLOCK.ilog2() as u8, 0]);
        superblock.extend((inode_id(ROOT) as u16).to_le_bytes());
        superblock.extend((self.inodes.len() as u64).to_le_bytes());
        // There is no build time.
        superblock.extend([0; 12]);
        superblock.extend((self.blocks as u32).to_le_bytes());
        superblock.extend(table.first_block.to_le_bytes());
        self.file.write_all_at(&superblock, 1024)?;
        self.file.set_len(self.blocks * BLOCK as u64)
    }

    fn append(&mut self, mut content: impl Read) -> io::Result<Extent> {
        let first_block = u32::try_from(self.blocks).map_err(|_| io::ErrorKind::FileTooLarge)?;
        self.file.seek(SeekFrom::Start(self.blocks * BLOCK as u64))?;
        let length = io::copy(&mut content, &mut self.file)?;
        self.blocks += length.div_ceil(BLOCK as u64);
        Ok(Extent { first_block, length })
    }

    /// Adds a file or a tree. Returns its place in the inode table, unless it is left out.
    fn add(&mut self, path: &Path, metadata: &Metadata, parent: usize, depth: usize) -> io::Result<Option<usize>> {
        cancel::check()?;
        let kind = metadata.file_type();
        let is_whiteout = kind.is_char_device() && metadata.rdev() == 0;
        let is_supported = kind.is_dir() || kind.is_file() || kind.is_symlink() || is_whiteout;
        if !is_supported || self.except.iter().any(|hidden| hidden == path) {
            return Ok(None);
        }
        if depth > MAX_DEPTH {
            let why = format!("{} is nested more than {MAX_DEPTH} directories deep", path.display());
            return Err(io::Error::other(why));
        }
        let index = self.inodes.len();
        if kind.is_file() && metadata.nlink() > 1 {
            let unmet = LinkedFile { index, names_met: 0 };
            let linked = self.linked.entry((metadata.dev(), metadata.ino())).or_insert(unmet);
            linked.names_met += 1;
            if linked.names_met > 1 {
                self.inodes[linked.index][LINKS].copy_from_slice(&linked.names_met.to_le_bytes());
                return Ok(Some(linked.index));
            }
        }
        self.inodes.push([0; INODE]);
        if kind.is_dir() {
            let children = self.add_children(path, index, depth)?;
            self.write_directory(index, parent, metadata.mode(), metadata, children)?;
            return Ok(Some(index));
        }
        let extent = if kind.is_file() {
            self.append(fs_err::File::open(path)?.into_file())?
        } else if kind.is_symlink() {
            self.append(&fs_err::read_link(path)?.into_os_string().into_vec()[..])?
        } else {
            Extent::default()
        };
        self.set_inode(index, metadata.mode(), metadata, extent, 1);
        Ok(Some(index))
    }

    fn add_children(&mut self, directory: &Path, parent: usize, depth: usize) -> io::Result<Vec<Child>> {
        let mut children = Vec::new();
        for entry in fs_err::read_dir(directory)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            if let Some(index) = self.add(&entry.path(), &metadata, parent, depth + 1)? {
                children.push(Child {
                    name: entry.file_name().into_vec(),
                    index,
                    mode: metadata.mode(),
                });
            }
        }
        Ok(children)
    }

    fn write_directory(
        &mut self,
        index: usize,
        parent: usize,
        mode: u32,
        times: &Metadata,
        mut children: Vec<Child>,
    ) -> io::Result<()> {
        for (name, index) in [(".", index), ("..", parent)] {
            let name = name.into();
            children.push(Child { name, index, mode });
        }
        children.sort();
        let is_directory = |child: &&Child| child.mode & libc::S_IFMT == libc::S_IFDIR;
        let links = children.iter().filter(is_directory).count();
        let extent = self.append(&encode_directory(&children)[..])?;
        self.set_inode(index, mode, times, extent, links as u32);
        Ok(())
    }

    fn set_inode(&mut self, index: usize, mode: u32, times: &Metadata, extent: Extent, links: u32) {
        const EXTENDED_AND_FLAT: u16 = 1;
        let mode_without_set_id = (mode & !0o6000) as u16;
        let mut inode = Vec::with_capacity(INODE);
        for field in [EXTENDED_AND_FLAT, 0, mode_without_set_id, 0] {
            inode.extend(field.to_le_bytes());
        }
        inode.extend(extent.length.to_le_bytes());
        for field in [extent.first_block, index as u32, self.owner, self.owner] {
            inode.extend(field.to_le_bytes());
        }
        inode.extend(times.mtime().to_le_bytes());
        inode.extend((times.mtime_nsec() as u32).to_le_bytes());
        inode.extend(links.to_le_bytes());
        self.inodes[index][..inode.len()].copy_from_slice(&inode);
    }
}

fn inode_id(index: usize) -> u64 {
    (index * INODE / SLOT) as u64
}

/// Lays out sorted entries in blocks. Each block holds as many entries as fit, and then their names.
fn encode_directory(mut children: &[Child]) -> Vec<u8> {
    let mut content = Vec::new();
    while !children.is_empty() {
        let mut used = 0;
        let fits = |child: &&Child| {
            used += DIRECTORY_ENTRY + child.name.len();
            used <= BLOCK
        };
        let (block, rest) = children.split_at(children.iter().take_while(fits).count());
        children = rest;
        content.resize(content.len().next_multiple_of(BLOCK), 0);
        let mut name_offset = block.len() * DIRECTORY_ENTRY;
        for child in block {
            content.extend(inode_id(child.index).to_le_bytes());
            content.extend((name_offset as u16).to_le_bytes());
            content.extend([file_type(child.mode), 0]);
            name_offset += child.name.len();
        }
        content.extend(block.iter().flat_map(|child| &child.name));
    }
    content
}

fn file_type(mode: u32) -> u8 {
    match mode & libc::S_IFMT {
        libc::S_IFREG => 1,
        libc::S_IFDIR => 2,
        libc::S_IFCHR => 3,
        // Only symbolic links remain.
        _ => 7,
    }
}
