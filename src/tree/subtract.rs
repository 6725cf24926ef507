//! Computing the layer that turns one tree into another.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::directory::{confined, names, open_root, os_str};
use super::entry::{header, whiteout_of};

/// Reads `whole`, a stream from [`super::pack`], and writes what it has that `lower` has not, with whiteouts for
/// what it lacks. Contents decide, never times, so the result is the same however `whole` was stored.
pub fn subtract(whole: impl Read, lower: &Path, out: impl Write) -> io::Result<()> {
    let mut difference = Difference {
        lower,
        tar: Builder::new(out),
        seen: HashSet::new(),
        common_directories: BTreeSet::from([PathBuf::new()]),
        deferred: HashMap::new(),
    };
    for entry in tar::Archive::new(whole).entries()? {
        difference.add_if_changed(&mut entry?)?;
    }
    difference.add_whiteouts()?;
    difference.tar.finish()
}

struct Difference<'a, W: Write> {
    lower: &'a Path,
    tar: Builder<W>,
    /// The paths of the whole tree.
    seen: HashSet<PathBuf>,
    /// Directories that both trees have. Only below these may `lower` be consulted, or a link could lead out of it.
    common_directories: BTreeSet<PathBuf>,
    /// Unchanged directories, which are written only if something below them is.
    deferred: HashMap<PathBuf, Header>,
}

impl<W: Write> Difference<'_, W> {
    fn add_if_changed(&mut self, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        let path: PathBuf = confined(&entry.path()?)?.iter().collect();
        self.seen.insert(path.clone());
        let kind = entry.header().entry_type();
        let mode = entry.header().mode()?;
        let mut header = header(kind, mode, entry.size());
        let old = self.lower_metadata(&path);
        let has_same_mode = old.as_ref().is_some_and(|old| old.mode() & 0o1777 == mode);
        match kind {
            EntryType::Directory => {
                if old.is_some_and(|old| old.is_dir()) {
                    self.common_directories.insert(path.clone());
                    if has_same_mode {
                        self.deferred.insert(path, header);
                        return Ok(());
                    }
                }
                self.append(&mut header, &path, io::empty())
            }
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default().into_owned();
                if old.is_some_and(|old| old.is_symlink()) && fs_err::read_link(self.lower.join(&path))? == target {
                    return Ok(());
                }
                self.append_deferred_parents(&path)?;
                self.tar.append_link(&mut header, &path, target)
            }
            _ if has_same_mode && old.is_some_and(|old| old.is_file() && old.len() == entry.size()) => {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                if content == fs_err::read(self.lower.join(&path))? {
                    return Ok(());
                }
                self.append(&mut header, &path, &content[..])
            }
            _ => self.append(&mut header, &path, entry),
        }
    }

    fn lower_metadata(&self, path: &Path) -> Option<Metadata> {
        if !self.common_directories.contains(path.parent()?) {
            return None;
        }
        self.lower.join(path).symlink_metadata().ok()
    }

    fn add_whiteouts(&mut self) -> io::Result<()> {
        for dir in std::mem::take(&mut self.common_directories) {
            for name in names(open_root(&self.lower.join(&dir))?)? {
                let path = dir.join(os_str(&name));
                if !self.seen.contains(&path) {
                    self.append(&mut header(EntryType::Regular, 0, 0), &whiteout_of(&path), io::empty())?;
                }
            }
        }
        Ok(())
    }

    fn append(&mut self, header: &mut Header, path: &Path, content: impl Read) -> io::Result<()> {
        self.append_deferred_parents(path)?;
        self.tar.append_data(header, path, content)
    }

    fn append_deferred_parents(&mut self, path: &Path) -> io::Result<()> {
        let parents: Vec<&Path> = path.ancestors().skip(1).collect();
        for parent in parents.into_iter().rev() {
            if let Some(mut header) = self.deferred.remove(parent) {
                self.tar.append_data(&mut header, parent, io::empty())?;
            }
        }
        Ok(())
    }
}
