//! The limits that apply where the user chose none. They depend on the host.

use crate::base::notice;
use crate::base::units::show_size;
use crate::sandbox::{Limits, host};

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: 1800.0,
            memory: 4 << 30,
            pids: 4096,
            cpus: host::cores(),
            disk: 16 << 30,
            output: 64 << 20,
        }
    }
}

/// The limits that the user chose. The rest come from a recipe or the defaults.
#[derive(Clone, Copy, Default)]
pub struct ChosenLimits {
    pub timeout: Option<f64>,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    pub cpus: Option<usize>,
    pub disk: Option<u64>,
    pub output: Option<u64>,
}

impl ChosenLimits {
    /// Fills in the rest from `defaults`. A default memory limit is lowered to what the host has.
    pub fn over(self, defaults: Limits) -> Limits {
        let available = host::memory() / 5 * 4;
        if self.memory.is_none() && defaults.memory > available {
            notice::say_once(format!(
                "the memory limit is {}, which is all that this host can spare",
                show_size(available)
            ));
        }
        Limits {
            timeout: self.timeout.unwrap_or(defaults.timeout),
            memory: self.memory.unwrap_or(defaults.memory.min(available)),
            pids: self.pids.unwrap_or(defaults.pids),
            cpus: self.cpus.unwrap_or(defaults.cpus),
            disk: self.disk.unwrap_or(defaults.disk),
            output: self.output.unwrap_or(defaults.output),
        }
    }
}
