//! Finding the results of a whole run among the journals of its shards, wherever they were written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::journal::{self, Manifest};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::one_line;
use crate::grade::Record;

/// The writer that stands for each shard, with its run directory.
pub struct Merged(Vec<(PathBuf, Manifest)>);

impl Merged {
    /// The run that was started last, of those with this `input` if one is given; then each whole run in the
    /// directories that have no part in it. Empty if there is no manifest. Fails if the first lacks a shard.
    pub fn find_all(run_directories: &[PathBuf], input: Option<Digest>) -> Result<Vec<Self>> {
        let (mut found, mut unused, mut earlier) = (Vec::new(), run_directories.to_vec(), BTreeSet::new());
        let why = loop {
            match Self::find(&unused, input, &mut earlier) {
                Ok(Some(run)) => {
                    unused.retain(|directory| !run.directories().any(|own| own == directory));
                    found.push(run);
                }
                Ok(None) if found.is_empty() => return Ok(found),
                Ok(None) => break "it has no manifest".to_owned(),
                Err(error) if found.is_empty() => {
                    earlier.into_iter().for_each(name_earlier_run);
                    return Err(error);
                }
                Err(error) => break format!("{error:#}"),
            }
        };
        let is_left = |input: &Digest| found.iter().all(|run| run.0[0].1.assignment.input != *input);
        earlier.into_iter().filter(is_left).for_each(name_earlier_run);
        for directory in unused.iter().map(|directory| directory.display()) {
            notice::say(format!(
                "{directory}: has no part of a whole run, and is left out ({why})"
            ));
        }
        Ok(found)
    }

    /// Adds the inputs of other sharded runs to `earlier`.
    fn find(
        run_directories: &[PathBuf],
        input: Option<Digest>,
        earlier: &mut BTreeSet<Digest>,
    ) -> Result<Option<Self>> {
        let mut all = Vec::new();
        for directory in run_directories {
            all.extend(
                Manifest::all_in(directory)?
                    .into_iter()
                    .map(|manifest| (directory.clone(), manifest)),
            );
        }
        all.sort_by(|(_, a), (_, b)| a.writer.cmp(&b.writer));
        let assignments = || all.iter().map(|(_, manifest)| manifest.assignment);
        let latest = match (
            assignments().rfind(|it| input.is_none_or(|input| it.input == input)),
            input,
        ) {
            (Some(latest), _) => latest,
            (None, None) => return Ok(None),
            (None, Some(input)) => bail!("no shard was run with the input {input}; were its files changed meanwhile?"),
        };
        let others = assignments().filter(|it| it.shard.of > 1 && it.input != latest.input && input.is_none());
        earlier.extend(others.map(|it| it.input));
        let (of, mut shards) = (latest.shard.of, BTreeMap::<usize, Vec<_>>::new());
        for found in all {
            shards.entry(found.1.assignment.shard.number).or_default().push(found);
        }
        let (mut standing, mut lacking) = (Vec::new(), Vec::new());
        for number in 1..=of {
            let (ours, foreign): (Vec<_>, Vec<_>) =
                shards
                    .remove(&number)
                    .into_iter()
                    .flatten()
                    .partition(|(_, Manifest { assignment, .. })| {
                        (assignment.input, assignment.shard.of) == (latest.input, of)
                    });
            let (was_begun, is_cut_off) = (!ours.is_empty(), ours.last().is_some_and(|(_, it)| !it.is_finished));
            let mut finished: Vec<_> = ours.into_iter().filter(|(_, manifest)| manifest.is_finished).collect();
            match finished.pop() {
                Some(last) => {
                    if let Some(earlier) = finished.last().filter(|_| of > 1) {
                        compare(earlier, &last)?;
                    }
                    if is_cut_off {
                        notice::say(format!(
                            "shard {number}/{of} was begun again and not finished; its earlier run counts"
                        ));
                    }
                    standing.push(last);
                }
                None if was_begun => lacking.push(format!("shard {number}/{of} is unfinished")),
                None if foreign.is_empty() => lacking.push(format!("shard {number}/{of} is missing")),
                None => lacking.push(format!(
                    "shard {number}/{of} is missing (one was run with other input, flags or N)"
                )),
            }
        }
        if !lacking.is_empty() {
            let (count, list) = (lacking.len(), one_line(&lacking.join(", "), 2000));
            bail!(
                "{count} of {of} shards have no whole result: {list}. Give their eval commands again, or submit --only"
            );
        }
        Ok(Some(Self(standing)))
    }

    /// The run directory of each shard.
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().map(|(directory, _)| directory)
    }

    /// What the command line left in the manifests.
    pub fn context(&self) -> &serde_json::Value {
        &self.0[0].1.context
    }

    /// Calls `each` with every candidate's run directory, writer and record. Fails if a journal has lost one.
    pub fn read(&self, mut each: impl FnMut(&Path, &str, Record) -> Result<()>) -> Result<()> {
        for (directory, manifest) in &self.0 {
            let mut count = 0;
            journal::read(directory, &manifest.chain(), |writer, record| {
                count += 1;
                each(directory, writer, record)
            })?;
            let journal::Assignment { shard, candidates, .. } = manifest.assignment;
            if count != candidates {
                let folder = directory.join("journal");
                bail!(
                    "{}: has {count} of the {candidates} results of shard {shard}; run it again",
                    folder.display()
                );
            }
        }
        Ok(())
    }
}

fn name_earlier_run(input: Digest) {
    notice::say(format!(
        "an earlier run has this id too; merge its shards with --input {input}"
    ));
}

fn compare(earlier: &(PathBuf, Manifest), later: &(PathBuf, Manifest)) -> Result<()> {
    let outcomes = |(directory, manifest): &(PathBuf, Manifest)| {
        let mut outcomes = BTreeMap::new();
        journal::read(directory, &manifest.chain(), |_, record| {
            outcomes.insert(record.index, record.verdict.outcome);
            Ok(())
        })?;
        anyhow::Ok(outcomes)
    };
    let (first, second) = (outcomes(earlier)?, outcomes(later)?);
    let differing = second
        .iter()
        .filter(|(index, outcome)| first.get(index) != Some(outcome))
        .count();
    let shard = later.1.assignment.shard;
    notice::say(format!(
        "shard {shard} is doubled, and {differing} of its outcomes differ; only the later run counts"
    ));
    Ok(())
}
