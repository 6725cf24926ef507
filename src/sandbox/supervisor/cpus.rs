//! Sharing out the cores of our affinity mask among sandboxes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu};
use nix::unistd::Pid;

/// How many sandboxes use each core.
static USERS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// A claim on the least used cores, given up when dropped.
pub struct Cpus(pub Vec<usize>);

impl Cpus {
    pub fn claim(count: usize) -> io::Result<Self> {
        let mask = sched_getaffinity(Pid::from_raw(0))?;
        let mut cpus: Vec<usize> = (0..CpuSet::count())
            .filter(|&cpu| mask.is_set(cpu) == Ok(true))
            .collect();
        // Starting from the core that the kernel found for us spreads separate proofbox processes too.
        let here = sched_getcpu()?;
        let mut users = USERS.lock().unwrap();
        cpus.sort_by_key(|cpu| (users.get(cpu).copied().unwrap_or(0), cpu.wrapping_sub(here)));
        cpus.truncate(count);
        for &cpu in &cpus {
            *users.entry(cpu).or_default() += 1;
        }
        Ok(Self(cpus))
    }

    /// Returns whether the machine has cores beyond these, onto which a process could move itself.
    pub fn is_a_restriction(&self) -> bool {
        // SAFETY: it takes no pointers.
        let configured = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
        (self.0.len() as i64) < configured
    }
}

impl Drop for Cpus {
    fn drop(&mut self) {
        let mut users = USERS.lock().unwrap();
        for &cpu in &self.0 {
            *users.entry(cpu).or_default() -= 1;
        }
    }
}
