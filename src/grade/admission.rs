//! Decides which jobs may run side by side.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::plan::Plan;
use crate::base::units::show_size;
use crate::base::{cancel, notice};
use crate::sandbox::{Network, Options, host};

const CANCEL_POLL: Duration = Duration::from_millis(100);

pub struct Admission {
    /// Whether a cgroup stops a job at its memory limit. The watchdog lets it overshoot.
    is_memory_exact: bool,
    /// Jobs that use the host's network also share its ports.
    shares_ports: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    reserved_memory: u64,
    ports_are_taken: bool,
    /// How many timing-sensitive jobs are running or waiting.
    timing_sensitive: usize,
}

/// A job's place among those that run. Dropping it gives the place up.
pub struct Admitted<'a> {
    admission: &'a Admission,
    memory: u64,
    takes_ports: bool,
    is_timing_sensitive: bool,
}

impl Admission {
    pub fn new(options: &Options) -> Self {
        Self {
            is_memory_exact: host::memory_is_exact(options),
            shares_ports: options.network == Network::Host,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Waits until a job of `plan` may start, in a sandbox with this `memory_limit`.
    pub fn admit(&self, plan: &Plan, memory_limit: u64) -> std::io::Result<Admitted<'_>> {
        let memory = if !self.is_memory_exact {
            host::with_headroom(memory_limit)
        } else if host::memory_is_allotted() {
            // Each job's own cgroup does not keep all of them together within the allocation.
            memory_limit
        } else {
            0
        };
        let takes_ports = self.shares_ports && plan.uses_ports;
        let mut state = self.state.lock().unwrap();
        state.timing_sensitive += usize::from(plan.is_timing_sensitive);
        loop {
            let has_memory = state.running == 0 || state.reserved_memory + memory <= host::memory();
            let has_a_core = state.timing_sensitive == 0 || state.running < host::cores();
            if has_memory && has_a_core && !(takes_ports && state.ports_are_taken) {
                break;
            }
            if !has_a_core {
                notice::say_once(
                    "fewer jobs run at once than -j allows: while a timing-sensitive suite runs, one a core",
                );
            }
            if !has_memory {
                notice::say_once(format!(
                    "fewer jobs run at once than -j allows: each reserves {} of memory, out of {}; a lower --memory admits more",
                    show_size(memory),
                    show_size(host::memory())
                ));
            }
            if let Err(interrupted) = cancel::check() {
                state.timing_sensitive -= usize::from(plan.is_timing_sensitive);
                return Err(interrupted);
            }
            state = self.changed.wait_timeout(state, CANCEL_POLL).unwrap().0;
        }
        state.running += 1;
        state.reserved_memory += memory;
        state.ports_are_taken |= takes_ports;
        Ok(Admitted {
            admission: self,
            memory,
            takes_ports,
            is_timing_sensitive: plan.is_timing_sensitive,
        })
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        let mut state = self.admission.state.lock().unwrap();
        state.running -= 1;
        state.reserved_memory -= self.memory;
        state.ports_are_taken &= !self.takes_ports;
        state.timing_sensitive -= usize::from(self.is_timing_sensitive);
        self.admission.changed.notify_all();
    }
}
