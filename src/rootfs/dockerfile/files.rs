//! The files that a step may copy or mount: those of the build context, or of a stage or an image.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::fs::FileType;

use super::ignore::{Ignore, cleaned};
use super::syntax::{has_wildcard, path_regex};
use crate::base::cancel;
use crate::base::digest::{Digest, Hashing};
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::base::units::show_size;
use crate::tree::{MAX_BYTES, MAX_DEPTH, MAX_ENTRIES, Node};

/// A tree that no path and no link leads out of.
pub struct Files<'a> {
    root: Node,
    /// Only the build context has this.
    ignore: Option<&'a Ignore>,
    /// Folders that count as ignored, whatever the rules say.
    hidden: Vec<PathBuf>,
}

/// A file or folder that a source names, with any link to it followed.
pub struct Selected {
    /// The last part of the path by which it was named.
    pub name: OsString,
    pub path: PathBuf,
    pub node: Node,
}

/// Takes an entry of a folder, with its path from that folder.
pub type Visit<'v> = &'v mut dyn FnMut(&Path, &Node) -> Result<()>;

impl<'a> Files<'a> {
    pub fn of_context(folder: &Path, ignore: &'a Ignore) -> Result<Self> {
        let root = Node::root(&[folder.to_owned()]).map_err(|error| bad_input!("the build context {error}"))?;
        Ok(Self {
            root,
            ignore: Some(ignore),
            hidden: Vec::new(),
        })
    }

    pub fn of_layers(layers: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            root: Node::root(layers)?,
            ignore: None,
            hidden: Vec::new(),
        })
    }

    pub fn without(self, hidden: Vec<PathBuf>) -> Self {
        Self { hidden, ..self }
    }

    /// Returns what `pattern` names. As in Docker, a pattern with wildcards may match nothing.
    pub fn select(&self, pattern: &str) -> Result<Vec<Selected>> {
        let path = cleaned(Path::new(pattern));
        if let Some(exact) = self.find(&path)? {
            return Ok(vec![exact]);
        }
        if !has_wildcard(pattern) {
            return Err(self.missing(pattern));
        }
        let mut paths = vec![PathBuf::new()];
        for part in &path {
            let regex = path_regex(&part.to_string_lossy()).map_err(|why| bad_input!("{}", one_line(&why, 200)))?;
            let mut matches = Vec::new();
            for parent in paths {
                let Some(folder) = self.find(&parent)? else { continue };
                let mut names = folder.node.names()?;
                names.retain(|name| regex.is_match(name.as_bytes()));
                matches.extend(names.into_iter().map(|name| parent.join(name)));
                // Links to folders can multiply the matches at each part.
                if matches.len() > 100_000 {
                    bail!(bad_input!("{pattern} matches over 100,000 names; copy their folder"));
                }
            }
            paths = matches;
        }
        paths.iter().filter_map(|path| self.find(path).transpose()).collect()
    }

    fn find(&self, path: &Path) -> Result<Option<Selected>> {
        let is_hidden = |path: &Path| self.excludes_all_of(path);
        if is_hidden(path) {
            return Ok(None);
        }
        let resolved = self.root.resolve(path).map_err(|error| unreadable(path, &error))?;
        let is_visible = |node: &Node| match node.kind() {
            FileType::Directory => !is_hidden(&resolved.path),
            FileType::RegularFile => !self.excludes(&resolved.path),
            _ => false,
        };
        Ok(resolved.node.filter(is_visible).map(|node| Selected {
            name: path.file_name().unwrap_or_default().to_owned(),
            path: resolved.path,
            node,
        }))
    }

    fn excludes(&self, path: &Path) -> bool {
        self.hides(path) || self.ignore.is_some_and(|ignore| ignore.excludes(path))
    }

    fn excludes_all_of(&self, path: &Path) -> bool {
        self.hides(path) || self.ignore.is_some_and(|ignore| ignore.excludes_all_of(path))
    }

    fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|folder| path.starts_with(folder))
    }

    fn missing(&self, pattern: &str) -> anyhow::Error {
        let why = if self.ignore.is_none() {
            "is not in that stage or image"
        } else if self.hides(&cleaned(Path::new(pattern))) {
            "lies in proofbox's store or scratch, which no build may read"
        } else if self.excludes(&cleaned(Path::new(pattern))) {
            "is left out of the build context by .dockerignore"
        } else {
            "is not in the build context, which neither `..` nor a link can leave"
        };
        bad_input!("{} {why}", one_line(pattern, 200))
    }

    /// Visits the files, links and folders below `selected` in order, each folder before what is in it.
    pub fn walk(&self, selected: &Selected, visit: Visit) -> Result<()> {
        let mut walk = Walk {
            files: self,
            top: &selected.path,
            withheld: Vec::new(),
            visit,
        };
        walk.folder(Path::new(""), &selected.node, 0)
    }

    /// Visits `selected` itself, and then what is below it.
    fn walk_all(&self, selected: &[Selected], visit: Visit) -> Result<()> {
        for one in selected {
            visit(&one.path, &one.node)?;
            self.walk(one, &mut |path, node| visit(&one.path.join(path), node))?;
        }
        Ok(())
    }

    /// Refuses files that no layer could hold. None is read, so the answer is quick.
    pub fn check_size(&self, selected: &[Selected]) -> Result<()> {
        let mut count = 0;
        let mut bytes = 0u64;
        self.walk_all(selected, &mut |path, node| {
            count += 1;
            bytes = bytes.saturating_add(node.stat.st_size as u64);
            if count > MAX_ENTRIES || bytes > MAX_BYTES {
                return Err(bad_input!(
                    "{} takes this step past {} or 2,000,000 files; list what is not needed in .dockerignore",
                    shown(path),
                    show_size(MAX_BYTES)
                ));
            }
            Ok(())
        })
    }

    /// Returns a digest of names, modes and contents. Times are left out, so that a fresh clone has the same one.
    pub fn digest(&self, selected: &[Selected]) -> Result<Digest> {
        let mut all = Hashing::new(io::sink());
        for one in selected {
            all.write_all(&[one.name.as_bytes(), b"\0"].concat())?;
        }
        self.walk_all(selected, &mut |path, node| {
            let content = match node.kind() {
                FileType::RegularFile => node.open().and_then(Digest::of_reader),
                FileType::Symlink => node
                    .link_target()
                    .map(|target| Digest::of(target.as_os_str().as_bytes())),
                _ => Ok(Digest::of("")),
            };
            let content = content.map_err(|error| unreadable(path, &error))?;
            // The mode of the context's own folder is never copied.
            let mode = if path.as_os_str().is_empty() {
                0
            } else {
                node.stat.st_mode
            };
            all.write_all(path.as_os_str().as_bytes())?;
            Ok(write!(all, "\0{mode:o} {content}\0")?)
        })?;
        Ok(all.finish().1)
    }
}

struct Walk<'w> {
    files: &'w Files<'w>,
    top: &'w Path,
    /// Ignored folders that the walk is in. They are visited only if an exception brings back something in them.
    withheld: Vec<(PathBuf, Node)>,
    visit: Visit<'w>,
}

impl Walk<'_> {
    fn folder(&mut self, path: &Path, folder: &Node, depth: usize) -> Result<()> {
        if depth >= MAX_DEPTH {
            let path = shown(&self.top.join(path));
            return Err(bad_input!("{path} is nested more than {MAX_DEPTH} folders deep"));
        }
        for name in folder
            .names()
            .map_err(|error| unreadable(&self.top.join(path), &error))?
        {
            cancel::check()?;
            let path = path.join(&name);
            let from_root = self.top.join(&path);
            let is_excluded = self.files.excludes(&from_root);
            if is_excluded && self.files.excludes_all_of(&from_root) {
                continue;
            }
            let node = folder.child(&name).map_err(|error| unreadable(&from_root, &error))?;
            let can_be_copied = |node: &Node| {
                matches!(
                    node.kind(),
                    FileType::Directory | FileType::RegularFile | FileType::Symlink
                )
            };
            let Some(node) = node.filter(can_be_copied) else {
                continue;
            };
            self.withheld.push((path.clone(), node.clone()));
            if !is_excluded {
                for (path, node) in self.withheld.drain(..) {
                    (self.visit)(&path, &node)?;
                }
            }
            if node.is_folder() {
                self.folder(&path, &node, depth + 1)?;
            }
            self.withheld.pop();
        }
        Ok(())
    }
}

pub fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy(), 200)
}

fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    let why = one_line(&error.to_string(), 300);
    bad_input!(
        "{} cannot be read: {why}; repair it, or list it in .dockerignore",
        shown(path)
    )
}
