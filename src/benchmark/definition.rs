//! What a benchmark must say about itself.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::columns::TEXT;
use super::dialect::Dialect;
use super::image::{ImageCommands, ImageNaming};
use super::instance::{Instance, Stage};
use super::own_commands::SetUp;
use super::reporting::{CandidateReport, Conclusion, OwnLayout};
use crate::dataset::{Columns, Row};

/// A method has a default only where that default adds nothing to SWE-bench's columns and files.
pub trait Benchmark: Sync {
    /// Returns the benchmark's name and rules.
    fn dialect(&self) -> Dialect;

    /// Tells whether `row` is one of this benchmark's. The first benchmark in the table to say so gets the row.
    fn recognises(&self, row: &Row) -> bool;

    /// Returns the id of the instance that a row or a prediction is for.
    fn instance_id(&self, row: &Row) -> Result<String> {
        Ok(row.required::<String>("instance_id", TEXT)?.trim().to_owned())
    }

    fn read_row(&self, id: String, row: &Row) -> Result<Instance>;

    /// Puts another benchmark's instance under this one's rules, or says why it cannot be graded by them.
    fn adopt(&self, instance: Instance) -> Result<Instance, &'static str>;

    /// Renames the columns of `row` to SWE-bench's.
    fn to_swe_bench_columns(&self, _row: &mut Row) -> Result<()> {
        Ok(())
    }

    /// Turns a validated row, which has SWE-bench-C's columns, into one of this benchmark's.
    ///
    /// The stages are the results at the base, with the test patch, and with the fix too.
    fn write_row(&self, instance: &Instance, stages: &[Stage; 3], row: &mut Columns);

    /// Returns where the benchmark keeps the checkout. Some logs are parsed by this path.
    fn checkout(&self, instance: &Instance) -> PathBuf;

    /// Tells whether some images have the repository in a folder of [`Self::checkout`].
    fn may_nest_its_checkout(&self) -> bool {
        false
    }

    /// Tells whether an instance that has no recipe is graded on its image without `--images`.
    fn needs_its_image(&self, instance: &Instance) -> bool;

    /// Tells whether the instance's own fix is known to fail with no network.
    fn needs_a_network(&self, _instance: &Instance) -> bool {
        false
    }

    fn image_name(&self, instance: &Instance, naming: &ImageNaming) -> String;

    /// Tells whether many instances have one image, so that its name tells none of them.
    fn shares_images(&self) -> bool {
        false
    }

    fn image_commands(&self, instance: &Instance) -> ImageCommands;

    /// Returns what the benchmark does to the checkout before it applies a candidate.
    fn set_up(&self, _instance: &Instance) -> Option<SetUp> {
        None
    }

    /// Returns the files that are put back after a candidate, besides those of the test patch.
    fn files_of_listed_tests(&self, _instance: &Instance) -> BTreeSet<OsString> {
        BTreeSet::new()
    }

    /// Returns where the tests' output starts in a log of the benchmark's own harness that has no markers.
    fn start_of_unmarked_tests(&self, log: &[u8]) -> Option<usize>;

    fn own_layout(&self, _instance: &Instance) -> Option<OwnLayout> {
        None
    }

    /// Returns the `report.json` for the folder of [`Self::own_layout`], unless the harness would write none.
    fn own_report(&self, _instance: &Instance, _candidate: &CandidateReport) -> Option<Value> {
        None
    }

    /// Returns the name and the contents of the benchmark's own final report. Each result comes with its [`OwnLayout::id`].
    fn own_final_report(&self, _results: &[(&str, Conclusion)]) -> Option<(&'static str, Value)> {
        None
    }
}
