//! Sharing out the cores of our affinity mask among sandboxes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use rustix::thread::CpuSet;

static USERS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// A claim on the least used cores, given up when dropped.
pub struct Cpus(pub Vec<usize>);

impl Cpus {
    pub fn claim(count: usize) -> io::Result<Self> {
        let mask = rustix::thread::sched_getaffinity(None)?;
        let mut cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
        // Starting from the core that the kernel found for us spreads separate proofbox processes too.
        let here = rustix::thread::sched_getcpu();
        let mut users = USERS.lock().unwrap();
        cpus.sort_by_key(|cpu| (users.get(cpu).copied().unwrap_or(0), cpu.wrapping_sub(here)));
        cpus.truncate(count);
        for &cpu in &cpus {
            *users.entry(cpu).or_default() += 1;
        }
        Ok(Self(cpus))
    }

    /// Whether the machine has cores beyond these, onto which a process could move itself.
    pub fn is_a_restriction(&self) -> bool {
        // SAFETY: takes no pointers.
        (self.0.len() as i64) < unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }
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

pub fn pin_to(cpus: &[usize]) -> io::Result<()> {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    Ok(rustix::thread::sched_setaffinity(None, &mask)?)
}
