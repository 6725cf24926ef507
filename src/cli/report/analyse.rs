//! Gathering what an analysis needs besides the results: the rows, and any local repositories.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;

use super::context::Context;
use super::source::SourceFlags;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::base::{cancel, offline};
use crate::benchmark::read_drafts;
use crate::cli::flags::at_least;
use crate::cli::help::headings;
use crate::cli::workload::DatasetFlags;
use crate::report::Tally;
use crate::report::analysis::{Analysis, Options, Row, Rows, Run, Sample};
use crate::source::Repos;
use crate::store::Store;

#[derive(clap::Args)]
#[command(next_help_heading = headings::ANALYSIS)]
#[group(id = "analysing")]
pub struct Flags {
    /// Give pass@k for these values of k [default: 1, 2, 5, 10, 100 and 1000, as far as the candidates go]
    #[arg(short, value_name = "K,...", value_delimiter = ',', value_parser = at_least::<usize>(1))]
    k: Vec<usize>,
    /// Also break the resolved rate down by this column of the rows
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "COLUMN")]
    by: Vec<String>,
    /// Compare every other run or model with this one
    ///
    /// Without it, every pair is compared. Past five runs or models, each is compared with the first.
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// Find the functions that patches change in this folder's clones, at OWNER/NAME [default: the run's own]
    #[arg(long, value_name = "DIR")]
    repos: Option<PathBuf>,
}

/// A run whose results have all been read.
pub struct LoadedRun {
    pub context: Context,
    pub tally: Tally,
    pub samples: Vec<Sample>,
}

impl Flags {
    /// Fails if `--repos` is not a folder of clones.
    pub fn check(&self) -> Result<()> {
        Repos::new(self.repos.clone()).map(drop)
    }

    pub fn analyse(
        &self,
        store: &Store,
        source: &SourceFlags,
        is_regrading: bool,
        loaded: Vec<LoadedRun>,
    ) -> Result<Analysis> {
        // A regrading has read `--dataset` already, so it is in the store.
        let needs_named_dataset = !source.datasets.is_empty() && !is_regrading;
        // The store's copy of a Hugging Face dataset is the one that the run read, and this host may be offline.
        if !needs_named_dataset {
            offline::turn_on();
        }
        let mut rows_by_dataset = HashMap::<Digest, Rc<Rows>>::new();
        let mut notes = Vec::new();
        let mut runs = Vec::new();
        for LoadedRun { context, samples, .. } in loaded {
            let dataset = source.dataset(&context.dataset);
            let rows = match rows_by_dataset.entry(Digest::of_json(&dataset)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => match read_rows(store, &dataset, &self.by) {
                    Ok(rows) => entry.insert(Rc::new(rows)),
                    Err(error) if needs_named_dataset || cancel::signal().is_some() => return Err(error),
                    Err(error) => {
                        notes.push(unreadable_rows_note(&error));
                        entry.insert(Rc::default())
                    }
                },
            };
            runs.push(Run {
                id: context.layout.run_id,
                folder: context.layout.out,
                is_strict: context.is_strict,
                instance_ids: Rc::new(context.roster.instances.into_keys().collect()),
                clones: self.repos.clone().or(dataset.repos),
                rows: Rc::clone(rows),
                samples,
            });
        }
        self.check_columns(&runs)?;

        offline::turn_on();
        let options = Options {
            ks: &self.k,
            columns: &self.by,
            baseline: self.baseline.as_deref(),
        };
        Analysis::new(store, runs, &options, notes)
    }

    /// Fails if `--by` names a column in which no row has a value.
    fn check_columns(&self, runs: &[Run]) -> Result<()> {
        for column in &self.by {
            let mut rows = runs.iter().flat_map(|run| run.rows.values());
            if rows.all(|row| row.values(column).is_empty()) {
                return Err(bad_input!(
                    "--by {column}: no row has a value in such a column; check its name, or give --dataset"
                ));
            }
        }
        Ok(())
    }
}

fn unreadable_rows_note(error: &anyhow::Error) -> String {
    format!(
        "The rows cannot be read, so nothing is compared with gold or broken down by them; \
         name them with --dataset ({})",
        one_line(&format!("{error:#}"), 300)
    )
}

fn read_rows(store: &Store, dataset: &DatasetFlags, columns: &[String]) -> Result<Rows> {
    for path in &dataset.datasets {
        if path.is_absolute() && !path.exists() {
            return Err(bad_input!("{}: is not there", path.display()));
        }
        // Reading a pipe that the run has drained would block for ever.
        if path.exists() && !path.is_file() && !path.is_dir() {
            return Err(bad_input!("{}: is no file", path.display()));
        }
    }
    let drafts = read_drafts(store, &dataset.query())?;
    let rows = drafts
        .into_iter()
        .map(|draft| (draft.instance.id.clone(), Row::new(draft, columns)));
    Ok(rows.collect())
}
