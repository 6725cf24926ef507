//! Applying an image's layers to a tree in memory, and writing each step as a layer that any backend can stack.
//!
//! An image's layer is a list of changes to a directory: it may write through links, omit parents, empty a folder,
//! or link to a file of a lower layer. What comes out has only real paths, all their parents, and plain whiteouts.

mod writing;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use super::directory::confined;
use super::entry::{FIXED_MTIME, WHITEOUT};
use super::expansion::{Allowance, each_entry};
use super::limits::{MAX_ENTRIES, check_depth, refusal};

/// Empties its directory of what the layers below have there.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Begins the names of aufs's own files, which old images carry.
const AUFS: &[u8] = b".wh..wh.";
const MAX_LINKS: usize = 40;
const MAX_NAME_LENGTH: usize = 255;
const MAX_PATH_LENGTH: usize = 3800;

/// What a directory that no layer describes is given.
const IMPLIED_DIRECTORY: Node = Node::Directory {
    mode: 0o755,
    mtime: FIXED_MTIME,
};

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

impl Node {
    fn file(&self) -> Option<usize> {
        match self {
            Self::File(file) => Some(*file),
            _ => None,
        }
    }
}

struct Inode {
    mode: u32,
    mtime: u64,
    size: u64,
    content: Content,
}

/// Where a file's bytes are.
enum Content {
    /// They are at this offset of the spool.
    Spooled(u64),
    /// They are in the finished layer of this number, under this name.
    Below(usize, PathBuf),
}

/// Calls its second argument with the tar stream of the finished layer that the first numbers.
pub type ReadBelow<'a> = &'a dyn Fn(usize, &mut dyn FnMut(&mut dyn Read) -> io::Result<()>) -> io::Result<()>;

pub struct Stack {
    /// The present tree. In this order, a directory's descendants follow it without a gap.
    nodes: BTreeMap<PathBuf, Node>,
    /// The tree as of the last finished layer.
    below: BTreeMap<PathBuf, Node>,
    /// How many layers have been finished.
    finished: usize,
    files: Vec<Inode>,
    /// The contents of the files that were added since the last finished layer.
    spool: BufWriter<File>,
    spooled: u64,
    /// What the current layer has written, with its parents. Its own whiteouts spare these.
    written: HashSet<PathBuf>,
    /// The devices and FIFOs in the current layer, which are left out.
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
        self.apply_entries(layer, Allowance::ANY, true)?;
        self.start_next_layer()
    }

    /// Applies one of an image's layers. Returns whether its stream had an end mark.
    pub fn play(&mut self, layer: impl Read, allowance: Allowance) -> io::Result<bool> {
        self.apply_entries(layer, allowance, false)
    }

    fn apply_entries(&mut self, layer: impl Read, allowance: Allowance, is_stored: bool) -> io::Result<bool> {
        self.written.clear();
        self.specials.clear();
        each_entry(layer, allowance, |entry| self.apply_entry(entry, is_stored))
    }

    fn apply_entry(&mut self, entry: &mut tar::Entry<impl Read>, is_stored: bool) -> io::Result<()> {
        let given = entry.path()?.into_owned();
        let parts = confined(&given)?;
        let Some((&name, parents)) = parts.split_last() else {
            return Ok(());
        };
        let belongs_to_aufs = |part: &&OsStr| part.as_bytes().starts_with(AUFS) && part.as_bytes() != OPAQUE;
        if entry.header().entry_type() == EntryType::XGlobalHeader || parts.iter().any(belongs_to_aufs) {
            return Ok(());
        }
        let parent = self.resolve(parents, &given)?;
        if name.as_bytes() == OPAQUE {
            self.remove_lower(self.inside(&parent));
            return Ok(());
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            if matches!(hidden, b"" | b"." | b"..") {
                return Err(refusal(&given, "is a whiteout of no file"));
            }
            let hidden = parent.join(OsStr::from_bytes(hidden));
            self.remove_lower(self.inside(&hidden).into_iter().chain([hidden]));
            return Ok(());
        }
        let path = parent.join(name);
        let node = self.read_node(entry, &given, &path, is_stored)?;
        self.put(path, node)
    }

    /// Returns the node for `entry`, or `None` for a device or a FIFO. `path` is `given` with its links resolved.
    fn read_node(
        &mut self,
        entry: &mut tar::Entry<impl Read>,
        given: &Path,
        path: &Path,
        is_stored: bool,
    ) -> io::Result<Option<Node>> {
        let mode = entry.header().mode()? & 0o1777;
        let mtime = entry.header().mtime().unwrap_or(0);
        // One user owns every file and must be able to copy it. The sandbox's root can read it either way.
        let file_mode = mode | 0o400;
        let directory = Node::Directory {
            mode: mode | 0o500,
            mtime,
        };
        let node = match entry.header().entry_type() {
            EntryType::Directory => directory,
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                if is_pax_sparse(entry)? {
                    return Err(refusal(
                        given,
                        "is a sparse file in PAX form; make the archive without --sparse",
                    ));
                }
                let content = if is_stored {
                    Content::Below(self.finished, path.to_owned())
                } else {
                    self.add_to_spool(entry)?
                };
                self.add_file(Inode {
                    mode: file_mode,
                    mtime,
                    size: entry.size(),
                    content,
                })
            }
            EntryType::Symlink => Node::Symlink {
                target: storable_target(link_target(entry, given)?, given)?,
                mtime,
            },
            EntryType::Link => return self.linked(&link_target(entry, given)?, given),
            EntryType::Char | EntryType::Block | EntryType::Fifo => return Ok(None),
            _ => return Err(refusal(given, "is of a kind that a layer may not hold")),
        };
        Ok(Some(node))
    }

    fn add_file(&mut self, inode: Inode) -> Node {
        self.files.push(inode);
        Node::File(self.files.len() - 1)
    }

    fn add_to_spool(&mut self, content: &mut impl Read) -> io::Result<Content> {
        let offset = self.spooled;
        self.spooled += io::copy(content, &mut self.spool)?;
        Ok(Content::Spooled(offset))
    }

    /// Returns the node that a hard link to `target` shares, or `None` if that is a device or a FIFO.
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

    /// Returns where `parts` lead once links are followed inside the tree. It need not exist.
    fn resolve(&self, parts: &[&OsStr], given: &Path) -> io::Result<PathBuf> {
        let literal: PathBuf = parts.iter().collect();
        if self.is_directory(&literal) {
            return Ok(literal);
        }
        let mut path = PathBuf::new();
        let mut links = 0;
        let mut ahead: Vec<Component> = literal.components().rev().collect();
        while let Some(component) = ahead.pop() {
            match component {
                Component::RootDir => path.clear(),
                Component::ParentDir if path.as_os_str().is_empty() => {
                    return Err(refusal(given, "leads out of the root through a link"));
                }
                Component::ParentDir => {
                    path.pop();
                }
                Component::Normal(name) => {
                    path.push(name);
                    if let Some(Node::Symlink { target, .. }) = self.nodes.get(&path) {
                        links += 1;
                        if links > MAX_LINKS {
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

    /// Puts `node` at `path`, in place of what is there. `None` stands for a device or a FIFO, which is left out.
    fn put(&mut self, path: PathBuf, node: Option<Node>) -> io::Result<()> {
        check_storable(&path)?;
        if self.nodes.len() as u64 >= MAX_ENTRIES {
            return Err(refusal(&path, "is past the limit of 2,000,000 files in an image"));
        }
        self.add_parents(&path)?;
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

    /// Makes the parents of `path` that are missing, and counts all of them as written by the current layer.
    fn add_parents(&mut self, path: &Path) -> io::Result<()> {
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            let node = self.nodes.entry(parent.to_owned()).or_insert(IMPLIED_DIRECTORY);
            if !matches!(node, Node::Directory { .. }) {
                let why = format!("lies in {}, which is not a directory", parent.display());
                return Err(refusal(path, &why));
            }
            if !self.written.insert(parent.to_owned()) {
                break;
            }
        }
        Ok(())
    }

    /// Returns all the descendants of `directory`.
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

    /// Removes those of `paths` that the current layer has not written.
    fn remove_lower(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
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
        self.put(path, Some(IMPLIED_DIRECTORY))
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
        let content = self.add_to_spool(&mut text.as_bytes())?;
        let node = self.add_file(Inode {
            mode: 0o644,
            mtime: FIXED_MTIME,
            size: text.len() as u64,
            content,
        });
        self.put(path, Some(node))
    }
}

fn is_pax_sparse(entry: &mut tar::Entry<impl Read>) -> io::Result<bool> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")))
}

fn link_target(entry: &tar::Entry<impl Read>, given: &Path) -> io::Result<PathBuf> {
    match entry.link_name()? {
        Some(target) if !target.as_os_str().is_empty() => Ok(target.into_owned()),
        _ => Err(refusal(given, "links to nothing")),
    }
}

fn storable_target(target: PathBuf, link: &Path) -> io::Result<PathBuf> {
    let bytes = target.as_os_str().as_bytes();
    if bytes.len() >= libc::PATH_MAX as usize || bytes.contains(&0) {
        return Err(refusal(link, "links to a name that no file system takes"));
    }
    Ok(target)
}

/// Refuses now what could not be unpacked, and not when a sandbox first needs it.
fn check_storable(path: &Path) -> io::Result<()> {
    let names = || path.iter().map(OsStr::as_bytes);
    check_depth(Path::new(path.iter().next().unwrap_or_default()), names().count())?;
    if names().any(|name| name.starts_with(WHITEOUT)) {
        Err(refusal(path, "lies in a whiteout"))
    } else if path.as_os_str().len() > MAX_PATH_LENGTH
        || names().any(|it| it.len() > MAX_NAME_LENGTH || it.contains(&0))
    {
        Err(refusal(path, "has a name that is too long, or holds a zero byte"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
