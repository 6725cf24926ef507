//! The journal holds results as they finish, in one file for each writer, so that a killed run loses none.
//!
//! A writer is one process. Its manifest says what it set out to do and whether it got to the end.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::shard::Shard;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::replace_file;
use crate::grade::CandidateResult;
use crate::store::writer_name;

const FORMAT: u32 = 1;
/// At most this much work is repeated after the loss of a node.
const SYNC_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub writer: String,
    pub assignment: Assignment,
    /// The unfinished writers whose work this one goes on with, oldest first.
    pub resumes: Vec<String>,
    pub is_finished: bool,
    /// The writer is `score` or `serve`, so it has no set number of candidates, and its journal counts as it stands.
    #[serde(default)]
    pub is_stream: bool,
    /// What the command line needs to report on the run later.
    pub context: Value,
}

/// The work that a writer sets out to do.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// A hash of the whole run's candidates, instances and options. It is the same for each of the run's shards.
    #[serde(rename = "input")]
    pub fingerprint: Digest,
    pub shard: Shard,
    /// How many candidates this shard has.
    pub candidates: usize,
}

impl Manifest {
    fn new(assignment: Assignment, context: Value) -> Self {
        Self {
            format: FORMAT,
            writer: writer_name().to_owned(),
            assignment,
            resumes: Vec::new(),
            is_finished: false,
            is_stream: false,
            context,
        }
    }

    /// Returns the manifests of a run, oldest first.
    pub fn all_in(run_directory: &Path) -> Result<Vec<Self>> {
        let mut manifests = Vec::new();
        for path in files_in(&run_directory.join("writers"), "json") {
            // A damaged manifest is skipped. Its journal is then not resumed, and its shard is reported as missing.
            let Ok(json) = serde_json::from_slice::<Value>(&fs_err::read(&path)?) else {
                tracing::debug!(path = %path.display(), "skipping a manifest that is not JSON");
                continue;
            };
            if let Some(format) = json["format"].as_u64()
                && format > FORMAT.into()
            {
                return Err(bad_input!("{}: has format {format}; upgrade proofbox", path.display()));
            }
            manifests.extend(serde_json::from_value(json).ok());
        }
        Ok(manifests)
    }

    /// Returns the writers whose journals hold this one's results, newest first.
    pub fn chain(&self) -> Vec<String> {
        self.resumes.iter().chain([&self.writer]).rev().cloned().collect()
    }

    fn save(&self, run_directory: &Path) -> io::Result<()> {
        let path = run_directory.join(format!("writers/{}.json", self.writer));
        replace_file(&path, &serde_json::to_vec(self)?)
    }
}

fn files_in(folder: &Path, extension: &str) -> BTreeSet<PathBuf> {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return BTreeSet::new();
    };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn journal_path(run_directory: &Path, writer: &str) -> PathBuf {
    run_directory.join(format!("journal/{writer}.jsonl"))
}

/// Returns every writer that has a journal here, newest first.
pub fn writers(run_directory: &Path) -> Vec<String> {
    let name = |path: PathBuf| Some(path.file_stem()?.to_str()?.to_owned());
    let journals = files_in(&run_directory.join("journal"), "jsonl");
    journals.into_iter().rev().filter_map(name).collect()
}

/// Calls `each` once for every candidate, with the first of `writers` that has a whole result for it, and that result.
pub fn read(
    run_directory: &Path,
    writers: &[String],
    mut each: impl FnMut(&str, CandidateResult) -> Result<()>,
) -> Result<()> {
    let mut seen = BTreeSet::new();
    for writer in writers {
        let file = match fs_err::File::open(journal_path(run_directory, writer)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        for line in BufReader::new(file).split(b'\n') {
            if let Some(result) = CandidateResult::from_line(&line?)
                && seen.insert(result.index)
            {
                each(writer, result)?;
            }
        }
    }
    Ok(())
}

pub struct Journal {
    run_directory: PathBuf,
    manifest: Manifest,
    file: fs_err::File,
    synced_at: Instant,
}

impl Journal {
    /// Starts a journal that goes on from any unfinished writers of the same assignment. A finished run is begun anew.
    pub fn open(run_directory: &Path, assignment: Assignment, context: Value) -> Result<Self> {
        let mut earlier = Manifest::all_in(run_directory)?;
        earlier.retain(|manifest| manifest.assignment == assignment);
        let finished: BTreeSet<String> = earlier
            .iter()
            .filter(|manifest| manifest.is_finished)
            .flat_map(Manifest::chain)
            .collect();
        let mut manifest = Manifest::new(assignment, context);
        manifest.resumes = earlier.into_iter().map(|manifest| manifest.writer).collect();
        manifest.resumes.retain(|writer| !finished.contains(writer));
        Self::create(run_directory, manifest)
    }

    /// Starts the journal of a stream. All the streams with one `fingerprint` in a directory make up one run.
    pub fn open_stream(run_directory: &Path, fingerprint: Digest, context: Value) -> Result<Self> {
        let assignment = Assignment {
            fingerprint,
            shard: Shard::WHOLE,
            candidates: 0,
        };
        let mut manifest = Manifest::new(assignment, context);
        manifest.is_stream = true;
        Self::create(run_directory, manifest)
    }

    fn create(run_directory: &Path, manifest: Manifest) -> Result<Self> {
        let create_files = || {
            fs_err::create_dir_all(run_directory.join("journal"))?;
            fs_err::create_dir_all(run_directory.join("writers"))?;
            manifest.save(run_directory)?;
            fs_err::File::create_new(journal_path(run_directory, &manifest.writer))
        };
        let file = create_files().map_err(|error| bad_input!("{error}; choose another --out"))?;
        tracing::debug!(path = %file.path().display(), resumes = ?manifest.resumes, "started a journal");
        Ok(Self {
            run_directory: run_directory.to_owned(),
            manifest,
            file,
            synced_at: Instant::now(),
        })
    }

    /// Calls `each` with the results that earlier writers left.
    pub fn resume(&self, mut each: impl FnMut(CandidateResult) -> Result<()>) -> Result<()> {
        read(&self.run_directory, &self.manifest.chain(), |_, result| each(result))
    }

    /// Returns the unfinished writers whose work this one goes on with, newest first.
    pub fn earlier_writers(&self) -> Vec<String> {
        self.manifest.resumes.iter().rev().cloned().collect()
    }

    pub fn append(&mut self, result: &CandidateResult) -> io::Result<()> {
        self.append_line(&result.to_line())
    }

    pub(super) fn append_line(&mut self, line: &str) -> io::Result<()> {
        self.file.write_all(line.as_bytes())?;
        if self.synced_at.elapsed() > SYNC_INTERVAL {
            self.file.sync_data()?;
            self.synced_at = Instant::now();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.manifest.is_finished = true;
        self.manifest.save(&self.run_directory)
    }
}
