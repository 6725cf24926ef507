//! An empty ext4 file system in a sparse file, without a journal or spare superblocks. A host need not have mke2fs.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const BLOCK: u32 = 4096;
/// Of blocks, and of inodes too, so that files cannot run out before space does.
const PER_GROUP: u32 = 8 * BLOCK;
const INODE: u32 = 256;
const TABLE_BLOCKS: u32 = PER_GROUP * INODE / BLOCK;
const DESCRIPTOR: u32 = 32;
const RESERVED_INODES: u32 = 10;
const ROOT_INODE: u32 = 2;
/// Two terabytes.
const MOST_GROUPS: u64 = 16384;

/// Extended attributes, hashed directories, and no superblock but the first.
const COMPATIBLE: u32 = 0x8 | 0x20 | 0x200;
/// File types in directories, and extents.
const INCOMPATIBLE: u32 = 0x2 | 0x40;
/// Sparse superblocks, large files, and any number of subdirectories.
const READ_ONLY_COMPATIBLE: u32 = 0x1 | 0x2 | 0x20;

/// Makes a file system with at least `room` bytes free, up to the largest size.
pub fn format(path: &Path, room: u64) -> io::Result<()> {
    let groups = (room / u64::from((PER_GROUP - TABLE_BLOCKS - 2) * BLOCK) + 1).min(MOST_GROUPS) as u32;
    let file = fs_err::File::create(path)?.into_file();
    let offset = |block: u32| u64::from(block) * u64::from(BLOCK);
    file.set_len(offset(groups * PER_GROUP))?;
    // A group is two bitmaps, its inode table, and data. Before the first come the superblock and the descriptors.
    let first_bitmap = 1 + (groups * DESCRIPTOR).div_ceil(BLOCK);
    let root_block = first_bitmap + 2 + TABLE_BLOCKS;
    let (mut descriptors, mut free_blocks) = (Vec::new(), 0);
    for group in 0..groups {
        let (bitmap, used_blocks, used_inodes) = match group {
            0 => (first_bitmap, root_block + 1, RESERVED_INODES),
            _ => (group * PER_GROUP, 2 + TABLE_BLOCKS, 0),
        };
        file.write_all_at(&leading_ones(used_blocks), offset(bitmap))?;
        file.write_all_at(&leading_ones(used_inodes), offset(bitmap + 1))?;
        let free = (PER_GROUP - used_blocks) | (PER_GROUP - used_inodes) << 16;
        descriptors.extend(
            [bitmap, bitmap + 1, bitmap + 2, free, u32::from(group == 0), 0, 0, 0]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        free_blocks += PER_GROUP - used_blocks;
    }
    file.write_all_at(&descriptors, offset(1))?;

    let put = |base: u64, words: &[(u64, u32)]| {
        words
            .iter()
            .try_for_each(|(at, word)| file.write_all_at(&word.to_le_bytes(), base + at))
    };
    let total = groups * PER_GROUP;
    let (log_size, magic_and_clean, half_md4, signed_hash) = (BLOCK.ilog2() - 10, 0xef53 | 1 << 16, 1, 1);
    put(
        1024,
        &[
            (0, total),
            (4, total),
            (12, free_blocks),
            (16, total - RESERVED_INODES),
            (24, log_size),
            (28, log_size),
        ],
    )?;
    put(
        1024,
        &[
            (32, PER_GROUP),
            (36, PER_GROUP),
            (40, PER_GROUP),
            (56, magic_and_clean),
            (76, 1),
            (84, RESERVED_INODES + 1),
        ],
    )?;
    put(
        1024,
        &[
            (88, INODE),
            (92, COMPATIBLE),
            (96, INCOMPATIBLE),
            (100, READ_ONLY_COMPATIBLE),
            (252, half_md4),
            (352, signed_hash),
        ],
    )?;
    // The root directory: its mode, size, two links, sectors and one block, which holds `.` and `..`.
    let root = offset(first_bitmap + 2) + u64::from((ROOT_INODE - 1) * INODE);
    put(
        root,
        &[
            (0, libc::S_IFDIR | 0o755),
            (4, BLOCK),
            (24, 2 << 16),
            (28, BLOCK / 512),
            (40, root_block),
        ],
    )?;
    let entry = |length: u32, name_length: u32| length | name_length << 16 | 2 << 24;
    let [dot, dots] = [*b".\0\0\0", *b"..\0\0"].map(u32::from_le_bytes);
    put(
        offset(root_block),
        &[
            (0, ROOT_INODE),
            (4, entry(12, 1)),
            (8, dot),
            (12, ROOT_INODE),
            (16, entry(BLOCK - 12, 2)),
            (20, dots),
        ],
    )
}

fn leading_ones(count: u32) -> Vec<u8> {
    (0..count.div_ceil(8))
        .map(|byte| ((1u16 << (count - 8 * byte).min(8)) - 1) as u8)
        .collect()
}
