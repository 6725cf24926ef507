//! Writing what a sandbox has changed as a layer: a tar stream in which whiteouts stand for what was removed.
//!
//! As in [`super::diff`], the root is hostile and may change during the walk.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::Stat;
use rustix::time::{ClockId, clock_gettime};

use super::diff::{self, Entry, Original, Trees};
use super::layer_writer::LayerWriter;
use crate::sandbox::{LayerContent, LayerQuery};
use crate::tree::{self, Inventory};

const SECOND: i128 = 1_000_000_000;

/// How one folder differed from the layers at some moment. Marks share the folders in which nothing has changed.
pub type Mark = Rc<BTreeMap<CString, Marked>>;

#[derive(PartialEq, Eq)]
pub enum Marked {
    Removed,
    File(Option<Stamp>),
    Folder(Option<Stamp>, Mark),
}

/// Any later change gives a file another stamp. A file for which that is not certain has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    ctime: i128,
    size: i64,
}

pub struct LayerJob<'a> {
    trees: &'a Trees,
    query: LayerQuery,
    /// When the job began, by the clock that files take their times from.
    began: i128,
    /// The files that are mapped as shared memory. Those can change and keep their times.
    mapped_files: HashSet<PathBuf>,
}

impl<'a> LayerJob<'a> {
    pub fn begin(trees: &'a Trees, query: LayerQuery, list_mapped_files: impl FnOnce() -> HashSet<PathBuf>) -> Self {
        // In this order, a file that is mapped later than it is listed gets a time later than the beginning.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self {
            trees,
            query,
            began: i128::from(now.tv_sec) * SECOND + i128::from(now.tv_nsec),
            mapped_files: list_mapped_files(),
        }
    }

    /// Writes the layer to `out`. It calls `tick` often, so that the caller can go on enforcing limits.
    pub fn write(
        self,
        marks: &mut Vec<Mark>,
        out: impl Write,
        tick: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let trees = self.trees;
        let mut top = std::slice::from_ref(&trees.root);
        let mut base = &trees.layers[..];
        let mut before = None;
        let mut is_copy = !trees.is_overlay;
        let mut most_bytes = trees.most_bytes;
        match self.query.content {
            LayerContent::Changes => {}
            LayerContent::ChangesSince { marks: count } => {
                if count > marks.len() {
                    return Err(io::Error::other("there are not that many marks"));
                }
                marks.truncate(count);
                before = marks.last().cloned();
            }
            LayerContent::TopLayers { count } => {
                let split = trees.layers.split_at_checked(count);
                (top, base) = split.ok_or_else(|| io::Error::other("there are not that many layers"))?;
                is_copy = false;
                most_bytes = u64::MAX;
            }
        }
        let inventory = trees.inventory.as_deref().filter(|_| is_copy);
        let mut walk = Walk {
            left_out: &trees.left_out,
            inventory: inventory.map(Inventory::from_bytes).transpose()?,
            began: self.began,
            mapped_files: self.mapped_files,
            writer: LayerWriter::new(out, self.query.times, most_bytes, tick),
        };
        walk.writer.is_readable = matches!(self.query.content, LayerContent::Changes);
        let mark = walk.folder(&Folder {
            path: Path::new("/"),
            top,
            base,
            before: before.as_ref(),
            is_complete: is_copy,
            is_new: false,
        })?;
        walk.writer.finish()?;
        if let LayerContent::ChangesSince { .. } = self.query.content {
            marks.push(mark);
        }
        Ok(())
    }
}

struct Folder<'a> {
    path: &'a Path,
    /// The folder in the trees that the layer is made of, topmost first.
    top: &'a [OwnedFd],
    /// The folder in the layers beneath those.
    base: &'a [OwnedFd],
    before: Option<&'a Mark>,
    /// A name that `top` lacks was removed. Otherwise the base's file shows there.
    is_complete: bool,
    /// An earlier layer hides the base's folder already. Overlayfs would list a whiteout in here as a broken file.
    is_new: bool,
}

/// What the top trees have under one name.
enum Found<'a> {
    Nothing,
    Whiteout,
    File(Entry<'a>),
    Folder {
        stat: Stat,
        folders: Vec<OwnedFd>,
        hides_base: bool,
    },
}

struct Walk<'a, W: Write> {
    left_out: &'a HashSet<PathBuf>,
    /// If the root is a copy, this tells what has been touched in it.
    inventory: Option<Inventory>,
    began: i128,
    mapped_files: HashSet<PathBuf>,
    writer: LayerWriter<'a, W>,
}

impl<W: Write> Walk<'_, W> {
    fn folder(&mut self, folder: &Folder) -> io::Result<Mark> {
        tree::confined(folder.path)?;
        let mut names = BTreeSet::new();
        let base = if folder.is_complete { folder.base } else { &[] };
        for listed in folder.top.iter().chain(base).map(tree::names) {
            match listed {
                // It was removed since we opened it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                listed => names.extend(listed?),
            }
        }
        names.extend(folder.before.into_iter().flat_map(|before| before.keys().cloned()));

        let mut mark = BTreeMap::new();
        for name in names {
            self.writer.tick()?;
            if let Some(marked) = self.entry(folder, &name)? {
                mark.insert(name, marked);
            }
        }
        Ok(match folder.before {
            Some(before) if **before == mark => before.clone(),
            _ => Rc::new(mark),
        })
    }

    fn entry(&mut self, parent: &Folder, name: &CStr) -> io::Result<Option<Marked>> {
        let path = diff::join(parent.path, name);
        if self.left_out.contains(&path) {
            return Ok(None);
        }
        let before = parent.before.and_then(|before| before.get(name));
        match find(parent.top, name)? {
            Found::File(entry) => self.file(&path, entry, before),
            Found::Folder {
                stat,
                folders,
                hides_base,
            } => {
                let base = match diff::look_up(parent.base, name)? {
                    Original::Folder(base) => base,
                    _ => Vec::new(),
                };
                let folder = Folder {
                    path: &path,
                    top: &folders,
                    base: &base,
                    before: match before {
                        Some(Marked::Folder(_, mark)) => Some(mark),
                        _ => None,
                    },
                    is_complete: parent.is_complete || hides_base,
                    is_new: parent.is_new || matches!(before, Some(Marked::Removed | Marked::File(_))),
                };
                self.subfolder(&folder, &stat, before)
            }
            found => {
                let hides_base = parent.is_complete || matches!(found, Found::Whiteout);
                let is_removed = hides_base && !matches!(diff::look_up(parent.base, name)?, Original::Absent);
                let was_shown = match before {
                    Some(before) => *before != Marked::Removed,
                    None => is_removed && !parent.is_new,
                };
                if was_shown {
                    self.writer.whiteout(&path)?;
                }
                Ok(is_removed.then_some(Marked::Removed))
            }
        }
    }

    fn file(&mut self, path: &Path, entry: Entry, before: Option<&Marked>) -> io::Result<Option<Marked>> {
        if self.is_untouched(path, &entry.stat) {
            return Ok(None);
        }
        let stamp = self.stamp(path, &entry.stat);
        let is_as_before = stamp.is_some() && before == Some(&Marked::File(stamp));
        if !is_as_before {
            self.writer.file(path, entry)?;
        }
        Ok(Some(Marked::File(stamp)))
    }

    fn subfolder(&mut self, folder: &Folder, stat: &Stat, before: Option<&Marked>) -> io::Result<Option<Marked>> {
        let stamp = self.stamp(folder.path, stat);
        let is_as_before = stamp.is_some() && matches!(before, Some(Marked::Folder(old, _)) if *old == stamp);
        self.writer.enter(folder.path, stat);
        let mark = self.folder(folder)?;
        let leads_to_a_mount = || self.left_out.iter().any(|path| path.starts_with(folder.path));
        // Init has made this folder, or copied it up, only to mount something beneath it.
        let is_ours = mark.is_empty() && before.is_none() && leads_to_a_mount();
        let has_changed = !is_as_before && !is_ours && !self.is_untouched(folder.path, stat);
        self.writer.leave(has_changed)?;
        Ok((!is_ours).then_some(Marked::Folder(stamp, mark)))
    }

    fn is_untouched(&self, path: &Path, stat: &Stat) -> bool {
        let inventory = self.inventory.as_ref();
        inventory.is_some_and(|inventory| inventory.is_untouched(path, stat))
    }

    fn stamp(&self, path: &Path, stat: &Stat) -> Option<Stamp> {
        let ctime = diff::ctime(stat);
        // A file that changed in the clock's present tick could change again in it. Some file systems count in seconds.
        let tick = if stat.st_ctime_nsec == 0 { 2 * SECOND } else { 0 };
        if ctime + tick >= self.began || self.mapped_files.contains(path) {
            return None;
        }
        Some(Stamp {
            inode: stat.st_ino,
            ctime,
            size: stat.st_size,
        })
    }
}

/// Finds `name` in stacked folders, topmost first, as overlayfs would.
fn find<'a>(stack: &'a [OwnedFd], name: &'a CStr) -> io::Result<Found<'a>> {
    let mut topmost = None;
    let mut folders = Vec::new();
    let mut hides_base = false;
    for folder in stack {
        let Some(stat) = diff::stat_at(folder, name)? else {
            continue;
        };
        if diff::is_folder(&stat) {
            let Some(child) = diff::unless_swapped(tree::open_child(folder, name))? else {
                return Ok(Found::Whiteout);
            };
            topmost.get_or_insert(stat);
            hides_base = diff::is_opaque(&child);
            folders.push(child);
        } else if topmost.is_some() {
            hides_base = true;
        } else if diff::is_file_or_link(&stat) {
            return Ok(Found::File(Entry { folder, name, stat }));
        } else {
            // A layer holds no socket or FIFO, but what one of those has replaced is gone.
            return Ok(Found::Whiteout);
        }
        if hides_base {
            break;
        }
    }
    Ok(match topmost {
        Some(stat) => Found::Folder {
            stat,
            folders,
            hides_base,
        },
        None => Found::Nothing,
    })
}
