//! The flags that say which run and which rows `proofbox report` reads.

use std::path::PathBuf;

use super::runs::RunFlags;
use crate::base::digest::Digest;
use crate::cli::workload::DatasetFlags;

#[derive(clap::Args)]
pub struct SourceFlags {
    #[command(flatten)]
    pub run: RunFlags,
    /// Of several runs with one id, choose the one with this fingerprint [default: the one started last]
    #[arg(long = "input", value_name = "DIGEST")]
    pub fingerprint: Option<Digest>,
    /// Read the rows from here, if they have moved or been corrected [default: the run's own]
    ///
    /// The flag may be repeated.
    #[arg(long = "dataset", short, value_name = "DATASET")]
    pub datasets: Vec<PathBuf>,
    /// Read this split of a folder or a Hugging Face dataset
    #[arg(long, short, value_name = "NAME")]
    split: Option<String>,
    /// Write the final reports into this folder [default: where the run was to put them]
    #[arg(long, value_name = "DIR")]
    pub report_dir: Option<PathBuf>,
}

impl SourceFlags {
    /// Returns a run's own dataset flags, overridden by `--dataset` and `--split`.
    pub fn dataset(&self, recorded: &DatasetFlags) -> DatasetFlags {
        let mut dataset = recorded.clone();
        if !self.datasets.is_empty() {
            dataset.datasets = self.datasets.clone();
        }
        if self.split.is_some() {
            dataset.split = self.split.clone();
        }
        dataset
    }
}
