//! An empty ext4 file system in a sparse file, without a journal or spare superblocks. A host need not have mke2fs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bitflags::bitflags;

const BLOCK: u32 = 4096;
/// The number of blocks in a group. It has as many inodes, so that files cannot run out before space does.
const PER_GROUP: u32 = 8 * BLOCK;
const INODE: u32 = 256;
const TABLE_BLOCKS: u32 = PER_GROUP * INODE / BLOCK;
const DESCRIPTOR: u32 = 32;
const RESERVED_INODES: u32 = 10;
const ROOT_INODE: u32 = 2;
/// This many groups make two terabytes.
const MAX_GROUPS: u64 = 16384;

bitflags! {
    struct CompatibleFeatures: u32 {
        const EXTENDED_ATTRIBUTES = 0x8;
        const HASHED_DIRECTORIES = 0x20;
        const NO_SPARE_SUPERBLOCKS = 0x200;
    }

    struct IncompatibleFeatures: u32 {
        const FILE_TYPES_IN_DIRECTORIES = 0x2;
        const EXTENTS = 0x40;
    }

    struct ReadOnlyCompatibleFeatures: u32 {
        const SPARSE_SUPERBLOCKS = 0x1;
        const LARGE_FILES = 0x2;
        const UNLIMITED_SUBDIRECTORIES = 0x20;
    }
}

/// A group is two bitmaps, its inode table, and data. Before the first come the superblock and the descriptors.
struct Disk {
    file: File,
    groups: u32,
}

/// Makes a file system with at least `room` bytes free, up to the largest size.
pub fn format(path: &Path, room: u64) -> io::Result<()> {
    let room_per_group = u64::from((PER_GROUP - TABLE_BLOCKS - 2) * BLOCK);
    let disk = Disk {
        file: fs_err::File::create(path)?.into_file(),
        groups: (room / room_per_group + 1).min(MAX_GROUPS) as u32,
    };
    disk.file.set_len(offset(disk.groups * PER_GROUP))?;
    let free_blocks = disk.write_groups()?;
    disk.write_superblock(free_blocks)?;
    disk.write_root_directory()
}

impl Disk {
    fn first_bitmap(&self) -> u32 {
        1 + (self.groups * DESCRIPTOR).div_ceil(BLOCK)
    }

    fn root_block(&self) -> u32 {
        self.first_bitmap() + 2 + TABLE_BLOCKS
    }

    /// Writes each group's bitmaps and descriptor. Returns the number of free blocks.
    fn write_groups(&self) -> io::Result<u32> {
        let mut descriptors = Vec::new();
        let mut free_blocks = 0;
        for group in 0..self.groups {
            let is_first = group == 0;
            let bitmap = if is_first {
                self.first_bitmap()
            } else {
                group * PER_GROUP
            };
            let used_blocks = if is_first {
                self.root_block() + 1
            } else {
                2 + TABLE_BLOCKS
            };
            let used_inodes = if is_first { RESERVED_INODES } else { 0 };
            self.file.write_all_at(&leading_ones(used_blocks), offset(bitmap))?;
            self.file.write_all_at(&leading_ones(used_inodes), offset(bitmap + 1))?;
            let free_counts = (PER_GROUP - used_blocks) | (PER_GROUP - used_inodes) << 16;
            let directories = u32::from(is_first);
            let descriptor = [bitmap, bitmap + 1, bitmap + 2, free_counts, directories, 0, 0, 0];
            descriptors.extend(descriptor.into_iter().flat_map(u32::to_le_bytes));
            free_blocks += PER_GROUP - used_blocks;
        }
        self.file.write_all_at(&descriptors, offset(1))?;
        Ok(free_blocks)
    }

    fn write_superblock(&self, free_blocks: u32) -> io::Result<()> {
        let total = self.groups * PER_GROUP;
        let log_block_size = BLOCK.ilog2() - 10;
        let fields = [
            (0, total),                    // s_inodes_count
            (4, total),                    // s_blocks_count
            (12, free_blocks),             // s_free_blocks_count
            (16, total - RESERVED_INODES), // s_free_inodes_count
            (24, log_block_size),          // s_log_block_size
            (28, log_block_size),          // s_log_cluster_size
            (32, PER_GROUP),               // s_blocks_per_group
            (36, PER_GROUP),               // s_clusters_per_group
            (40, PER_GROUP),               // s_inodes_per_group
            (56, 0xef53 | 1 << 16),        // s_magic, and s_state: clean
            (76, 1),                       // s_rev_level
            (84, RESERVED_INODES + 1),     // s_first_ino
            (88, INODE),                   // s_inode_size
            (92, CompatibleFeatures::all().bits()),
            (96, IncompatibleFeatures::all().bits()),
            (100, ReadOnlyCompatibleFeatures::all().bits()),
            (252, 1), // s_def_hash_version: half MD4
            (352, 1), // s_flags: signed hashes
        ];
        self.write_fields(1024, &fields)
    }

    fn write_root_directory(&self) -> io::Result<()> {
        let inode = [
            (0, libc::S_IFDIR | 0o755), // i_mode
            (4, BLOCK),                 // i_size
            (24, 2 << 16),              // i_links_count, in the upper half
            (28, BLOCK / 512),          // i_blocks
            (40, self.root_block()),    // i_block
        ];
        let inode_table = offset(self.first_bitmap() + 2);
        self.write_fields(inode_table + u64::from((ROOT_INODE - 1) * INODE), &inode)?;
        // An entry is an inode, then its length, its name's length and its type, then its name.
        let directory = |length: u32, name_length: u32| length | name_length << 16 | 2 << 24;
        let entries = [
            (0, ROOT_INODE),
            (4, directory(12, 1)),
            (8, u32::from_le_bytes(*b".\0\0\0")),
            (12, ROOT_INODE),
            (16, directory(BLOCK - 12, 2)),
            (20, u32::from_le_bytes(*b"..\0\0")),
        ];
        self.write_fields(offset(self.root_block()), &entries)
    }

    /// Writes 32-bit values, each at its offset from `base`.
    fn write_fields(&self, base: u64, fields: &[(u64, u32)]) -> io::Result<()> {
        for (offset, value) in fields {
            self.file.write_all_at(&value.to_le_bytes(), base + offset)?;
        }
        Ok(())
    }
}

fn offset(block: u32) -> u64 {
    u64::from(block) * u64::from(BLOCK)
}

/// Returns a bitmap whose first `count` bits are set.
fn leading_ones(count: u32) -> Vec<u8> {
    (0..count.div_ceil(8))
        .map(|byte| ((1u16 << (count - 8 * byte).min(8)) - 1) as u8)
        .collect()
}
