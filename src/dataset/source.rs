//! Finds the rows that a DATASET argument names: in a file, a folder, task folders or on Hugging Face.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::hub::{self, HubId};
use super::rows::{self, Row};
use super::tasks::{self, TASK_FILE, Task};
use super::{files, layout};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::store::Store;

/// Calls `each` for every row of `source`. A task for which `is_named` holds is read whatever its split, as in SWE-bench.
pub fn read(
    store: &Store,
    source: &Path,
    split: &str,
    is_named: impl Fn(&str) -> bool,
    mut each: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    if is_absent(source) {
        for file in hub::fetch(store, &HubId::parse(source)?, split)? {
            rows::read_as(&file.name, &file.path, &mut each)?;
        }
        return Ok(());
    }
    if let Some(folder) = single_task(source) {
        return each(Task::open(folder)?.into_row()?);
    }
    if !source.is_dir() {
        return rows::read(source, each);
    }
    let task_folders = tasks::folders(source)?;
    if task_folders.is_empty() {
        return read_folder(source, split, each);
    }
    for task in choose_tasks(source, &task_folders, split, is_named)? {
        each(task.into_row()?)?;
    }
    Ok(())
}

/// Returns the files that hold the rows of `source`, if that is a file or a folder of such files.
pub fn local_files(source: &Path, split: &str) -> Vec<PathBuf> {
    if !source.is_dir() {
        return vec![source.to_owned()];
    }
    let paths = paths_below(source).unwrap_or_default();
    let chosen = layout::files_of_split(&paths, split).unwrap_or_default();
    chosen.iter().map(|path| source.join(path)).collect()
}

fn is_absent(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

/// Returns the task's folder if `source` is that folder, or the `task.yaml` in it.
fn single_task(source: &Path) -> Option<&Path> {
    if source == Path::new(TASK_FILE) {
        Some(Path::new("."))
    } else if source.ends_with(TASK_FILE) {
        source.parent()
    } else if source.join(TASK_FILE).exists() {
        Some(source)
    } else {
        None
    }
}

fn choose_tasks(source: &Path, folders: &[PathBuf], split: &str, is_named: impl Fn(&str) -> bool) -> Result<Vec<Task>> {
    let mut chosen = Vec::new();
    let mut other_split = None;
    for folder in folders {
        let task = Task::open(folder)?;
        if task.split().eq_ignore_ascii_case(split) || is_named(&task.id) {
            chosen.push(task);
        } else {
            other_split.get_or_insert_with(|| task.split().to_owned());
        }
    }
    match other_split {
        Some(other) if chosen.is_empty() => Err(bad_input!(
            "{}: has no task of the split {split:?}; try --split {other}",
            source.display()
        )),
        _ => Ok(chosen),
    }
}

fn read_folder(folder: &Path, split: &str, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let paths = paths_below(folder)?;
    let chosen = layout::files_of_split(&paths, split).map_err(|why| {
        let has_arrow = paths.iter().any(|path| path.ends_with(".arrow"));
        let why = if has_arrow { rows::SAVED_ARROW } else { &why };
        bad_input!("{}: {why}", folder.display())
    })?;
    notice::say(format!("{}: reading {}", folder.display(), files::names(&chosen)));
    for path in chosen {
        rows::read(&folder.join(path), &mut each)?;
    }
    Ok(())
}

/// Lists files as deep as `data/<split>/<file>` and no deeper, since the folder may be a mistake, and huge.
fn paths_below(root: &Path) -> Result<Vec<String>> {
    let children = |folder: &PathBuf| files::list(folder).unwrap_or_default();
    let top = files::list(root)?;
    let second_level: Vec<PathBuf> = top.iter().flat_map(children).collect();
    let below_data: Vec<PathBuf> = children(&root.join("data")).iter().flat_map(children).collect();
    Ok([top, second_level, below_data]
        .concat()
        .iter()
        .filter(|path| !path.is_dir())
        .filter_map(|path| Some(path.strip_prefix(root).ok()?.to_str()?.to_owned()))
        .collect())
}
