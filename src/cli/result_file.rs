//! A file on the host that is written after a command has run in a sandbox.

use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use crate::base::error::bad_input;
use crate::base::text::replace_file;
use crate::tree;

pub struct ResultFile<'a> {
    /// The flag that named the file, for messages.
    flag: &'a str,
    path: &'a Path,
    /// The file's folder. It is opened before the command starts, since a command with a writable bind could replace
    /// part of the path with a symbolic link.
    folder: OwnedFd,
}

impl<'a> ResultFile<'a> {
    /// Opens the folder of `path`, and checks that the file can be replaced safely.
    pub fn open(flag: &'a str, path: &'a Path) -> Result<Self> {
        let absolute = std::path::absolute(path)?;
        let folder = tree::open_root(absolute.parent().unwrap_or(path))
            .map_err(|error| bad_input!("{flag} {}: {error}", path.display()))?;
        let file = Self { flag, path, folder };
        if !file.is_a_descriptor() {
            file.safe_path().map_err(|error| bad_input!("{error}"))?;
        }
        Ok(file)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        let written = if self.is_a_descriptor() {
            let file = std::fs::File::options().append(true).open(self.path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
        } else {
            replace_file(&self.safe_path()?, text.as_bytes())
        };
        written.map_err(|error| anyhow!("{} {}: {}", self.flag, self.path.display(), error.kind()))
    }

    /// Says whether this is `/dev/fd/N`, which our caller has opened and no command can redirect.
    fn is_a_descriptor(&self) -> bool {
        self.path.parent() == Some(Path::new("/dev/fd"))
    }

    /// Returns a path to the file through the open folder. Fails if something other than a plain file is there.
    fn safe_path(&self) -> Result<PathBuf> {
        let folder = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        let path = folder.join(self.path.file_name().unwrap_or_default());
        if let Ok(existing) = path.symlink_metadata() {
            ensure!(
                existing.is_file(),
                "{} {}: is a link, a FIFO or a folder; name a plain file",
                self.flag,
                self.path.display()
            );
        }
        Ok(path)
    }
}
