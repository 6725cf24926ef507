//! How large a tree may be, and the errors for one that is refused.

use std::io;
use std::path::Path;

/// Directories nested deeper than this are refused.
pub const MAX_DEPTH: usize = 256;
/// The most entries that one archive may hold.
pub const MAX_ENTRIES: u64 = 2_000_000;
/// The most bytes that the files of one archive may hold.
pub const MAX_BYTES: u64 = 64 << 30;

pub(super) fn check_depth(path: &Path, depth: usize) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(refusal(
            path,
            &format!("is nested more than {MAX_DEPTH} directories deep"),
        ));
    }
    Ok(())
}

/// Fails if `path`, which is entry number `count` of an archive, is one too many.
pub(super) fn check_entry_count(path: &Path, count: u64) -> io::Result<()> {
    if count > MAX_ENTRIES {
        return Err(refusal(path, "is past the limit of 2,000,000 entries in an archive"));
    }
    Ok(())
}

/// Returns the error for a path that is not accepted. `why` continues a sentence that begins with the path.
pub(super) fn refusal(path: &Path, why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} {why}", path.display()))
}
