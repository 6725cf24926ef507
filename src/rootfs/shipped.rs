//! The definitions and locks of the folder `rootfs/`, which `build.rs` puts into the binary.

use crate::debian::{EmbeddedFile, LockFile};

pub const DEFAULT: &str = "bookworm-gcc12";
const FILES: &[EmbeddedFile] = include!(concat!(env!("OUT_DIR"), "/rootfs.rs"));

pub fn shipped_names() -> impl Iterator<Item = &'static str> {
    FILES.iter().filter_map(|(file, _)| file.strip_suffix(".toml"))
}

/// Returns the text of the shipped definition `name`.
pub fn definition(name: &str) -> Option<&'static str> {
    let (_, text) = FILES
        .iter()
        .find(|(file, _)| file.strip_suffix(".toml") == Some(name))?;
    Some(text)
}

pub fn lock_file(name: &str) -> LockFile {
    LockFile::shipped(FILES, name)
}
