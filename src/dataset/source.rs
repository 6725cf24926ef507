//! What a DATASET argument names, and the way to its rows.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;

use super::hub::{self, HubId};
use super::rows::{self, Row};
use super::tasks::{self, TASK_FILE, Task};
use super::{files, layout};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::store::Store;

/// A task for which `is_named` holds is read whatever its split, as in SWE-bench.
pub fn read(
    store: &Store,
    source: &Path,
    split: &str,
    is_named: impl Fn(&str) -> bool,
    mut each: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    if source
        .symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
    {
        let files = hub::fetch(store, &HubId::parse(source)?, split)?;
        return files
            .iter()
            .try_for_each(|(name, path)| rows::read_as(name, path, &mut each));
    }
    if let Some(folder) = source.parent().filter(|_| source.ends_with(TASK_FILE)) {
        return each(
            Task::open(if folder == Path::new("") {
                Path::new(".")
            } else {
                folder
            })?
            .into_row()?,
        );
    }
    if !source.is_dir() {
        return rows::read(source, each);
    }
    if source.join(TASK_FILE).exists() {
        return each(Task::open(source)?.into_row()?);
    }
    let mut tasks = tasks::folders(source)?
        .iter()
        .map(|folder| Task::open(folder))
        .collect::<Result<Vec<_>>>()?;
    let Some(other) = tasks.first().map(|task| task.split().to_owned()) else {
        return read_folder(source, split, each);
    };
    tasks.retain(|task| task.split().eq_ignore_ascii_case(split) || is_named(&task.id));
    if tasks.is_empty() {
        return Err(bad_input!(
            "{}: has no task of the split {split:?}; try --split {other}",
            source.display()
        ));
    }
    tasks.into_iter().try_for_each(|task| each(task.into_row()?))
}

fn read_folder(folder: &Path, split: &str, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let paths = paths_below(folder)?;
    let chosen = layout::files_of_split(&paths, split).map_err(|why| {
        match paths.iter().any(|path| path.ends_with(".arrow")) {
            true => bad_input!("{}: {}", folder.display(), rows::SAVED_ARROW),
            false => bad_input!("{}: {why}", folder.display()),
        }
    })?;
    notice::say(format!("{}: reading {}", folder.display(), files::names(&chosen)));
    chosen
        .iter()
        .try_for_each(|path| rows::read(&folder.join(path), &mut each))
}

/// As deep as `data/<split>/<file>`, and no deeper: the folder may be a mistake, and huge.
fn paths_below(root: &Path) -> Result<Vec<String>> {
    let mut paths = files::list(root)?;
    for parent in [root, &root.join("data")] {
        let folders = paths
            .iter()
            .filter(|path| path.parent().is_some_and(|own| own == parent));
        paths.extend(
            folders
                .flat_map(|folder| files::list(folder).unwrap_or_default())
                .collect::<Vec<_>>(),
        );
    }
    let files = paths.iter().filter(|path| !path.is_dir());
    Ok(files
        .filter_map(|path| Some(path.strip_prefix(root).ok()?.to_str()?.to_owned()))
        .collect())
}
