//! The journal: result records as they finish, one file for each writer, so that a killed run loses none.
//!
//! Beside each lies its manifest, which says what the writer set out to do and whether it got to the end.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Shard;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::replace_file;
use crate::grade::Record;
use crate::store::writer_name;

const FORMAT: u32 = 1;
/// At most this much work is repeated after the loss of a node.
const FLUSH_EVERY: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub writer: String,
    pub assignment: Assignment,
    /// The unfinished writers whose work this one goes on with, oldest first.
    pub resumes: Vec<String>,
    pub is_finished: bool,
    /// What the command line needs to report on the run later.
    pub context: serde_json::Value,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Of the whole run's candidates, instances and choices; the same for each of its shards.
    pub input: Digest,
    pub shard: Shard,
    /// How many are this shard's.
    pub candidates: usize,
}

impl Manifest {
    /// Oldest first.
    pub fn all_in(run_directory: &Path) -> Result<Vec<Self>> {
        let mut manifests = Vec::new();
        for path in files_in(&run_directory.join("writers"), "json") {
            let text = fs_err::read(&path)?;
            match serde_json::from_slice::<serde_json::Value>(&text)
                .ok()
                .and_then(|value| value["format"].as_u64())
            {
                Some(format) if format > FORMAT.into() => {
                    return Err(bad_input!("{}: has format {format}; upgrade proofbox", path.display()));
                }
                // Without its manifest a journal is not resumed, and a shard is reported as missing.
                _ => manifests.extend(serde_json::from_slice(&text).ok()),
            }
        }
        Ok(manifests)
    }

    /// The writers whose journals hold this one's results, newest first.
    pub fn chain(&self) -> Vec<String> {
        self.resumes.iter().chain([&self.writer]).rev().cloned().collect()
    }

    fn save(&self, run_directory: &Path) -> io::Result<()> {
        let path = run_directory.join(format!("writers/{}.json", self.writer));
        replace_file(&path, &serde_json::to_vec(self)?)
    }
}

fn files_in(folder: &Path, extension: &str) -> BTreeSet<PathBuf> {
    let paths = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn journal_path(run_directory: &Path, writer: &str) -> PathBuf {
    run_directory.join(format!("journal/{writer}.jsonl"))
}

/// Every writer that has a journal here, newest first.
pub fn writers(run_directory: &Path) -> Vec<String> {
    let name = |path: PathBuf| Some(path.file_stem()?.to_str()?.to_owned());
    files_in(&run_directory.join("journal"), "jsonl")
        .into_iter()
        .rev()
        .filter_map(name)
        .collect()
}

/// Calls `each` with the record of every candidate, once: that of the first of `writers` that has a whole one.
pub fn read(run_directory: &Path, writers: &[String], mut each: impl FnMut(&str, Record) -> Result<()>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for writer in writers {
        let file = match fs_err::File::open(journal_path(run_directory, writer)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        for line in BufReader::new(file).split(b'\n') {
            if let Some(record) = Record::from_line(&line?).filter(|record| seen.insert(record.index)) {
                each(writer, record)?;
            }
        }
    }
    Ok(())
}

pub struct Journal {
    run_directory: PathBuf,
    manifest: Manifest,
    file: fs_err::File,
    flushed: Instant,
}

impl Journal {
    /// Goes on from any writers of the same assignment that never finished. A finished run is begun anew.
    pub fn open(run_directory: &Path, assignment: Assignment, context: serde_json::Value) -> Result<Self> {
        let mut earlier = Manifest::all_in(run_directory)?;
        earlier.retain(|manifest| manifest.assignment == assignment);
        let closed: BTreeSet<String> = earlier
            .iter()
            .filter(|manifest| manifest.is_finished)
            .flat_map(Manifest::chain)
            .collect();
        let resumes = earlier
            .into_iter()
            .map(|manifest| manifest.writer)
            .filter(|writer| !closed.contains(writer));
        let writer = writer_name().to_owned();
        let manifest = Manifest {
            format: FORMAT,
            writer,
            assignment,
            resumes: resumes.collect(),
            is_finished: false,
            context,
        };
        let create = || {
            ["journal", "writers"]
                .iter()
                .try_for_each(|folder| fs_err::create_dir_all(run_directory.join(folder)))?;
            manifest.save(run_directory)?;
            fs_err::File::create_new(journal_path(run_directory, &manifest.writer))
        };
        let file = create().map_err(|error| bad_input!("{error}; choose another --out"))?;
        Ok(Self {
            run_directory: run_directory.to_owned(),
            manifest,
            file,
            flushed: Instant::now(),
        })
    }

    /// The results that earlier writers left.
    pub fn resume(&self, mut each: impl FnMut(Record) -> Result<()>) -> Result<()> {
        read(&self.run_directory, &self.manifest.chain(), |_, record| each(record))
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        self.file.write_all(record.to_line().as_bytes())?;
        if self.flushed.elapsed() > FLUSH_EVERY {
            self.file.sync_data()?;
            self.flushed = Instant::now();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.manifest.is_finished = true;
        self.manifest.save(&self.run_directory)
    }
}
