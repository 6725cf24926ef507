//! `proofbox report`, and the summary that ends every run.

mod analyse;
mod closing;
mod context;
mod outputs;
mod runs;
mod source;

use std::path::PathBuf;

use analyse::LoadedRun;
use anyhow::Result;
pub use closing::conclude;
pub use context::Context;
pub use runs::RunFlags;
use runs::SavedRun;
pub use source::SourceFlags;

use super::exit_status::SOME_NOT_DONE;
use super::regrade;
use super::stdout::print;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::grade::CandidateResult;
use crate::report::analysis::{Origin, Sample, TestNames};
use crate::report::{Layout, Tally, render};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: SourceFlags,
    /// Print each result as a line of JSON, instead of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    outputs: outputs::Flags,
    #[command(flatten)]
    analysis: analyse::Flags,
    #[command(flatten)]
    regrading: regrade::Flags,
}

impl Arguments {
    /// Returns the runs as proofbox recorded them. There are none if the logs are another harness's.
    fn recorded_runs(&self) -> Result<Vec<SavedRun>> {
        let mut runs = if self.regrading.workdir.is_some() {
            Vec::new()
        } else {
            self.source.run.recorded(self.source.fingerprint)?
        };
        if runs.is_empty() && !self.regrading.regrade {
            return Err(runs::no_manifest_error(&self.source.run.outs[0]));
        }
        let count = runs.len();
        if count > 1 && (self.regrading.regrade || self.source.report_dir.is_some()) {
            return Err(bad_input!(
                "these are {count} runs, and --regrade and --report-dir are for one; give it alone"
            ));
        }
        if let [run] = &mut runs[..]
            && self.source.report_dir.is_some()
        {
            run.context.layout.report_dir = self.source.report_dir.clone();
        }
        Ok(runs)
    }

    /// Returns the files and folders that the report reads, and must therefore not write to.
    fn inputs(&self, runs: &[SavedRun]) -> Vec<PathBuf> {
        let mut inputs = self.source.datasets.clone();
        inputs.extend(runs.iter().flat_map(|run| run.context.dataset.datasets.clone()));
        inputs.extend(self.source.run.outs.iter().map(|out| out.join(Layout::RUNS)));
        inputs.extend(self.regrading.workdir.clone());
        inputs
    }

    /// Reads every result of a recorded run, or else of another harness's folders. Under `--json` it prints them too.
    fn load(&self, store: &Store, recorded: Option<SavedRun>) -> Result<LoadedRun> {
        let needs_analysis = !self.json || !self.outputs.is_empty();
        let mut tally = Tally::default();
        let mut samples = Vec::new();
        let mut test_names = TestNames::default();
        let mut add = |result: &CandidateResult, origin| {
            tally.add(result);
            if needs_analysis {
                samples.push(Sample::new(result, origin, &mut test_names));
            }
            if self.json { print(&result.to_line()) } else { Ok(()) }
        };
        let context = match recorded {
            None => regrade::from_folders(store, &self.regrading, &self.source, add)?,
            Some(SavedRun { journal, context }) if self.regrading.regrade => {
                regrade::from_journal(store, &self.regrading, &self.source, &journal, context, add)?
            }
            Some(SavedRun { journal, context }) => {
                journal.read(|directory, writer, result| add(&result, Origin::journal(directory, writer)))?;
                context
            }
        };
        Ok(LoadedRun {
            context,
            tally,
            samples,
        })
    }
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let recorded = arguments.recorded_runs()?;
    let inputs = arguments.inputs(&recorded);
    arguments.outputs.check(&inputs, arguments.json)?;
    arguments.analysis.check()?;

    let mut runs = Vec::new();
    if recorded.is_empty() {
        runs.push(arguments.load(store, None)?);
    }
    for run in recorded {
        runs.push(arguments.load(store, Some(run))?);
    }
    let has_faults = runs.iter().any(|run| run.tally.has_faults());

    let is_stdout_taken = arguments.json || arguments.outputs.takes_stdout();
    let mut shows_tables = !is_stdout_taken;
    let mut separator = "";
    // Only a single run gets final reports. Compared runs may share a folder, and would overwrite each other's.
    if let [run] = &runs[..] {
        conclude(&run.context, &run.tally, None, is_stdout_taken)?;
        shows_tables &= !run.context.is_check;
        separator = "\n";
    }
    if shows_tables || !arguments.outputs.is_empty() {
        let is_regrading = arguments.regrading.regrade;
        let analysis = arguments
            .analysis
            .analyse(store, &arguments.source, is_regrading, runs)?;
        if shows_tables {
            print(&format!("{separator}{}", render::terminal(&analysis)))?;
        }
        analysis.notes.iter().for_each(notice::say);
        arguments.outputs.write(&analysis, &inputs)?;
    }
    Ok(if has_faults { SOME_NOT_DONE } else { 0 })
}
