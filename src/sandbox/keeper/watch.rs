//! The keeper's main loop, which checks the limits and answers the supervisor.

use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::diff::Trees;
use super::init_process::InitProcess;
use super::layer::{LayerJob, Mark};
use super::set_id::SetIdCalls;
use super::uplink::Uplink;
use super::watchdog::{Check, Watchdog};
use crate::sandbox::wire::{self, CHUNK, ChunkWriter, FromKeeper, ToKeeper, shared};
use crate::sandbox::{ChangeQuery, Interference, LayerQuery, Limit, Report, Strikes, sys};

/// How long init gets to kill the other processes of a shared sandbox, before it is killed along with them.
const KILL_ALL_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Keeper<'a> {
    pub supervisor: &'a UnixStream,
    pub init: InitProcess,
    pub watchdog: Watchdog,
    pub trees: Trees,
    pub set_id_calls: Option<SetIdCalls>,
    pub uplink: Option<Uplink>,
    /// How the root looked when earlier layers were written of it.
    pub marks: Vec<Mark>,
}

/// Why the sandbox ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// The supervisor said so, or is gone.
    Asked,
    /// A limit was broken, or the host's disk is full.
    Watchdog,
    InitDied,
}

/// Which sockets have something to read.
struct Ready {
    supervisor: bool,
    init: bool,
}

impl Keeper<'_> {
    pub fn run(mut self) -> io::Result<()> {
        let ending = self.watch();
        tracing::debug!(?ending, "ending the sandbox");
        let was_asked = matches!(ending, Ok(Ending::Asked));
        let report = ending.and_then(|ending| self.make_report(ending));
        self.init.kill();
        let report = report.map_err(|error| error.to_string());
        wire::send(self.supervisor, &FromKeeper::Ended(report), &[])?;
        // The supervisor may not know yet that the sandbox has ended, and its files are still there.
        while !was_asked && let Some((ToKeeper::ListChanges(query), _)) = wire::receive(self.supervisor)? {
            self.send_changes(&query)?;
        }
        Ok(())
    }

    /// Waits for the supervisor or init. Meanwhile it answers the workload's held calls and the gateway.
    fn wait(&mut self, timeout: Duration) -> io::Result<Ready> {
        let began = Instant::now();
        loop {
            let watched = [
                Some(self.supervisor.as_fd()),
                Some(self.init.lifeline.as_fd()),
                self.init.log_fd(),
                self.set_id_calls.as_ref().map(SetIdCalls::fd),
                self.uplink.as_ref().map(Uplink::fd),
            ];
            let time_left = timeout.saturating_sub(began.elapsed());
            let has_backlog = self.set_id_calls.as_ref().is_some_and(SetIdCalls::has_backlog);
            let patience = if has_backlog { Duration::ZERO } else { time_left };
            let [supervisor, init, has_log, has_new_call, needs_socket] = sys::poll_readable(watched, Some(patience))?;
            let has_call = has_backlog || has_new_call;
            if has_log {
                self.init.forward_log();
            }
            if has_call {
                self.answer_held_call();
            }
            if needs_socket {
                self.uplink.take_if(|uplink| uplink.serve().is_err());
            }
            if supervisor || init || time_left.is_zero() || self.watchdog.must_end() || !(has_call || needs_socket) {
                return Ok(Ready { supervisor, init });
            }
        }
    }

    fn answer_held_call(&mut self) {
        let Some(calls) = &mut self.set_id_calls else { return };
        let mut next_check = Instant::now() + self.watchdog.interval();
        // The caller can keep us waiting, so the limits must still be enforced.
        calls.serve(&mut || {
            if Instant::now() >= next_check {
                // The main loop meets the same error at its next check.
                let _ = self.watchdog.check(Check::Routine);
                next_check = Instant::now() + self.watchdog.interval();
            }
            !self.watchdog.must_end()
        });
    }

    fn watch(&mut self) -> io::Result<Ending> {
        let ending = loop {
            let ready = self.wait(self.watchdog.interval())?;
            if ready.init {
                break Ending::InitDied;
            }
            if ready.supervisor {
                match wire::receive(self.supervisor)? {
                    Some((ToKeeper::Share, _)) => return self.watch_shared(),
                    Some((ToKeeper::ListChanges(query), _)) => self.send_changes(&query)?,
                    Some((ToKeeper::WriteLayer(query), _)) => self.send_layer(query)?,
                    _ => break Ending::Asked,
                }
            }
            self.watchdog.check(Check::Routine)?;
            if self.watchdog.must_end() {
                return Ok(Ending::Watchdog);
            }
        };
        // This comes before the kill, while leftover processes can still be counted.
        self.watchdog.check(Check::Final)?;
        Ok(ending)
    }

    /// Watches a sandbox in which a broken limit kills the processes and keeps the files.
    fn watch_shared(&mut self) -> io::Result<Ending> {
        self.watchdog.spare_init()?;
        self.init.lifeline.set_read_timeout(Some(KILL_ALL_TIMEOUT))?;
        wire::send(self.supervisor, &FromKeeper::Ready, &[])?;
        let mut is_idle = false;
        let mut strikes = Strikes::default();
        loop {
            let ready = if is_idle {
                // With no process but init, nothing can break a limit but time.
                let ready = self.wait(self.watchdog.clock.time_left())?;
                self.watchdog.clock.count_sleep();
                ready
            } else {
                self.wait(self.watchdog.interval())?
            };
            if ready.init {
                let mut states = [0; 64];
                let Ok(count @ 1..) = self.init.lifeline.read(&mut states) else {
                    self.watchdog.check(Check::Final)?;
                    return Ok(Ending::InitDied);
                };
                is_idle = states[count - 1] == shared::IDLE;
            }
            let mut checks_limits = true;
            let mut asks_for_strikes = false;
            if ready.supervisor {
                match wire::receive(self.supervisor)? {
                    Some((ToKeeper::AskStrikes { check_limits_first }, _)) => {
                        asks_for_strikes = true;
                        checks_limits = check_limits_first || ready.init;
                    }
                    Some((ToKeeper::WriteLayer(query), _)) => self.send_layer(query)?,
                    _ => return Ok(Ending::Asked),
                }
            }
            if checks_limits {
                self.watchdog.check(Check::Routine)?;
            }
            if self.watchdog.must_end() {
                let Some(limit) = self.recover()? else {
                    return Ok(Ending::Watchdog);
                };
                strikes.count += 1;
                strikes.last = Some(limit);
                // Init says so again once it has seen that it is alone.
                is_idle = false;
            }
            if asks_for_strikes {
                wire::send(self.supervisor, &FromKeeper::Strikes(strikes), &[])?;
            }
        }
    }

    /// Kills the processes of a shared sandbox. Returns the limit that they broke, if the sandbox can go on.
    fn recover(&mut self) -> io::Result<Option<Limit>> {
        let limit = match self.watchdog.breach() {
            None | Some(Limit::Timeout) => return Ok(None),
            Some(limit) => limit,
        };
        tracing::debug!(?limit, "killing the processes of a shared sandbox");
        if self.have_init_kill_all().is_err() {
            return Ok(None);
        }
        self.watchdog.reset()?;
        Ok(if self.watchdog.must_end() { None } else { Some(limit) })
    }

    fn have_init_kill_all(&mut self) -> io::Result<()> {
        self.init.lifeline.write_all(&[shared::KILL_ALL])?;
        let mut answer = [0];
        while answer != [shared::KILLED_ALL] {
            self.init.lifeline.read_exact(&mut answer)?;
        }
        Ok(())
    }

    fn send_changes(&mut self, query: &ChangeQuery) -> io::Result<()> {
        let mut next_check = Instant::now() + self.watchdog.interval();
        // Background processes go on running during the walk, so their limits must still be enforced.
        let listed = self.trees.changes(query, &mut || {
            if !self.init.is_reaped && Instant::now() >= next_check {
                self.watchdog.check(Check::Routine)?;
                if self.watchdog.must_end() {
                    self.init.kill();
                }
                next_check = Instant::now() + self.watchdog.interval();
            }
            Ok(())
        });
        if let Ok(changes) = &listed {
            tracing::debug!(files = changes.files.len(), changes.is_truncated, "listed the changes");
            let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(self.supervisor, FromKeeper::Chunk));
            serde_json::to_writer(&mut out, changes)?;
            out.flush()?;
        }
        let outcome = listed.map(drop).map_err(|error| error.to_string());
        wire::send(self.supervisor, &FromKeeper::Listed(outcome), &[])
    }

    fn send_layer(&mut self, query: LayerQuery) -> io::Result<()> {
        let job = LayerJob::begin(&self.trees, query, || self.watchdog.mapped_files());
        let out = BufWriter::with_capacity(CHUNK, ChunkWriter(self.supervisor, FromKeeper::Chunk));
        let mut next_check = Instant::now() + self.watchdog.interval();
        // A broken limit ends the walk, so that the caller's loop deals with it at once.
        let written = job.write(&mut self.marks, out, &mut || {
            if Instant::now() >= next_check {
                self.watchdog.check(Check::Routine)?;
                next_check = Instant::now() + self.watchdog.interval();
            }
            if self.watchdog.must_end() {
                return Err(io::Error::other("the sandbox broke a limit meanwhile"));
            }
            Ok(())
        });
        let outcome = written.map_err(|error| error.to_string());
        wire::send(self.supervisor, &FromKeeper::Listed(outcome), &[])
    }

    fn make_report(&mut self, ending: Ending) -> io::Result<Report> {
        let unreaped_cpu_seconds = self.watchdog.unreaped_cpu_seconds();
        self.init.kill();
        let mut report = self.watchdog.finish()?;
        report.cpu_seconds = unreaped_cpu_seconds + self.init.cpu_seconds()?;
        if ending == Ending::InitDied && report.exceeded_limit.is_none() {
            report.interference.get_or_insert(Interference::Killed);
        }
        Ok(report)
    }
}
