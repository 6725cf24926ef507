//! The flags that say which run and which rows `proofbox report` reads.

use std::path::PathBuf;

use super::runs::RunFlags;
use crate::base::digest::Digest;
use crate::cli::workload::DatasetFlags;

#[derive(clap::Args)]
pub struct SourceFlags {
    #[command(flatten)]
    pub run: RunFlags,
    /// Of several runs with one id, the one with this fingerprint [default: the one started last]
    #[arg(long, value_name = "DIGEST")]
    pub input: Option<Digest>,
    /// The run's rows, if they have moved or been corrected; may be repeated [default: the run's own]
    #[arg(long = "dataset", short, value_name = "DATASET")]
    pub datasets: Vec<PathBuf>,
    /// Of a folder or a Hugging Face dataset
    #[arg(long, short, value_name = "NAME")]
    split: Option<String>,
    /// Where the final reports go [default: where the run was to put them]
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
