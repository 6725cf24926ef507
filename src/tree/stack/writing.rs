//! Writing what has changed in the tree as one layer.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType};

use super::{Content, Node, ReadBelow, Stack};
use crate::base::cancel;
use crate::tree::entry::{header, whiteout_of};
use crate::tree::expansion::{Allowance, each_entry};
use crate::tree::limits::refusal;

impl Stack {
    /// Writes all that has changed since the last finished layer as the next one.
    pub fn finish_layer(&mut self, read_below: ReadBelow, out: impl Write) -> io::Result<()> {
        let changes = self.changes();
        self.spool_from_below(&changes, read_below)?;
        self.spool.flush()?;
        let mut tar = Builder::new(out);
        for path in &changes {
            cancel::check()?;
            self.append_change(&mut tar, path)?;
        }
        tar.finish()?;
        self.start_next_layer()
    }

    fn append_change(&mut self, tar: &mut Builder<impl Write>, path: &Path) -> io::Result<()> {
        match self.nodes.get(path) {
            // Only a whiteout has no node.
            None => tar.append_data(&mut header(EntryType::Regular, 0, 0), path, io::empty()),
            Some(&Node::Directory { mode, mtime }) => {
                let mut header = dated_header(EntryType::Directory, mode, 0, mtime);
                tar.append_data(&mut header, path, io::empty())
            }
            Some(Node::Symlink { target, mtime }) => {
                let mut header = dated_header(EntryType::Symlink, 0o777, 0, *mtime);
                // The target is kept as it is spelt, where it fits, since git sees a change in a link that was tidied.
                match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                    Ok(()) => tar.append_data(&mut header, path, io::empty()),
                    Err(_) => tar.append_link(&mut header, path, target),
                }
            }
            Some(&Node::File(file)) => self.append_file(tar, path, file),
        }
    }

    /// Writes a file's bytes under its first name in this layer, and a hard link under each later one.
    fn append_file(&mut self, tar: &mut Builder<impl Write>, path: &Path, file: usize) -> io::Result<()> {
        let inode = &mut self.files[file];
        match &inode.content {
            Content::Below(_, first_name) => {
                let mut header = dated_header(EntryType::Link, inode.mode, 0, inode.mtime);
                tar.append_link(&mut header, path, first_name)
            }
            Content::Spooled(offset) => {
                let mut spool = self.spool.get_ref();
                spool.seek(SeekFrom::Start(*offset))?;
                let mut header = dated_header(EntryType::Regular, inode.mode, inode.size, inode.mtime);
                tar.append_data(&mut header, path, spool.take(inode.size))?;
                inode.content = Content::Below(self.finished, path.to_owned());
                Ok(())
            }
        }
    }

    /// Returns the paths of the next layer, whiteouts included. A file that gains a name comes again under all names.
    fn changes(&self) -> BTreeSet<PathBuf> {
        let is_new = |path: &Path, node: &Node| self.below.get(path) != Some(node);
        let files_with_new_names: HashSet<usize> = self
            .nodes
            .iter()
            .filter(|(path, node)| is_new(path, node))
            .filter_map(|(_, node)| node.file())
            .collect();
        let mut changes = BTreeSet::new();
        for (path, node) in &self.nodes {
            if is_new(path, node) || node.file().is_some_and(|file| files_with_new_names.contains(&file)) {
                insert_with_parents(&mut changes, path);
            }
        }
        for path in self.below.keys() {
            // What lay in a directory that has itself gone needs no whiteout of its own.
            if !self.nodes.contains_key(path) && path.parent().is_some_and(|parent| self.is_directory(parent)) {
                insert_with_parents(&mut changes, &whiteout_of(path));
            }
        }
        changes
    }

    /// Copies up the files of lower layers that `changes` link to, since a hard link cannot cross layers.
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
                        self.files[file].content = self.add_to_spool(entry)?;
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

    /// Makes the present tree the one that the next layer is compared with.
    pub(super) fn start_next_layer(&mut self) -> io::Result<()> {
        self.below.clone_from(&self.nodes);
        self.written.clear();
        self.finished += 1;
        self.spooled = 0;
        self.spool.rewind()?;
        self.spool.get_ref().set_len(0)
    }
}

fn insert_with_parents(paths: &mut BTreeSet<PathBuf>, path: &Path) {
    for path in path.ancestors().filter(|path| !path.as_os_str().is_empty()) {
        if !paths.insert(path.to_owned()) {
            break;
        }
    }
}

fn dated_header(kind: EntryType, mode: u32, size: u64, mtime: u64) -> tar::Header {
    let mut header = header(kind, mode, size);
    header.set_mtime(mtime);
    header
}
