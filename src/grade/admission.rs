//! Which jobs may run side by side.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::Plan;
use crate::base::units::show_size;
use crate::base::{cancel, notice};
use crate::sandbox::{Network, Options, host};

pub struct Admission {
    /// No cgroup stops a job at its memory limit, so room must be kept for it and for the watchdog's overshoot.
    reserves_memory: bool,
    shares_ports: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    memory: u64,
    ports_taken: bool,
    /// Timing-sensitive jobs that run, or wait for a core.
    sensitive: usize,
    /// Jobs that wait to run alone, or do. Others do not start meanwhile.
    loners: usize,
}

pub struct Admitted<'a> {
    admission: &'a Admission,
    memory: u64,
    ports: bool,
    alone: bool,
    sensitive: bool,
}

impl Admission {
    pub fn new(options: &Options) -> Self {
        let (reserves_memory, shares_ports) = (!host::memory_is_exact(options), options.network == Network::Host);
        Self {
            reserves_memory,
            shares_ports,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    pub fn admit(&self, plan: &Plan, alone: bool) -> std::io::Result<Admitted<'_>> {
        let memory = if self.reserves_memory {
            host::with_headroom(plan.limits.memory)
        } else {
            0
        };
        let ports = self.shares_ports && plan.uses_ports;
        let mut state = self.state.lock().unwrap();
        let sensitive = plan.is_timing_sensitive;
        state.loners += usize::from(alone);
        state.sensitive += usize::from(sensitive);
        loop {
            let fits = state.running == 0 || state.memory + memory <= host::memory();
            let has_a_core = state.sensitive == 0 || state.running < host::cores();
            let has_room = state.loners == 0 && fits && has_a_core && !(ports && state.ports_taken);
            if if alone { state.running == 0 } else { has_room } {
                break;
            }
            if !has_a_core && !alone {
                notice::say_once(
                    "fewer jobs run at once than -j allows: while a timing-sensitive suite runs, one a core",
                );
            }
            if !fits && !alone {
                notice::say_once(format!(
                    "fewer jobs run at once than -j allows: with no cgroup, each reserves its memory limit and a quarter more, \
                     out of {}; a lower --memory admits more",
                    show_size(host::memory())
                ));
            }
            if let Err(interrupted) = cancel::check() {
                state.loners -= usize::from(alone);
                state.sensitive -= usize::from(sensitive);
                return Err(interrupted);
            }
            state = self.changed.wait_timeout(state, Duration::from_millis(100)).unwrap().0;
        }
        state.running += 1;
        state.memory += memory;
        state.ports_taken |= ports;
        Ok(Admitted {
            admission: self,
            memory,
            ports,
            alone,
            sensitive,
        })
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        let mut state = self.admission.state.lock().unwrap();
        state.running -= 1;
        state.memory -= self.memory;
        state.ports_taken &= !self.ports;
        state.loners -= usize::from(self.alone);
        state.sensitive -= usize::from(self.sensitive);
        self.admission.changed.notify_all();
    }
}
