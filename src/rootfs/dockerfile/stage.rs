//! What a stage is after each of its instructions: its layers, its settings and its arguments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::file::{Dockerfile, check_variables, mistake};
use super::ignore::cleaned;
use super::syntax::{CommandLine, Variables};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::oci::{self, Settings};
use crate::rootfs::built::Built;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub struct Stage<'a> {
    dockerfile: &'a Dockerfile,
    pub layers: Vec<Digest>,
    pub settings: Settings,
    /// The values of its `ARG`s, which its `RUN`s get and the image does not keep.
    arguments: BTreeMap<String, String>,
    /// Whether a `CMD` of its own has replaced its base's, which an `ENTRYPOINT` would drop.
    pub has_own_cmd: bool,
    /// Whether it began with no files, and so may lack the `/etc/hosts` that every image gets.
    pub began_empty: bool,
}

impl<'a> Stage<'a> {
    pub fn new(dockerfile: &'a Dockerfile, base: &Built) -> Self {
        let mut settings = base.settings();
        if !settings.environment.iter().any(|(name, _)| name == "PATH") {
            settings.environment.insert(0, ("PATH".into(), DEFAULT_PATH.into()));
        }
        Self {
            dockerfile,
            layers: base.layers.clone(),
            settings,
            arguments: BTreeMap::new(),
            has_own_cmd: false,
            began_empty: false,
        }
    }

    pub fn built(&self) -> Built {
        Built::image(self.layers.clone(), self.settings.clone())
    }

    pub fn push(&mut self, layer: Digest) {
        self.layers.push(layer);
        self.layers = oci::without_repeats(std::mem::take(&mut self.layers));
    }

    fn variable(&self, name: &str) -> Option<&String> {
        let (_, value) = self.settings.environment.iter().rfind(|(own, _)| own == name)?;
        Some(value)
    }

    /// Returns the arguments that no `ENV` hides.
    pub fn visible_arguments(&self) -> Vec<(String, String)> {
        let mut arguments = self.arguments.clone();
        arguments.retain(|name, _| self.variable(name).is_none());
        arguments.into_iter().collect()
    }

    fn with_variables(&self, read: impl FnOnce(Variables) -> Result<String, String>) -> Result<String> {
        let variables = Variables {
            escape: self.dockerfile.escape,
            lookup: &|name| self.variable(name).or(self.arguments.get(name)).cloned(),
        };
        read(variables).map_err(mistake)
    }

    pub fn expand(&self, word: &str) -> Result<String> {
        self.with_variables(|variables| variables.expand(word))
    }

    pub fn expand_heredoc(&self, content: &str) -> Result<String> {
        self.with_variables(|variables| variables.expand_heredoc(content))
    }

    pub fn directory(&self) -> &Path {
        self.settings.directory.as_deref().unwrap_or(Path::new("/"))
    }

    /// Returns the absolute path that `path` means from the working directory.
    pub fn absolute(&self, path: &str) -> PathBuf {
        Path::new("/").join(cleaned(&self.directory().join(path)))
    }

    pub fn argv(&self, command: &CommandLine) -> Vec<String> {
        match (command, &self.settings.shell[..]) {
            (CommandLine::Exec(argv), _) => argv.clone(),
            (CommandLine::Shell(text), []) => vec!["/bin/sh".into(), "-c".into(), text.clone()],
            (CommandLine::Shell(text), shell) => [shell, std::slice::from_ref(text)].concat(),
        }
    }

    pub fn declare(&mut self, arguments: &[(String, Option<String>)]) -> Result<()> {
        for (name, default) in arguments {
            let value = match (self.dockerfile.request.argument(name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(self.expand(default)?),
                (None, None) => self.dockerfile.globals.get(name).cloned(),
            };
            self.arguments.extend(value.map(|value| (name.clone(), value)));
            check_variables(&self.arguments)?;
        }
        Ok(())
    }

    /// Expands the pairs of one instruction. All see the variables as they were before it.
    fn expand_pairs(&self, pairs: &[(String, String)]) -> Result<Vec<(String, String)>> {
        let expand = |(name, value): &(String, String)| match self.expand(name)? {
            name if name.is_empty() => Err(bad_input!("a name is empty")),
            name => Ok((name, self.expand(value)?)),
        };
        pairs.iter().map(expand).collect()
    }

    pub fn set_variables(&mut self, pairs: &[(String, String)]) -> Result<()> {
        for (name, value) in self.expand_pairs(pairs)? {
            match self.settings.environment.iter_mut().rfind(|(own, _)| *own == name) {
                Some((_, own_value)) => *own_value = value,
                None => self.settings.environment.push((name, value)),
            }
        }
        check_variables(self.settings.environment.iter().map(|(name, value)| (name, value)))
    }

    pub fn set_labels(&mut self, pairs: &[(String, String)]) -> Result<()> {
        let pairs = self.expand_pairs(pairs)?;
        self.settings.labels.extend(pairs);
        check_variables(&self.settings.labels)
    }

    /// Adds ports like `80`, `53/udp` and `8000-8010`.
    pub fn expose(&mut self, words: &str) -> Result<()> {
        for word in self.expand(words)?.to_ascii_lowercase().split_whitespace() {
            let (ports, protocol) = word.split_once('/').unwrap_or((word, "tcp"));
            let ports = ports.rsplit(':').next().unwrap_or(ports);
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            let (Ok(first), Ok(last), "tcp" | "udp" | "sctp") = (first.parse::<u16>(), last.parse(), protocol) else {
                return Err(mistake(format!("{word} should be a port, like 80 or 53/udp")));
            };
            let exposed = &mut self.settings.exposed_ports;
            exposed.extend((first..=last).map(|port| format!("{port}/{protocol}")));
            if exposed.len() > 10_000 {
                return Err(bad_input!(
                    "this exposes more than 10,000 ports; name those that are used"
                ));
            }
        }
        self.settings.exposed_ports.sort();
        self.settings.exposed_ports.dedup();
        Ok(())
    }
}
