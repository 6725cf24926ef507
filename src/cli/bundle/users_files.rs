//! The user's own recipe, definitions and locks, and their names inside a bundle or a converted task.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::error::bad_input;

/// The files name one another by relative paths, so in a bundle they keep their places relative to one another.
pub struct UsersFiles {
    pub paths: BTreeSet<PathBuf>,
    /// The deepest folder that holds them all.
    top: PathBuf,
}

impl UsersFiles {
    pub fn new(paths: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let paths: BTreeSet<PathBuf> = paths.map(|path| normalised(&path)).collect::<Result<_>>()?;
        let holds_all = |folder: &&Path| paths.iter().all(|path| path.starts_with(folder));
        let top = paths
            .first()
            .and_then(|first| first.ancestors().skip(1).find(holds_all))
            .unwrap_or(Path::new("/"))
            .to_owned();
        Ok(Self { paths, top })
    }

    /// Returns the name that the file at `path` has in the bundle.
    pub fn name(&self, path: &Path) -> Result<String> {
        let whole = normalised(path)?;
        match whole.strip_prefix(&self.top)?.to_str() {
            Some(name) => Ok(format!("own/{name}")),
            None => Err(bad_input!("{}: its name is not UTF-8; rename it", path.display())),
        }
    }
}

/// Returns `path` as an absolute one without `..`. A file that is a link keeps its own name.
fn normalised(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let folder = fs_err::canonicalize(path.parent().unwrap_or(&path))?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}
