//! Starts a container: a workspace as the flags of `docker run` describe it, and then its command.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use regex::Regex;

use super::command_line::run::Run;
use super::command_line::values;
use super::container::{Container, main_session};
use super::error::{DockerError, daemon_error};
use super::isolation;
use super::record::{Record, RecordedMount, workspace_name};
use crate::base::digest::Digest;
use crate::rootfs::Settings;
use crate::sandbox::{Access, Mount, Streams};
use crate::store::Store;
use crate::workspace::{
    Handle, Name, OnExit, Owner, Registry, SessionSpec, StartRequest, WorkspaceSpec, host, transfer,
};

/// How long the files and the log of a container that has ended are kept after their last use.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// The commands that do nothing but keep a container alive for `docker exec`.
static KEEP_ALIVE: LazyLock<Regex> = LazyLock::new(|| {
    let idle = r"([\w/]*/)?(sleep [\w.]+|tail -f /dev/null)";
    Regex::new(&format!(r"^([\w/]*sh -l?c )?({idle}|while (:|true); do {idle}; done)$")).expect("the pattern is valid")
});

pub struct Creation<'r> {
    pub run: &'r Run,
    pub image_id: Digest,
    /// A workspace on the image, which the flags have not changed yet.
    pub spec: WorkspaceSpec,
    pub environment: Vec<(OsString, OsString)>,
    pub mounts: Vec<Mount>,
    /// How the command's output is carried.
    pub streams: Streams,
}

impl Creation<'_> {
    pub fn start<'a>(mut self, store: &Store, registry: &'a Registry) -> Result<Container<'a>> {
        let run = self.run;
        let record = self.record()?;
        if record.argv().is_empty() {
            return Err(daemon_error!("no command specified"));
        }
        if let Some(other) = Container::find(registry, &format!("/{}", record.name))? {
            return Err(daemon_error!(
                "Conflict. The container name \"/{}\" is already in use by container \"{}\". \
                 You have to remove that container to be able to reuse that name.",
                record.name,
                other.record.id
            ));
        }
        let spec = &mut self.spec;
        spec.mounts.extend(self.mounts);
        spec.mounts.sort_by(|a, b| a.target.cmp(&b.target));
        spec.info.environment.extend(self.environment);
        spec.info.workdir = run.process.workdir.clone();
        spec.info.user = record.settings.other_user().map(str::to_owned);
        spec.info.labels.extend([record.to_label()?]);
        isolation::apply(run, &record.settings, registry, spec)?;

        // Nobody is left to remove a foreground container whose `docker run --rm` is killed, so it ends with that.
        let owner = if run.detach {
            None
        } else {
            Some(Owner::of(std::process::id())?)
        };
        let request = StartRequest {
            name: workspace_name(&record.name),
            spec: self.spec,
            expires_after: KEPT_FOR,
            owner: owner.filter(|_| run.rm),
        };
        host::spawn(store, &request)?;
        let container = Container::in_workspace(registry, &request.name)?.context("the container has vanished")?;
        if let Err(error) = start_command(&container, self.streams, owner) {
            container.remove()?;
            return Err(error);
        }
        Ok(container)
    }

    fn record(&self) -> Result<Record> {
        let run = self.run;
        let unique = Name::random()?;
        let name = run.name.clone().unwrap_or_else(|| format!("box_{unique}"));
        let mut id = workspace_name(&name).to_string();
        id += &Digest::of(unique.to_string()).hex()[id.len()..];

        let of_image = self.spec.info.settings.environment.iter().map(|(name, _)| name.clone());
        let of_flags = self.environment.iter().map(|(name, _)| name.display().to_string());
        let mut variables: Vec<String> = of_image.chain(of_flags).collect();
        let mut seen = std::collections::HashSet::new();
        variables.retain(|name| seen.insert(name.clone()));

        let recorded = |mount: &Mount| RecordedMount {
            source: mount.source.clone(),
            target: mount.target.clone(),
            is_writable: mount.access == Access::Writable,
        };
        Ok(Record {
            id,
            name,
            image: run.image().to_owned(),
            image_id: self.image_id,
            created: SystemTime::now(),
            settings: self.settings(),
            variables,
            has_terminal: run.process.tty,
            has_input: run.process.interactive,
            removes_itself: run.rm,
            stop_signal: run.stop_signal,
            stop_timeout: run.stop_timeout,
            network_mode: isolation::network_mode(run, &self.spec),
            mounts: self.mounts.iter().map(recorded).collect(),
            memory: run.resources.memory.unwrap_or(0),
            cpus: run.resources.cpus.unwrap_or(0.0),
        })
    }

    /// Returns the image's settings as the flags change them, without the variables.
    fn settings(&self) -> Settings {
        let run = self.run;
        let info = &self.spec.info;
        let mut settings = info.settings.clone();
        settings.environment.clear();
        if info.instance_id.is_some() {
            // An instance is entered as it is graded: as root, in its checkout, and without an entry point.
            settings.directory = Some(info.directory.clone());
            settings.entrypoint.clear();
            settings.user = None;
        }
        if let Some(entrypoint) = &run.entrypoint {
            settings.entrypoint = Vec::from_iter(Some(entrypoint.clone()).filter(|program| !program.is_empty()));
            settings.cmd.clear();
        }
        if !run.command().is_empty() {
            settings.cmd = run.command().to_vec();
        }
        settings.directory = run.process.workdir.clone().or(settings.directory);
        settings.user = run
            .process
            .user
            .clone()
            .filter(|user| !user.is_empty())
            .or(settings.user);
        settings
            .labels
            .extend(run.label.iter().map(|label| values::label(label)));
        let ports = run.publish.iter().map(|it| it.inside).chain(run.expose.iter().copied());
        settings.exposed_ports.extend(ports.map(|port| format!("{port}/tcp")));
        settings.exposed_ports.sort();
        settings.exposed_ports.dedup();
        settings
    }
}

/// Starts the container's command. `reader` is the process that is attached to it, if one is.
fn start_command(container: &Container, streams: Streams, reader: Option<Owner>) -> Result<()> {
    let record = &container.record;
    let argv = record.argv();
    check_program(container, &argv[0])?;
    let mut command = container.workspace.command(&argv);
    command.streams = streams;
    if record.has_terminal {
        command.environment.insert(0, ("TERM".into(), "xterm".into()));
    }
    let session = SessionSpec {
        // A shell on a terminal stays alive even without `-i`, which clients count on.
        has_input: record.has_input || record.has_terminal,
        on_exit: if record.removes_itself && reader.is_none() {
            OnExit::StopWorkspace
        } else {
            OnExit::KillOthers
        },
        reader,
        // In Docker it would be pid 1, which nothing inside can kill, and too small for the OOM killer to pick.
        restarts_if_killed: KEEP_ALIVE.is_match(&argv.join(" ")),
        ..SessionSpec::new(main_session(), command)
    };
    container.workspace.start_session(session)
}

/// Fails if there is no such program, since `docker run -d` must say so before it returns.
fn check_program(container: &Container, program: &str) -> Result<()> {
    let workspace = &container.workspace;
    let variables = &workspace.info().environment;
    let folders = match variables.iter().rfind(|(name, _)| name == "PATH") {
        Some((_, path)) if !program.contains('/') => path.clone(),
        _ => OsString::new(),
    };
    for folder in std::env::split_paths(&folders) {
        let path = Path::new(".").join(folder).join(program);
        if transfer::stat(workspace, &path, true).is_ok_and(|kind| kind.is_some()) {
            return Ok(());
        }
    }
    Err(DockerError::ProgramNotFound(program.to_owned()).into())
}

#[cfg(test)]
mod tests {
    use super::KEEP_ALIVE;

    #[test]
    fn only_commands_that_do_nothing_count_as_keeping_alive() {
        for command in [
            "sleep 2h",
            "/usr/bin/tail -f /dev/null",
            "/bin/sh -c while :; do sleep 2147483647; done",
        ] {
            assert!(KEEP_ALIVE.is_match(command), "{command}");
        }
        for command in [
            "sh -c make; sleep 5",
            "sh -c sleep 1; make",
            "sh -c sleep 1;make",
            "server --sleep 5",
        ] {
            assert!(!KEEP_ALIVE.is_match(command), "{command}");
        }
    }
}
