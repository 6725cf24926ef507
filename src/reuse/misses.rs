//! The commands that had to run although there was a trace, and what each of them cost.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::invocation::Invocation;
use super::request::Scope;
use crate::base::text::one_line;
use crate::sandbox::observer::{Event, Pid};

/// A candidate decides how many commands run, so only this many are timed, and only the costliest are reported.
const MAX_TIMED: usize = 20_000;
const MAX_REPORTED: usize = 500;

/// A command that had to run. Both texts come from the sandbox and cannot be trusted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Miss {
    pub command: String,
    pub why: String,
    /// It leaves out the other misses that the command started, so that make is not blamed for its compilers.
    pub cpu_seconds: f64,
    /// It is part of the test step and is no compiler, so its time may be that of the tests.
    pub may_run_tests: bool,
}

impl Miss {
    /// Returns "ran `make` in /testbed for 1.25 s", and the reason.
    pub fn describe(&self) -> String {
        let command = one_line(&self.command, 300);
        let why = one_line(&self.why, 300);
        format!("ran {command} for {:.2} s: {why}", self.cpu_seconds)
    }
}

#[derive(Default)]
pub struct Misses {
    /// Each miss, with the place of the miss that it is part of.
    all: Vec<(Miss, Option<usize>)>,
    /// The innermost miss that each thread is part of.
    innermost: HashMap<Pid, usize>,
    /// The misses that end with each process.
    loaded: HashMap<Pid, Vec<usize>>,
}

impl Misses {
    pub fn add(&mut self, invocation: &Invocation, why: String, scope: Scope) {
        let place = self.all.len();
        if place == MAX_TIMED {
            return;
        }
        let miss = Miss {
            command: invocation.describe(),
            why,
            cpu_seconds: 0.0,
            may_run_tests: scope == Scope::TestBuild && !invocation.is_compiler(),
        };
        self.all.push((miss, self.innermost.insert(invocation.pid, place)));
        self.loaded.entry(invocation.pid).or_default().push(place);
    }

    pub fn on_event(&mut self, event: &Event) {
        match *event {
            Event::Forked { parent, child } => {
                if let Some(&place) = self.innermost.get(&parent) {
                    self.innermost.insert(child, place);
                }
            }
            Event::Ended { pid, cpu_seconds, .. } => {
                self.innermost.remove(&pid);
                for place in self.loaded.remove(&pid).unwrap_or_default() {
                    let (miss, outer) = &mut self.all[place];
                    miss.cpu_seconds += cpu_seconds;
                    if let Some(outer) = *outer {
                        self.all[outer].0.cpu_seconds -= cpu_seconds;
                    }
                }
            }
            _ => {}
        }
    }

    /// Returns the costliest misses.
    pub fn finish(self) -> Vec<Miss> {
        let mut misses: Vec<Miss> = self.all.into_iter().map(|(miss, _)| miss).collect();
        for miss in &mut misses {
            // The end of a program that ran untraced was not seen.
            miss.cpu_seconds = miss.cpu_seconds.max(0.0);
        }
        sort_by_cost(&mut misses);
        misses.truncate(MAX_REPORTED);
        misses
    }
}

/// Puts the costliest miss first.
pub fn sort_by_cost(misses: &mut [Miss]) {
    misses.sort_by(|a, b| b.cpu_seconds.total_cmp(&a.cpu_seconds));
}
