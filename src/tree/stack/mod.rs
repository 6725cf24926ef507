//! The tree that an image's layers make, in memory, and each step of it as a layer that any backend can stack.
//!
//! An image's layer is a script to be played onto a directory: it may write through links, omit parents, empty a
//! folder, or link to a file below. What comes out has only real paths, all their parents, and plain whiteouts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use tar::{Builder, EntryType};

use super::expansion::{Allowance, each_entry};
use super::{DEEPEST, FIXED_MTIME, MOST_ENTRIES, WHITEOUT, confined, header, refusal};

/// Empties its directory of what the layers below have there.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Begins the names of aufs's own files, which old images carry.
const AUFS: &[u8] = b".wh..wh.";
const MOST_LINKS: usize = 40;
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 3800;

#[derive(Clone, PartialEq)]
enum Node {
    Directory {
        mode: u32,
        mtime: u64,
    },
    /// An index into [`Stack::files`], which hard links share.
    File(usize),
    Symlink {
        target: PathBuf,
        mtime: u64,
    },
}

struct Inode {
    mode: u32,
    mtime: u64,
    size: u64,
    content: Content,
}

enum Content {
    /// At this offset of the spool.
    Spooled(u64),
    /// In the finished layer of this number, under this name.
    Below(usize, PathBuf),
}

/// Hands over the tar stream of the finished layer of a number.
pub type ReadBelow<'a> = &'a dyn Fn(usize, &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()>;

pub struct Stack {
    /// A directory's descendants follow it without a gap.
    nodes: BTreeMap<PathBuf, Node>,
    /// The tree as of the last finished layer.
    below: BTreeMap<PathBuf, Node>,
    finished: usize,
    files: Vec<Inode>,
    /// The contents of the files that were added since.
    spool: BufWriter<File>,
    spooled: u64,
    /// What the layer being played has written, with its parents. Its own whiteouts spare these.
    written: HashSet<PathBuf>,
    /// The devices and FIFOs that it holds, which are left out.
    specials: HashSet<PathBuf>,
}

impl Stack {
    pub fn new(spool: File) -> Self {
        Self {
            nodes: BTreeMap::new(),
            below: BTreeMap::new(),
            finished: 0,
            files: Vec::new(),
            spool: BufWriter::with_capacity(1 << 18, spool),
            spooled: 0,
            written: HashSet::new(),
            specials: HashSet::new(),
        }
    }

    /// Takes a layer that [`Self::finish_layer`] wrote earlier as the next finished one.
    pub fn recall(&mut self, layer: impl Read) -> io::Result<()> {
        self.play_entries(layer, Allowance::ANY, true)?;
        self.settle()
    }

    /// Plays one of an image's layers. Returns whether its stream had an end mark.
    pub fn play(&mut self, layer: impl Read, allowance: Allowance) -> io::Result<bool> {
        self.play_entries(layer, allowance, false)
    }

    fn play_entries(&mut self, layer: impl Read, allowance: Allowance, is_stored: bool) -> io::Result<bool> {
        self.written.clear();
        self.specials.clear();
        each_entry(layer, allowance, |entry| self.play_entry(entry, is_stored))
    }

    fn play_entry(&mut self, entry: &mut tar::Entry<impl Read>, is_stored: bool) -> io::Result<()> {
        let (given, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let parts = confined(&given)?;
        let Some((&name, parents)) = parts.split_last().filter(|_| kind != EntryType::XGlobalHeader) else {
            return Ok(());
        };
        if parts
            .iter()
            .any(|part| part.as_bytes().starts_with(AUFS) && part.as_bytes() != OPAQUE)
        {
            return Ok(());
        }
        let parent = self.resolve(parents, &given)?;
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            match hidden {
                b"" | b"." | b".." => return Err(refusal(&given, "is a whiteout of no file")),
                _ if name.as_bytes() == OPAQUE => self.remove_lower(&parent, false),
                _ => self.remove_lower(&parent.join(OsStr::from_bytes(hidden)), true),
            }
            return Ok(());
        }
        let path = parent.join(name);
        let (mode, mtime) = (entry.header().mode()? & 0o1777, entry.header().mtime().unwrap_or(0));
        let target = entry
            .link_name()?
            .map(|target| target.into_owned())
            .filter(|it| !it.as_os_str().is_empty());
        let target = target.ok_or_else(|| refusal(&given, "links to nothing"));
        // The one user owns every file and must be able to copy it. The sandbox's root can read it either way.
        let directory = Node::Directory {
            mode: mode | 0o500,
            mtime,
        };
        let node = match kind {
            EntryType::Directory => Some(directory),
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => Some(directory),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                if entry
                    .pax_extensions()?
                    .into_iter()
                    .flatten()
                    .flatten()
                    .any(is_sparse_mark)
                {
                    return Err(refusal(
                        &given,
                        "is a sparse file in PAX form; make the archive without --sparse",
                    ));
                }
                let size = entry.size();
                let content = if is_stored {
                    Content::Below(self.finished, path.clone())
                } else {
                    self.keep(entry)?
                };
                self.files.push(Inode {
                    mode: mode | 0o400,
                    mtime,
                    size,
                    content,
                });
                Some(Node::File(self.files.len() - 1))
            }
            EntryType::Symlink => Some(Node::Symlink {
                target: storable_target(target?, &given)?,
                mtime,
            }),
            EntryType::Link => self.linked(&target?, &given)?,
            EntryType::Char | EntryType::Block | EntryType::Fifo => None,
            _ => return Err(refusal(&given, "is of a kind that a layer may not hold")),
        };
        self.put(path, node)
    }

    fn keep(&mut self, content: &mut impl Read) -> io::Result<Content> {
        let offset = self.spooled;
        self.spooled += io::copy(content, &mut self.spool)?;
        Ok(Content::Spooled(offset))
    }

    /// What a hard link to `target` is; `None` for a device or a FIFO.
    fn linked(&self, target: &Path, given: &Path) -> io::Result<Option<Node>> {
        let refuse = |what| refusal(given, &format!("is a hard link to {}, which {what}", target.display()));
        let parts = confined(target).map_err(|_| refuse("leads out of the root"))?;
        let (name, parents) = parts.split_last().ok_or_else(|| refuse("is a directory"))?;
        let path = self.resolve(parents, given)?.join(name);
        match self.nodes.get(&path) {
            Some(Node::Directory { .. }) => Err(refuse("is a directory")),
            None if !self.specials.contains(&path) => Err(refuse("the image does not hold")),
            node => Ok(node.cloned()),
        }
    }

    /// Where `parts` lead once links are followed inside the tree. It need not exist.
    fn resolve(&self, parts: &[&OsStr], given: &Path) -> io::Result<PathBuf> {
        let literal: PathBuf = parts.iter().collect();
        if self.is_directory(&literal) {
            return Ok(literal);
        }
        let (mut path, mut links) = (PathBuf::new(), 0);
        let mut ahead: Vec<Component> = literal.components().rev().collect();
        while let Some(component) = ahead.pop() {
            match component {
                Component::RootDir => path.clear(),
                Component::ParentDir if !path.pop() => {
                    return Err(refusal(given, "leads out of the root through a link"));
                }
                Component::Normal(name) => {
                    path.push(name);
                    if let Some(Node::Symlink { target, .. }) = self.nodes.get(&path) {
                        links += 1;
                        if links > MOST_LINKS {
                            return Err(refusal(given, "leads through a loop of links"));
                        }
                        path.pop();
                        ahead.extend(target.components().rev());
                    }
                }
                _ => {}
            }
        }
        Ok(path)
    }

    fn is_directory(&self, path: &Path) -> bool {
        path.as_os_str().is_empty() || matches!(self.nodes.get(path), Some(Node::Directory { .. }))
    }

    /// `None` only removes what is there.
    fn put(&mut self, path: PathBuf, node: Option<Node>) -> io::Result<()> {
        check_storable(&path)?;
        if self.nodes.len() as u64 >= MOST_ENTRIES {
            return Err(refusal(&path, "is past the limit of 2,000,000 files in an image"));
        }
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            let implied = Node::Directory {
                mode: 0o755,
                mtime: FIXED_MTIME,
            };
            if !matches!(
                self.nodes.entry(parent.to_owned()).or_insert(implied),
                Node::Directory { .. }
            ) {
                return Err(refusal(
                    &path,
                    &format!("lies in {}, which is not a directory", parent.display()),
                ));
            }
            if !self.written.insert(parent.to_owned()) {
                break;
            }
        }
        if self.is_directory(&path) && !matches!(node, Some(Node::Directory { .. })) {
            for inside in self.inside(&path) {
                self.nodes.remove(&inside);
                self.written.remove(&inside);
            }
        }
        match node {
            Some(node) => {
                self.nodes.insert(path.clone(), node);
                self.written.insert(path);
            }
            None => {
                self.nodes.remove(&path);
                self.written.remove(&path);
                self.specials.insert(path);
            }
        }
        Ok(())
    }

    fn inside(&self, directory: &Path) -> Vec<PathBuf> {
        let after = self
            .nodes
            .range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        after
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(directory))
            .cloned()
            .collect()
    }

    fn remove_lower(&mut self, path: &Path, itself_too: bool) {
        for path in self.inside(path).into_iter().chain(itself_too.then(|| path.to_owned())) {
            if !self.written.contains(&path) {
                self.nodes.remove(&path);
            }
        }
    }

    /// Makes a directory and its parents, unless something is there.
    pub fn provide_directory(&mut self, path: &Path) -> io::Result<()> {
        let path = self.resolve(&confined(path)?, path)?;
        if self.is_directory(&path) || self.nodes.contains_key(&path) {
            return Ok(());
        }
        self.put(
            path,
            Some(Node::Directory {
                mode: 0o755,
                mtime: FIXED_MTIME,
            }),
        )
    }

    /// Writes a file if its directory exists, and it is missing, empty or a link that leads nowhere.
    pub fn provide_file(&mut self, path: &Path, text: &str) -> io::Result<()> {
        let path = self.resolve(&confined(path)?, path)?;
        let is_wanted = match self.nodes.get(&path) {
            Some(Node::File(file)) => self.files[*file].size == 0,
            other => other.is_none() && path.parent().is_some_and(|parent| self.is_directory(parent)),
        };
        if !is_wanted {
            return Ok(());
        }
        let content = self.keep(&mut text.as_bytes())?;
        self.files.push(Inode {
            mode: 0o644,
            mtime: FIXED_MTIME,
            size: text.len() as u64,
            content,
        });
        self.put(path, Some(Node::File(self.files.len() - 1)))
    }

    /// Writes all that has changed since the last finished layer as the next one.
    pub fn finish_layer(&mut self, read_below: ReadBelow, out: impl Write) -> io::Result<()> {
        let changes = self.changes();
        self.spool_from_below(&changes, read_below)?;
        self.spool.flush()?;
        let (mut tar, mut spool) = (Builder::new(out), self.spool.get_ref());
        for path in &changes {
            crate::base::cancel::check()?;
            let dated = |kind, mode, size, mtime| {
                let mut header = header(kind, mode, size);
                header.set_mtime(mtime);
                header
            };
            match self.nodes.get(path) {
                None => tar.append_data(&mut header(EntryType::Regular, 0, 0), path, io::empty())?,
                Some(&Node::Directory { mode, mtime }) => {
                    tar.append_data(&mut dated(EntryType::Directory, mode, 0, mtime), path, io::empty())?
                }
                Some(Node::Symlink { target, mtime }) => {
                    let mut header = dated(EntryType::Symlink, 0o777, 0, *mtime);
                    // As it is spelt, where it fits: git sees a change in a link that was tidied.
                    match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                        Ok(()) => tar.append_data(&mut header, path, io::empty())?,
                        Err(_) => tar.append_link(&mut header, path, target)?,
                    }
                }
                Some(&Node::File(file)) => {
                    let Inode {
                        mode,
                        mtime,
                        size,
                        content,
                    } = &mut self.files[file];
                    match content {
                        Content::Below(_, first) => {
                            tar.append_link(&mut dated(EntryType::Link, *mode, 0, *mtime), path, first)?
                        }
                        Content::Spooled(offset) => {
                            spool.seek(SeekFrom::Start(*offset))?;
                            let mut header = dated(EntryType::Regular, *mode, *size, *mtime);
                            tar.append_data(&mut header, path, spool.take(*size))?;
                            *content = Content::Below(self.finished, path.clone());
                        }
                    }
                }
            }
        }
        tar.finish()?;
        self.settle()
    }

    /// The paths of the next layer, whiteouts included. A file that gains a name comes again under all its names.
    fn changes(&self) -> BTreeSet<PathBuf> {
        let is_new = |(path, node): &(&PathBuf, &Node)| self.below.get(*path) != Some(node);
        let file_of = |node: &Node| if let Node::File(file) = node { Some(*file) } else { None };
        let renamed: HashSet<usize> = self
            .nodes
            .iter()
            .filter(is_new)
            .filter_map(|(_, node)| file_of(node))
            .collect();
        let added = self
            .nodes
            .iter()
            .filter(|it| is_new(it) || file_of(it.1).is_some_and(|it| renamed.contains(&it)));
        let removed = self.below.keys().filter(|path| !self.nodes.contains_key(*path));
        let whiteouts = removed.filter_map(|path| {
            let name = OsString::from_vec([WHITEOUT, path.file_name()?.as_bytes()].concat());
            Some(path.parent().filter(|parent| self.is_directory(parent))?.join(name))
        });
        let mut changes = BTreeSet::new();
        for path in added.map(|(path, _)| path.clone()).chain(whiteouts) {
            for path in path.ancestors().filter(|path| !path.as_os_str().is_empty()) {
                if !changes.insert(path.to_owned()) {
                    break;
                }
            }
        }
        changes
    }

    /// A hard link cannot cross layers, so the file that it names is copied up.
    fn spool_from_below(&mut self, changes: &BTreeSet<PathBuf>, read_below: ReadBelow) -> io::Result<()> {
        let mut wanted: BTreeMap<usize, HashMap<PathBuf, usize>> = BTreeMap::new();
        for node in changes.iter().filter_map(|path| self.nodes.get(path)) {
            if let Node::File(file) = *node
                && let Content::Below(layer, path) = &self.files[file].content
            {
                wanted.entry(*layer).or_default().insert(path.clone(), file);
            }
        }
        for (layer, mut files) in wanted {
            read_below(layer, &mut |stream| {
                let copied = each_entry(stream, Allowance::ANY, |entry| {
                    if let Some(file) = files.remove(&*entry.path()?) {
                        self.files[file].content = self.keep(entry)?;
                    }
                    Ok(())
                });
                copied.map(drop)
            })?;
            if let Some(path) = files.keys().next() {
                return Err(refusal(path, "is missing from a stored layer"));
            }
        }
        Ok(())
    }

    fn settle(&mut self) -> io::Result<()> {
        self.below.clone_from(&self.nodes);
        self.written.clear();
        (self.finished, self.spooled) = (self.finished + 1, 0);
        self.spool.rewind()?;
        self.spool.get_ref().set_len(0)
    }
}

fn is_sparse_mark(extension: tar::PaxExtension) -> bool {
    extension.key_bytes().starts_with(b"GNU.sparse.")
}

fn storable_target(target: PathBuf, link: &Path) -> io::Result<PathBuf> {
    let bytes = target.as_os_str().as_bytes();
    if bytes.len() >= libc::PATH_MAX as usize || bytes.contains(&0) {
        return Err(refusal(link, "links to a name that no file system takes"));
    }
    Ok(target)
}

/// What could not be unpacked is refused now, not when a sandbox first needs it.
fn check_storable(path: &Path) -> io::Result<()> {
    let names = || path.iter().map(OsStr::as_bytes);
    if names().count() > DEEPEST {
        Err(refusal(
            Path::new(path.iter().next().unwrap_or_default()),
            "is nested more than 256 directories deep",
        ))
    } else if names().any(|name| name.starts_with(WHITEOUT)) {
        Err(refusal(path, "lies in a whiteout"))
    } else if path.as_os_str().len() > LONGEST_PATH || names().any(|it| it.len() > LONGEST_NAME || it.contains(&0)) {
        Err(refusal(path, "has a name that is too long, or holds a zero byte"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
