//! The `-o` of a command that writes a large archive: a file that appears whole or not at all, or standard output.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::stdout::print;
use crate::base::cleanup;
use crate::base::digest::Digest;
use crate::base::error::bad_input;

const BUFFER_SIZE: usize = 128 << 10;

pub enum OutFile<'a> {
    Stdout,
    File(&'a Path),
}

impl<'a> OutFile<'a> {
    /// Checks that `path` can be written, so that a mistake in it shows before the work is done.
    pub fn open(path: &'a Path) -> Result<Self> {
        if path == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(bad_input!("-o -: standard output is a terminal; give a file"));
            }
            return Ok(Self::Stdout);
        }
        if path.exists() && !path.is_file() {
            return Err(bad_input!(
                "-o {}: is not a plain file; name one, or give - for standard output",
                path.display()
            ));
        }
        temporary_file_beside(path)
            .map_err(|error| bad_input!("-o {}: {error}; choose another place", path.display()))?;
        Ok(Self::File(path))
    }

    /// Writes the archive with `fill`. Then prints its `digest`, unless the archive went to standard output.
    pub fn write(self, digest: Digest, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        self.write_quietly(fill)?;
        match self {
            Self::Stdout => Ok(()),
            Self::File(_) => print(&format!("{digest}\n")),
        }
    }

    pub fn write_quietly(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match self {
            Self::Stdout => write_buffered(io::stdout().lock(), fill),
            Self::File(path) => write_whole(path, fill).with_context(|| format!("cannot write {}", path.display())),
        }
    }
}

fn write_whole(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // The temporary file is in the user's folder, where no later run would remove it.
    let _cleanup = cleanup::Pending::begin();
    let mut staged = temporary_file_beside(path)?;
    write_buffered(&mut staged, fill)?;
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    Ok(())
}

fn write_buffered(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
    fill(&mut out)?;
    Ok(out.flush()?)
}

fn temporary_file_beside(path: &Path) -> io::Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))
}
