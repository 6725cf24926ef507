//! A large file that a command writes whole or not at all, or else standard output.

use std::io::{BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::cli::print;

pub struct OutFile<'a> {
    path: &'a Path,
    /// `None` for standard output.
    staged: Option<NamedTempFile>,
}

impl<'a> OutFile<'a> {
    /// Finds what is wrong with `path` before the work is done.
    pub fn open(path: &'a Path) -> Result<Self> {
        if path == Path::new("-") {
            return match std::io::stdout().is_terminal() {
                true => Err(bad_input!("-o -: standard output is a terminal; give a file")),
                false => Ok(Self { path, staged: None }),
            };
        }
        if path.exists() && !path.is_file() {
            return Err(bad_input!(
                "-o {}: is not a plain file; name one, or give - for standard output",
                path.display()
            ));
        }
        let folder = std::path::absolute(path)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        let staged = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder);
        let staged = staged.map_err(|error| bad_input!("-o {}: {error}; choose another place", path.display()))?;
        Ok(Self {
            path,
            staged: Some(staged),
        })
    }

    /// Prints `digest` afterwards, unless standard output is taken.
    pub fn write(self, digest: Digest, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 17, out);
            write(&mut out).and_then(|()| Ok(out.flush()?))
        };
        let Some(mut staged) = self.staged else {
            return buffered(&mut std::io::stdout().lock());
        };
        let saved = buffered(&mut staged).and_then(|()| {
            staged.as_file().sync_all()?;
            Ok(staged.persist(self.path)?)
        });
        saved.with_context(|| format!("cannot write {}", self.path.display()))?;
        print(&format!("{digest}\n"))
    }
}
