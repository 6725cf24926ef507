//! The steps of a build: each is cached as a layer, and one that runs a command has a sandbox of its own.

use std::collections::VecDeque;
use std::io::{self, Write};

use anyhow::{Result, bail};

use super::builder::Builder;
use super::built::{self, Built};
use super::description::NotBuilt;
use super::proxies;
use crate::base::digest::Digest;
use crate::base::{notice, offline, text};
use crate::sandbox::{Command, Input, Limits, Mount, Network, Sandbox, Session, Spec, Stream, Users, host};
use crate::store::{Kind, Store};
use crate::tree::{self, Times};

/// Raise this when a change to the code alters the layer that a step makes.
const REVISION: u32 = 1;
const TIMEOUT_SECONDS: f64 = 12.0 * 3600.0;
const LINES_SHOWN: usize = 40;
const MAX_LINE_LENGTH: usize = 2000;

// These lie in /dev, which no layer records.
pub const SCRIPT_PATH: &str = "/dev/pipes/script";
const APT_SETTINGS_PATH: &str = "/dev/pipes/apt.conf";
/// apt would download as a user of its own, and with one uid that works only where tracing is allowed.
const APT_SETTINGS: &str = "APT::Sandbox::User \"root\";\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A step that is not cached fails with [`NotBuilt`].
    Find,
    Build,
    /// Every step is run, and replaces its cached result.
    Rebuild,
}

/// The store's keys for one step. The first is preferred, and the last is the one that a new layer gets.
pub struct Keys(Vec<Digest>);

impl Keys {
    pub fn of(inputs: &impl serde::Serialize) -> Self {
        Self(vec![Digest::of_json(&("step", REVISION, inputs))])
    }

    pub fn preferred(&self) -> Digest {
        self.0[0]
    }

    pub fn find(&self, store: &Store) -> Option<Digest> {
        self.0.iter().find_map(|&key| store.find_layer(Kind::Rootfs, key))
    }

    pub fn own(&self) -> Digest {
        self.0[self.0.len() - 1]
    }
}

/// A command whose changes to the files become a layer.
pub struct CommandStep<'a> {
    pub base: &'a Built,
    pub command: Command,
    /// A program that the command finds at [`SCRIPT_PATH`].
    pub script: Option<&'a str>,
    pub mounts: Vec<Mount>,
    pub network: Network,
}

impl Builder<'_> {
    /// Returns the network of a step that wants one.
    pub fn network_for_steps(&self) -> Network {
        if offline::is_on() || self.uses_vm() {
            Network::None
        } else if self.options.network == Network::Host {
            Network::Host
        } else {
            Network::Outbound
        }
    }

    /// Returns the keys of a step that wants a network. What it makes without one serves only builds that have none.
    pub(super) fn keys_for_network(&self, inputs: &impl serde::Serialize) -> Keys {
        let mut keys = Keys::of(inputs);
        if self.network_for_steps() == Network::None {
            keys.0.push(Digest::of_json(&(keys.preferred(), "offline")));
        }
        keys
    }

    /// Returns a step's cached layer, or else has `make` write it. An empty `title` keeps the step out of the progress.
    pub(super) fn step(
        &self,
        mode: Mode,
        title: &str,
        keys: &Keys,
        make: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Digest> {
        let say = |remark: &str| {
            if !title.is_empty() {
                notice::say(format!("{title}{remark}"));
            }
        };
        match (mode, keys.find(self.store)) {
            (Mode::Find, found) => return Ok(found.ok_or(NotBuilt)?),
            (Mode::Build, Some(layer)) => {
                if self.is_verbose {
                    say(" (cached)");
                }
                return Ok(layer);
            }
            _ => say(""),
        }
        self.store.alone_on_this_node(keys.own(), || {
            if mode == Mode::Build {
                return self.store.layer(Kind::Rootfs, keys.own(), make);
            }
            // The cached layer stays until the new one is whole.
            let layer = self.store.add_layer(make)?;
            self.store.suggest_layer(Kind::Rootfs, keys.own(), layer);
            Ok(layer)
        })
    }

    pub(super) fn empty_layer(&self, mode: Mode) -> Result<Digest> {
        self.step(
            mode,
            "",
            &Keys::of(&"empty"),
            |out| Ok(tar::Builder::new(out).finish()?),
        )
    }

    /// Returns one layer that does to `lower` what all of `upper` do.
    pub(super) fn merged(&self, mode: Mode, lower: &[Digest], upper: &[Digest]) -> Result<Digest> {
        if mode == Mode::Find {
            let found = self.store.find_layer(Kind::Rootfs, built::merge_key(lower, upper));
            return Ok(found.ok_or(NotBuilt)?);
        }
        built::merge(self.store, lower, upper)
    }

    /// Runs a step's command and writes its layer. If it succeeds, `afterwards` may read more out of its sandbox.
    pub fn run_step(
        &self,
        step: CommandStep,
        out: &mut dyn Write,
        afterwards: impl FnOnce(&mut Sandbox),
    ) -> Result<()> {
        let mut sandbox = Sandbox::create(&self.spec_for(&step)?)?;
        let result = self.run_in(&mut sandbox, step, out);
        if result.is_ok() {
            afterwards(&mut sandbox);
        }
        sandbox.finish_with(result)
    }

    fn spec_for(&self, step: &CommandStep) -> Result<Spec> {
        let mut limits = Limits {
            timeout: TIMEOUT_SECONDS,
            disk: tree::MAX_BYTES,
            output: 1 << 30,
            ..Limits::default()
        };
        if !self.uses_vm() {
            limits.memory = host::memory() / 5 * 4;
        }
        let mut spec = self.spec(step.base.unpack(self.store)?, limits)?;
        spec.mounts.clone_from(&step.mounts);
        spec.options.network = step.network;
        // With subordinate ids, a layer would depend on the host that made it.
        spec.users = Users::One;
        // Layers keep no attributes, and an ACL that names a second user is invalid with one uid.
        spec.options.no_attributes = true;
        Ok(spec)
    }

    fn run_in(&self, sandbox: &mut Sandbox, step: CommandStep, out: &mut dyn Write) -> Result<()> {
        sandbox.import(|stream| {
            Ok(tree::one_file(
                stream,
                &APT_SETTINGS_PATH[1..],
                APT_SETTINGS.as_bytes(),
            )?)
        })?;
        if let Some(script) = step.script {
            sandbox.import(|stream| Ok(tree::one_file(stream, &SCRIPT_PATH[1..], script.as_bytes())?))?;
        }
        let mut command = step.command;
        if let Some(user) = &command.user {
            sandbox.prepare_for_user(user, &command.directory)?;
        }
        let mut defaults = vec![("APT_CONFIG".into(), APT_SETTINGS_PATH.into())];
        if step.network != Network::None {
            defaults.extend(proxies::of_host().map(|(name, value)| (name.into(), value.into())));
        }
        command.environment.splice(..0, defaults);

        let mut output = Output {
            is_shown: self.is_verbose,
            ..Output::default()
        };
        let status = sandbox.exec(&command, Input::Nothing, &mut output)?.status;
        if !status.success() {
            let cause = match status.bad_system_call() {
                Some(why) => format!("; {why}"),
                None if self.network_for_steps() != Network::None => String::new(),
                None => ", and had no network, as under --offline or --backend vm".to_owned(),
            };
            bail!(
                "the command ended with status {}{cause}{}",
                status.code(),
                output.into_tail()
            );
        }
        output.end_line();
        sandbox.write_layer(Times::Kept, out)
    }
}

/// The last lines that a command has printed.
#[derive(Default)]
struct Output {
    is_shown: bool,
    lines: VecDeque<String>,
    unfinished: Vec<u8>,
}

impl Output {
    fn end_line(&mut self) {
        if self.unfinished.is_empty() {
            return;
        }
        let line = format!("  | {}", text::printable(&text::decode(&self.unfinished)));
        self.unfinished.clear();
        if self.is_shown {
            notice::say(&line);
        }
        if self.lines.len() == LINES_SHOWN {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }

    fn into_tail(mut self) -> String {
        self.end_line();
        if self.lines.is_empty() {
            return String::new();
        }
        format!(". Its output ended with:\n{}", Vec::from(self.lines).join("\n"))
    }
}

impl Session for Output {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> io::Result<()> {
        for &byte in bytes {
            if matches!(byte, b'\n' | b'\r') {
                self.end_line();
            } else if self.unfinished.len() < MAX_LINE_LENGTH {
                self.unfinished.push(byte);
            }
        }
        Ok(())
    }
}
