//! The supervisor's handle on a sandbox that many commands share, at once or one after another.
//!
//! There, breaking a limit of memory, processes or disk kills every process and keeps the files.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::gateway::GatewayControl;
use super::keeper_link::KeeperLink;
use crate::base::error::bad_input;
use crate::sandbox::switchboard::{End, Purpose, Switchboard};
use crate::sandbox::{Allowed, LayerQuery, Report, Strikes};

/// Whether a shared sandbox still runs, and what its limits have done to it.
#[derive(Clone, Serialize, Deserialize)]
pub enum Standing {
    Alive(Strikes),
    Ended(Report),
}

/// A shared sandbox. Dropping it kills every process in it and removes all that it wrote.
pub struct Shared {
    /// Writing to it wakes the switchboard's thread. It becomes readable once that thread has ended.
    waker: UnixStream,
    commands: Arc<Mutex<Commands>>,
    thread: Option<JoinHandle<io::Result<()>>>,
    keeper: Mutex<KeeperLink>,
    gateway: Option<GatewayControl>,
    _resources: Mutex<Box<dyn Send>>,
}

struct Commands {
    /// Attached sockets that the switchboard has not taken yet.
    waiting: Vec<UnixStream>,
    /// `None` while a command runs.
    idle_since: Option<Instant>,
    /// This many of the running commands do not count as use.
    unattended: usize,
}

impl Shared {
    pub(super) fn start(
        // This comes first so that on a failure it is dropped last.
        resources: Box<dyn Send>,
        init: UnixStream,
        keeper: UnixStream,
        gateway: Option<GatewayControl>,
        on_call: impl Fn(u16, UnixStream) + Send + 'static,
    ) -> Result<Self> {
        let (waker, woken) = UnixStream::pair()?;
        let commands = Arc::new(Mutex::new(Commands {
            waiting: Vec::new(),
            idle_since: Some(Instant::now()),
            unattended: 0,
        }));
        let threads_commands = commands.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            let mut board = Switchboard::new(init, End::Supervisor);
            let served = run_switchboard(&mut board, &woken, &threads_commands, on_call);
            // In this order nobody is left waiting, since whoever attaches later cannot write to the waker.
            let _ = woken.shutdown(Shutdown::Both);
            threads_commands.lock().unwrap().waiting.clear();
            served
        })?;
        Ok(Self {
            waker,
            commands,
            thread: Some(thread),
            keeper: Mutex::new(KeeperLink::new(keeper)),
            gateway,
            _resources: Mutex::new(resources),
        })
    }

    /// Lets whoever holds the other end of `socket` run one command, through a [`crate::sandbox::Channel`].
    pub fn attach(&self, socket: UnixStream) {
        let mut commands = self.commands.lock().unwrap();
        commands.idle_since = None;
        commands.waiting.push(socket);
        drop(commands);
        if (&self.waker).write_all(b"!").is_err() {
            self.commands.lock().unwrap().waiting.clear();
        }
    }

    /// Returns for how long no command has been running. What one left in the background does not count.
    pub fn idle_for(&self) -> Duration {
        let idle_since = self.commands.lock().unwrap().idle_since;
        idle_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Does `work`, which runs one command, without that counting for [`Self::idle_for`].
    pub fn unattended<T>(&self, work: impl FnOnce() -> T) -> T {
        self.commands.lock().unwrap().unattended += 1;
        let result = work();
        self.commands.lock().unwrap().unattended -= 1;
        result
    }

    /// Counts this moment as use.
    pub fn note_use(&self) {
        if let Some(since) = &mut self.commands.lock().unwrap().idle_since {
            *since = Instant::now();
        }
    }

    /// Replaces what an outbound network allows, and breaks the connections that it no longer does.
    ///
    /// `None` allows all, and an empty list nothing.
    pub fn set_allowed(&self, allowed: Option<Vec<Allowed>>) -> Result<()> {
        match &self.gateway {
            Some(gateway) => gateway.set_allowed(allowed),
            None => Err(bad_input!("it was not started with --net outbound")),
        }
    }

    /// Closes the published ports.
    pub fn unpublish(&self) -> Result<()> {
        self.gateway.as_ref().map_or(Ok(()), GatewayControl::unpublish)
    }

    /// Returns a descriptor that is readable once the sandbox has ended.
    pub fn end_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }

    /// Asks the keeper for the sandbox's state. With `check_limits_first`, a limit that is broken now counts too.
    pub fn standing(&self, check_limits_first: bool) -> Standing {
        match self.keeper.lock().unwrap().strikes(check_limits_first) {
            Ok(strikes) => Standing::Alive(strikes),
            Err(report) => Standing::Ended(report),
        }
    }

    /// Hands `read` the tar stream of a layer. The sandbox's processes go on running meanwhile.
    pub fn layer<T>(&self, query: LayerQuery, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        self.keeper.lock().unwrap().layer(query, read)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.waker.shutdown(Shutdown::Write);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Carries the commands' streams until init is gone or the waker is shut.
fn run_switchboard(
    board: &mut Switchboard,
    mut woken: &UnixStream,
    commands: &Mutex<Commands>,
    on_call: impl Fn(u16, UnixStream),
) -> io::Result<()> {
    while let Some(turn) = board.turn(&[Some(woken.as_fd())])? {
        if turn.ready[0] && woken.read(&mut [0; 64])? == 0 {
            break;
        }
        for (purpose, line) in turn.calls {
            if let Purpose::Port(port) = purpose {
                on_call(port, line);
            }
        }
        let mut commands = commands.lock().unwrap();
        for socket in commands.waiting.drain(..) {
            board.open(socket.into(), Purpose::Command)?;
        }
        if board.count(|purpose| purpose == Purpose::Command) <= commands.unattended {
            commands.idle_since.get_or_insert_with(Instant::now);
        } else {
            commands.idle_since = None;
        }
    }
    Ok(())
}
