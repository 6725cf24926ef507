//! Where an image comes from, spelt as skopeo spells it.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::image::Image;
use super::local::{self, Format};
use super::reference::Reference;
use crate::base::error::bad_input;
use crate::store::Store;

const SPELLINGS: &str =
    "docker://NAME, oci:FOLDER[:TAG], oci-archive:FILE[:TAG], docker-archive:FILE[:NAME], dir:FOLDER or tarball:FILE";

pub enum Source {
    Registry(Reference),
    Local {
        path: PathBuf,
        /// Without a format, the content tells it.
        format: Option<Format>,
        /// The name or the position of one image among several.
        selector: Option<String>,
    },
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some(("docker", rest)) if rest.starts_with("//") => Reference::parse(text).map(Self::Registry),
            Some(("oci" | "oci-archive", rest)) => Self::with_selector(rest, Format::OciLayout),
            Some(("docker-archive", rest)) => Self::with_selector(rest, Format::DockerArchive),
            Some(("dir", path)) => Self::local(path, Some(Format::SkopeoDir), None),
            Some(("tarball", path)) => Self::local(path, Some(Format::Tarball), None),
            Some(("docker-daemon" | "containers-storage", _)) => Err(bad_input!(
                "{text}: write it to a file with `docker save` or `podman save`, and import that"
            )),
            _ => Self::local(text, None, None),
        }
    }

    /// Parses `PATH[:SELECTOR]`. The colon belongs to the path if a file of that whole name exists.
    fn with_selector(text: &str, format: Format) -> Result<Self> {
        match text.split_once(':') {
            Some((path, selector)) if !Path::new(text).exists() => Self::local(path, Some(format), Some(selector)),
            _ => Self::local(text, Some(format), None),
        }
    }

    fn local(path: &str, format: Option<Format>, selector: Option<&str>) -> Result<Self> {
        let path = if path == "-" { "/dev/stdin" } else { path };
        if !Path::new(path).exists() {
            return Err(bad_input!("{path}: there is no such file; a source is {SPELLINGS}"));
        }
        Ok(Self::Local {
            path: path.into(),
            format,
            selector: selector.filter(|selector| !selector.is_empty()).map(str::to_owned),
        })
    }

    pub(super) fn open(&self, store: &Store) -> Result<Image> {
        match self {
            Self::Registry(name) => Image::in_registry(name),
            Self::Local { path, format, selector } => local::open(store, path, *format, selector.as_deref()),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(name) => name.fmt(f),
            Self::Local { path, .. } => path.display().fmt(f),
        }
    }
}
