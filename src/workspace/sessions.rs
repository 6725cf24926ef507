//! The sessions of a workspace, as its own process runs them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use rustix::event::{EventfdFlags, eventfd};

use super::command::{Completion, Exec, signal_all};
use super::handle::Handle;
use super::local::Workspace;
use super::name::Name;
use super::session::{OnExit, SessionControl, SessionEnd, SessionSpec, SessionState};
use super::session_log::SessionLog;
use crate::base::cancel::Token;
use crate::base::error::bad_input;
use crate::sandbox::{Control, Input, Limit, Report, Session, Standing, Status, Stream, Streams};

/// Past this number, the session that ended first is forgotten.
const MAX_SESSIONS: usize = 64;
const INPUT_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_BEFORE_RESTART: Duration = Duration::from_millis(100);
const CTRL_C: &[u8] = b"\x03";
const CTRL_D: &[u8] = b"\x04";

#[derive(Default)]
pub struct Sessions(Mutex<BTreeMap<Name, Arc<LiveSession>>>);

impl Sessions {
    /// Lists a new session. The caller must [run](LiveSession::run) it.
    pub fn add(&self, spec: SessionSpec) -> Result<Arc<LiveSession>> {
        let mut sessions = self.0.lock().unwrap();
        let name = spec.name.clone();
        if sessions.get(&name).is_some_and(|old| old.log.end().is_none()) {
            return Err(bad_input!("session {name} is running; stop it, or choose another name"));
        }
        sessions.remove(&name);
        if sessions.len() >= MAX_SESSIONS {
            let forgettable = sessions.values().filter(|old| old.spec.on_exit == OnExit::Nothing);
            let ended = forgettable.filter_map(|old| Some((old.log.end()?.at, old.spec.name.clone())));
            let Some((_, oldest)) = ended.min() else {
                return Err(bad_input!("{MAX_SESSIONS} sessions are running; stop one first"));
            };
            sessions.remove(&oldest);
        }
        let session = Arc::new(LiveSession::new(spec)?);
        sessions.insert(name, session.clone());
        Ok(session)
    }

    pub fn get(&self, name: &Name) -> Result<Arc<LiveSession>> {
        let session = self.0.lock().unwrap().get(name).cloned();
        session.ok_or_else(|| bad_input!("there is no session {name}; `proofbox workspace session list` shows them"))
    }

    /// Takes a session off the list, if it is there, and has all that its command started killed.
    pub fn remove(&self, name: &Name) -> Option<Arc<LiveSession>> {
        let session = self.0.lock().unwrap().remove(name)?;
        session.kill();
        Some(session)
    }

    pub fn kill_all(&self) {
        for session in self.0.lock().unwrap().values() {
            session.kill();
        }
    }

    pub fn states(&self) -> Vec<SessionState> {
        let state_of = |session: &Arc<LiveSession>| SessionState {
            name: session.spec.name.clone(),
            argv: session.spec.command.argv.clone(),
            end: session.log.end(),
        };
        self.0.lock().unwrap().values().map(state_of).collect()
    }
}

pub struct LiveSession {
    spec: SessionSpec,
    pub log: SessionLog,
    /// What is written to `input` waits in `commands_input` until the command takes it.
    input: Mutex<UnixStream>,
    commands_input: UnixStream,
    controls: Mutex<Vec<Control>>,
    has_controls: OwnedFd,
    was_signalled: AtomicBool,
    stop: Token,
}

impl LiveSession {
    fn new(spec: SessionSpec) -> io::Result<Self> {
        let (input, commands_input) = UnixStream::pair()?;
        // A process that is attached waits for the command as it would on a pipe.
        input.set_write_timeout(spec.reader.is_none().then_some(INPUT_TIMEOUT))?;
        let log = SessionLog::default();
        log.set_reader(spec.reader);
        Ok(Self {
            spec,
            log,
            input: Mutex::new(input),
            commands_input,
            controls: Mutex::default(),
            has_controls: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            was_signalled: AtomicBool::new(false),
            stop: Token::new()?,
        })
    }

    /// Runs the command to its end, and returns what is to follow that.
    pub fn run(&self, workspace: &Workspace) -> OnExit {
        let completion = match self.spec.on_exit {
            OnExit::Nothing => workspace.sandbox.unattended(|| self.run_and_restart(workspace)),
            _ => self.run_and_restart(workspace),
        };
        let _ = self.commands_input.shutdown(Shutdown::Both);
        if self.spec.on_exit != OnExit::Nothing {
            let _ = signal_all(workspace, libc::SIGKILL);
            let _ = workspace.sandbox.unpublish();
        }
        let Completion { status, report, limits } = completion.unwrap_or_else(|error| {
            tracing::debug!("a session was cut short: {error:#}");
            Completion {
                status: Status::Signalled(libc::SIGKILL),
                report: Report::default(),
                limits: workspace.info().limits,
            }
        });
        self.log.finish(SessionEnd {
            status,
            report,
            limits,
            at: SystemTime::now(),
        });
        self.spec.on_exit
    }

    fn run_and_restart(&self, workspace: &Workspace) -> Result<Completion> {
        let _heeding = self.stop.heed();
        loop {
            let exec = Exec {
                command: self.spec.command.clone(),
                input: match self.spec.has_input {
                    true => Input::From(self.commands_input.as_fd()),
                    false => Input::Nothing,
                },
                timeout: self.spec.timeout,
                most_output: u64::MAX,
            };
            let completion = exec.run(workspace, &mut &*self)?;
            let was_killed = !matches!(completion.status, Status::Exited(_))
                && completion.report.exceeded_limit != Some(Limit::Timeout)
                && !self.was_signalled.load(Ordering::SeqCst);
            if !was_killed || !self.spec.restarts_if_killed || matches!(workspace.standing(false)?, Standing::Ended(_))
            {
                return Ok(completion);
            }
            std::thread::sleep(PAUSE_BEFORE_RESTART);
        }
    }

    fn kill(&self) {
        self.stop.cancel();
        self.log.set_reader(None);
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        let name = &self.spec.name;
        if !self.spec.has_input {
            return Err(bad_input!("session {name} takes no input"));
        }
        match self.input.lock().unwrap().write_all(bytes) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("session {name} does not read its input, and got only a part of this")
            }
            Err(_) => Err(bad_input!("session {name} has ended, or its input is closed")),
        }
    }

    pub fn control(&self, control: SessionControl) -> Result<()> {
        let has_terminal = self.spec.has_input && matches!(self.spec.command.streams, Streams::Terminal { .. });
        let control = match control {
            SessionControl::Interrupt if has_terminal => return self.send(CTRL_C),
            SessionControl::CloseInput if has_terminal => return self.send(CTRL_D),
            SessionControl::CloseInput => return Ok(self.input.lock().unwrap().shutdown(Shutdown::Write)?),
            SessionControl::Interrupt => Control::Signal(libc::SIGINT),
            SessionControl::Signal(signal) => Control::Signal(signal),
            SessionControl::Resize { rows, columns } => Control::Resize { rows, columns },
        };
        if let Control::Signal(signal) = control {
            self.was_signalled.store(true, Ordering::SeqCst);
            // No control is passed on while the command waits for its reader.
            if signal == libc::SIGKILL {
                self.log.set_reader(None);
            }
        }
        if self.log.end().is_none() {
            self.controls.lock().unwrap().push(control);
            rustix::io::write(&self.has_controls, &1u64.to_ne_bytes())?;
        }
        Ok(())
    }
}

impl Session for &LiveSession {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.log.add(stream, bytes);
        Ok(())
    }

    fn control_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.has_controls.as_fd())
    }

    fn controls(&mut self) -> Vec<Control> {
        let _ = rustix::io::read(&self.has_controls, &mut [0; 8]);
        std::mem::take(&mut self.controls.lock().unwrap())
    }
}
