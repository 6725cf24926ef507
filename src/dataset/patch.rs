//! A candidate's patch. Its text may be on disk, so that memory does not grow with the size of the input.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::base::digest::Digest;
use crate::store::Store;

/// Of all the patches of one input.
const MOST_IN_MEMORY: usize = 8 << 20;

/// Cheap to clone.
#[derive(Clone)]
pub struct Patch {
    digest: Digest,
    is_empty: bool,
    text: Text,
}

#[derive(Clone)]
enum Text {
    Null,
    Held(Arc<str>),
    Spooled {
        file: Arc<File>,
        offset: u64,
        length: usize,
    },
}

impl Patch {
    /// One that stays in memory.
    pub fn new(text: Option<&str>) -> Self {
        let plain = text.unwrap_or_default();
        let text = text.map_or(Text::Null, |text| Text::Held(text.into()));
        Self {
            digest: Digest::of(plain),
            is_empty: plain.trim().is_empty(),
            text,
        }
    }

    /// Null reads as no text.
    pub fn text(&self) -> io::Result<Arc<str>> {
        match &self.text {
            Text::Null => Ok("".into()),
            Text::Held(text) => Ok(text.clone()),
            Text::Spooled { file, offset, length } => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(String::from_utf8(bytes).map_err(io::Error::other)?.into())
            }
        }
    }

    /// Null, or nothing but white space.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }
}

/// Keeps each distinct patch once: the first ones in memory, the rest in a file in scratch that has no name.
pub(super) struct Spool<'a> {
    store: &'a Store,
    known: HashMap<Digest, Text>,
    held: usize,
    file: Option<Arc<File>>,
    end: u64,
}

impl<'a> Spool<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            known: HashMap::new(),
            held: 0,
            file: None,
            end: 0,
        }
    }

    pub fn keep(&mut self, text: Option<&str>) -> Result<Patch> {
        let mut patch = Patch::new(text);
        let Some(text) = text else { return Ok(patch) };
        if let Some(known) = self.known.get(&patch.digest) {
            patch.text = known.clone();
        } else if self.held + text.len() <= MOST_IN_MEMORY {
            self.held += text.len();
        } else {
            patch.text = self
                .write(text)
                .context("cannot keep the patches in scratch; move it with --scratch")?;
        }
        self.known.insert(patch.digest, patch.text.clone());
        Ok(patch)
    }

    fn write(&mut self, text: &str) -> Result<Text> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self
                .file
                .insert(tempfile::tempfile_in(self.store.work_directory()?)?.into())
                .clone(),
        };
        let offset = self.end;
        file.write_all_at(text.as_bytes(), offset)?;
        self.end += text.len() as u64;
        Ok(Text::Spooled {
            file,
            offset,
            length: text.len(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_past_the_budget_go_to_disk_once_and_read_the_same() {
        let place = tempfile::tempdir().unwrap();
        let store = Store::open(Some(place.path().join("store")), Some(place.path().join("scratch"))).unwrap();
        let mut spool = Spool::new(&store);
        let large = "x".repeat(MOST_IN_MEMORY);
        let texts = [
            Some(large.as_str()),
            Some("é\r\n"),
            None,
            Some(" \n"),
            Some("é\r\n"),
            Some(""),
        ];
        let patches = texts.map(|text| spool.keep(text).unwrap());
        assert_eq!((spool.held, spool.end), (MOST_IN_MEMORY, 6));
        for (patch, text) in patches.iter().zip(texts.map(Option::unwrap_or_default)) {
            assert!(*patch.text().unwrap() == *text);
            assert_eq!(
                (patch.digest(), patch.is_empty()),
                (Digest::of(text), text.trim().is_empty())
            );
        }
    }
}
