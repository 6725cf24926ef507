//! The arguments of `eval`, which `eval --dry-run` and `submit` share, and the candidates that they select.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::help::headings;
use super::workload::{DatasetFlags, GradingFlags, Workload};
use crate::base::digest::Digest;
use crate::batch::Shard;
use crate::benchmark::{self, Predictions};
use crate::dataset::Candidate;
use crate::grade::{GradeOptions, Grader, Task};
use crate::report::{self, Layout, LogPolicy};
use crate::store::Store;

#[derive(Default, clap::Args)]
#[command(group = clap::ArgGroup::new("patches"))]
pub struct Arguments {
    #[command(flatten)]
    pub dataset: DatasetFlags,
    /// Grade each row's own fix
    #[arg(long, group = "patches", required_unless_present_any = ["predictions", "check", "dry_run"])]
    pub gold: bool,
    /// Grade the patches in this file or folder
    ///
    /// Each prediction is an object with instance_id, model_name_or_path and model_patch. The flag may be repeated.
    #[arg(long, short, group = "patches", value_name = "FILE")]
    pub predictions: Vec<PathBuf>,
    /// Say which instances are sound on this host
    ///
    /// It grades each row's own fix and an empty change, and uses no stored result.
    #[arg(long, group = "patches")]
    pub check: bool,
    /// With --check, grade each instance N times to find the flaky ones
    ///
    /// It also tries whether an early exit(0) resolves the instance. N is at most 100.
    #[arg(long, value_name = "N", requires = "check", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100))]
    pub repeats: Option<usize>,
    /// Print how each instance would be graded, and grade nothing
    ///
    /// It needs no patches and clones nothing. With --json it gives each instance's whole script and lists of tests.
    #[arg(long)]
    pub dry_run: bool,
    /// Grade only shard K of N, counting from 1
    ///
    /// An instance's candidates stay in one shard. `proofbox report` merges the shards.
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// Grade this share of the candidates again from scratch, and fail if a result differs
    ///
    /// The share is a number from 0 to 1, such as 0.05. The candidates are chosen at random.
    #[arg(long, value_name = "SHARE", value_parser = parse_share, conflicts_with = "cold")]
    pub audit: Option<f64>,
    /// Name the run's logs and reports
    #[arg(long, default_value = "run", value_name = "ID")]
    #[arg(help_heading = headings::OUTPUT)]
    pub run_id: String,
    /// Write logs and reports into this folder
    #[arg(long, default_value = ".", value_name = "DIR")]
    #[arg(help_heading = headings::OUTPUT)]
    pub out: PathBuf,
    /// Write the final reports into this folder instead
    #[arg(long, value_name = "DIR", help_heading = headings::OUTPUT)]
    pub report_dir: Option<PathBuf>,
    /// Write Multi-SWE-bench's files for each instance into this folder [default: workdir in --out]
    #[arg(long, value_name = "DIR", help_heading = headings::OUTPUT)]
    pub workdir: Option<PathBuf>,
    /// Choose how logs are kept [default: files, or packed past 5,000 candidates]
    #[arg(long, value_enum, ignore_case = true, help_heading = headings::OUTPUT)]
    pub logs: Option<LogPolicy>,
    /// Print each result as a line of JSON when it is known, instead of the table
    #[arg(long, help_heading = headings::OUTPUT)]
    pub json: bool,
    #[command(flatten)]
    pub grading: GradingFlags,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(share) if (0.0..=1.0).contains(&share) => Ok(share),
        _ => Err("give a number from 0 to 1, such as 0.05"),
    }
}

impl Arguments {
    /// Reads the candidates that `--predictions`, `--gold` or `--check` asks for.
    pub fn candidates(&self, store: &Store, workload: &Workload) -> Result<Predictions> {
        // SWE-bench spells `--gold` as `--predictions_path gold`.
        let is_gold = |path: &PathBuf| path == Path::new("gold") && !path.exists();
        if !self.predictions.iter().all(is_gold) {
            return benchmark::read_predictions(store, &self.predictions, &workload.dataset);
        }
        let instances = &workload.dataset.instances;
        let candidates = if self.check {
            report::candidates_for_check(instances, self.repeats)?
        } else {
            benchmark::gold(instances)?
        };
        Ok(Predictions {
            candidates,
            ..Predictions::default()
        })
    }

    /// Removes the candidates that belong to other shards.
    pub fn retain_own_shard(&self, tasks: &[Task], candidates: &mut Vec<Candidate>) {
        if let Some(shard) = self.shard {
            let ours = shard.instances(tasks, candidates);
            candidates.retain(|candidate| ours.contains(&candidate.instance));
        }
    }

    pub fn options(&self) -> GradeOptions {
        GradeOptions {
            is_checking: self.check,
            ..self.grading.options()
        }
    }

    /// Returns a hash of the run's whole input. Two runs with the same hash may share their results by index.
    pub fn fingerprint(&self, grader: &Grader, tasks: &[Task], candidates: &[Candidate]) -> Digest {
        let of_tasks: Vec<Digest> = tasks.iter().map(|task| grader.fingerprint(task)).collect();
        let mut digest = Digest::of_json(&(of_tasks, self.audit, self.log_policy(candidates.len())));
        for candidate in candidates {
            // Every field is named, so that a new one cannot be left out by mistake.
            let Candidate {
                index,
                instance,
                model,
                patch,
                id,
                cost,
                // Each shard's node may have the transcripts under another path.
                transcript: _,
            } = candidate;
            digest = Digest::of_json(&(digest, index, instance, model, patch.digest(), id));
            if let Some(cost) = cost {
                digest = Digest::of_json(&(digest, cost));
            }
        }
        digest
    }

    fn log_policy(&self, candidates: usize) -> LogPolicy {
        self.logs.unwrap_or(LogPolicy::for_a_run_of(candidates))
    }

    /// Returns where the logs and reports of a run with this many `candidates` go.
    pub fn layout(&self, candidates: usize) -> Result<Layout> {
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(std::path::absolute).transpose();
        Ok(Layout {
            out: self.out.clone(),
            run_id: self.run_id.clone(),
            report_dir: absolute(&self.report_dir)?,
            workdir: absolute(&self.workdir)?,
            logs: self.log_policy(candidates),
        })
    }
}

/// Returns the positions of the instances that have a candidate.
pub fn instance_indices<'c>(candidates: impl IntoIterator<Item = &'c Candidate>) -> BTreeSet<usize> {
    candidates.into_iter().map(|candidate| candidate.instance).collect()
}
