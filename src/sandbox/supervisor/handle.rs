//! The supervisor's handle on a sandbox, the same for every backend.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::channel::{Channel, Input, Session};
use super::connection::Connection;
use super::gateway::GatewayControl;
use super::keeper_link::KeeperLink;
use super::namespaces;
use super::shared::Shared;
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::sandbox::keeper::disk_use;
use crate::sandbox::wire::{self, CHUNK, ChunkReader, ChunkWriter, FromKeeper, ToInit, ToKeeper};
use crate::sandbox::{
    Backend, ChangeQuery, Changes, Command, Exit, Interference, Isolation, LayerContent, LayerQuery, Limit, Limits,
    Report, Spec, host, vm,
};
use crate::tree::Times;

/// A running sandbox. Dropping it kills every process in it and removes all that it wrote.
pub struct Sandbox {
    keeper: KeeperLink,
    keeper_pid: Option<i32>,
    init: Channel,
    isolation: Isolation,
    gateway: Option<GatewayControl>,
    /// This must be dropped after the two sockets, since it waits for the sandbox to end.
    resources: Box<dyn Send>,
    limits: Limits,
    scratch: PathBuf,
    oom_kills_before: u64,
}

impl Sandbox {
    pub fn create(spec: &Spec) -> Result<Self> {
        spec.reach.check(&spec.options)?;
        match spec.options.backend {
            Backend::Namespaces => Self::start(spec, namespaces::launch),
            Backend::Vm => Self::start(spec, vm::launch),
        }
    }

    /// Starts a namespace sandbox, and fails where [`Self::create`] would fall back. This shows what a host allows.
    pub fn create_without_fallback(spec: &Spec) -> Result<Self> {
        Self::start(spec, namespaces::launch_without_fallback)
    }

    fn start(spec: &Spec, launch: fn(&Spec) -> Result<Connection>) -> Result<Self> {
        let oom_kills_before = host::oom_kills();
        let connection = launch(spec)?;
        Ok(Self {
            keeper: KeeperLink::new(connection.keeper),
            keeper_pid: connection.keeper_pid,
            init: Channel::new(connection.init, spec.limits.output, None),
            isolation: connection.isolation,
            gateway: connection.gateway,
            resources: connection.resources,
            limits: spec.limits,
            scratch: spec.scratch.clone(),
            oom_kills_before,
        })
    }

    /// Returns the pid by which another sandbox can share this one's network. A virtual machine has none.
    pub fn keeper_pid(&self) -> Option<i32> {
        self.keeper_pid
    }

    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    /// Checks that `user` exists, and records it as the one that commands run as. Each command must still name it.
    ///
    /// With subordinate ids the user is given `directory`, where its commands start.
    pub fn prepare_for_user(&mut self, user: &str, directory: &Path) -> Result<()> {
        let request = ToInit::PrepareForUser {
            user: user.to_owned(),
            directory: directory.to_owned(),
        };
        self.init.send(&request, &[])?;
        let uid = match self.init.next_chunk() {
            Ok(answer) => serde_json::from_slice(&answer)?,
            Err(error) if self.init.ended || cancel::check().is_err() => return Err(error.into()),
            Err(error) => return Err(bad_input!("{error}")),
        };
        self.init.expect_done()?;
        if uid != 0 {
            self.isolation.user = Some(user.to_owned());
            self.isolation.uid = uid;
            self.isolation.capabilities.clear();
        }
        Ok(())
    }

    /// Runs a command until its own process ends. An error is a fault of ours, never the command's.
    pub fn exec(&mut self, command: &Command, input: Input, session: &mut impl Session) -> Result<Exit> {
        self.init
            .exec_with_checkpoints(command, input, session, |query| self.keeper.changes(query))
    }

    /// Returns the files that differ from the layers, leaving out /proc, /dev, /sys, /tmp, /run and mounts.
    ///
    /// It kills nothing, and still works after a limit has ended the sandbox.
    pub fn changes(&mut self, query: &ChangeQuery) -> Result<Changes> {
        self.keeper.changes(query)
    }

    /// Kills what is still running, then writes all that the sandbox has changed as a layer.
    pub fn write_layer(&mut self, times: Times, out: &mut dyn Write) -> Result<()> {
        self.init.send(&ToInit::KillOthers, &[])?;
        self.init.expect_done()?;
        let content = LayerContent::Changes;
        self.keeper.layer(LayerQuery { content, times }, |archive| {
            io::copy(archive, out)?;
            Ok(())
        })
    }

    /// Lets the sandbox run many commands at once. A connection to one of `ports` on its loopback goes to `on_call`.
    pub fn share(mut self, ports: Vec<u16>, on_call: impl Fn(u16, UnixStream) + Send + 'static) -> Result<Shared> {
        // The keeper is told first. Until it knows, it takes any message from init as a sign of init's death.
        wire::send(&self.keeper.socket, &ToKeeper::Share, &[])?;
        let Some((FromKeeper::Ready, _)) = wire::receive(&self.keeper.socket)? else {
            bail!("the sandbox has ended")
        };
        self.init.send(&ToInit::Share { ports }, &[])?;
        self.init.expect_done()?;
        Shared::start(
            self.resources,
            self.init.socket,
            self.keeper.socket,
            self.gateway,
            on_call,
        )
    }

    /// Unpacks at the sandbox's root the tar stream that `write` produces.
    pub fn import(&mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        self.init.send(&ToInit::Import, &[])?;
        let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(&self.init.socket, ToInit::Chunk));
        write(&mut out)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.init.send(&ToInit::Chunk, &[])?;
        self.init.expect_done()
    }

    /// Kills what is still running, then returns the paths from `directory` that the glob `pattern` matches.
    pub fn matching(&mut self, directory: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
        let request = ToInit::Match {
            directory: directory.to_owned(),
            pattern: pattern.to_owned(),
        };
        self.init.send(&request, &[])?;
        let list = BufReader::new(ChunkReader::new(|| self.init.next_chunk()));
        list.split(0).map(|path| Ok(OsString::from_vec(path?).into())).collect()
    }

    /// Kills what is still running, then hands `read` a tar stream of `path`, with names taken from `directory`.
    pub fn export<T>(
        &mut self,
        directory: &Path,
        path: &Path,
        times: Times,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let request = ToInit::Export {
            directory: directory.to_owned(),
            path: path.to_owned(),
            times,
        };
        self.init.send(&request, &[])?;
        let mut archive = ChunkReader::new(|| self.init.next_chunk());
        let result = read(&mut archive);
        io::copy(&mut archive, &mut io::sink())?;
        result
    }

    /// Ends the sandbox and returns the evidence. A limit may turn out to have been broken even if every command ended.
    pub fn finish(mut self) -> Result<Report> {
        let mut report = self.keeper.stop()?;
        report.peak.output = self.init.printed;
        if self.init.printed_too_much() {
            report.exceeded_limit = Some(Limit::Output);
        } else if self.init.ended && report.exceeded_limit.is_none() {
            report.interference.get_or_insert(Interference::Killed);
        }
        // A guest's keeper sees its own disk, and not the host's on which that grows.
        if self.isolation().backend == Backend::Vm && disk_use::is_nearly_full(&self.scratch) {
            report.interference = Some(Interference::HostDiskFull);
        }
        if self.isolation().limits.memory.best_effort && host::oom_kills() > self.oom_kills_before {
            report.interference.get_or_insert(Interference::OutOfMemoryNearby);
        }
        tracing::debug!(?report.exceeded_limit, ?report.interference, report.was_suspended, "the sandbox has ended");
        Ok(report)
    }

    /// Ends a sandbox in which only our own commands ran, blaming `result` on a limit or the host if either struck.
    pub fn finish_with<T>(self, result: Result<T>) -> Result<T> {
        cancel::check()?;
        let limits = self.limits;
        let report = self.finish()?;
        if let Some(limit) = report.exceeded_limit {
            bail!("the sandbox {}", limit.describe(&limits));
        }
        match report.interference {
            Some(Interference::OutOfMemoryNearby) if result.is_ok() => result,
            Some(cause) => bail!("{}", cause.describe()),
            None => result,
        }
    }
}
