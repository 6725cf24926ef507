//! Finding the runs that a command line names. Its folders may hold the shards of one run, or several runs to compare.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::context::Context;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::file_name;
use crate::batch::Merged;
use crate::report::Layout;

#[derive(clap::Args)]
pub struct RunFlags {
    /// Read the run from this folder, which was its --out
    ///
    /// Name each shard's folder if they differ. `report` also takes the folders of other runs, and compares them.
    #[arg(default_value = ".", value_name = "OUT_DIR")]
    pub outs: Vec<PathBuf>,
    /// Choose the run with this id [default: the only one there]
    ///
    /// For `report`, the flag may be repeated to compare several runs.
    #[arg(long = "run-id", value_name = "ID")]
    pub run_ids: Vec<String>,
}

pub fn no_manifest_error(folder: &Path) -> anyhow::Error {
    bad_input!(
        "{}: this run has no manifest; decide from its logs with --regrade --dataset FILE",
        folder.display()
    )
}

/// A whole run that proofbox graded.
pub struct SavedRun {
    pub journal: Merged,
    pub context: Context,
}

/// One OUT_DIR, and the ids of the runs in it.
struct OutFolder<'a> {
    path: &'a Path,
    run_ids: BTreeSet<String>,
}

impl RunFlags {
    /// Returns the id of the only chosen run, and its directory in each OUT_DIR that has a part of it.
    pub fn locate(&self) -> Result<(String, Vec<PathBuf>)> {
        let mut runs = self.locate_all()?;
        if runs.len() > 1 {
            return Err(choose_run_id_error(&self.outs[0], runs.iter().map(|(id, _)| id)));
        }
        Ok(runs.remove(0))
    }

    /// Returns the id and the directories of each chosen run, in the order of the command line. There is at least one.
    fn locate_all(&self) -> Result<Vec<(String, Vec<PathBuf>)>> {
        let folders = self.out_folders()?;
        let ids = self.chosen_ids(&folders)?;
        for folder in &folders {
            if !ids.iter().any(|id| folder.run_ids.contains(id)) {
                notice::say(format!(
                    "{}: has no run called {}, and is left out",
                    folder.path.display(),
                    ids.join(" or ")
                ));
            }
        }
        let mut runs = Vec::new();
        for id in ids {
            let holders = folders.iter().filter(|folder| folder.run_ids.contains(&id));
            let directories = holders.map(|folder| run_directory(folder.path, &id)).collect();
            runs.push((id, directories));
        }
        Ok(runs)
    }

    /// Reads each OUT_DIR once, even if it is named twice.
    fn out_folders(&self) -> Result<Vec<OutFolder<'_>>> {
        let mut seen = BTreeSet::new();
        let mut folders = Vec::new();
        for path in &self.outs {
            if seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                let run_ids = run_ids_in(path)?;
                folders.push(OutFolder { path, run_ids });
            }
        }
        Ok(folders)
    }

    /// Returns the ids that `--run-id` gives, or else that of the only run in each folder, without duplicates.
    fn chosen_ids(&self, folders: &[OutFolder]) -> Result<Vec<String>> {
        let mut ids: Vec<String> = self.run_ids.iter().map(|id| file_name(id)).collect();
        if ids.is_empty() {
            for folder in folders {
                if folder.run_ids.len() > 1 {
                    return Err(choose_run_id_error(folder.path, &folder.run_ids));
                }
                ids.extend(folder.run_ids.first().cloned());
            }
        }
        let known: BTreeSet<&String> = folders.iter().flat_map(|folder| &folder.run_ids).collect();
        if ids.is_empty() || ids.iter().any(|id| !known.contains(id)) {
            return Err(choose_run_id_error(&self.outs[0], known));
        }
        let mut seen = BTreeSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        Ok(ids)
    }

    /// Returns every whole run, in the order of the command line. There are none if the only run has no manifest.
    ///
    /// A run's reports go to the first OUT_DIR that has a part of it.
    pub(super) fn recorded(&self, fingerprint: Option<Digest>) -> Result<Vec<SavedRun>> {
        let located = self.locate_all()?;
        let mut runs = Vec::new();
        for (id, directories) in &located {
            let journals = Merged::find_all(directories, fingerprint)?;
            if journals.is_empty() && located.len() > 1 {
                return Err(no_manifest_error(&directories[0]));
            }
            for journal in journals {
                let has_a_part = |out: &PathBuf| journal.directories().any(|part| *part == run_directory(out, id));
                let position = self.outs.iter().position(has_a_part).unwrap_or(0);
                let mut context = Context::deserialize(journal.context())?;
                context.layout.out = self.outs[position].clone();
                runs.push((position, SavedRun { journal, context }));
            }
        }
        runs.sort_by_key(|(position, _)| *position);
        Ok(runs.into_iter().map(|(_, run)| run).collect())
    }
}

fn run_directory(out: &Path, id: &str) -> PathBuf {
    out.join(Layout::RUNS).join(id)
}

fn run_ids_in(out: &Path) -> Result<BTreeSet<String>> {
    let folder = out.join(Layout::RUNS);
    let entries = std::fs::read_dir(&folder)
        .map_err(|error| bad_input!("{}: {error}; give the folder that was eval's --out", folder.display()))?;
    Ok(entries
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect())
}

fn choose_run_id_error<'a>(out: &Path, ids: impl IntoIterator<Item = &'a String>) -> anyhow::Error {
    let ids = Vec::from_iter(ids.into_iter().map(String::as_str)).join(", ");
    bad_input!("{}: choose one of its runs with --run-id: {ids}", out.display())
}
