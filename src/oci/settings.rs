//! How an image wants its commands to start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use oci_spec::image::Config;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The part of an image's configuration that we keep.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub environment: Vec<(String, String)>,
    pub directory: Option<PathBuf>,
    /// A name or a uid, perhaps with a colon and a group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entrypoint: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cmd: Vec<String>,
    /// What a Dockerfile's commands in shell form are given to. If it is empty, that is `/bin/sh -c`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shell: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Each is like `80/tcp`. They are sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exposed_ports: Vec<String>,
}

impl Settings {
    /// Reads an image's `process`. What tools spell in several ways, or only Docker has, comes from its JSON, `raw`.
    pub(super) fn of(process: &Config, raw: &Value) -> Result<Self> {
        let mut environment = Vec::new();
        for variable in process.env().iter().flatten() {
            ensure!(!variable.contains('\0'), "its Env holds a zero byte");
            if let Some((name, value)) = variable.split_once('=')
                && !name.is_empty()
            {
                environment.push((name.to_owned(), value.to_owned()));
            }
        }
        let directory = process.working_dir().as_deref().filter(|path| !path.is_empty());
        let ports = raw["ExposedPorts"].as_object().into_iter().flatten();
        let mut exposed_ports: Vec<String> = ports.map(|(port, _)| port.clone()).collect();
        exposed_ports.sort();
        Ok(Self {
            environment,
            directory: directory.map(|path| Path::new("/").join(path)),
            user: process.user().clone().filter(|user| !user.is_empty()),
            entrypoint: words(&raw["Entrypoint"]),
            cmd: words(&raw["Cmd"]),
            shell: words(&raw["Shell"]),
            labels: BTreeMap::deserialize(&raw["Labels"]).unwrap_or_default(),
            exposed_ports,
        })
    }

    /// Returns the user that commands run as, unless that is root.
    pub fn other_user(&self) -> Option<&str> {
        let is_root = |user: &&str| user.split(':').all(|part| ["", "0", "root"].contains(&part));
        self.user.as_deref().filter(|user| !is_root(user))
    }
}

/// Reads a command. Docker takes a lone string for a list of one word.
fn words(command: &Value) -> Vec<String> {
    match command {
        Value::String(word) => vec![word.clone()],
        list => Vec::deserialize(list).unwrap_or_default(),
    }
}
