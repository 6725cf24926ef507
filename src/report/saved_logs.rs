//! Reads back a candidate's logs, whether they are packed or in a folder.

use std::io;
use std::path::{Path, PathBuf};

use super::log_pack;
use super::roster::distinct_file_name;
use crate::base::digest::Digest;
use crate::base::text::file_name;
use crate::grade::CandidateResult;

/// What a candidate's files are found by.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub model: &'a str,
    pub instance_id: &'a str,
    pub index: usize,
    pub patch: Digest,
}

impl<'a> From<&'a CandidateResult> for Key<'a> {
    fn from(result: &'a CandidateResult) -> Self {
        Self {
            model: &result.model_name_or_path,
            instance_id: &result.instance_id,
            index: result.index,
            patch: result.digests.patch,
        }
    }
}

/// Returns the name of the subfolder for a candidate that a later one of the same model and instance replaces.
pub fn superseded_folder(index: usize) -> String {
    format!("candidate-{index}")
}

#[derive(Default)]
pub struct SavedLogs {
    /// The pack that was last read stays open.
    pack: Option<(PathBuf, log_pack::Reader)>,
}

impl SavedLogs {
    /// Returns the folder that holds a candidate's files, unless a later run has put another patch's there.
    pub fn folder<'k>(run_directory: &Path, key: impl Into<Key<'k>>) -> Option<PathBuf> {
        let key = key.into();
        let names = |name| [distinct_file_name(name), file_name(name)];
        let has_the_patch =
            |folder: &PathBuf| std::fs::read(folder.join("patch.diff")).is_ok_and(|it| Digest::of(it) == key.patch);
        names(key.model)
            .into_iter()
            .flat_map(|model| names(key.instance_id).map(|instance| run_directory.join(&model).join(instance)))
            .flat_map(|folder| [folder.join(superseded_folder(key.index)), folder])
            .find(has_the_patch)
    }

    /// Returns the file `name` of a candidate, or `None` if it was not kept.
    pub fn read<'k>(
        &mut self,
        run_directory: &Path,
        writer: &str,
        key: impl Into<Key<'k>>,
        name: &str,
    ) -> io::Result<Option<Vec<u8>>> {
        let path = log_pack::path(run_directory, writer);
        if self.pack.as_ref().is_none_or(|(open, _)| *open != path) {
            self.pack = None;
            if path.exists() {
                self.pack = Some((path.clone(), log_pack::Reader::open(&path)?));
            }
        }
        if let Some((_, pack)) = &mut self.pack {
            return pack.read(key.into().index, name);
        }
        match Self::folder(run_directory, key).map(|folder| folder.join(name)) {
            Some(file) if file.exists() => fs_err::read(file).map(Some),
            _ => Ok(None),
        }
    }
}
