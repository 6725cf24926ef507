//! What a shared sandbox can be asked to do without running a command.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Takes an archive of one file or folder, and copies that to `target`, or into it as `name` if it is a folder.
    CopyIn { target: PathBuf, name: PathBuf },
    /// Takes an archive, and unpacks it with its modes and times.
    Extract { folder: PathBuf },
    /// Gives an archive whose top entry is the last name of `path`. With `follows`, a link there is followed.
    Pack { path: PathBuf, follows: bool },
    /// Gives an optional [`FileKind`] as JSON.
    Stat { path: PathBuf, follows: bool },
    /// If the folder is new, it is given to `owner` where users have ids of their own.
    MakeFolder { path: PathBuf, owner: u32 },
    /// Signals every process that a command has started. After SIGKILL, it waits until they are dead.
    SignalAll { signal: i32 },
}

impl Errand {
    pub(super) fn takes_archive(&self) -> bool {
        matches!(self, Self::CopyIn { .. } | Self::Extract { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Folder,
    Link,
}
