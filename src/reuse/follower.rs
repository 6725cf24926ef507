//! Following a candidate's command from program to program, to replay each that can be and to watch the rest.

use std::collections::HashSet;
use std::io;

use super::findings::Findings;
use super::hasher::Hasher;
use super::invocation::Invocation;
use super::misses::Misses;
use super::replay::{self, Lookup};
use super::request::{Mode, Request, Scope, TESTS_BEGIN};
use super::trace::{DIRECTORY, Trace};
use super::watch::{Launch, Watcher};
use crate::sandbox::observer::{Event, Pid, Tracer};

pub fn run(tracer: &mut Tracer, request: Request) -> io::Result<Findings> {
    let mut follower = Follower::new(request, tracer.root())?;
    while let Some(event) = tracer.next()? {
        follower.on_event(event, tracer)?;
    }
    let mut findings = follower.findings;
    findings.misses = follower.misses.finish();
    findings.processes = follower.watcher.map(Watcher::finish).unwrap_or_default();
    Ok(findings)
}

struct Follower {
    /// This is `None` if nothing is to be replayed.
    trace: Option<Trace>,
    scope: Scope,
    scope_in_tests: Scope,
    /// The threads whose next program may be replayed: those that only shells and build tools have led to. Any other
    /// program could have changed its process in a way that no context shows.
    followed: HashSet<Pid>,
    hasher: Hasher,
    watcher: Option<Watcher>,
    misses: Misses,
    findings: Findings,
}

impl Follower {
    fn new(request: Request, root: Pid) -> io::Result<Self> {
        let trace = if request.mode == Mode::Replay && request.scope != Scope::Nothing {
            Some(Trace::open(DIRECTORY)?)
        } else {
            None
        };
        Ok(Self {
            trace,
            scope: request.scope,
            scope_in_tests: request.in_tests,
            followed: HashSet::from([root]),
            hasher: Hasher::default(),
            watcher: request.watch.map(Watcher::new).transpose()?,
            misses: Misses::default(),
            findings: Findings::default(),
        })
    }

    fn on_event(&mut self, event: Event, tracer: &mut Tracer) -> io::Result<()> {
        self.misses.on_event(&event);
        match event {
            Event::Executed(pid) => return self.on_exec(pid, tracer),
            Event::Forked { parent, child } if self.followed.contains(&parent) => {
                self.followed.insert(child);
            }
            Event::Forked { child: pid, .. } | Event::Ended { pid, .. } => {
                self.followed.remove(&pid);
            }
            _ => {}
        }
        match &mut self.watcher {
            Some(watcher) => watcher.on_event(event, tracer),
            None => Ok(()),
        }
    }

    fn on_exec(&mut self, pid: Pid, tracer: &mut Tracer) -> io::Result<()> {
        let Ok(launch) = Launch::of(pid) else {
            self.followed.remove(&pid);
            tracer.release(pid, &[]);
            return Ok(());
        };
        if launch.arguments.last().is_some_and(|last| last == TESTS_BEGIN) {
            self.scope = self.scope_in_tests;
            self.watcher.iter_mut().for_each(Watcher::begin_tests);
        }
        if let Some(watcher) = &mut self.watcher {
            watcher.on_exec(&launch);
        }
        if self.try_to_replay(pid, tracer)? {
            return Ok(());
        }
        match &mut self.watcher {
            Some(watcher) => watcher.start(&launch, tracer),
            None if self.followed.contains(&pid) => tracer.resume(pid),
            None => {
                tracer.release(pid, &[]);
                Ok(())
            }
        }
    }

    /// Replays a new program if it can be, and returns whether it was. Otherwise decides whether to follow it.
    fn try_to_replay(&mut self, pid: Pid, tracer: &mut Tracer) -> io::Result<bool> {
        if !self.followed.remove(&pid) || self.scope == Scope::Nothing {
            return Ok(false);
        }
        let Some(trace) = &mut self.trace else { return Ok(false) };
        let Ok(invocation) = Invocation::of(pid) else {
            return Ok(false);
        };
        match replay::look_up(trace, &invocation, self.scope, &mut self.hasher, tracer)? {
            Lookup::Hit(hit) => {
                hit.replay(trace, &invocation, tracer)?;
                self.findings.count_hit(&hit.run);
                return Ok(true);
            }
            Lookup::Miss(why) => self.misses.add(&invocation, why, self.scope),
            Lookup::Unrecorded => {}
        }
        if invocation.is_followed() {
            self.followed.insert(pid);
        }
        Ok(false)
    }
}
