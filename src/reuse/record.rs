//! The record of a build: an index of its runs, and one file that holds them and all that they produced.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::facts::Fact;
use super::{DIRECTORY, Scope};
use crate::base::digest::Digest;

const INDEX: &str = "index.json";
const PRODUCTS: &str = "products";

/// By [`super::invocation::Invocation::key`].
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub runs: HashMap<Digest, Vec<Extent>>,
    /// Why a command that would have been worth recording was not.
    pub refusals: HashMap<Digest, String>,
}

/// One run of a program and all that it started. If its inputs are unchanged, it could do just this again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The narrowest that it belongs to. If nothing but GCC and binutils took part, `context` is the one for compilers.
    pub scope: Scope,
    pub context: Digest,
    pub exit_code: i32,
    pub facts: Vec<Fact>,
    /// The fresh files whose times it may have compared, as places in `facts`: oldest first, equals together.
    pub order: Vec<Vec<usize>>,
    pub probes: Vec<Probe>,
    pub changes: Vec<Change>,
    /// What it wrote to the descriptors that it was started with, in order.
    pub printed: Vec<(i32, Extent)>,
    /// The runs inside it, for a build that replays this one to pass on.
    pub inner: Vec<(Digest, Extent)>,
    pub compiler_runs: u64,
}

/// A small program that a run started, and what it must say again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub executable: String,
    pub arguments: Vec<String>,
    pub environment: Vec<String>,
    pub directory: String,
    /// Of its exit status, output and errors.
    pub said: Digest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    /// What was there is removed first, rather than overwritten.
    pub removes: bool,
    pub product: Option<(Product, Stamp)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Product {
    File { mode: u32, content: Extent },
    Directory { mode: u32 },
    Link(String),
}

/// A product's time of modification.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stamp {
    /// Its rank among the times of the run's new products.
    New(usize),
    /// That of this input, by its place among the facts.
    Like(usize),
    Old(i64),
}

/// An offset and a length in the products.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent(u64, usize);

pub struct Record {
    pub index: Index,
    products: File,
    parsed: HashMap<Extent, Rc<Run>>,
}

impl Record {
    pub fn open(directory: &str) -> io::Result<Self> {
        let directory = Path::new(directory);
        Ok(Self {
            index: serde_json::from_slice(&fs_err::read(directory.join(INDEX))?)?,
            products: File::open(directory.join(PRODUCTS))?,
            parsed: HashMap::new(),
        })
    }

    pub fn read(&self, Extent(offset, length): Extent) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.products.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Kept once parsed: configure compiles hundreds of different files with one command line.
    pub fn run(&mut self, extent: Extent) -> io::Result<Rc<Run>> {
        if !self.parsed.contains_key(&extent) {
            self.parsed
                .insert(extent, Rc::new(serde_json::from_slice(&self.read(extent)?)?));
        }
        Ok(self.parsed[&extent].clone())
    }
}

/// Adds to the record that earlier commands of the same build have made.
pub struct Writer {
    index: Index,
    products: File,
    length: u64,
    extents: HashMap<Digest, Extent>,
    /// Where each of a donor's products and runs has been put.
    adopted: HashMap<Extent, Extent>,
}

impl Writer {
    pub fn open() -> io::Result<Self> {
        let directory = Path::new(DIRECTORY);
        fs_err::create_dir_all(directory)?;
        let index = if directory.join(INDEX).exists() {
            Record::open(DIRECTORY)?.index
        } else {
            Index::default()
        };
        let products = File::options()
            .append(true)
            .create(true)
            .open(directory.join(PRODUCTS))?;
        let (extents, adopted) = Default::default();
        Ok(Self {
            index,
            length: products.metadata()?.len(),
            products,
            extents,
            adopted,
        })
    }

    pub fn keep(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        self.keep_as(Digest::of(bytes), || Ok(bytes))
    }

    /// Like [`Self::keep`], without reading what is there already.
    pub fn keep_as<B: AsRef<[u8]>>(
        &mut self,
        digest: Digest,
        read: impl FnOnce() -> io::Result<B>,
    ) -> io::Result<Extent> {
        if !self.extents.contains_key(&digest) {
            let bytes = read()?;
            self.products.write_all(bytes.as_ref())?;
            self.extents.insert(digest, Extent(self.length, bytes.as_ref().len()));
            self.length += bytes.as_ref().len() as u64;
        }
        Ok(self.extents[&digest])
    }

    pub fn add(&mut self, key: Digest, run: &Run) -> io::Result<Extent> {
        let extent = self.keep(&serde_json::to_vec(run)?)?;
        let runs = self.index.runs.entry(key).or_default();
        if !runs.contains(&extent) {
            runs.push(extent);
        }
        Ok(extent)
    }

    /// Takes over a run that this build has replayed, with those inside it and nothing else of the donor's.
    pub fn adopt(&mut self, donor: &Record, key: Digest, run: &Run) -> io::Result<Extent> {
        let mut run = run.clone();
        let files = run.changes.iter_mut().filter_map(|change| match &mut change.product {
            Some((Product::File { content, .. }, _)) => Some(content),
            _ => None,
        });
        for extent in files.chain(run.printed.iter_mut().map(|(_, text)| text)) {
            if !self.adopted.contains_key(extent) {
                let kept = self.keep(&donor.read(*extent)?)?;
                self.adopted.insert(*extent, kept);
            }
            *extent = self.adopted[extent];
        }
        for (key, extent) in &mut run.inner {
            *extent = self.adopt(donor, *key, &serde_json::from_slice(&donor.read(*extent)?)?)?;
        }
        self.add(key, &run)
    }

    pub fn refuse(&mut self, key: Digest, why: String) {
        self.index.refusals.insert(key, why);
    }

    pub fn save(self) -> io::Result<()> {
        fs_err::write(Path::new(DIRECTORY).join(INDEX), serde_json::to_vec(&self.index)?)
    }
}
