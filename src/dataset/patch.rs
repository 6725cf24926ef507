//! A candidate's patch. Its bytes may be on disk, so that memory does not grow with the size of the input.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::base::digest::Digest;
use crate::store::Store;

/// How many bytes of one input's patches are kept in memory.
const MAX_IN_MEMORY: usize = 8 << 20;

/// A patch is cheap to clone. It need not be UTF-8, since the sources that it changes need not be.
#[derive(Clone)]
pub struct Patch {
    digest: Digest,
    is_empty: bool,
    content: Content,
}

#[derive(Clone)]
enum Content {
    InMemory(Arc<[u8]>),
    OnDisk {
        file: Arc<File>,
        offset: u64,
        length: usize,
    },
}

impl Patch {
    /// Returns a patch that stays in memory. `None` is an empty one.
    pub fn new(text: Option<&str>) -> Self {
        Self::from_bytes(text.map(str::as_bytes))
    }

    /// Returns a patch that stays in memory. `None` is an empty one.
    pub fn from_bytes(bytes: Option<&[u8]>) -> Self {
        let bytes = bytes.unwrap_or_default();
        Self {
            digest: Digest::of(bytes),
            is_empty: str::from_utf8(bytes).is_ok_and(|text| text.trim().is_empty()),
            content: Content::InMemory(bytes.into()),
        }
    }

    /// Returns the exact bytes, which are what must be applied and saved.
    pub fn bytes(&self) -> io::Result<Arc<[u8]>> {
        match &self.content {
            Content::InMemory(bytes) => Ok(bytes.clone()),
            Content::OnDisk { file, offset, length } => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset)?;
                Ok(bytes.into())
            }
        }
    }

    /// Returns the patch for reading, with bytes that are not UTF-8 replaced.
    pub fn text(&self) -> io::Result<Arc<str>> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into())
    }

    /// Tells whether the patch is nothing but white space.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }
}

/// Keeps each distinct patch once: the first ones in memory, and the rest in an unnamed file in scratch.
pub struct Spool<'a> {
    store: &'a Store,
    known: HashMap<Digest, Content>,
    bytes_in_memory: usize,
    file: Option<Arc<File>>,
    bytes_on_disk: u64,
}

impl<'a> Spool<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            known: HashMap::new(),
            bytes_in_memory: 0,
            file: None,
            bytes_on_disk: 0,
        }
    }

    pub fn keep(&mut self, bytes: Option<&[u8]>) -> Result<Patch> {
        let mut patch = Patch::from_bytes(bytes);
        let bytes = bytes.unwrap_or_default();
        if let Some(known) = self.known.get(&patch.digest) {
            patch.content = known.clone();
        } else if self.bytes_in_memory + bytes.len() <= MAX_IN_MEMORY {
            self.bytes_in_memory += bytes.len();
        } else {
            patch.content = self
                .write(bytes)
                .context("cannot keep the patches in scratch; move it with --scratch")?;
        }
        self.known.insert(patch.digest, patch.content.clone());
        Ok(patch)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<Content> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => Arc::new(tempfile::tempfile_in(self.store.work_directory()?)?),
        };
        self.file = Some(file.clone());
        let offset = self.bytes_on_disk;
        file.write_all_at(bytes, offset)?;
        self.bytes_on_disk += bytes.len() as u64;
        Ok(Content::OnDisk {
            file,
            offset,
            length: bytes.len(),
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
        let large = vec![b'x'; MAX_IN_MEMORY];
        let contents: [Option<&[u8]>; 6] = [
            Some(&large),
            Some(b"\xe9\r\n"),
            None,
            Some(b" \n"),
            Some(b"\xe9\r\n"),
            Some(b""),
        ];
        let patches = contents.map(|bytes| spool.keep(bytes).unwrap());
        assert_eq!(spool.bytes_in_memory, MAX_IN_MEMORY);
        assert_eq!(spool.bytes_on_disk, 5);
        for (patch, bytes) in patches.iter().zip(contents.map(Option::unwrap_or_default)) {
            assert!(*patch.bytes().unwrap() == *bytes);
            assert_eq!(patch.digest(), Digest::of(bytes));
            assert_eq!(patch.is_empty(), bytes.trim_ascii().is_empty());
        }
    }
}
