//! The folders and small files that a user gives, with errors that name them.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::rows::LARGEST_ROW;
use crate::base::error::bad_input;
use crate::base::text::one_line;

/// In the order of their names, without hidden ones.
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

/// Also of `.` and `..`.
pub fn folder_name(folder: &Path) -> Result<String> {
    Ok(if folder.file_name().is_some() {
        name(folder)
    } else {
        name(&fs_err::canonicalize(folder)?)
    })
}

/// For a message.
pub fn names(paths: &[impl AsRef<Path>]) -> String {
    one_line(
        &paths
            .iter()
            .map(|path| path.as_ref().to_string_lossy())
            .collect::<Vec<_>>()
            .join(", "),
        600,
    )
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// Without its BOM. Line ends stay as they are, since they matter in a patch.
pub fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_ROW as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| bad_input!("{name}: {error}"))?;
    if bytes.len() > LARGEST_ROW {
        return Err(bad_input!("{name}: is over 256M, the limit; is it the right file?"));
    }
    if bytes.starts_with(b"\xef\xbb\xbf") {
        bytes.drain(..3);
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = memchr::memchr_iter(b'\n', &error.as_bytes()[..error.utf8_error().valid_up_to()]).count() + 1;
        bad_input!(
            "{name}:{line}: is not UTF-8; save it as UTF-8. A patch can carry other bytes as a binary one: \
             mark the file `-diff` in .git/info/attributes, and use `git diff --binary`"
        )
    })
}
