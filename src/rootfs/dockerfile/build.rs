//! Following a Dockerfile's instructions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::destination::{Destination, Target};
use super::file::{Dockerfile, Origin};
use super::stage::Stage;
use super::syntax::{Action, CommandLine, Instruction, ModeChange, Run, RunNetwork};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::one_line;
use crate::oci::{self, ImageMetadata, Settings};
use crate::rootfs::builder::Builder;
use crate::rootfs::built::{self, Built, MAX_LAYERS};
use crate::rootfs::description::NotBuilt;
use crate::rootfs::proxies;
use crate::rootfs::steps::{CommandStep, Keys, Mode, SCRIPT_PATH};
use crate::sandbox::Network;
use crate::tree::Node;

/// An overlay's list of layers must fit in one page.
const MAX_LAYERS_IN_AN_OVERLAY: usize = 100;

impl Builder<'_> {
    /// Returns what a Dockerfile builds. A builder follows each one once, so an edit cannot change a run under way.
    pub(in crate::rootfs) fn dockerfile(&self, dockerfile: &Dockerfile, may_build: bool) -> Result<Built> {
        let key = Digest::of_json(&format!("{:?}", dockerfile.request));
        let known = || {
            let built = self.dockerfiles.lock().unwrap().get(&key).cloned();
            built.filter(|built| built.layers.iter().all(|&layer| self.store.has_layer(layer)))
        };
        let follow = |mode| {
            if let Some(built) = known() {
                return Ok(built);
            }
            let built = Build::new(self, dockerfile, mode).all_stages()?;
            self.dockerfiles.lock().unwrap().insert(key, built.clone());
            Ok(built)
        };
        match (may_build, dockerfile.request.no_cache) {
            (false, false) => follow(Mode::Find),
            (false, true) => Ok(known().ok_or(NotBuilt)?),
            (true, false) => self.store.in_turn(key, || follow(Mode::Build)),
            (true, true) => self.store.in_turn(key, || follow(Mode::Rebuild)),
        }
    }
}

pub(super) struct Build<'a> {
    pub builder: &'a Builder<'a>,
    pub dockerfile: &'a Dockerfile,
    pub mode: Mode,
    finished: BTreeMap<usize, Stage<'a>>,
    /// The number of the stage under way.
    current: usize,
    /// How the progress shows the instruction under way.
    pub title: String,
}

impl<'a> Build<'a> {
    fn new(builder: &'a Builder<'a>, dockerfile: &'a Dockerfile, mode: Mode) -> Self {
        Self {
            builder,
            dockerfile,
            mode,
            finished: BTreeMap::new(),
            current: 0,
            title: String::new(),
        }
    }

    fn all_stages(mut self) -> Result<Built> {
        let dockerfile = self.dockerfile;
        let instructions_of = |&number: &usize| &dockerfile.stages[number].instructions;
        let total = dockerfile.needed.iter().flat_map(instructions_of).count();
        if self.builder.is_verbose {
            for name in &dockerfile.unused_arguments {
                notice::say(format!("--build-arg {name} is not used, since no ARG has that name"));
            }
        }
        let mut count = 0;
        let mut stage = Stage::new(dockerfile, &Built::default());
        for number in &dockerfile.needed {
            self.current = *number;
            for instruction in instructions_of(number) {
                count += 1;
                self.title = format!("step {count}/{total}: {}", one_line(&instruction.text, 100));
                self.follow(instruction, &mut stage)
                    .with_context(|| dockerfile.place(instruction))?;
            }
            self.finished.insert(*number, stage.clone());
        }
        self.provide_hosts(&mut stage)?;
        self.merge_past(MAX_LAYERS, &mut stage)?;
        Ok(stage.built())
    }

    fn follow(&self, instruction: &Instruction, stage: &mut Stage<'a>) -> Result<()> {
        let action = &instruction.action;
        if self.builder.is_verbose && self.mode != Mode::Find {
            if !matches!(action, Action::Run(_) | Action::Copy(_)) {
                notice::say(&self.title);
            }
            if let Some(notice) = instruction.notice {
                notice::say(format!("{}: {notice}", self.dockerfile.place(instruction)));
            }
        }
        match action {
            Action::From { image, .. } => {
                *stage = self.stage_of(image)?;
                stage.has_own_cmd = false;
            }
            Action::Arg(arguments) => stage.declare(arguments)?,
            Action::Env(pairs) => stage.set_variables(pairs)?,
            Action::Label(pairs) => stage.set_labels(pairs)?,
            Action::Expose(ports) => stage.expose(ports)?,
            Action::User(user) => stage.settings.user = Some(stage.expand(user)?).filter(|user| !user.is_empty()),
            Action::Workdir(path) => {
                stage.settings.directory = Some(self.make_folder(path, stage)?);
            }
            Action::Volume(paths) => {
                for path in paths {
                    self.make_folder(path, stage)?;
                }
            }
            Action::Shell(shell) => stage.settings.shell.clone_from(shell),
            Action::Entrypoint(command) => {
                stage.settings.entrypoint = stage.argv(command);
                if !stage.has_own_cmd {
                    stage.settings.cmd.clear();
                }
            }
            Action::Cmd(command) => {
                stage.settings.cmd = stage.argv(command);
                stage.has_own_cmd = true;
            }
            Action::Run(run) => self.run(run, stage)?,
            Action::Copy(copy) => {
                let layer = self.copy(copy, stage)?;
                stage.push(layer);
            }
            Action::Nothing => {}
        }
        match self.builder.uses_vm() {
            true => self.merge_past(MAX_LAYERS, stage),
            false => self.merge_past(MAX_LAYERS_IN_AN_OVERLAY, stage),
        }
    }

    /// Returns the stage or the image that a `FROM` or a `--from` names.
    pub fn stage_of(&self, word: &str) -> Result<Stage<'a>> {
        let store = self.builder.store;
        let base = match self.dockerfile.origin(word, self.current)? {
            Origin::Stage(number) => return Ok(self.finished[&number].clone()),
            Origin::Scratch => {
                let mut stage = Stage::new(self.dockerfile, &Built::image(self.no_files()?, Settings::default()));
                stage.began_empty = true;
                return Ok(stage);
            }
            Origin::Shipped(name) => self.toolchain(name)?,
            Origin::Image(name) if self.mode == Mode::Find => {
                Built::from(&ImageMetadata::available(store, &name)?.ok_or(NotBuilt)?)
            }
            Origin::Image(name) => Built::from(&oci::pull_if_missing(store, &name)?),
        };
        Ok(Stage::new(self.dockerfile, &base))
    }

    /// Returns the layers of an empty tree.
    pub fn no_files(&self) -> Result<Vec<Digest>> {
        Ok(vec![self.builder.empty_layer(self.mode)?])
    }

    pub fn unpack(&self, layers: &[Digest]) -> Result<Vec<PathBuf>> {
        built::unpack(self.builder.store, layers)
    }

    /// Returns the layer that `add` writes on top of `layers`. It is cached by `inputs`.
    pub fn add_files(
        &self,
        layers: &[Digest],
        inputs: &impl serde::Serialize,
        add: impl FnOnce(&mut Destination) -> Result<()>,
    ) -> Result<Digest> {
        self.builder.step(self.mode, "", &Keys::of(&(layers, inputs)), |out| {
            let mut destination = Destination::new(&self.unpack(layers)?, ModeChange::default(), out)?;
            add(&mut destination)?;
            destination.finish()
        })
    }

    fn make_folder(&self, word: &str, stage: &mut Stage) -> Result<PathBuf> {
        let path = stage.absolute(&stage.expand(word)?);
        let layer = self.add_files(&stage.layers, &("folder", &path), |to| to.make_folder(&path))?;
        stage.push(layer);
        Ok(path)
    }

    /// Gives a stage that began empty the `/etc/hosts` that an engine would, once it has an `/etc`.
    fn provide_hosts(&self, stage: &mut Stage) -> Result<()> {
        if !stage.began_empty {
            return Ok(());
        }
        let layer = self.add_files(&stage.layers, &oci::HOSTS, |to| {
            let root = Node::root(&self.unpack(&stage.layers)?)?;
            let has_etc = root.resolve("etc".as_ref())?.node.is_some_and(|etc| etc.is_folder());
            let hosts = root.resolve("etc/hosts".as_ref())?.node;
            if !has_etc || hosts.is_some_and(|hosts| hosts.stat.st_size > 0) {
                return Ok(());
            }
            to.add_text("hosts".as_ref(), oci::HOSTS, &Target::folder("/etc"))
        })?;
        stage.push(layer);
        Ok(())
    }

    /// Merges the upper layers of a stage that has more than `most`.
    fn merge_past(&self, most: usize, stage: &mut Stage) -> Result<()> {
        if stage.layers.len() > most {
            let upper = stage.layers.split_off(MAX_LAYERS - 1);
            let merged = self.builder.merged(self.mode, &stage.layers, &upper)?;
            stage.push(merged);
        }
        Ok(())
    }

    fn run(&self, run: &Run, stage: &mut Stage) -> Result<()> {
        self.provide_hosts(stage)?;
        let (argv, script) = match &run.command {
            CommandLine::Shell(script) if run.is_script => (vec![SCRIPT_PATH.to_owned()], Some(script.as_str())),
            command => (stage.argv(command), None),
        };
        let mounts = self.plan_mounts(&run.mounts, stage)?;
        let base = stage.built();
        let mut arguments = stage.visible_arguments();
        let inputs = (
            "run",
            base.digest(),
            &argv,
            script,
            &arguments,
            &mounts,
            run.network == RunNetwork::None,
        );
        let (keys, network) = match run.network {
            RunNetwork::None => (Keys::of(&inputs), Network::None),
            _ => (self.builder.keys_for_network(&inputs), self.builder.network_for_steps()),
        };
        let proxies = self
            .dockerfile
            .request
            .arguments
            .iter()
            .filter(|(name, _)| proxies::is_variable(name));
        arguments.splice(..0, proxies.cloned());

        let layer = self.builder.step(self.mode, &self.title, &keys, |out| {
            if run.network == RunNetwork::Host && self.builder.options.network != Network::Host {
                return Err(bad_input!(
                    "--network=host would show this host's loopback to the build; remove it, or allow it with --net host"
                ));
            }
            let mut command = base.command(&argv, stage.directory());
            command.user = base.user().map(str::to_owned);
            let arguments = arguments.into_iter().map(|(name, value)| (name.into(), value.into()));
            command.environment.splice(..0, arguments);
            let step = CommandStep {
                base: &base,
                command,
                script,
                mounts: self.sandbox_mounts(&mounts, stage)?,
                network,
            };
            self.builder.run_step(step, out, |sandbox| self.save_caches(&mounts, stage, sandbox))
        })?;
        stage.push(layer);
        Ok(())
    }
}
