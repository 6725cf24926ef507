//! The way from a workspace's changes to a prediction, and on to its grading.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::exit_status::success_if;
use crate::cli::help::headings;
use crate::cli::workload::{DatasetFlags, GradingFlags};
use crate::cli::{eval, eval_arguments};
use crate::store::Store;

/// Returns a prediction with the keys that every harness reads.
pub fn prediction(instance_id: &str, model: &str, patch: &str) -> Value {
    json!({"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch})
}

/// Returns a prediction as one line of JSON.
pub fn prediction_line(instance_id: &str, model: &str, patch: &str) -> String {
    format!("{}\n", prediction(instance_id, model, patch))
}

#[derive(clap::Args)]
#[command(next_help_heading = headings::OUTPUT)]
pub struct OutputFlags {
    /// Give the predictions this model_name_or_path [default: the name of the agent's program, or of the folder]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Name the run's logs and reports
    #[arg(long, default_value = "run", value_name = "ID")]
    pub run_id: String,
    /// Write logs and reports into this folder
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub out: PathBuf,
    /// Print each result as a line of JSON when it is known, instead of the table
    #[arg(long)]
    json: bool,
}

impl OutputFlags {
    /// Returns `--model`, or else the last part of `path`.
    pub fn model_or(&self, path: &Path) -> String {
        match (&self.model, path.file_name()) {
            (Some(model), _) => model.clone(),
            (None, Some(name)) => name.to_string_lossy().into(),
            (None, None) => "model".into(),
        }
    }

    /// Grades `predictions` as `eval` would, and returns its exit status.
    pub fn grade(self, store: &Store, dataset: DatasetFlags, grading: GradingFlags, predictions: &Path) -> Result<u8> {
        let arguments = eval_arguments::Arguments {
            dataset,
            predictions: vec![predictions.to_owned()],
            run_id: self.run_id,
            out: self.out,
            json: self.json,
            grading,
            ..Default::default()
        };
        Ok(success_if(!eval::evaluate(store, &arguments)?.has_faults()))
    }
}
