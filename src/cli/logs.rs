//! `proofbox logs`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::Value;

use super::report::RunFlags;
use super::stdout::{print, print_bytes};
use crate::base::error::bad_input;
use crate::base::text::{one_line, printable};
use crate::batch::journal::{self, Manifest};
use crate::benchmark::plain_id;
use crate::grade::CandidateResult;
use crate::report::SavedLogs;
use crate::testlog::plain_text;

const MAX_LISTED: usize = 10;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("candidate").required(true).multiple(true))]
pub struct Arguments {
    #[command(flatten)]
    run: RunFlags,
    /// Choose the candidate at this position in the input, counting from 0
    #[arg(long, value_name = "N", group = "candidate")]
    index: Option<usize>,
    /// Choose the candidate that has this `id` of its own
    #[arg(long, group = "candidate")]
    id: Option<String>,
    /// Choose the candidate for this instance
    #[arg(long, short, value_name = "ID", group = "candidate")]
    instance: Option<String>,
    /// Choose the candidate with this model_name_or_path
    #[arg(long, value_name = "NAME", group = "candidate")]
    model: Option<String>,
    /// Print the candidate's file of this name
    ///
    /// The others are patch.diff, run_instance.log, eval.sh, attempt-N.txt and test_logs.txt, which holds the logs that
    /// automake, CTest or Meson wrote.
    #[arg(long, default_value = "test_output.txt", value_name = "NAME")]
    file: String,
}

impl Arguments {
    fn selects(&self, result: &CandidateResult) -> bool {
        let has_id = |wanted: &str| match &result.id {
            Some(Value::String(id)) => id == wanted,
            Some(id) => id.to_string().as_str() == wanted,
            None => false,
        };
        self.index.is_none_or(|index| index == result.index)
            && self.id.as_deref().is_none_or(has_id)
            && self
                .instance
                .as_ref()
                .is_none_or(|id| plain_id(id) == plain_id(&result.instance_id))
            && self
                .model
                .as_ref()
                .is_none_or(|name| *name == result.model_name_or_path)
    }
}

/// A result, with the journal that it was found in.
struct Found {
    run_directory: PathBuf,
    writer: String,
    result: CandidateResult,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let found = find_one(&arguments)?;
    let name = &arguments.file;
    let Some(log) = SavedLogs::default().read(&found.run_directory, &found.writer, &found.result, name)? else {
        bail!("{name} of #{} was not kept; see eval's --logs", found.result.index);
    };
    if std::io::stdout().is_terminal() {
        // Code under test wrote the log, and must not be able to drive the terminal.
        print(&printable(&plain_text(&log).replace("\r\n", "\n")))?;
    } else {
        print_bytes(&log)?;
    }
    Ok(0)
}

/// Returns the one result that the flags select. If they select several, the error lists the first few.
fn find_one(arguments: &Arguments) -> Result<Found> {
    let (_, run_directories) = arguments.run.locate()?;
    let mut listed = Vec::new();
    let mut count = 0;
    for directory in run_directories {
        journal::read(&directory, &writers_of_last_run(&directory)?, |writer, result| {
            if !arguments.selects(&result) {
                return Ok(());
            }
            count += 1;
            if count <= MAX_LISTED {
                listed.push(Found {
                    run_directory: directory.clone(),
                    writer: writer.to_owned(),
                    result,
                });
            }
            Ok(())
        })?;
    }
    if count == 0 {
        return Err(bad_input!(
            "no result fits; check --index, --id, --instance and --model, and that the run has got that far"
        ));
    }
    if count == 1 {
        return Ok(listed.remove(0));
    }
    let mut message = format!("{count} results fit; choose one");
    for Found { result, .. } in listed {
        let names = one_line(&format!("{} {}", result.instance_id, result.model_name_or_path), 120);
        message += &format!("\n  --index {}: {names} {}", result.index, result.verdict.outcome);
    }
    Err(bad_input!("{message}"))
}

/// Returns the journal's writers that belong to the run that was started last, whether or not it has finished.
fn writers_of_last_run(run_directory: &Path) -> Result<Vec<String>> {
    let mut writers = journal::writers(run_directory);
    let mut manifests = Manifest::all_in(run_directory)?;
    if let Some(fingerprint) = manifests.last().map(|last| last.assignment.fingerprint) {
        manifests.retain(|manifest| manifest.assignment.fingerprint == fingerprint);
        writers.retain(|writer| manifests.iter().any(|manifest| manifest.writer == *writer));
    }
    Ok(writers)
}
