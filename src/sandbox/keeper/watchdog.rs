//! Checking a sandbox against its limits: by cgroup counters where there are some, else by sampling.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::clock::Clock;
use super::disk_use::DiskUse;
use super::process_use::{Processes, Sample};
use crate::sandbox::cgroup::Counters;
use crate::sandbox::plan::Plan;
use crate::sandbox::wait_flag::WaitFlag;
use crate::sandbox::{Interference, Limit, Limits, Report};

/// About how fast one core can touch new memory or fill the page cache. Checks come closer as a limit nears.
const BYTES_PER_SECOND: f64 = 4e9;
const MIN_INTERVAL: Duration = Duration::from_millis(4);
const MAX_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Routine,
    /// Always measures the disk, and ignores the time limit, since the work is over.
    Final,
}

pub struct Watchdog {
    pub clock: Clock,
    limits: Limits,
    shares_proc: bool,
    memory_group: Option<Counters>,
    pids_group: Option<Counters>,
    disk: DiskUse,
    /// `None` until the sandbox has started.
    processes: Option<Processes>,
    /// Proportional memory is costly to measure. While it would only refine the peak, it waits until this time.
    next_refinement: Instant,
    memory_now: u64,
    /// The cgroups' counters at the last [`Self::reset`].
    past_oom_kills: u64,
    past_refused_forks: u64,
    report: Report,
}

impl Watchdog {
    /// Opens what lies outside the sandbox. Call it while the host's files are still in view.
    pub fn new(plan: &Plan, wait_flag: WaitFlag) -> io::Result<Self> {
        Ok(Self {
            clock: Clock::new(plan, wait_flag)?,
            limits: plan.limits,
            shares_proc: plan.options.host_proc,
            memory_group: plan.groups.memory.as_ref().map(Counters::open).transpose()?,
            pids_group: plan.groups.pids.as_ref().map(Counters::open).transpose()?,
            disk: DiskUse::new(&plan.job, plan.limits.disk)?,
            processes: None,
            next_refinement: Instant::now(),
            memory_now: 0,
            past_oom_kills: 0,
            past_refused_forks: 0,
            report: Report::default(),
        })
    }

    /// Opens what lies inside, and starts the clock. Init's pivot_root has moved our root along with its own.
    pub fn start(&mut self, init: Pid) -> io::Result<()> {
        self.processes = Some(Processes::open(init, self.shares_proc)?);
        self.clock.start(init, Duration::from_secs_f64(self.limits.timeout));
        Ok(())
    }

    /// Returns how long to wait before the next check.
    pub fn interval(&self) -> Duration {
        let mut headroom = self.disk.headroom();
        if self.memory_group.is_none() {
            headroom = headroom.min(self.limits.memory.saturating_sub(self.memory_now));
        }
        let until_a_limit = Duration::from_secs_f64(headroom as f64 / BYTES_PER_SECOND / self.limits.cpus as f64);
        let interval = until_a_limit.min(self.clock.time_left());
        interval.clamp(MIN_INTERVAL, MAX_INTERVAL)
    }

    pub fn breach(&self) -> Option<Limit> {
        self.report.exceeded_limit
    }

    pub fn must_end(&self) -> bool {
        self.report.exceeded_limit.is_some() || self.disk.host_was_full
    }

    /// Keeps the kernel from killing init along with a process that takes too much memory.
    pub fn spare_init(&self) -> io::Result<()> {
        self.memory_group.as_ref().map_or(Ok(()), Counters::kill_singly)
    }

    /// Forgets an exceeded limit once its processes are dead, and checks whether what they left breaks a limit by itself.
    pub fn reset(&mut self) -> io::Result<()> {
        if let Some(group) = &self.memory_group {
            self.past_oom_kills = group.memory(self.limits.memory)?.kills;
        }
        if let Some(group) = &self.pids_group {
            self.past_refused_forks = group.pids()?.refused_forks;
        }
        self.disk.allow_what_is_there();
        self.report.exceeded_limit = None;
        self.check(Check::Final)
    }

    pub fn check(&mut self, check: Check) -> io::Result<()> {
        self.read_cgroups()?;
        if self.memory_group.is_none() || self.pids_group.is_none() {
            self.sample_processes();
        }
        let deleted_bytes = || self.processes.as_ref().map_or(0, Processes::deleted_file_bytes);
        if self.disk.is_over_limit(check == Check::Final, deleted_bytes)? {
            self.note_breach(Limit::Disk);
        }
        self.clock.update();
        if check == Check::Routine && self.clock.has_expired() {
            self.note_breach(Limit::Timeout);
        }
        Ok(())
    }

    /// Returns the CPU time of the processes that init has not reaped yet.
    pub fn unreaped_cpu_seconds(&self) -> f64 {
        self.processes.as_ref().map_or(0.0, Processes::cpu_seconds)
    }

    /// Returns the files that the sandbox's processes have mapped as shared memory.
    pub fn mapped_files(&self) -> HashSet<PathBuf> {
        self.processes.as_ref().map(Processes::mapped_files).unwrap_or_default()
    }

    /// Returns the report. Call it once every process is dead, when the cgroups' counters are final.
    pub fn finish(&mut self) -> io::Result<Report> {
        self.read_cgroups()?;
        self.report.peak.disk = self.disk.peak;
        self.report.was_suspended = self.clock.was_suspended;
        if self.disk.host_was_full {
            self.report.interference = Some(Interference::HostDiskFull);
            self.report.held_the_disk = self.disk.has_come_free()?;
        }
        Ok(self.report.clone())
    }

    fn note_breach(&mut self, limit: Limit) {
        self.report.exceeded_limit.get_or_insert(limit);
    }

    fn read_cgroups(&mut self) -> io::Result<()> {
        if let Some(group) = &self.memory_group {
            let counts = group.memory(self.limits.memory)?;
            self.report.peak.memory = self.report.peak.memory.max(counts.peak);
            if counts.kills > self.past_oom_kills {
                if counts.at_limit {
                    self.note_breach(Limit::Memory);
                } else {
                    self.report.interference = Some(Interference::HostOutOfMemory);
                }
            }
        }
        if let Some(group) = &self.pids_group {
            let counts = group.pids()?;
            self.report.peak.pids = self.report.peak.pids.max(counts.peak.min(self.limits.pids));
            if counts.refused_forks > self.past_refused_forks {
                self.note_breach(Limit::Pids);
            }
        }
        Ok(())
    }

    fn sample_processes(&mut self) {
        let Some(sample) = self.processes.as_ref().map(Processes::sample) else {
            return;
        };
        if self.pids_group.is_none() {
            self.report.peak.pids = self.report.peak.pids.max(sample.threads);
            if sample.threads > self.limits.pids {
                self.note_breach(Limit::Pids);
            }
        }
        if self.memory_group.is_none() {
            self.measure_memory(&sample);
            if self.memory_now > self.limits.memory {
                self.note_breach(Limit::Memory);
            }
        }
    }

    fn measure_memory(&mut self, sample: &Sample) {
        let Some(processes) = &self.processes else { return };
        let outside_processes = processes.shared_bytes() + self.disk.bytes_in_memory();
        // Resident sizes count a shared page once for each process, so this is only an upper bound.
        self.memory_now = outside_processes + sample.resident_bytes();
        let began = Instant::now();
        let may_be_a_new_peak = self.memory_now > self.report.peak.memory && began >= self.next_refinement;
        if self.memory_now <= self.limits.memory && !may_be_a_new_peak {
            return;
        }
        self.memory_now = outside_processes + processes.proportional_bytes(sample);
        if self.memory_now > self.limits.memory {
            // A fork or an exit during the pass can count a page twice, so a second pass must agree.
            let again = outside_processes + processes.proportional_bytes(&processes.sample());
            self.memory_now = self.memory_now.min(again);
        }
        self.next_refinement = Instant::now() + began.elapsed() * 50;
        self.report.peak.memory = self.report.peak.memory.max(self.memory_now);
    }
}
