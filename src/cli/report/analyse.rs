//! Gathering what an analysis needs besides the results: the rows, and the repositories that are at hand.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::{Arguments, Counted};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::base::{cancel, download};
use crate::cli::benchmark::DatasetFlags;
use crate::cli::flags::at_least;
use crate::dataset::read_drafts;
use crate::report::analysis::{Analysis, Options, Row, Rows, Run};
use crate::source::Repos;
use crate::store::Store;

#[derive(clap::Args)]
#[command(next_help_heading = "Analysis")]
#[group(id = "analysing")]
pub struct Flags {
    /// Give pass@k for these k [default: 1, 2, 5, 10, 100 and 1000, as far as the candidates go]
    #[arg(short, value_name = "K,...", value_delimiter = ',', value_parser = at_least::<usize>(1))]
    k: Vec<usize>,
    /// Break the rate down by this column of the rows too; may be repeated
    #[arg(long, value_name = "COLUMN")]
    by: Vec<String>,
    /// Compare every other run or model with this one [default: each pair; past five, with the first]
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// A folder of <owner>/<name> clones, in which to find the functions that patches change [default: the run's own]
    #[arg(long, value_name = "DIR")]
    repos: Option<PathBuf>,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        Repos::new(self.repos.clone()).map(drop)
    }
}

pub fn analyse(store: &Store, arguments: &Arguments, counted: Vec<Counted>) -> Result<Analysis> {
    // A regrading has read and accepted its rows already.
    let (flags, is_named) = (
        &arguments.analysis,
        !arguments.datasets.is_empty() && !arguments.regrading.regrade,
    );
    // What the store has of a Hugging Face dataset is what the run read, and a merge may be on an offline node.
    if !is_named {
        download::forbid();
    }
    let (mut known, mut notes, mut runs) = (HashMap::new(), Vec::new(), Vec::new());
    for Counted { context, samples, .. } in counted {
        let dataset = arguments.dataset(&context.dataset);
        let key = Digest::of_json(&dataset);
        let rows = match known
            .get(&key)
            .cloned()
            .map_or_else(|| read_rows(store, &dataset, &flags.by), Ok)
        {
            Ok(rows) => rows,
            Err(error) if is_named || cancel::signal().is_some() => return Err(error),
            Err(error) => {
                notes.push(format!(
                    "The rows cannot be read, so nothing is compared with gold or broken down by them; \
                     name them with --dataset ({})",
                    one_line(&format!("{error:#}"), 300)
                ));
                Rc::default()
            }
        };
        known.insert(key, Rc::clone(&rows));
        runs.push(Run {
            id: context.layout.run_id,
            folder: context.layout.out,
            is_strict: context.is_strict,
            instance_count: context.roster.instances.len(),
            clones: flags.repos.clone().or(dataset.repos),
            rows,
            samples,
        });
    }
    let rows = || runs.iter().flat_map(|run| run.rows.values());
    if let Some(column) = flags
        .by
        .iter()
        .find(|column| rows().all(|row| row.values(column).is_empty()))
    {
        return Err(bad_input!(
            "--by {column}: no row has a value in such a column; check its name, or give --dataset"
        ));
    }
    download::forbid();
    Analysis::new(
        store,
        runs,
        &Options {
            ks: &flags.k,
            columns: &flags.by,
            baseline: flags.baseline.as_deref(),
        },
        notes,
    )
}

fn read_rows(store: &Store, dataset: &DatasetFlags, columns: &[String]) -> Result<Rc<Rows>> {
    for path in &dataset.datasets {
        ensure!(
            !path.is_absolute() || path.exists(),
            bad_input!("{}: is not there", path.display())
        );
        // A pipe that the run drained would be waited on for ever.
        ensure!(
            !path.exists() || path.is_file() || path.is_dir(),
            bad_input!("{}: is no file", path.display())
        );
    }
    let drafts = read_drafts(store, &dataset.query())?.into_iter();
    Ok(Rc::new(
        drafts
            .map(|draft| (draft.instance.id.clone(), Row::new(draft, columns)))
            .collect(),
    ))
}
