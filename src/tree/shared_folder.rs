//! Folders that other nodes change too.

use std::io;
use std::path::Path;

/// Makes an NFS client forget which names it has found in `folder`, or looked for in vain, if the folder has changed.
///
/// It would trust those for up to a minute, but it asks the server whenever the folder itself is opened.
pub fn refresh(folder: &Path) {
    let _ = std::fs::File::open(folder);
}

/// Renames a folder unless `to` exists, as when another process was quicker. Returns whether it did.
pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<bool> {
    let Err(error) = fs_err::rename(from, to) else {
        return Ok(true);
    };
    refresh(to.parent().unwrap_or(to));
    match to.symlink_metadata() {
        Ok(_) => Ok(false),
        Err(_) => Err(error),
    }
}
