//! Finds the results of a whole run among the journals of its shards, wherever they were written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::journal::{self, Assignment, Manifest};
use super::shard::Shard;
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::one_line;
use crate::grade::CandidateResult;

/// One whole run. It has a writer for each shard or, if it is a stream, for each time that the stream was started.
pub struct Merged {
    writers: Vec<Writer>,
}

struct Writer {
    run_directory: PathBuf,
    manifest: Manifest,
}

impl Merged {
    /// Returns the run that was started last, with this `fingerprint` if one is given, and then each whole run in
    /// the directories that have no part in it.
    ///
    /// The list is empty if there is no manifest. It is an error if the first run lacks a shard.
    pub fn find_all(run_directories: &[PathBuf], fingerprint: Option<Digest>) -> Result<Vec<Self>> {
        let mut runs = Vec::new();
        let mut unused = run_directories.to_vec();
        let mut other_fingerprints = BTreeSet::new();
        let why_unused = loop {
            match Self::find_latest(&unused, fingerprint, &mut other_fingerprints) {
                Ok(Some(run)) => {
                    unused.retain(|directory| !run.directories().any(|own| own == directory));
                    runs.push(run);
                }
                Ok(None) if runs.is_empty() => return Ok(runs),
                Ok(None) => break "it has no manifest".to_owned(),
                Err(error) if runs.is_empty() => {
                    mention_earlier_runs(&other_fingerprints);
                    return Err(error);
                }
                Err(error) => break format!("{error:#}"),
            }
        };
        for run in &runs {
            other_fingerprints.remove(&run.writers[0].assignment().fingerprint);
        }
        mention_earlier_runs(&other_fingerprints);
        for directory in unused {
            let directory = directory.display();
            notice::say(format!(
                "{directory}: has no part of a whole run, and is left out ({why_unused})"
            ));
        }
        Ok(runs)
    }

    /// Returns the run that was started last. Other sharded runs and streams are noted in `other_fingerprints`.
    fn find_latest(
        run_directories: &[PathBuf],
        fingerprint: Option<Digest>,
        other_fingerprints: &mut BTreeSet<Digest>,
    ) -> Result<Option<Self>> {
        let mut writers = Writer::all_in(run_directories)?;
        let is_wanted =
            |writer: &&Writer| fingerprint.is_none_or(|fingerprint| writer.assignment().fingerprint == fingerprint);
        let Some(latest) = writers.iter().rfind(is_wanted) else {
            if let Some(fingerprint) = fingerprint {
                bail!("no shard was run with the input {fingerprint}; were its files changed meanwhile?");
            }
            return Ok(None);
        };
        let run = latest.assignment();
        for writer in writers.iter().filter(is_wanted) {
            let has_parts = writer.manifest.is_stream || writer.assignment().shard.of > 1;
            if has_parts && writer.assignment().fingerprint != run.fingerprint {
                other_fingerprints.insert(writer.assignment().fingerprint);
            }
        }
        if latest.manifest.is_stream {
            writers.retain(|writer| writer.assignment().fingerprint == run.fingerprint);
        } else {
            writers = one_for_each_shard(writers, run)?;
        }
        Ok(Some(Self { writers }))
    }

    /// Returns the run directory of each writer.
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.writers.iter().map(|writer| &writer.run_directory)
    }

    /// Returns what the command line left in the manifests.
    pub fn context(&self) -> &serde_json::Value {
        &self.writers[0].manifest.context
    }

    /// Calls `each` with every candidate's run directory, writer and result. Fails if a journal has lost a result.
    pub fn read(&self, mut each: impl FnMut(&Path, &str, CandidateResult) -> Result<()>) -> Result<()> {
        // Each start of a stream counts from 0, so its results are numbered on from those of the start before.
        let mut next_index = 0;
        for Writer {
            run_directory,
            manifest,
        } in &self.writers
        {
            let first_index = if manifest.is_stream { next_index } else { 0 };
            let mut count = 0;
            journal::read(run_directory, &manifest.chain(), |writer, mut result| {
                count += 1;
                result.index += first_index;
                next_index = next_index.max(result.index + 1);
                each(run_directory, writer, result)
            })?;
            let Assignment { shard, candidates, .. } = manifest.assignment;
            if !manifest.is_stream && count != candidates {
                let folder = run_directory.join("journal");
                bail!(
                    "{}: has {count} of the {candidates} results of shard {shard}; run it again",
                    folder.display()
                );
            }
        }
        Ok(())
    }
}

impl Writer {
    /// Returns the writers of all these directories, oldest first.
    fn all_in(run_directories: &[PathBuf]) -> Result<Vec<Self>> {
        let mut writers = Vec::new();
        for run_directory in run_directories {
            for manifest in Manifest::all_in(run_directory)? {
                let run_directory = run_directory.clone();
                writers.push(Self {
                    run_directory,
                    manifest,
                });
            }
        }
        writers.sort_by(|a, b| a.manifest.writer.cmp(&b.manifest.writer));
        Ok(writers)
    }

    fn assignment(&self) -> Assignment {
        self.manifest.assignment
    }
}

/// Returns the last finished writer of each of `run`'s shards. It is an error if a shard has none.
fn one_for_each_shard(writers: Vec<Writer>, run: Assignment) -> Result<Vec<Writer>> {
    let of = run.shard.of;
    let mut by_shard: BTreeMap<usize, Vec<Writer>> = BTreeMap::new();
    for writer in writers {
        by_shard
            .entry(writer.assignment().shard.number)
            .or_default()
            .push(writer);
    }
    let mut chosen = Vec::new();
    let mut lacking = Vec::new();
    for number in 1..=of {
        let shard = Shard { number, of };
        let is_ours =
            |writer: &Writer| writer.assignment().fingerprint == run.fingerprint && writer.assignment().shard == shard;
        let (ours, foreign): (Vec<_>, Vec<_>) = by_shard.remove(&number).into_iter().flatten().partition(is_ours);
        let was_begun = !ours.is_empty();
        match last_finished(ours, shard)? {
            Some(writer) => chosen.push(writer),
            None if was_begun => lacking.push(format!("shard {shard} is unfinished")),
            None if foreign.is_empty() => lacking.push(format!("shard {shard} is missing")),
            None => lacking.push(format!(
                "shard {shard} is missing (one was run with other input, flags or N)"
            )),
        }
    }
    if !lacking.is_empty() {
        let count = lacking.len();
        let list = one_line(&lacking.join(", "), 2000);
        if of == 1 {
            bail!("the run is unfinished; give its command again, which resumes it");
        }
        bail!("{count} of {of} shards have no whole result: {list}. Give their eval commands again, or submit --only");
    }
    Ok(chosen)
}

/// Returns the last of one shard's writers to have finished, and tells the user of others that it overrules.
fn last_finished(mut writers: Vec<Writer>, shard: Shard) -> Result<Option<Writer>> {
    let was_begun_again = writers.last().is_some_and(|writer| !writer.manifest.is_finished);
    writers.retain(|writer| writer.manifest.is_finished);
    let Some(last) = writers.pop() else {
        return Ok(None);
    };
    if shard.of > 1
        && let Some(earlier) = writers.last()
    {
        let differing = count_differing_outcomes(earlier, &last)?;
        notice::say(format!(
            "shard {shard} is doubled, and {differing} of its outcomes differ; only the later run counts"
        ));
    }
    if was_begun_again {
        notice::say(format!(
            "shard {shard} was begun again and not finished; its earlier run counts"
        ));
    }
    Ok(Some(last))
}

fn count_differing_outcomes(earlier: &Writer, later: &Writer) -> Result<usize> {
    let mut outcomes = BTreeMap::new();
    journal::read(&earlier.run_directory, &earlier.manifest.chain(), |_, result| {
        outcomes.insert(result.index, result.verdict.outcome);
        Ok(())
    })?;
    let mut differing = 0;
    journal::read(&later.run_directory, &later.manifest.chain(), |_, result| {
        if outcomes.get(&result.index) != Some(&result.verdict.outcome) {
            differing += 1;
        }
        Ok(())
    })?;
    Ok(differing)
}

fn mention_earlier_runs(fingerprints: &BTreeSet<Digest>) {
    for fingerprint in fingerprints {
        notice::say(format!(
            "an earlier run has this id too; merge its shards with --input {fingerprint}"
        ));
    }
}
