//! The supervisor's handle on a sandbox that many commands share, at once or one after another.
//!
//! There, breaking a limit of memory, processes or disk kills every process and keeps the files.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::sandbox::switchboard::{End, Purpose, Switchboard};
use crate::sandbox::wire::{self, FromKeeper, ToKeeper};
use crate::sandbox::{Interference, Limit, Report};

/// The times that a limit has killed all processes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Strikes {
    pub count: u64,
    pub last: Option<Limit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Standing {
    Alive(Strikes),
    Ended(Report),
}

/// Dropping it kills every process in it and removes all that it wrote.
pub struct Shared {
    /// Wakes the switchboard's thread, and is readable once that has ended.
    bell: UnixStream,
    desk: Arc<Mutex<Desk>>,
    thread: Option<JoinHandle<io::Result<()>>>,
    keeper: Mutex<(UnixStream, Option<Report>)>,
    _resources: Mutex<Box<dyn Send>>,
}

struct Desk {
    waiting: Vec<UnixStream>,
    /// `None` while a command runs.
    idle_since: Option<Instant>,
}

impl Shared {
    pub(super) fn start(
        // First, so that on a failure it is dropped last.
        resources: Box<dyn Send>,
        [init, keeper]: [UnixStream; 2],
        on_call: impl Fn(u16, UnixStream) + Send + 'static,
    ) -> Result<Self> {
        let (bell, heard) = UnixStream::pair()?;
        let desk = Arc::new(Mutex::new(Desk {
            waiting: Vec::new(),
            idle_since: Some(Instant::now()),
        }));
        let (board, seen) = (Switchboard::new(init, End::Supervisor), desk.clone());
        let thread = std::thread::Builder::new().spawn(move || operate(board, &heard, &seen, on_call))?;
        Ok(Self {
            bell,
            desk,
            thread: Some(thread),
            keeper: (keeper, None).into(),
            _resources: resources.into(),
        })
    }

    /// Lets whoever holds the other end of `socket` run one command, through a [`crate::sandbox::Channel`].
    pub fn attach(&self, socket: UnixStream) {
        let mut desk = self.desk.lock().unwrap();
        desk.idle_since = None;
        desk.waiting.push(socket);
        drop(desk);
        if (&self.bell).write_all(b"!").is_err() {
            self.desk.lock().unwrap().waiting.clear();
        }
    }

    /// For how long no command has been running. What one left in the background does not count.
    pub fn idle_for(&self) -> Duration {
        self.desk
            .lock()
            .unwrap()
            .idle_since
            .map(|since| since.elapsed())
            .unwrap_or_default()
    }

    /// Readable once the sandbox has ended.
    pub fn end_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// With `looks_first`, a limit that is broken at this moment counts too.
    pub fn standing(&self, looks_first: bool) -> Standing {
        let (keeper, last_word) = &mut *self.keeper.lock().unwrap();
        if last_word.is_none() {
            let _ = wire::send(&*keeper, &ToKeeper::Ask { looks_first }, &[]);
            *last_word = Some(match wire::receive(&*keeper) {
                Ok(Some((FromKeeper::Struck(strikes), _))) => return Standing::Alive(strikes),
                Ok(Some((FromKeeper::Ended(Ok(report)), _))) => report,
                _ => Report {
                    interference: Some(Interference::Killed),
                    ..Report::default()
                },
            });
        }
        Standing::Ended(last_word.clone().unwrap_or_default())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.bell.shutdown(std::net::Shutdown::Write);
        self.thread.take().map(JoinHandle::join);
    }
}

fn operate(
    mut board: Switchboard,
    mut bell: &UnixStream,
    desk: &Mutex<Desk>,
    on_call: impl Fn(u16, UnixStream),
) -> io::Result<()> {
    let mut serve = || {
        while let Some(turn) = board.turn(&[Some(bell.as_fd())])? {
            if turn.ready[0] && bell.read(&mut [0; 64])? == 0 {
                break;
            }
            for (purpose, line) in turn.calls {
                if let Purpose::Port(port) = purpose {
                    on_call(port, line);
                }
            }
            let mut desk = desk.lock().unwrap();
            desk.waiting
                .drain(..)
                .try_for_each(|socket| board.open(socket.into(), Purpose::Command))?;
            if board.count(|purpose| purpose == Purpose::Command) == 0 {
                desk.idle_since.get_or_insert_with(Instant::now);
            }
        }
        Ok(())
    };
    let served = serve();
    // In this order, nobody is left waiting: whoever comes later finds the bell dead.
    let _ = bell.shutdown(std::net::Shutdown::Both);
    desk.lock().unwrap().waiting.clear();
    served
}
