//! Writing the layer of a step that only adds files. It needs no sandbox.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::FileType;

use super::files::{Files, Selected, shown};
use super::syntax::ModeChange;
use crate::base::error::bad_input;
use crate::tree::{LayerWriter, Node, Resolved};

const NEW_FOLDER_MODE: u32 = 0o755;

/// A layer that is being written on top of others, whose links it follows.
pub struct Destination<'a> {
    root: Node,
    writer: LayerWriter<&'a mut dyn Write>,
    /// The paths that have been written, each with whether it is a folder.
    written: HashMap<PathBuf, bool>,
    chmod: ModeChange,
}

/// Where a source is to go.
#[derive(serde::Serialize)]
pub struct Target {
    pub path: PathBuf,
    /// Whether it was written with a slash at its end.
    pub must_be_folder: bool,
}

impl Target {
    pub fn folder(path: &str) -> Self {
        Self {
            path: path.into(),
            must_be_folder: true,
        }
    }
}

impl<'a> Destination<'a> {
    pub fn new(layers: &[PathBuf], chmod: ModeChange, out: &'a mut dyn Write) -> Result<Self> {
        Ok(Self {
            root: Node::root(layers)?,
            writer: LayerWriter::new(out),
            written: HashMap::new(),
            chmod,
        })
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.writer.finish()?)
    }

    /// Returns whether a file that is copied to `target` goes into it, and does not take its name.
    pub fn is_folder(&self, target: &Target) -> Result<bool> {
        let Resolved { path, node } = self.root.resolve(&target.path)?;
        let is_new_folder = self.written.get(&path) == Some(&true);
        Ok(target.must_be_folder || is_new_folder || node.is_some_and(|node| node.is_folder()))
    }

    /// Makes a folder and its parents, unless it is there.
    pub fn make_folder(&mut self, path: &Path) -> Result<()> {
        match self.root.resolve(path)? {
            Resolved { node: Some(node), .. } if node.is_folder() => Ok(()),
            Resolved { path, .. } => self.add_with_parents(&path, NEW_FOLDER_MODE),
        }
    }

    /// Writes a file that the Dockerfile spells out.
    pub fn add_text(&mut self, name: &OsStr, content: &str, target: &Target) -> Result<()> {
        let path = self.place_for_file(name, target)?;
        let mode = self.chmod.apply(0o644, false);
        Ok(self.writer.add_new_file(&path, mode, content.as_bytes())?)
    }

    /// Copies a file, or what is in a folder.
    pub fn copy(&mut self, files: &Files, selected: &Selected, target: &Target) -> Result<()> {
        if !selected.node.is_folder() {
            let path = self.place_for_file(&selected.name, target)?;
            return self.add(&path, &selected.node);
        }
        let top = self.root.resolve(&target.path)?;
        self.add_with_parents(&top.path, self.chmod.apply(NEW_FOLDER_MODE, true))?;
        // This holds where each folder that the walk is in has gone.
        let mut parents = vec![top];
        files.walk(selected, &mut |relative, node| {
            parents.truncate(relative.iter().count());
            let parent = parents.last().expect("the top stays");
            let name = relative.file_name().unwrap_or_default();
            let here = Resolved {
                path: parent.path.join(name),
                node: parent.node.as_ref().map(|it| it.child(name)).transpose()?.flatten(),
            };
            if node.is_folder() {
                parents.push(self.copy_folder(here, node)?);
                return Ok(());
            }
            self.claim(&here, false)?;
            self.add(&here.path, node)
        })
    }

    /// Adds the folder `node` at `here`, and returns where its contents go.
    fn copy_folder(&mut self, mut here: Resolved, node: &Node) -> Result<Resolved> {
        if here.node.as_ref().is_some_and(|it| it.kind() == FileType::Symlink) {
            // A link such as /bin stays, and the files go where it leads.
            let beyond = self.root.resolve(&here.path)?;
            if beyond.node.as_ref().is_some_and(Node::is_folder) {
                self.add_with_parents(&beyond.path, NEW_FOLDER_MODE)?;
                return Ok(beyond);
            }
            here.node = None;
        }
        self.claim(&here, true)?;
        self.add(&here.path, node)?;
        Ok(here)
    }

    fn add(&mut self, path: &Path, node: &Node) -> Result<()> {
        let mode = self.chmod.apply(node.stat.st_mode, node.is_folder());
        Ok(self.writer.add(path, node, mode)?)
    }

    /// Returns the path for a file called `name`, after adding its parents.
    fn place_for_file(&mut self, name: &OsStr, target: &Target) -> Result<PathBuf> {
        let mut here = self.root.resolve(&target.path)?;
        if self.is_folder(target)? {
            here = Resolved {
                path: here.path.join(name),
                node: here.node.map(|folder| folder.child(name)).transpose()?.flatten(),
            };
        }
        self.add_with_parents(here.path.parent().unwrap_or(Path::new("")), NEW_FOLDER_MODE)?;
        self.claim(&here, false)?;
        Ok(here.path)
    }

    /// Adds a folder, whose path has no link, and its parents. Those that exist keep their modes and times.
    fn add_with_parents(&mut self, folder: &Path, mode_if_new: u32) -> Result<()> {
        let mut here = self.root.resolve(Path::new(""))?;
        for name in folder {
            here.path.push(name);
            here.node = here.node.map(|parent| parent.child(name)).transpose()?.flatten();
            if !self.claim(&here, true)? {
                continue;
            }
            match &here.node {
                Some(node) => self.writer.add(&here.path, node, node.stat.st_mode)?,
                None if here.path == folder => self.writer.add_new_folder(&here.path, mode_if_new)?,
                None => self.writer.add_new_folder(&here.path, NEW_FOLDER_MODE)?,
            }
        }
        Ok(())
    }

    /// Notes that a file or a folder goes `here`, and returns whether that is news. Neither may replace the other.
    fn claim(&mut self, here: &Resolved, is_folder: bool) -> Result<bool> {
        let earlier = self.written.insert(here.path.clone(), is_folder);
        match earlier.or(here.node.as_ref().map(Node::is_folder)) {
            Some(true) if !is_folder => Err(bad_input!(
                "/{} is a folder, which no file can replace",
                shown(&here.path)
            )),
            Some(false) if is_folder => Err(bad_input!("/{} is a file, and not a folder", shown(&here.path))),
            _ => Ok(earlier.is_none()),
        }
    }
}
