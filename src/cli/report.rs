//! `proofbox report`, and the close of every run.

mod analyse;
mod outputs;
mod runs;

use std::path::PathBuf;

use anyhow::Result;
pub use runs::RunFlags;
use serde::{Deserialize, Serialize};

use super::benchmark::DatasetFlags;
use super::{SOME_NOT_DONE, print, progress, regrade};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::file_name;
use crate::batch::{Merged, Shard};
use crate::grade::Record;
use crate::report::analysis::{Origin, Sample};
use crate::report::{Layout, Roster, Soundness, Tally, closing_table, render};
use crate::store::Store;

/// Kept in each writer's manifest, so that a run can be reported on without its command line.
#[derive(Serialize, Deserialize)]
pub struct Context {
    pub layout: Layout,
    pub roster: Roster,
    pub dataset: DatasetFlags,
    pub is_check: bool,
    pub is_strict: bool,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub run: RunFlags,
    /// Of several runs with one id, the one with this fingerprint [default: the one started last]
    #[arg(long, value_name = "DIGEST")]
    input: Option<Digest>,
    /// The run's rows, if they have moved or been corrected; may be repeated [default: the run's own]
    #[arg(long = "dataset", short, value_name = "DATASET")]
    datasets: Vec<PathBuf>,
    /// Of a folder or a Hugging Face dataset
    #[arg(long, short, value_name = "NAME")]
    split: Option<String>,
    /// Where the final reports go [default: where the run was to put them]
    #[arg(long, value_name = "DIR")]
    pub report_dir: Option<PathBuf>,
    /// Print the result records, instead of the tables
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    outputs: outputs::Flags,
    #[command(flatten)]
    analysis: analyse::Flags,
    #[command(flatten)]
    pub regrading: regrade::Flags,
}

/// One run, with all its results counted.
struct Counted {
    context: Context,
    tally: Tally,
    samples: Vec<Sample>,
}

impl Arguments {
    /// A run's own flags, with the rows that this command line names.
    pub fn dataset(&self, own: &DatasetFlags) -> DatasetFlags {
        let datasets = if self.datasets.is_empty() {
            &own.datasets
        } else {
            &self.datasets
        };
        DatasetFlags {
            datasets: datasets.clone(),
            split: self.split.clone().or(own.split.clone()),
            ..own.clone()
        }
    }

    /// The runs as proofbox recorded them. None, if the logs are another harness's.
    fn recorded(&self) -> Result<Vec<(Merged, Context)>> {
        let mut runs = if self.regrading.workdir.is_some() {
            Vec::new()
        } else {
            self.run.recorded(self.input)?
        };
        match &mut runs[..] {
            [] if self.regrading.regrade => {}
            [] => return Err(runs::without_manifest(&self.run.outs[0])),
            [(_, Context { layout, .. })] => {
                layout.report_dir = self.report_dir.clone().or(layout.report_dir.take());
            }
            several if self.regrading.regrade || self.report_dir.is_some() => {
                let count = several.len();
                return Err(bad_input!(
                    "these are {count} runs, and --regrade and --report-dir are for one; give it alone"
                ));
            }
            _ => {}
        }
        Ok(runs)
    }

    /// Goes through a recorded run, or else through another harness's folders.
    fn count(&self, store: &Store, recorded: Option<(Merged, Context)>) -> Result<Counted> {
        let (mut tally, mut samples) = (Tally::default(), Vec::new());
        let mut count = |record: &Record, origin| {
            tally.add(record);
            if !self.json || !self.outputs.is_empty() {
                samples.push(Sample::new(record, origin));
            }
            if self.json { print(&record.to_line()) } else { Ok(()) }
        };
        let context = match recorded {
            None => regrade::from_folders(store, self, count)?,
            Some((merged, context)) if self.regrading.regrade => {
                regrade::from_journal(store, self, &merged, context, count)?
            }
            Some((merged, context)) => {
                merged.read(|directory, writer, record| count(&record, Origin::journal(directory, writer)))?;
                context
            }
        };
        Ok(Counted {
            context,
            tally,
            samples,
        })
    }
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let recorded = arguments.recorded()?;
    let datasets = recorded
        .iter()
        .flat_map(|(_, context)| &context.dataset.datasets)
        .chain(&arguments.datasets);
    let logs = arguments.run.outs.iter().map(|out| out.join(Layout::RUNS));
    let inputs: Vec<PathBuf> = datasets
        .cloned()
        .chain(logs)
        .chain(arguments.regrading.workdir.clone())
        .collect();
    arguments.outputs.check(&inputs, arguments.json)?;
    arguments.analysis.check()?;

    let runs = match recorded.is_empty() {
        true => vec![arguments.count(store, None)?],
        false => recorded
            .into_iter()
            .map(|run| arguments.count(store, Some(run)))
            .collect::<Result<_>>()?,
    };
    let status = if runs.iter().any(|run| run.tally.has_faults()) {
        SOME_NOT_DONE
    } else {
        0
    };
    let is_stdout_taken = arguments.json || arguments.outputs.takes_stdout();
    let mut shows_tables = !is_stdout_taken;
    // Runs that are compared may share a folder, in which one's final report would replace another's.
    if let [Counted { context, tally, .. }] = &runs[..] {
        conclude(context, tally, None, is_stdout_taken)?;
        shows_tables &= !context.is_check;
    }
    if shows_tables || !arguments.outputs.is_empty() {
        let gap = if runs.len() == 1 { "\n" } else { "" };
        let analysis = analyse::analyse(store, &arguments, runs)?;
        if shows_tables {
            print(&format!("{gap}{}", render::terminal(&analysis)))?;
        }
        analysis.notes.iter().for_each(notice::say);
        arguments.outputs.write(&analysis, &inputs)?;
    }
    Ok(status)
}

/// Writes the final reports, unless this is one shard of several, and says how the run went.
pub fn conclude(context: &Context, tally: &Tally, shard: Option<Shard>, is_json: bool) -> Result<()> {
    let (layout, shard) = (&context.layout, shard.filter(|shard| shard.of > 1));
    let soundness = context.is_check.then(|| Soundness::of(tally));
    let reports = match (shard, &soundness) {
        (Some(_), _) => Vec::new(),
        (None, Some(soundness)) => {
            let path = layout
                .report_directory()
                .join(format!("check.{}.json", file_name(&layout.run_id)));
            soundness.write(&path).map(|()| vec![path])?
        }
        (None, None) => layout.write_final_reports(&context.roster, tally)?,
    };
    let table = soundness.map_or_else(|| closing_table(tally), |soundness| soundness.table());
    if is_json {
        progress::say(table.trim_end())
    } else {
        print(&table)?
    }
    reports
        .iter()
        .for_each(|path| notice::say(format!("report: {}", path.display())));
    if let Some(shard) = shard {
        notice::say(format!(
            "shard {shard} is done; when all are, `proofbox report` merges them"
        ));
    } else if tally.superseded() > 0 {
        notice::say(
            "a report counts a model's last candidate for each instance, as SWE-bench does; the journal has them all",
        );
    }
    if layout.run_directory().exists() {
        notice::say(format!("logs and journal: {}", layout.run_directory().display()));
    }
    match (tally.audits_agreed, tally.audits_differed) {
        (0, 0) => {}
        (agreed, 0) => notice::say(format!("audit: all {agreed} results are the same from scratch")),
        (agreed, differed) => notice::say(format!(
            "AUDIT FAILED: {differed} of {} results differ from scratch, and are flagged audit_mismatch. Unless those \
             tests are flaky, reuse is at fault: grade with --cold, and please report it",
            agreed + differed
        )),
    }
    Ok(())
}
