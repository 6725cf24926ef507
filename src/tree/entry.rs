//! How the entries of our tar streams are written.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

/// The time that every file of a layer carries: 2020-01-01, older than anything a build writes.
pub const FIXED_MTIME: u64 = 1_577_836_800;

/// In a layer's archive, an empty file with this prefix deletes its namesake from the layers below.
pub(super) const WHITEOUT: &[u8] = b".wh.";

/// Returns a header that says nothing of who packed it, or when. Set-id bits are dropped.
pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o1777);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(FIXED_MTIME);
    header
}

/// Returns the path of the entry that deletes `path` from the layers below.
pub fn whiteout_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(OsString::from_vec([WHITEOUT, name.as_bytes()].concat()))
}

/// Returns whether an entry at `path` would be taken for a whiteout.
pub fn is_whiteout_name(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_bytes().starts_with(WHITEOUT))
}

/// Adds a symbolic link. Its target is kept as it is spelt, where it fits, since git sees a change in one that was tidied.
pub fn append_symlink(tar: &mut Builder<impl Write>, mut header: Header, path: &Path, target: &Path) -> io::Result<()> {
    match header.set_link_name_literal(target.as_os_str().as_bytes()) {
        Ok(()) => tar.append_data(&mut header, path, io::empty()),
        Err(_) => tar.append_link(&mut header, path, target),
    }
}
