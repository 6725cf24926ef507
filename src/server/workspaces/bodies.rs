//! The JSON bodies of requests on workspaces.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::base::error::bad_input;
use crate::base::text::decode;
use crate::base::units::parse_seconds;
use crate::sandbox::Command;
use crate::workspace::{Handle, Labels, default_shell};

/// Parses a body. An empty one stands for `{}`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let text = decode(body);
    let json = if text.trim().is_empty() { "{}" } else { &text };
    serde_json::from_str(json).map_err(|error| bad_input!("the body: {error}"))
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub f64);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        parse_seconds(&seconds.to_string()).map(Self)
    }
}

impl From<Seconds> for Duration {
    fn from(Seconds(seconds): Seconds) -> Self {
        Self::from_secs_f64(seconds)
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Variables(pub Vec<(OsString, OsString)>);

impl TryFrom<BTreeMap<String, String>> for Variables {
    type Error = String;

    fn try_from(given: BTreeMap<String, String>) -> Result<Self, String> {
        let mut variables = Vec::new();
        for (name, value) in given {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(format!(
                    "{name:?} is no name for a variable, or its value holds a zero byte"
                ));
            }
            variables.push((name.into(), value.into()));
        }
        Ok(Self(variables))
    }
}

/// How input and output are written in JSON.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Output that is not UTF-8 gets replacement characters.
    #[default]
    Text,
    Base64,
}

impl Encoding {
    pub fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Text => String::from_utf8_lossy(bytes).into_owned(),
            Self::Base64 => STANDARD.encode(bytes),
        }
    }

    pub fn decode(self, text: &str) -> Result<Vec<u8>> {
        match self {
            Self::Text => Ok(text.into()),
            Self::Base64 => STANDARD.decode(text).map_err(|error| bad_input!("input: {error}")),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    pub instance_id: Option<String>,
    pub rootfs: Option<String>,
    pub user: Option<String>,
    pub workdir: Option<PathBuf>,
    #[serde(default)]
    pub env: Variables,
    #[serde(default)]
    pub labels: Labels,
    pub expire: Option<Seconds>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    #[serde(default)]
    pub labels: Labels,
    pub expire: Option<Seconds>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`command` must be a line of sh or a list of words")]
enum Words {
    Line(String),
    Argv(Vec<String>),
}

/// The body of `exec`, and of the start of a session.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    command: Option<Words>,
    user: Option<String>,
    cwd: Option<PathBuf>,
    #[serde(default)]
    env: Variables,
    pub timeout: Option<Seconds>,
    #[serde(default)]
    pub input: String,
    #[serde(default)]
    pub encoding: Encoding,
    /// By default, a session has one and `exec` has none.
    pub terminal: Option<bool>,
}

impl Run {
    pub fn command(&self, workspace: &impl Handle) -> Result<Command> {
        let mut command = match &self.command {
            None => workspace.command(default_shell()),
            Some(Words::Line(line)) => workspace.command(["/bin/sh", "-c", line]),
            Some(Words::Argv(words)) if words.is_empty() => return Err(bad_input!("the command is empty")),
            Some(Words::Argv(words)) => workspace.command(words),
        };
        command.directory.extend(&self.cwd);
        command.user = self.user.clone().or(command.user);
        command.environment.extend(self.env.0.iter().cloned());
        Ok(command)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Send {
    pub input: String,
    #[serde(default)]
    pub encoding: Encoding,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub wait: Option<Seconds>,
    pub until: Option<String>,
    pub from: Option<u64>,
    #[serde(default)]
    pub encoding: Encoding,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    pub number: u8,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    pub rows: u16,
    pub columns: u16,
}
