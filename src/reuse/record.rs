//! The record of a build: an index of runs, and one file of all that they produced.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::DIRECTORY;
use super::facts::Fact;
use crate::base::digest::Digest;

const INDEX: &str = "index.json";
const PRODUCTS: &str = "products";

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    /// Shared, since most runs read the same system headers.
    pub facts: Vec<Fact>,
    pub runs: HashMap<Digest, Vec<Run>>,
}

/// One successful run: if all its facts still hold, it would do exactly this again.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub facts: Vec<usize>,
    pub changes: Vec<Change>,
    /// What it wrote to the descriptors that it was started with, in order.
    pub printed: Vec<(i32, Span)>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    /// The old file was removed, rather than overwritten.
    pub unlinked: bool,
    /// The mode and content that it ends with, unless it ends removed.
    pub file: Option<(u32, Span)>,
}

/// An offset and a length in the products.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span(u64, usize);

pub struct Record {
    pub index: Index,
    products: File,
}

impl Record {
    pub fn open() -> io::Result<Self> {
        let dir = Path::new(DIRECTORY);
        Ok(Self {
            index: serde_json::from_slice(&fs_err::read(dir.join(INDEX))?)?,
            products: File::open(dir.join(PRODUCTS))?,
        })
    }

    pub fn read(&self, Span(offset, length): Span) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.products.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }
}

/// Adds to the record that earlier commands of the same build have made.
pub struct Writer {
    index: Index,
    products: File,
    length: u64,
    fact_numbers: HashMap<Fact, usize>,
    spans: HashMap<Digest, Span>,
}

impl Writer {
    pub fn open() -> io::Result<Self> {
        let dir = Path::new(DIRECTORY);
        fs_err::create_dir_all(dir)?;
        let index = if dir.join(INDEX).exists() { Record::open()?.index } else { Index::default() };
        let products = File::options().append(true).create(true).open(dir.join(PRODUCTS))?;
        let fact_numbers = index.facts.iter().cloned().zip(0..).collect();
        Ok(Self { index, length: products.metadata()?.len(), products, fact_numbers, spans: HashMap::new() })
    }

    pub fn keep(&mut self, bytes: &[u8]) -> io::Result<Span> {
        let digest = Digest::of(bytes);
        if !self.spans.contains_key(&digest) {
            self.products.write_all(bytes)?;
            self.spans.insert(digest, Span(self.length, bytes.len()));
            self.length += bytes.len() as u64;
        }
        Ok(self.spans[&digest])
    }

    pub fn number(&mut self, fact: Fact) -> usize {
        *self.fact_numbers.entry(fact).or_insert_with_key(|fact| {
            self.index.facts.push(fact.clone());
            self.index.facts.len() - 1
        })
    }

    pub fn add(&mut self, key: Digest, run: Run) {
        let runs = self.index.runs.entry(key).or_default();
        if !runs.iter().any(|known| known.facts == run.facts) {
            runs.push(run);
        }
    }

    pub fn save(self) -> io::Result<()> {
        fs_err::write(Path::new(DIRECTORY).join(INDEX), serde_json::to_vec(&self.index)?)
    }
}
