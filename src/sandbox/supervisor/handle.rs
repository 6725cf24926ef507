//! The supervisor's handle on a sandbox, the same for every backend.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::base::cancel;
use crate::sandbox::supervisor::keeper_link::KeeperLink;
use crate::sandbox::wire::{self, CHUNK, ChunkReader, ChunkWriter, FromKeeper, ToInit, ToKeeper};
use crate::sandbox::{
    Backend, ChangeQuery, Changes, Channel, Command, Exit, Input, Interference, Isolation, Limit, Limits, Report,
    Session, Shared, Spec, host, keeper::disk_use, supervisor::namespaces, vm,
};
use crate::tree::Times;

/// A started sandbox. Closing the channels ends it; the resources, dropped after them, wait for that and clean up.
pub struct Connection {
    pub keeper: UnixStream,
    pub init: UnixStream,
    pub isolation: Isolation,
    pub resources: Box<dyn Send>,
}

/// Dropping it kills every process in it and removes all that it wrote.
pub struct Sandbox {
    keeper: KeeperLink,
    init: Channel,
    isolation: Isolation,
    /// After the two sockets, whose closing it waits for.
    resources: Box<dyn Send>,
    limits: Limits,
    scratch: PathBuf,
    oom_kills_before: u64,
}

impl Sandbox {
    pub fn create(spec: &Spec) -> Result<Self> {
        match spec.options.backend {
            Backend::Namespaces => Self::start(spec, namespaces::launch),
            Backend::Vm => Self::start(spec, vm::launch),
        }
    }

    /// With namespaces, and failing where [`Self::create`] would make do. For finding out what a host allows.
    pub fn create_without_fallback(spec: &Spec) -> Result<Self> {
        Self::start(spec, namespaces::launch_without_fallback)
    }

    fn start(spec: &Spec, launch: fn(&Spec) -> Result<Connection>) -> Result<Self> {
        let oom_kills_before = host::oom_kills();
        let (
            Connection {
                keeper,
                init,
                isolation,
                resources,
            },
            scratch,
        ) = (launch(spec)?, spec.scratch.clone());
        let init = Channel::new(init, spec.limits.output, None);
        Ok(Self {
            keeper: KeeperLink::new(keeper),
            init,
            isolation,
            resources,
            limits: spec.limits,
            scratch,
            oom_kills_before,
        })
    }

    pub fn isolation(&self) -> &Isolation {
        &self.isolation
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

    /// From now on it runs many commands at once. A connection to one of `ports` of its loopback goes to `on_call`.
    pub fn share(mut self, ports: Vec<u16>, on_call: impl Fn(u16, UnixStream) + Send + 'static) -> Result<Shared> {
        // The keeper first: until it knows, any word from init would tell it that init has died.
        wire::send(&self.keeper.socket, &ToKeeper::Share, &[])?;
        let Some((FromKeeper::Ready, _)) = wire::receive(&self.keeper.socket)? else {
            bail!("the sandbox has ended")
        };
        self.init.send(&ToInit::Share { ports }, &[])?;
        self.init.expect_done()?;
        Shared::start(self.resources, [self.init.socket, self.keeper.socket], on_call)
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

    /// Kills what is still running, then hands `read` a tar stream of `path`, with names taken from `directory`.
    pub fn export<T>(
        &mut self,
        directory: &Path,
        path: &Path,
        times: Times,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        self.init.send(
            &ToInit::Export {
                directory: directory.to_owned(),
                path: path.to_owned(),
                times,
            },
            &[],
        )?;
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
            report.breach = Some(Limit::Output);
        } else if self.init.ended && report.breach.is_none() {
            report.interference.get_or_insert(Interference::Killed);
        }
        // A guest's keeper sees its own disk, and not the host's on which that grows.
        if self.isolation().backend == Backend::Vm && disk_use::is_nearly_full(&self.scratch) {
            report.interference = Some(Interference::HostDiskFull);
        }
        if self.isolation().limits.memory.best_effort && host::oom_kills() > self.oom_kills_before {
            report.interference.get_or_insert(Interference::OutOfMemoryNearby);
        }
        Ok(report)
    }

    /// Ends a sandbox in which only our own commands ran, blaming `result` on a limit or the host if either struck.
    pub fn finish_with<T>(self, result: Result<T>) -> Result<T> {
        cancel::check()?;
        let limits = self.limits;
        match self.finish()? {
            Report {
                breach: Some(limit), ..
            } => bail!("the sandbox {}", limit.describe(&limits)),
            Report {
                interference: Some(cause),
                ..
            } if result.is_err() || cause != Interference::OutOfMemoryNearby => {
                bail!("{}", cause.describe())
            }
            _ => result,
        }
    }
}
