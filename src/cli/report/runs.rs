//! Which runs a command line means: its folders may hold the shards of one, or several to compare.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::Context;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::file_name;
use crate::batch::Merged;
use crate::report::Layout;

#[derive(clap::Args)]
pub struct RunFlags {
    /// The --out of a run, or of each of its shards; for `report`, also of other runs to compare
    #[arg(default_value = ".", value_name = "OUT_DIR")]
    pub outs: Vec<PathBuf>,
    /// Which run; for `report`, it may be repeated to compare several [default: the only one there]
    #[arg(long = "run-id", value_name = "ID")]
    pub run_ids: Vec<String>,
}

pub fn without_manifest(folder: &Path) -> anyhow::Error {
    bad_input!(
        "{}: this run has no manifest; decide from its logs with --regrade --dataset FILE",
        folder.display()
    )
}

impl RunFlags {
    /// The one run's id, and its directory in each OUT_DIR that has it.
    pub fn locate(&self) -> Result<(String, Vec<PathBuf>)> {
        let mut runs = self.locate_all()?;
        if runs.len() > 1 {
            return Err(choose(&self.outs[0], runs.iter().map(|(id, _)| id)));
        }
        Ok(runs.remove(0))
    }

    /// At least one, in the order of the command line.
    fn locate_all(&self) -> Result<Vec<(String, Vec<PathBuf>)>> {
        let mut seen = BTreeSet::new();
        let distinct = self
            .outs
            .iter()
            .filter(|out| seen.insert(out.canonicalize().unwrap_or(out.to_path_buf())));
        let outs = distinct
            .map(|out| Ok((out, ids_in(out)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut ids: Vec<String> = self.run_ids.iter().map(|id| file_name(id)).collect();
        if ids.is_empty() {
            if let Some((out, own)) = outs.iter().find(|(_, own)| own.len() > 1) {
                return Err(choose(out, own));
            }
            ids.extend(outs.iter().flat_map(|(_, own)| own).cloned());
        }
        let all: BTreeSet<&String> = outs.iter().flat_map(|(_, own)| own).collect();
        if ids.is_empty() || ids.iter().any(|id| !all.contains(id)) {
            return Err(choose(&self.outs[0], all));
        }
        for (out, _) in outs.iter().filter(|(_, own)| !ids.iter().any(|id| own.contains(id))) {
            notice::say(format!(
                "{}: has no run called {}, and is left out",
                out.display(),
                ids.join(" or ")
            ));
        }
        let mut seen = BTreeSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        let directories = |id: &String| {
            outs.iter()
                .filter(|(_, own)| own.contains(id))
                .map(|(out, _)| out.join(Layout::RUNS).join(id))
                .collect()
        };
        Ok(ids.iter().map(|id| (id.clone(), directories(id))).collect())
    }

    /// Every whole run, in the order of the command line, each with the first OUT_DIR that has a part of it.
    /// Empty if the only run has no manifest.
    pub(super) fn recorded(&self, input: Option<Digest>) -> Result<Vec<(Merged, Context)>> {
        let (located, mut runs) = (self.locate_all()?, Vec::new());
        for (id, directories) in &located {
            let found = Merged::find_all(directories, input)?;
            if found.is_empty() && located.len() > 1 {
                return Err(without_manifest(&directories[0]));
            }
            for merged in found {
                let has_a_part = |out: &PathBuf| merged.directories().any(|it| *it == out.join(Layout::RUNS).join(id));
                let position = self.outs.iter().position(has_a_part).unwrap_or(0);
                let mut context = Context::deserialize(merged.context())?;
                context.layout.out = self.outs[position].clone();
                runs.push((position, merged, context));
            }
        }
        runs.sort_by_key(|(position, ..)| *position);
        Ok(runs.into_iter().map(|(_, merged, context)| (merged, context)).collect())
    }
}

fn ids_in(out: &Path) -> Result<BTreeSet<String>> {
    let folder = out.join(Layout::RUNS);
    let entries = std::fs::read_dir(&folder)
        .map_err(|error| bad_input!("{}: {error}; give the folder that was eval's --out", folder.display()))?;
    Ok(entries
        .flatten()
        .filter(|it| it.path().is_dir())
        .filter_map(|it| it.file_name().into_string().ok())
        .collect())
}

fn choose<'a>(out: &Path, ids: impl IntoIterator<Item = &'a String>) -> anyhow::Error {
    let ids = Vec::from_iter(ids.into_iter().map(String::as_str)).join(", ");
    bad_input!("{}: choose one of its runs with --run-id: {ids}", out.display())
}
