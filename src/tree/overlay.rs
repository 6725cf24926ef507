//! Reading unpacked layers as an overlay would show them, without mounting one.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::directory::{names, open_child, open_root, with_path};
use super::limits::refusal;

const MAX_LINKS: usize = 40;

/// A file, link or folder of stacked layers.
#[derive(Clone)]
pub struct Node {
    pub stat: Stat,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Folder {
        /// The layers' folders of this name, topmost first.
        layers: Vec<Rc<OwnedFd>>,
        /// Whether one of the layers had removed the name, so that further layers beneath would not show through.
        hides_lower: bool,
    },
    Leaf {
        folder: Rc<OwnedFd>,
        name: OsString,
    },
}

/// Where a path leads once its links are followed.
pub struct Resolved {
    /// The path from the root, with no link in it.
    pub path: PathBuf,
    pub node: Option<Node>,
}

impl Node {
    /// Opens the top folder of `layers`, of which there must be at least one. The lowest comes first.
    pub fn root(layers: &[PathBuf]) -> io::Result<Self> {
        let opened = layers.iter().rev().map(|layer| open_root(layer).map(Rc::new));
        Self::folder(opened.collect::<io::Result<_>>()?, false)
    }

    fn folder(layers: Vec<Rc<OwnedFd>>, hides_lower: bool) -> io::Result<Self> {
        Ok(Self {
            stat: rustix::fs::fstat(&layers[0])?,
            place: Place::Folder { layers, hides_lower },
        })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub(super) fn hides_lower(&self) -> bool {
        matches!(self.place, Place::Folder { hides_lower: true, .. })
    }

    /// Returns the names that any layer has in this folder. Those that a higher one removes have no [`Self::child`].
    pub fn names(&self) -> io::Result<BTreeSet<OsString>> {
        let mut all = BTreeSet::new();
        for layer in self.layers() {
            all.extend(
                names(layer)?
                    .into_iter()
                    .map(|name| OsString::from_vec(name.into_bytes())),
            );
        }
        Ok(all)
    }

    fn layers(&self) -> &[Rc<OwnedFd>] {
        match &self.place {
            Place::Folder { layers, .. } => layers,
            Place::Leaf { .. } => &[],
        }
    }

    /// Looks up one name in this folder. A link is not followed.
    pub fn child(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let mut folders = Vec::new();
        let mut hides_lower = self.hides_lower();
        for layer in self.layers() {
            let stat = match rustix::fs::statat(layer, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                other => other?,
            };
            let kind = FileType::from_raw_mode(stat.st_mode);
            let is_whiteout = kind == FileType::CharacterDevice && stat.st_rdev == 0;
            if kind == FileType::Directory {
                folders.push(Rc::new(open_child(layer, name)?));
            } else if is_whiteout || !folders.is_empty() {
                hides_lower = true;
                break;
            } else {
                let place = Place::Leaf {
                    folder: layer.clone(),
                    name: name.to_owned(),
                };
                return Ok(Some(Self { stat, place }));
            }
        }
        if folders.is_empty() {
            return Ok(None);
        }
        Self::folder(folders, hides_lower).map(Some)
    }

    /// Follows `path` and all its links as if this folder were the root, so that neither can lead out of it.
    pub fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        let mut ahead: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        let mut trail: Vec<(OsString, Option<Self>)> = Vec::new();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            match name.as_encoded_bytes() {
                b"/" => trail.clear(),
                b"." => {}
                b".." => drop(trail.pop()),
                _ => {
                    let node = match trail.last().map_or(Some(self), |(_, node)| node.as_ref()) {
                        Some(parent) => parent.child(&name).map_err(|error| with_path(path, error))?,
                        None => None,
                    };
                    match node {
                        Some(link) if link.kind() == FileType::Symlink => {
                            links += 1;
                            if links > MAX_LINKS {
                                return Err(refusal(path, "leads through a loop of links"));
                            }
                            ahead.extend(link.link_target()?.iter().rev().map(OsStr::to_owned));
                        }
                        other => trail.push((name, other)),
                    }
                }
            }
        }
        Ok(Resolved {
            path: trail.iter().map(|(name, _)| name).collect(),
            node: trail.pop().map_or_else(|| Some(self.clone()), |(_, node)| node),
        })
    }

    /// Opens a regular file.
    pub fn open(&self) -> io::Result<File> {
        let Place::Leaf { folder, name } = &self.place else {
            return Err(Errno::ISDIR.into());
        };
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?.into())
    }

    pub fn link_target(&self) -> io::Result<PathBuf> {
        let Place::Leaf { folder, name } = &self.place else {
            return Err(Errno::INVAL.into());
        };
        let target = rustix::fs::readlinkat(folder, name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }
}
