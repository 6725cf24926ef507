//! The layer that turns one tree into another.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::{WHITEOUT, confined, header, names, open_root, os};

/// Reads `whole`, a stream from [`super::pack`], and writes what it has that `lower` has not, with whiteouts for
/// what it lacks. Contents decide, never times, so the result is the same however `whole` was stored.
pub fn subtract(whole: impl Read, lower: &Path, out: impl Write) -> io::Result<()> {
    let mut layer = Layer {
        tar: Builder::new(out),
        unwritten: HashMap::new(),
    };
    let mut present = std::collections::HashSet::new();
    // Directories that both trees have. Only below these may `lower` be consulted, or a link could lead out of it.
    let mut shared = std::collections::BTreeSet::from([PathBuf::new()]);
    for entry in tar::Archive::new(whole).entries()? {
        let mut entry = entry?;
        let path: PathBuf = confined(&entry.path()?)?.iter().collect();
        let below = lower.join(&path);
        let old = path
            .parent()
            .filter(|parent| shared.contains(*parent))
            .and_then(|_| below.symlink_metadata().ok());
        let (kind, mode) = (entry.header().entry_type(), entry.header().mode()?);
        let same_mode = old.as_ref().is_some_and(|old| old.mode() & 0o1777 == mode);
        let mut new = header(kind, mode, entry.size());
        match kind {
            EntryType::Directory => {
                let was_directory = old.is_some_and(|old| old.is_dir());
                if was_directory {
                    shared.insert(path.clone());
                }
                if was_directory && same_mode {
                    layer.unwritten.insert(path.clone(), new);
                } else {
                    layer.below_parents(&path)?.append_data(&mut new, &path, io::empty())?;
                }
            }
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default().into_owned();
                if !(old.is_some_and(|old| old.is_symlink()) && fs_err::read_link(&below)? == target) {
                    layer.below_parents(&path)?.append_link(&mut new, &path, target)?;
                }
            }
            _ if same_mode && old.is_some_and(|old| old.is_file() && old.len() == entry.size()) => {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                if content != fs_err::read(&below)? {
                    layer.below_parents(&path)?.append_data(&mut new, &path, &content[..])?;
                }
            }
            _ => layer.below_parents(&path)?.append_data(&mut new, &path, &mut entry)?,
        }
        present.insert(path);
    }
    for dir in shared {
        for name in names(open_root(&lower.join(&dir))?)? {
            if !present.contains(&dir.join(os(&name))) {
                let path = dir.join(OsString::from_vec([WHITEOUT, name.as_bytes()].concat()));
                layer
                    .below_parents(&path)?
                    .append_data(&mut header(EntryType::Regular, 0, 0), &path, io::empty())?;
            }
        }
    }
    layer.tar.finish()
}

struct Layer<W: Write> {
    tar: Builder<W>,
    /// Unchanged directories, written only if something below them is.
    unwritten: HashMap<PathBuf, Header>,
}

impl<W: Write> Layer<W> {
    fn below_parents(&mut self, path: &Path) -> io::Result<&mut Builder<W>> {
        for parent in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            if let Some(mut header) = self.unwritten.remove(parent) {
                self.tar.append_data(&mut header, parent, io::empty())?;
            }
        }
        Ok(&mut self.tar)
    }
}
