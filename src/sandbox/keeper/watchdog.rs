//! Judging a sandbox against its limits: by cgroup counters where there are some, else by sampling.

use std::io;
use std::time::{Duration, Instant};

use crate::sandbox::cgroup::Counters;
use crate::sandbox::keeper::disk_use::DiskUse;
use crate::sandbox::keeper::process_use::Processes;
use crate::sandbox::supervisor::namespaces::Plan;
use crate::sandbox::{Interference, Limit, Limits, Report};

/// About how fast one core can touch new memory or fill the page cache. Looks come closer as a limit nears.
const BYTES_PER_SECOND: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A look that comes this late tells of a suspension.
const SUSPENSION: Duration = Duration::from_secs(3);
/// So that a job which starves its keeper still ends.
const MOST_SUSPENSIONS: u32 = 100;

pub struct Watchdog {
    limits: Limits,
    shares_proc: bool,
    memory_group: Option<Counters>,
    pids_group: Option<Counters>,
    disk: DiskUse,
    processes: Option<Processes>,
    deadline: Instant,
    last_look: Instant,
    suspensions: u32,
    /// Proportional memory is costly to measure; while it only refines the peak, it waits until this time.
    next_refinement: Instant,
    memory_now: u64,
    /// The cgroups' counts of killed processes and refused forks that have been answered for.
    forgiven: (u64, u64),
    report: Report,
}

impl Watchdog {
    /// Opens what lies outside the sandbox. Call it while the host's files are still in view.
    pub fn new(plan: &Plan) -> io::Result<Self> {
        Ok(Self {
            limits: plan.limits,
            shares_proc: plan.options.host_proc,
            memory_group: plan.groups.memory.as_ref().map(Counters::open).transpose()?,
            pids_group: plan.groups.pids.as_ref().map(Counters::open).transpose()?,
            disk: DiskUse::new(&plan.job, plan.limits.disk)?,
            processes: None,
            deadline: Instant::now(),
            last_look: Instant::now(),
            suspensions: 0,
            next_refinement: Instant::now(),
            memory_now: 0,
            forgiven: (0, 0),
            report: Report::default(),
        })
    }

    /// Opens what lies inside, and starts the clock. Init's pivot_root has moved our root along with its own.
    pub fn start(&mut self, init: i32) -> io::Result<()> {
        self.processes = Some(Processes::open(self.shares_proc.then_some(init))?);
        self.last_look = Instant::now();
        self.deadline = self.last_look + Duration::from_secs_f64(self.limits.timeout);
        Ok(())
    }

    pub fn pause(&self) -> Duration {
        let sampled = self
            .memory_group
            .is_none()
            .then(|| self.limits.memory.saturating_sub(self.memory_now));
        let headroom = sampled.unwrap_or(u64::MAX).min(self.disk.headroom());
        let pause = Duration::from_secs_f64(headroom as f64 / BYTES_PER_SECOND / self.limits.cpus as f64);
        pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(self.time_left())
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// After a rest of the keeper's own choosing, which is no suspension.
    pub fn wake(&mut self) {
        self.last_look = Instant::now();
    }

    pub fn broken(&self) -> Option<Limit> {
        self.report.breach
    }

    /// Keeps the kernel from killing init along with a process that takes too much memory.
    pub fn spare_init(&self) -> io::Result<()> {
        self.memory_group.as_ref().map_or(Ok(()), Counters::kill_singly)
    }

    /// Starts afresh once the offenders are dead. False if what they left behind is too much by itself.
    pub fn forgive(&mut self) -> io::Result<bool> {
        let kills = self
            .memory_group
            .as_ref()
            .map(|group| group.memory(self.limits.memory))
            .transpose()?;
        let refusals = self.pids_group.as_ref().map(Counters::pids).transpose()?;
        self.forgiven = (
            kills.map_or(0, |counts| counts.kills),
            refusals.map_or(0, |(_, count)| count),
        );
        self.disk.allow_what_is_there();
        self.report.breach = None;
        Ok(!self.look(true)?)
    }

    /// Takes one sample, a thorough one if it is the `last`. True once the sandbox must end.
    pub fn look(&mut self, last: bool) -> io::Result<bool> {
        self.forgive_a_suspension();
        self.read_cgroups()?;
        if self.memory_group.is_none() || self.pids_group.is_none() {
            self.sample_processes();
        }
        let processes = self.processes.as_ref();
        if self
            .disk
            .look(last, || processes.map_or(0, Processes::deleted_file_bytes))?
        {
            self.breach(Limit::Disk);
        }
        self.forgive_a_suspension();
        if !last && self.last_look >= self.deadline {
            self.breach(Limit::Timeout);
        }
        Ok(self.report.breach.is_some() || self.disk.host_was_full)
    }

    pub fn cpu_seconds_of_the_living(&self) -> f64 {
        self.processes.as_ref().map_or(0.0, Processes::cpu_seconds)
    }

    /// Call it once every process is dead, when the cgroups' counters are final.
    pub fn finish(mut self) -> io::Result<Report> {
        self.read_cgroups()?;
        self.report.peak.disk = self.disk.peak;
        if self.disk.host_was_full {
            self.report.interference = Some(Interference::HostDiskFull);
            self.report.held_the_disk = self.disk.has_come_free()?;
        }
        Ok(self.report)
    }

    fn forgive_a_suspension(&mut self) {
        let gap = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        if gap > SUSPENSION && self.suspensions < MOST_SUSPENSIONS {
            self.deadline += gap;
            self.suspensions += 1;
            self.report.was_suspended = true;
        }
    }

    fn breach(&mut self, limit: Limit) {
        self.report.breach.get_or_insert(limit);
    }

    fn read_cgroups(&mut self) -> io::Result<()> {
        if let Some(group) = &self.memory_group {
            let counts = group.memory(self.limits.memory)?;
            self.report.peak.memory = self.report.peak.memory.max(counts.peak);
            match (counts.kills > self.forgiven.0, counts.at_limit) {
                (true, true) => self.breach(Limit::Memory),
                (true, false) => self.report.interference = Some(Interference::HostOutOfMemory),
                _ => {}
            }
        }
        if let Some(group) = &self.pids_group {
            let (peak, refusals) = group.pids()?;
            self.report.peak.pids = self.report.peak.pids.max(peak.min(self.limits.pids));
            if refusals > self.forgiven.1 {
                self.breach(Limit::Pids);
            }
        }
        Ok(())
    }

    fn sample_processes(&mut self) {
        let Some(processes) = &self.processes else { return };
        let sample = processes.sample();
        let peak = &mut self.report.peak;
        let mut broken = None;
        if self.pids_group.is_none() {
            peak.pids = peak.pids.max(sample.threads);
            broken = (sample.threads > self.limits.pids).then_some(Limit::Pids);
        }
        if self.memory_group.is_none() {
            let unowned = processes.shared_bytes() + self.disk.bytes_in_memory();
            // Resident sizes count a shared page once for each process, so they only bound the truth.
            self.memory_now = unowned + sample.resident_bytes();
            let began = Instant::now();
            if self.memory_now > self.limits.memory || (self.memory_now > peak.memory && began >= self.next_refinement)
            {
                self.memory_now = unowned + processes.proportional_bytes(&sample);
                if self.memory_now > self.limits.memory {
                    // A fork or an exit during the pass can count a page twice, so it takes two passes to convict.
                    self.memory_now = self
                        .memory_now
                        .min(unowned + processes.proportional_bytes(&processes.sample()));
                }
                self.next_refinement = Instant::now() + began.elapsed() * 50;
                peak.memory = peak.memory.max(self.memory_now);
            }
            broken = broken.or((self.memory_now > self.limits.memory).then_some(Limit::Memory));
        }
        if let Some(limit) = broken {
            self.breach(limit);
        }
    }
}
