//! Lock files: for each set of requested packages, the version and SHA-256 of everything that it takes.

use std::fmt::{self, Write as _};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Pinned;
use crate::base::digest::Digest;
use crate::base::{notice, text};
use crate::store::{Kind, Store};

const FORMAT: i64 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub suite: String,
    pub base: Option<String>,
    /// Identifies the base's own lock, since what must be added depends on it.
    pub base_packages: Option<Digest>,
    pub requested: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Locked {
    #[serde(flatten)]
    pub request: Request,
    /// The day of the release that was locked, as `YYYY-MM-DD`.
    pub date: String,
    pub packages: Vec<Package>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    pub name: super::PackageName,
    pub version: String,
    /// Needed before dpkg can run, so unpacked by hand first.
    #[serde(default)]
    pub essential: bool,
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
}

impl Package {
    pub fn pinned(&self, date: &str) -> Pinned {
        let label = format!("package {} {}", self.name.0, self.version);
        Pinned { label, file: self.file.clone(), size: self.size, sha256: self.sha256, date: date.to_owned() }
    }
}

#[derive(Deserialize)]
struct Contents {
    #[serde(default)]
    lock: Vec<Locked>,
}

#[derive(Clone)]
pub enum LockFile {
    /// Part of the binary, and perhaps absent. A fresh lock goes to the store and overrides it there.
    Shipped(Option<(&'static str, &'static str)>),
    Path(PathBuf),
}

impl LockFile {
    pub fn shipped(files: &'static [(&'static str, &'static str)], name: &str) -> Self {
        Self::Shipped(files.iter().copied().find(|(file, _)| file.strip_suffix(".lock") == Some(name)))
    }

    pub fn beside(definition: &Path) -> Self {
        Self::Path(definition.with_extension("lock"))
    }

    fn text(&self) -> Result<String> {
        Ok(match self {
            Self::Shipped(Some((_, text))) => (*text).to_owned(),
            Self::Path(path) if path.exists() => text::read_settings(path)?,
            _ => format!("format = {FORMAT}"),
        })
    }

    fn parse(&self, text: &str) -> Result<Vec<Locked>> {
        text::parse_toml(&self.to_string(), text, FORMAT).map(|contents: Contents| contents.lock)
    }

    /// An override lapses when the lock that it overrode is changed, as by a new release.
    fn override_key(text: &str, request: &Request) -> Digest {
        Digest::of_json(&("lock", FORMAT, text, request))
    }

    pub(super) fn find(&self, request: &Request, store: &Store) -> Result<Option<Locked>> {
        let text = self.text()?;
        match store.reference(Kind::Lock, Self::override_key(&text, request)) {
            Some(overriding) => Ok(Some(overriding)),
            None => Ok(self.parse(&text)?.into_iter().find(|locked| locked.request == *request)),
        }
    }

    pub(super) fn save(&self, locked: &Locked, store: &Store) -> Result<()> {
        static ONE_WRITER: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = ONE_WRITER.lock().unwrap();
        let text = self.text()?;
        let key = Self::override_key(&text, &locked.request);
        store.remove_reference(Kind::Lock, key);
        if let Self::Path(path) = self {
            let identity =
                |lock: &Locked| (lock.request.suite.clone(), lock.request.base.clone(), lock.request.requested.clone());
            let mut locks = self.parse(&text)?;
            locks.retain(|other| identity(other) != identity(locked));
            locks.push(locked.clone());
            locks.sort_by_key(identity);
            match text::replace_file(path, render(&locks)?.as_bytes()) {
                Ok(()) => {
                    notice::say(format!("wrote {self}; keep it under version control"));
                    return Ok(());
                }
                Err(error) => notice::say(format!("{error}; the lock is kept in the store instead")),
            }
        }
        store.add_reference(Kind::Lock, key, locked)
    }
}

impl fmt::Display for LockFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shipped(file) => write!(f, "the shipped {}", file.map_or("lock", |(name, _)| name)),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// One line a package, so that a change of version is a one-line diff.
fn render(locks: &[Locked]) -> Result<String> {
    let mut text = format!("# Written by `proofbox rootfs lock`.\nformat = {FORMAT}\n");
    let quoted = |value: &str| toml::Value::from(value).to_string();
    for Locked { request, date, packages } in locks {
        write!(text, "\n[[lock]]\n{}date = {}\npackages = [\n", toml::to_string(request)?, quoted(date))?;
        for Package { name, version, essential, file, size, sha256 } in packages {
            let (name, version, file, sha256) = (quoted(&name.0), quoted(version), quoted(file), sha256.hex());
            let essential = if *essential { " essential = true," } else { "" };
            writeln!(
                text,
                "  {{ name = {name}, version = {version},{essential} file = {file}, size = {size}, sha256 = \"{sha256}\" }},"
            )?;
        }
        text.push_str("]\n");
    }
    Ok(text)
}
