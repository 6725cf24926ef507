//! The folders and small files that a user gives, with errors that name them.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use encoding_rs::{Encoding, UTF_8};

use crate::base::error::bad_input;
use crate::base::text::{decoder, one_line};

/// The limit on the bytes of a row, and of a file that stands for one of its columns.
pub const MAX_ROW_SIZE: usize = 256 << 20;

/// Returns the entries of `folder` in the order of their names, without hidden ones.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| bad_input!("{}: {error}", folder.display()))?;
    paths.retain(|path| !name(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns the name of `folder`, even if it is written `.` or `..`.
pub fn folder_name(folder: &Path) -> Result<String> {
    if folder.file_name().is_some() {
        return Ok(name(folder));
    }
    Ok(name(&fs_err::canonicalize(folder)?))
}

/// Joins `paths` for a message.
pub fn names(paths: &[impl AsRef<Path>]) -> String {
    let names: Vec<_> = paths.iter().map(|path| path.as_ref().to_string_lossy()).collect();
    one_line(&names.join(", "), 600)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// Reads a patch or a script. Line ends and bytes that are not UTF-8 stay as they are, since they matter there.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_ROW_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| bad_input!("{name}: {error}"))?;
    if bytes.len() > MAX_ROW_SIZE {
        return Err(bad_input!("{name}: is over 256M, the limit; is it the right file?"));
    }
    // PowerShell's `>` writes UTF-16, after it has lost the patch's line ends and any bytes that it could not decode.
    if Encoding::for_bom(&bytes).is_some_and(|(encoding, _)| encoding != UTF_8) {
        return Err(bad_input!(
            "{name}: is UTF-16; save it as UTF-8, or write a patch with `git diff --output=FILE`"
        ));
    }
    let mut decoded = Vec::with_capacity(bytes.len());
    decoder(&bytes[..]).read_to_end(&mut decoded)?;
    Ok(decoded)
}

/// Restores the LF line ends of a file in which every line ends in CRLF.
///
/// CRLF on some lines of a patch belongs to the patched files. On every line, headers too, an editor or git put it there.
pub fn with_own_line_ends(bytes: Vec<u8>) -> Vec<u8> {
    let mut restored = Vec::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        match line {
            [text @ .., b'\r', b'\n'] => restored.extend(text.iter().chain(b"\n")),
            [.., b'\n'] => return bytes,
            unfinished => restored.extend(unfinished),
        }
    }
    restored
}
