//! What Docker knows of a container and a workspace does not. It is kept in one of the workspace's labels.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::rootfs::Settings;
use crate::workspace::Name;

const FORMAT: u32 = 1;
const RECORD_LABEL: &str = "proofbox.docker";
pub(super) const PAUSED_LABEL: &str = "proofbox.docker.paused";
/// The length of an id as lists show it.
pub const SHORT_ID: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// It begins with the name of the workspace.
    pub id: String,
    pub name: String,
    /// The image as the user wrote it.
    pub image: String,
    pub image_id: Digest,
    pub created: SystemTime,
    /// The image's settings, changed by the flags, but without any variables.
    pub settings: Settings,
    /// Only the names of the variables are kept here, since `workspace list` shows labels.
    pub variables: Vec<String>,
    pub has_terminal: bool,
    pub has_input: bool,
    pub removes_itself: bool,
    pub stop_signal: i32,
    pub stop_timeout: i32,
    pub network_mode: String,
    pub mounts: Vec<RecordedMount>,
    /// These two are 0 where the user set no limit.
    pub memory: u64,
    pub cpus: f64,
}

#[derive(Serialize, Deserialize)]
pub struct RecordedMount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
}

impl Record {
    /// Returns the record in a workspace's `labels`, or `None` if the workspace is not a container.
    pub(super) fn from_labels(labels: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let Some(text) = labels.get(RECORD_LABEL) else {
            return Ok(None);
        };
        let (format, record): (u32, serde_json::Value) = serde_json::from_str(text)?;
        if format != FORMAT {
            bail!("a container was started by another release of proofbox; use that one, or `workspace stop` it");
        }
        Ok(Some(serde_json::from_value(record)?))
    }

    pub(super) fn to_label(&self) -> Result<(String, String)> {
        Ok((RECORD_LABEL.to_owned(), serde_json::to_string(&(FORMAT, self))?))
    }

    /// Returns the program and its arguments.
    pub fn argv(&self) -> Vec<String> {
        [&self.settings.entrypoint[..], &self.settings.cmd[..]].concat()
    }
}

/// Returns the name of the workspace of the container `name`.
///
/// It is a hash, since a container's name may be longer than a workspace's. So the registry keeps names unique, and a
/// container is found at once by its name or its id.
pub(super) fn workspace_name(name: &str) -> Name {
    let digits = Digest::of(name).hex();
    digits[..SHORT_ID].parse().expect("hex digits make a name")
}
