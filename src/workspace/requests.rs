//! How a workspace's process answers the requests on its socket.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};

use super::command::describe_end;
use super::forks::Forks;
use super::handle::Handle;
use super::local::Workspace;
use super::name::Name;
use super::protocol::{Description, FORMAT, Labels, Request, answer};
use super::registry::Registry;
use super::session::{OnExit, SessionRead, SessionSpec};
use super::sessions::Sessions;
use super::spec::StartRequest;
use crate::base::cancel;
use crate::base::units::show_duration;
use crate::sandbox::{self, Standing};
use crate::store::Store;

/// A caller that connects and says nothing holds up the others for no longer than this.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the layers of a fork are held for it to start.
const FORK_TIMEOUT: Duration = Duration::from_secs(600);

pub enum End {
    OnRequest,
    ByItself { reason: String },
}

pub struct Server<'a> {
    store: &'a Store,
    workspace: &'a Workspace,
    start: &'a StartRequest,
    started_at: Instant,
    labels: Mutex<Labels>,
    sessions: Sessions,
    forks: Forks<'a>,
    /// A byte that is written to the first of these asks for the end.
    stop: (UnixStream, UnixStream),
}

impl<'a> Server<'a> {
    pub fn new(
        store: &'a Store,
        registry: &Registry,
        workspace: &'a Workspace,
        start: &'a StartRequest,
    ) -> Result<Self> {
        Ok(Self {
            store,
            workspace,
            start,
            started_at: Instant::now(),
            labels: Mutex::new(start.spec.info.labels.clone()),
            sessions: Sessions::default(),
            forks: Forks::new(workspace, start.spec.clone(), registry.layers_folder()),
            stop: UnixStream::pair()?,
        })
    }

    /// Answers requests until the workspace is stopped, expires or dies.
    pub fn serve(&self, listener: &UnixListener) -> Result<End> {
        std::thread::scope(|scope| {
            let end = self.accept(scope, listener);
            self.sessions.kill_all();
            end
        })
    }

    fn accept<'s>(&'s self, scope: &'s Scope<'s, '_>, listener: &UnixListener) -> Result<End> {
        let sandbox = &self.workspace.sandbox;
        let expires_after = self.start.expires_after;
        loop {
            let Some(time_left) = expires_after.checked_sub(sandbox.idle_for()) else {
                let reason = format!("it was idle for {} (--expire)", show_duration(expires_after));
                return Ok(End::ByItself { reason });
            };
            let fds = [listener.as_fd(), sandbox.end_fd(), self.stop.1.as_fd(), cancel::fd()];
            let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut fds, time_left.try_into().ok().as_ref());
            let [has_caller, has_ended, must_stop, _] = fds.map(|fd| !fd.revents().is_empty());
            cancel::check()?;
            if must_stop {
                return Ok(End::OnRequest);
            }
            if has_ended && let Standing::Ended(report) = sandbox.standing(true) {
                let reason = describe_end(&report, &self.workspace.info().limits);
                return Ok(End::ByItself { reason });
            }
            if has_caller && let Ok((socket, _)) = listener.accept() {
                // A caller that has gone needs no answer.
                let _ = self.handle(scope, socket);
            }
        }
    }

    /// Answers one request. Whatever may have to wait gets a thread of its own.
    fn handle<'s>(&'s self, scope: &'s Scope<'s, '_>, socket: UnixStream) -> io::Result<()> {
        socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
        let Some((request, bytes)) = sandbox::receive(&socket)? else {
            return Ok(());
        };
        let sandbox = &self.workspace.sandbox;
        if !matches!(request, Request::Describe | Request::Standing { .. }) {
            sandbox.note_use();
        }
        match request {
            Request::Describe => answer(&socket, Ok(self.describe())),
            Request::Attach => {
                answer(&socket, Ok(()))?;
                sandbox.attach(socket);
                Ok(())
            }
            Request::Standing { checks_now } => spawn(scope, move || answer(&socket, Ok(sandbox.standing(checks_now)))),
            Request::SetLabel(key, value) => {
                let mut labels = self.labels.lock().unwrap();
                match value {
                    Some(value) => labels.insert(key, value),
                    None => labels.remove(&key),
                };
                answer(&socket, Ok(()))
            }
            Request::SetAllowed(allowed) => answer(&socket, self.forks.set_allowed(allowed)),
            Request::StartSession(spec) => answer(&socket, self.start_session(scope, *spec)),
            Request::ReadSession(name, read) => spawn(scope, move || self.read_session(&socket, &name, &read)),
            Request::SendToSession(name) => spawn(scope, move || {
                answer(&socket, self.sessions.get(&name).and_then(|it| it.send(&bytes)))
            }),
            Request::ControlSession(name, control) => spawn(scope, move || {
                answer(&socket, self.sessions.get(&name).and_then(|it| it.control(control)))
            }),
            Request::RemoveSession(name) => spawn(scope, move || {
                if let Some(session) = self.sessions.remove(&name) {
                    session.log.wait_for_end();
                }
                answer(&socket, Ok(()))
            }),
            Request::ListSessions => answer(&socket, Ok(self.sessions.states())),
            Request::Fork => spawn(scope, move || self.fork(&socket)),
            Request::Snapshot => spawn(scope, move || answer(&socket, self.forks.snapshot(self.store))),
            Request::Stop => {
                // The kernel closes the socket when this process ends, which tells the caller that all is gone.
                let _ = socket.into_raw_fd();
                self.ask_to_stop()
            }
        }
    }

    fn ask_to_stop(&self) -> io::Result<()> {
        io::Write::write_all(&mut &self.stop.0, b"!")
    }

    fn describe(&self) -> Description {
        let mut info = self.workspace.info().clone();
        info.labels = self.labels.lock().unwrap().clone();
        Description {
            info,
            isolation: self.workspace.isolation.clone(),
            pid: std::process::id(),
            keeper_pid: self.workspace.keeper_pid,
            owner: self.start.owner,
            age: self.started_at.elapsed(),
            idle_for: self.workspace.sandbox.idle_for(),
            expires_after: self.start.expires_after,
        }
    }

    fn start_session<'s>(&'s self, scope: &'s Scope<'s, '_>, spec: SessionSpec) -> Result<()> {
        let name = spec.name.clone();
        let session = self.sessions.add(spec)?;
        let started = spawn(scope, move || {
            if session.run(self.workspace) == OnExit::StopWorkspace {
                session.log.wait_for_last_read();
                self.ask_to_stop()?;
            }
            Ok(())
        });
        if started.is_err() {
            self.sessions.remove(&name);
        }
        Ok(started?)
    }

    fn read_session(&self, socket: &UnixStream, name: &Name, read: &SessionRead) -> io::Result<()> {
        let found = self.sessions.get(name).and_then(|it| Ok((it.log.read(read)?, it)));
        let (output, session) = match found {
            Ok(found) => found,
            Err(error) => return answer(socket, Err::<(), _>(error)),
        };
        answer(socket, Ok(&output))?;
        let chunks = postcard::to_stdvec(&output.chunks).map_err(io::Error::other)?;
        sandbox::send(socket, &FORMAT, &chunks)?;
        session.log.note_delivery(read, &output);
        self.workspace.sandbox.note_use();
        // The caller waits for this, so that its next read begins after this output.
        socket.shutdown(Shutdown::Write)
    }

    fn fork(&self, mut socket: &UnixStream) -> io::Result<()> {
        let (spec, _held) = match self.forks.fork() {
            Ok(fork) => fork,
            Err(error) => return answer(socket, Err::<(), _>(error)),
        };
        answer(socket, Ok(spec))?;
        socket.set_read_timeout(Some(FORK_TIMEOUT))?;
        socket.read(&mut [0]).map(drop)
    }
}

fn spawn<'s>(scope: &'s Scope<'s, '_>, work: impl FnOnce() -> io::Result<()> + Send + 's) -> io::Result<()> {
    std::thread::Builder::new().spawn_scoped(scope, work).map(drop)
}
