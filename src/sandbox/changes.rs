//! Which files a sandbox has changed, compared with its layers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::tree::Times;

/// Asks for files of a sandbox as a layer. That leaves out mounts, /proc, /dev, /sys, sockets and FIFOs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LayerQuery {
    pub content: LayerContent,
    pub times: Times,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum LayerContent {
    /// All that the sandbox has changed.
    Changes,
    /// What it has changed since the last of its first `marks` marks. Later marks are forgotten, and a new one is set.
    ChangesSince { marks: usize },
    /// The sandbox's topmost layers as one, without its changes.
    TopLayers { count: usize },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeQuery {
    /// Absolute paths whose changed files get a digest. A folder stands for all that is beneath it.
    #[serde(with = "path_list")]
    pub hash: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Removed,
    /// The content, link target or type differs from the layers'.
    Modified,
    /// The content is the same, but the modification time is not.
    Rewritten,
    /// Content and modification time are the same. The file was linked, given a mode, or opened for writing.
    Touched,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// Nanoseconds since the epoch, or 0 for a removed file. Code in the sandbox cannot set this time.
    pub ctime: i128,
    /// Nanoseconds since the epoch, or 0 for a removed file.
    pub mtime: i128,
    /// The digest of a file's content or a link's target, if [`ChangeQuery::hash`] asks for it.
    pub digest: Option<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// Files, links and special files by absolute path. A folder is listed only where it replaced one of those.
    /// A folder that was removed or replaced lists the layers' files beneath it as removed.
    #[serde(with = "path_map")]
    pub files: BTreeMap<PathBuf, Change>,
    /// A file or a digest is missing, because a bound was passed or the sandbox was killed from outside.
    ///
    /// Three groups are bounded apart, so that one cannot crowd out another: files of the layers, added files under
    /// [`ChangeQuery::hash`], and other added files. Each may list 100,000 files with 16 MiB of paths, and hash 1 GiB
    /// in files of up to 256 MiB.
    pub is_truncated: bool,
}

/// JSON holds only Unicode and a path may be any bytes, so paths are percent-encoded.
mod path_text {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn encode(path: &Path) -> String {
        percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
    }

    pub fn decode(text: &str) -> PathBuf {
        OsString::from_vec(percent_decode_str(text).collect()).into()
    }
}

mod path_list {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(paths.iter().map(|path| path_text::encode(path)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
        let texts = Vec::<String>::deserialize(deserializer)?;
        Ok(texts.iter().map(|text| path_text::decode(text)).collect())
    }
}

mod path_map {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Files = BTreeMap<PathBuf, Change>;

    pub fn serialize<S: Serializer>(files: &Files, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(files.iter().map(|(path, change)| (path_text::encode(path), change)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Files, D::Error> {
        let encoded = BTreeMap::<String, Change>::deserialize(deserializer)?;
        let decoded = encoded
            .into_iter()
            .map(|(text, change)| (path_text::decode(&text), change));
        Ok(decoded.collect())
    }
}
