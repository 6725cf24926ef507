//! The flags of `--regrade`, and the rows and rules that they choose.

use std::path::PathBuf;

use anyhow::Result;

use crate::base::error::bad_input;
use crate::benchmark::Dialect;
use crate::cli::help::headings;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::rootfs::Builder;
use crate::sandbox::Options;
use crate::store::Store;

#[derive(clap::Args)]
#[command(next_help_heading = headings::REGRADING)]
#[group(id = "regrading")]
pub struct Flags {
    /// Decide again from the saved logs, and rewrite the reports
    ///
    /// No test runs again, and the journal stays as it is.
    #[arg(long)]
    pub regrade: bool,
    /// Decide by the rules of this benchmark
    #[arg(long, value_enum, ignore_case = true, requires = "regrade")]
    dialect: Option<Dialect>,
    /// Regrade only this instance
    ///
    /// The flag may be repeated.
    #[arg(long = "instance", short, value_name = "ID", requires = "regrade")]
    instances: Vec<String>,
    /// Prefer this recipe to the shipped ones
    #[arg(long, value_name = "FILE", requires = "regrade")]
    recipe: Option<PathBuf>,
    /// Parse the logs with the functions of this Python file
    #[arg(long, value_name = "FILE", requires = "regrade")]
    log_parsers: Option<PathBuf>,
    /// Where a surrounding container masks /proc, show its processes to a parser in Python
    #[arg(long, requires = "regrade")]
    host_proc: bool,
    /// Decide by the strict rules, as far as the logs tell
    ///
    /// This is the default, unless the run had --no-strict.
    #[arg(long, requires = "regrade", overrides_with = "no_strict")]
    strict: bool,
    /// Give the benchmark's own decision
    #[arg(long, requires = "regrade", overrides_with = "strict")]
    no_strict: bool,
    /// Read the files that Multi-SWE-bench's own harness left in this folder
    #[arg(long, value_name = "DIR", requires_all = ["datasets", "regrade"])]
    pub workdir: Option<PathBuf>,
}

impl Flags {
    /// Returns whether to decide by the strict rules. If neither flag is given, returns `was_strict`.
    pub(super) fn is_strict(&self, was_strict: bool) -> bool {
        self.strict || (was_strict && !self.no_strict)
    }

    /// Returns the run's own `dataset` flags, overridden by these.
    pub(super) fn dataset(&self, mut dataset: DatasetFlags) -> Result<DatasetFlags> {
        if dataset.datasets.is_empty() {
            return Err(bad_input!(
                "the run does not say what its dataset was; give it with --dataset"
            ));
        }
        dataset.dialect = self.dialect.or(dataset.dialect);
        dataset.recipe = self.recipe.clone().or(dataset.recipe);
        dataset.log_parsers = self.log_parsers.clone().or(dataset.log_parsers);
        if !self.instances.is_empty() {
            dataset.instances = self.instances.clone();
        }
        // Nothing is built, so the clones and the root filesystem need not be there any more.
        dataset.repos = None;
        dataset.rootfs = None;
        // Multi-SWE-bench's own logs come from its images' scripts.
        dataset.images |= self.workdir.is_some();
        Ok(dataset)
    }

    /// Returns what makes the sandbox of a parser that is a program.
    pub(super) fn builder<'s>(&self, store: &'s Store) -> Builder<'s> {
        let options = Options {
            host_proc: self.host_proc,
            ..Options::default()
        };
        Builder::new(store, options)
    }

    pub(super) fn load(&self, store: &Store, dataset: &DatasetFlags, was_strict: bool) -> Result<Workload> {
        let grading = GradingFlags {
            no_strict: !self.is_strict(was_strict),
            ..GradingFlags::default()
        };
        Workload::load(store, dataset, &grading)
    }
}
