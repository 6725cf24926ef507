//! Lock files: for each set of requested packages, the version and SHA-256 of everything that it takes.
//!
//! A store may hold an override of a file's lock. That is where a fresh lock goes if the file cannot be written.

mod format;

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use format::FORMAT;
pub use format::{Locked, Request};

use crate::base::digest::Digest;
use crate::base::{notice, text};
use crate::store::{Kind, Store};

/// The name and the text of a file that `build.rs` has put into the binary.
pub type EmbeddedFile = (&'static str, &'static str);

#[derive(Clone)]
pub enum LockFile {
    /// The file is part of the binary, or there is none.
    Shipped(Option<EmbeddedFile>),
    Path(PathBuf),
    /// The text is in a dataset's row.
    Carried(Arc<str>),
}

impl LockFile {
    /// Finds `NAME.lock` among `files`.
    pub fn shipped(files: &'static [EmbeddedFile], name: &str) -> Self {
        let found = files.iter().find(|(file, _)| file.strip_suffix(".lock") == Some(name));
        Self::Shipped(found.copied())
    }

    pub fn beside(definition: &Path) -> Self {
        Self::Path(definition.with_extension("lock"))
    }

    /// Returns the text of a file that holds `locks`.
    pub fn text_of(locks: &[Locked]) -> Result<String> {
        format::render(locks)
    }

    /// Returns the file's text. A missing file reads as one with no locks.
    fn text(&self) -> Result<Cow<'_, str>> {
        Ok(match self {
            Self::Shipped(Some((_, text))) => (*text).into(),
            Self::Carried(text) => Cow::Borrowed(text),
            Self::Path(path) if path.exists() => text::read_settings(path)?.into(),
            _ => format!("format = {FORMAT}").into(),
        })
    }

    fn parse(&self, text: &str) -> Result<Vec<Locked>> {
        format::parse(&self.to_string(), text)
    }

    /// Returns the lock for `request`: the store's override if there is one, or else the file's.
    pub fn find(&self, request: &Request, store: &Store) -> Result<Option<Locked>> {
        let text = self.text()?;
        // Most stores have no overrides, and are spared the hashing of the text.
        if store.has_references(Kind::Lock)
            && let Some(locked) = store.reference(Kind::Lock, override_key(&text, request))
        {
            tracing::debug!(file = %self, "the store overrides a lock");
            return Ok(Some(locked));
        }
        Ok(self.parse(&text)?.into_iter().find(|locked| locked.request == *request))
    }

    /// Returns the file's own lock for these packages, whatever the store holds.
    pub fn find_in_file(&self, suite: &str, requested: &[String]) -> Option<Locked> {
        let mut locks = self.parse(&self.text().ok()?).ok()?.into_iter();
        locks.find(|locked| locked.request.suite == suite && locked.request.requested == requested)
    }

    /// Has `store` use `locked` in place of the file's lock, which stays as it is.
    pub fn override_in(&self, store: &Store, locked: &Locked) -> Result<()> {
        let key = override_key(&self.text()?, &locked.request);
        store.remove_reference(Kind::Lock, key);
        store.add_reference(Kind::Lock, key, locked)
    }

    /// Writes `locked` to the file, or to the store if the file is shipped or cannot be written.
    pub fn save(&self, locked: &Locked, store: &Store) -> Result<()> {
        // One file holds several locks, which threads may be making at the same time.
        static WRITER: Mutex<()> = Mutex::new(());
        let _guard = WRITER.lock().unwrap();

        let text = self.text()?;
        let key = override_key(&text, &locked.request);
        store.remove_reference(Kind::Lock, key);
        if let Self::Path(path) = self {
            let locks = with_lock(self.parse(&text)?, locked);
            match text::replace_file(path, format::render(&locks)?.as_bytes()) {
                Ok(()) => {
                    // A lock in scratch belongs to a recipe that is only being tried.
                    if !path.starts_with(store.work_directory()?) {
                        notice::say(format!("wrote {self}; keep it under version control"));
                    }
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
            Self::Carried(_) => f.write_str("the dataset's lock"),
        }
    }
}

/// Returns the store's key for an override. It covers the file's text, so an override lapses when the file changes.
fn override_key(text: &str, request: &Request) -> Digest {
    Digest::of_json(&("lock", FORMAT, text, request))
}

/// Adds `new` to `locks`, in place of an older lock for the same packages on the same base, and sorts them.
fn with_lock(mut locks: Vec<Locked>, new: &Locked) -> Vec<Locked> {
    fn sort_key(locked: &Locked) -> (&String, &Option<String>, &Vec<String>) {
        let request = &locked.request;
        (&request.suite, &request.base, &request.requested)
    }
    locks.retain(|other| sort_key(other) != sort_key(new));
    locks.push(new.clone());
    locks.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
    locks
}
