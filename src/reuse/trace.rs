//! The trace of a build: an index of its runs, and one data file that holds them and all that they produced.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::file_state::{Age, Entry};
use super::request::Scope;
use crate::base::digest::Digest;
use crate::sandbox::{Access, Mount, Sandbox, Status};
use crate::tree::Times;

/// Where the trace is, inside a sandbox.
pub const DIRECTORY: &str = "/.proofbox";
/// Where the trace of a similar build is while a new one is recorded, if there is one to replay from.
pub const SIMILAR_TRACE_DIRECTORY: &str = "/run/proofbox-similar";
const INDEX: &str = "index.json";
const DATA: &str = "products";

/// Returns the mount that shows the trace in `folder` at `target`, read-only.
pub fn mount(folder: &Path, target: &str) -> Mount {
    Mount {
        source: folder.to_owned(),
        target: target.into(),
        access: Access::Layer,
    }
}

/// Hands the trace that `sandbox` has recorded to `keep`, as a tar stream.
pub fn export(sandbox: &mut Sandbox, keep: impl FnOnce(&mut dyn io::Read) -> anyhow::Result<()>) -> anyhow::Result<()> {
    sandbox.export(Path::new(DIRECTORY), Path::new(""), Times::Fixed, keep)
}

/// Both maps go by the key of an invocation.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub runs: HashMap<Digest, Vec<Extent>>,
    /// Why a command that would have been worth recording was not.
    pub refusals: HashMap<Digest, String>,
}

/// One run of a program and of all that it started. If its inputs are unchanged, it could do just this again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The narrowest scope that it belongs to.
    pub scope: Scope,
    /// The digest of its context, for that scope.
    pub context: Digest,
    /// The digest of the kind of host, if the run may have asked about the kernel or the processor.
    pub host: Option<Digest>,
    pub exit_code: i32,
    pub inputs: Vec<Input>,
    /// The fresh inputs whose times it may have compared, as places in `inputs`: oldest first, and equals together.
    pub order: Vec<Vec<usize>>,
    pub probes: Vec<Probe>,
    pub changes: Vec<Change>,
    /// What it wrote to the descriptors that it was started with, in order.
    pub printed: Vec<(i32, Extent)>,
    /// The runs inside it with their keys, which a build that replays this one copies into its own trace.
    pub inner: Vec<(Digest, Extent)>,
    pub compiler_runs: u64,
    pub cpu_seconds: f64,
}

/// A path as it was when a run began. What the run did not learn of it is left out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub path: String,
    pub entry: Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The digest of a file's bytes, or of a directory's listing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age: Option<Age>,
}

/// A small program that a run started, such as `git describe`. It must give the same answer again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub executable: String,
    pub arguments: Vec<String>,
    pub environment: Vec<String>,
    pub directory: String,
    pub answer: Digest,
}

impl Probe {
    pub fn digest_of_answer(status: Status, stdout: &[u8], stderr: &[u8]) -> Digest {
        Digest::of_json(&(status, Digest::of(stdout), Digest::of(stderr)))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    /// What was there is removed first, rather than overwritten.
    pub removes: bool,
    /// What is there afterwards, if anything.
    pub product: Option<Product>,
    pub modified: Modified,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Product {
    File { mode: u32, content: Extent },
    Directory { mode: u32 },
    Link(String),
}

/// A product's time of modification.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Modified {
    /// It was set during the run, and has this rank among all such times, from 1.
    DuringRun(usize),
    /// It is that of the input at this place.
    LikeInput(usize),
    Old(i64),
}

/// An offset and a length in the data file.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent(u64, usize);

pub struct Trace {
    pub index: Index,
    data: File,
    /// Parsed runs are kept, because configure compiles hundreds of different files with one command line.
    parsed: HashMap<Extent, Rc<Run>>,
}

impl Trace {
    pub fn open(directory: &str) -> io::Result<Self> {
        let directory = Path::new(directory);
        Ok(Self {
            index: serde_json::from_slice(&fs_err::read(directory.join(INDEX))?)?,
            data: File::open(directory.join(DATA))?,
            parsed: HashMap::new(),
        })
    }

    pub fn read(&self, Extent(offset, length): Extent) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.data.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn run(&mut self, extent: Extent) -> io::Result<Rc<Run>> {
        if !self.parsed.contains_key(&extent) {
            let run = self.parse_run(extent)?;
            self.parsed.insert(extent, Rc::new(run));
        }
        Ok(self.parsed[&extent].clone())
    }

    fn parse_run(&self, extent: Extent) -> io::Result<Run> {
        Ok(serde_json::from_slice(&self.read(extent)?)?)
    }
}

/// Adds to the trace that earlier commands of the same build have begun.
pub struct Writer {
    index: Index,
    data: File,
    length: u64,
    /// Where the bytes with each digest are, so that they are stored once.
    stored: HashMap<Digest, Extent>,
    /// Where each extent of the similar trace has been copied to.
    copied: HashMap<Extent, Extent>,
}

impl Writer {
    pub fn open() -> io::Result<Self> {
        let directory = Path::new(DIRECTORY);
        fs_err::create_dir_all(directory)?;
        let index = if directory.join(INDEX).exists() {
            Trace::open(DIRECTORY)?.index
        } else {
            Index::default()
        };
        let data = File::options().append(true).create(true).open(directory.join(DATA))?;
        Ok(Self {
            index,
            length: data.metadata()?.len(),
            data,
            stored: HashMap::new(),
            copied: HashMap::new(),
        })
    }

    pub fn store(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        self.store_as(Digest::of(bytes), bytes)
    }

    /// Stores a file whose digest is known. It is not read if those bytes are there already.
    pub fn store_file(&mut self, path: &str, digest: Digest) -> io::Result<Extent> {
        match self.stored.get(&digest) {
            Some(&extent) => Ok(extent),
            None => self.store_as(digest, &std::fs::read(path)?),
        }
    }

    fn store_as(&mut self, digest: Digest, bytes: &[u8]) -> io::Result<Extent> {
        if !self.stored.contains_key(&digest) {
            self.data.write_all(bytes)?;
            self.stored.insert(digest, Extent(self.length, bytes.len()));
            self.length += bytes.len() as u64;
        }
        Ok(self.stored[&digest])
    }

    pub fn add_run(&mut self, key: Digest, run: &Run) -> io::Result<Extent> {
        let extent = self.store(&serde_json::to_vec(run)?)?;
        let runs = self.index.runs.entry(key).or_default();
        if !runs.contains(&extent) {
            runs.push(extent);
        }
        Ok(extent)
    }

    /// Copies a run that this build has replayed, and the runs inside it. Nothing else of the similar trace is copied,
    /// since it may hold this instance's fix.
    pub fn copy_run(&mut self, similar: &Trace, key: Digest, mut run: Run) -> io::Result<Extent> {
        for change in &mut run.changes {
            if let Some(Product::File { content, .. }) = &mut change.product {
                *content = self.copy_bytes(similar, *content)?;
            }
        }
        for (_, text) in &mut run.printed {
            *text = self.copy_bytes(similar, *text)?;
        }
        for (key, extent) in &mut run.inner {
            *extent = self.copy_run(similar, *key, similar.parse_run(*extent)?)?;
        }
        self.add_run(key, &run)
    }

    fn copy_bytes(&mut self, similar: &Trace, extent: Extent) -> io::Result<Extent> {
        if !self.copied.contains_key(&extent) {
            let copy = self.store(&similar.read(extent)?)?;
            self.copied.insert(extent, copy);
        }
        Ok(self.copied[&extent])
    }

    pub fn add_refusal(&mut self, key: Digest, why: String) {
        self.index.refusals.insert(key, why);
    }

    pub fn save(self) -> io::Result<()> {
        fs_err::write(Path::new(DIRECTORY).join(INDEX), serde_json::to_vec(&self.index)?)
    }
}
