//! Finds the repository in an image that may have it one folder below the usual place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Returns the one folder in `usual` that is a repository, unless `usual` is one itself. `layers` are unpacked.
pub fn find(layers: &[PathBuf], usual: &Path) -> Option<PathBuf> {
    // A link in a layer must not lead into the host's files.
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_dir());
    let is_repository = |folder: &Path| is_folder(folder) && folder.join(".git").symlink_metadata().is_ok();
    let relative = usual.strip_prefix("/").ok()?;
    let mut found = BTreeSet::new();
    for top in layers
        .iter()
        .map(|layer| layer.join(relative))
        .filter(|top| is_folder(top))
    {
        if is_repository(&top) {
            return None;
        }
        let entries = top.read_dir().ok()?.flatten();
        found.extend(entries.filter(|it| is_repository(&it.path())).map(|it| it.file_name()));
    }
    let name = found.pop_first()?;
    found.is_empty().then(|| usual.join(name))
}
