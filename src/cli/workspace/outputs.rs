//! The way from a workspace's changes to a prediction, and on to its grading.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::cli::exit_status::success_if;
use crate::cli::workload::{DatasetFlags, GradingFlags};
use crate::cli::{eval, eval_arguments};
use crate::store::Store;

/// Returns a prediction as one line of JSON.
pub fn prediction_line(instance_id: &str, model: &str, patch: &str, cost: Option<f64>) -> String {
    let mut prediction = json!({"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch});
    if let Some(cost) = cost {
        prediction["cost"] = cost.into();
    }
    format!("{prediction}\n")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// The predictions' model_name_or_path [default: the agent's program, or the folder's name]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Names the logs and reports
    #[arg(long, default_value = "run", value_name = "ID")]
    pub run_id: String,
    /// Where logs and reports go
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub out: PathBuf,
    /// Print the results as JSON, instead of the table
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
