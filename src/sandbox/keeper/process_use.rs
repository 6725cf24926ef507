//! What a sandbox's processes are using, read from `/proc` without their help.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use rustix::fs::{AtFlags, FileType};

use crate::sandbox::sys::{field, read_at, stat_field};
use crate::tree;

/// The kernel's own memory for one file of a tmpfs, which statfs leaves out.
const TMPFS_INODE_BYTES: u64 = 1024;

/// The unit of times in `/proc`, which is fixed for the architecture.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Processes {
    proc: OwnedFd,
    shm: OwnedFd,
    init: String,
    /// The sandbox's pid namespace, when `/proc` lists other processes too.
    namespace: Option<u64>,
}

pub struct Sample {
    pub threads: u64,
    each: Vec<Process>,
}

struct Process {
    /// Its folder below `/proc`.
    dir: String,
    anonymous: u64,
    shared: u64,
    page_tables: u64,
}

impl Sample {
    pub fn resident_bytes(&self) -> u64 {
        self.each
            .iter()
            .map(|process| process.anonymous + process.shared + process.page_tables)
            .sum()
    }
}

fn kilobytes(text: &str, key: &str) -> Option<u64> {
    field(text, key).map(|count| count << 10)
}

impl Processes {
    /// Opens the sandbox's `/proc`. `init` is init's pid on the host, which that shows if it `is_the_hosts`.
    pub fn open(init: Pid, is_the_hosts: bool) -> io::Result<Self> {
        let mut processes = Self {
            proc: tree::open_root(Path::new("/proc"))?,
            shm: tree::open_root(Path::new("/dev/shm"))?,
            init: "1".into(),
            namespace: None,
        };
        if is_the_hosts {
            let namespace = rustix::fs::statat(&processes.proc, "self/ns/pid_for_children", AtFlags::empty())?;
            processes.namespace = Some(namespace.st_ino);
            processes.init = init.to_string();
        }
        Ok(processes)
    }

    /// Lists the names in `dir` that are numbers.
    fn numbered(&self, dir: &str) -> Vec<String> {
        let names = tree::open_child(&self.proc, dir)
            .map_err(Into::into)
            .and_then(tree::names)
            .unwrap_or_default();
        let names = names.into_iter().filter_map(|name| name.into_string().ok());
        names
            .filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()))
            .collect()
    }

    fn pids(&self) -> Vec<String> {
        let mut pids = self.numbered(".");
        if let Some(ours) = self.namespace {
            let namespace_of = |pid: &String| rustix::fs::statat(&self.proc, format!("{pid}/ns/pid"), AtFlags::empty());
            pids.retain(|pid| namespace_of(pid).is_ok_and(|stat| stat.st_ino == ours));
        }
        pids
    }

    /// Returns the files that are mapped as shared memory.
    pub fn mapped_files(&self) -> HashSet<PathBuf> {
        let mut files = HashSet::new();
        for pid in self.pids() {
            let maps = read_at(&self.proc, &format!("{pid}/maps")).unwrap_or_default();
            for line in maps.lines() {
                let is_shared = line.split(' ').nth(1).is_some_and(|access| access.ends_with('s'));
                if is_shared && let Some(start) = line.find('/') {
                    files.insert(PathBuf::from(&line[start..]));
                }
            }
        }
        files
    }

    pub fn sample(&self) -> Sample {
        let mut sample = Sample {
            threads: 0,
            each: Vec::new(),
        };
        for pid in self.pids() {
            let Ok(status) = read_at(&self.proc, &format!("{pid}/status")) else {
                continue;
            };
            sample.threads += field(&status, "Threads:").unwrap_or(1);
            let of_a_thread = || {
                // A process whose first thread has exited shows its memory only through the others.
                self.numbered(&format!("{pid}/task")).into_iter().find_map(|tid| {
                    let dir = format!("{pid}/task/{tid}");
                    Process::from_status(&read_at(&self.proc, &format!("{dir}/status")).ok()?, dir)
                })
            };
            sample
                .each
                .extend(Process::from_status(&status, pid.clone()).or_else(of_a_thread));
        }
        sample
    }

    /// Returns the memory that processes hold, with each shared page split among its users. Files on disk are left out, since
    /// the kernel can take their pages back; named shared memory is counted by [`Self::shared_bytes`].
    pub fn proportional_bytes(&self, sample: &Sample) -> u64 {
        let of = |process: &Process| {
            let private = match read_at(&self.proc, &format!("{}/smaps_rollup", process.dir)) {
                Ok(rollup) => {
                    let resident = kilobytes(&rollup, "Pss_Anon:")
                        .or(kilobytes(&rollup, "Pss:"))
                        .unwrap_or(0);
                    resident + kilobytes(&rollup, "SwapPss:").unwrap_or(0)
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => process.anonymous,
                Err(_) => return 0,
            };
            let shared = match process.shared {
                0 => 0,
                _ => self.nameless_shared_bytes(&process.dir),
            };
            private + shared + process.page_tables
        };
        sample.each.iter().map(of).sum()
    }

    /// Returns the size of `MAP_SHARED | MAP_ANONYMOUS` mappings, which the kernel lists under one of two names.
    fn nameless_shared_bytes(&self, dir: &str) -> u64 {
        let maps = read_at(&self.proc, &format!("{dir}/smaps")).unwrap_or_default();
        let regions = maps
            .split("\nVmFlags:")
            .filter(|region| region.contains(" /dev/zero (deleted)\n") || region.contains("[anon_shmem:"));
        regions.filter_map(|region| kilobytes(region, "Pss:")).sum()
    }

    /// Returns the memory that outlives processes: `/dev/shm`, and System V segments and queues.
    pub fn shared_bytes(&self) -> u64 {
        let files = rustix::fs::fstatvfs(&self.shm).map_or(0, |fs| {
            (fs.f_blocks - fs.f_bfree) * fs.f_frsize + (fs.f_files - fs.f_ffree) * TMPFS_INODE_BYTES
        });
        let segments = self.column_sum("sysvipc/shm", "rss") + self.column_sum("sysvipc/shm", "swap");
        files + segments + self.column_sum("sysvipc/msg", "cbytes")
    }

    fn column_sum(&self, file: &str, heading: &str) -> u64 {
        let table = read_at(&self.proc, file).unwrap_or_default();
        let mut rows = table.lines().map(str::split_ascii_whitespace);
        let Some(column) = rows
            .next()
            .and_then(|mut headings| headings.position(|word| word == heading))
        else {
            return 0;
        };
        rows.filter_map(|mut row| row.nth(column)?.parse::<u64>().ok()).sum()
    }

    /// Returns the disk space held by files that are open but have no name left.
    pub fn deleted_file_bytes(&self) -> u64 {
        let shm_device = rustix::fs::fstat(&self.shm).map(|stat| stat.st_dev).ok();
        let mut seen = HashSet::new();
        let mut bytes = 0;
        for pid in self.pids() {
            for fd in self.numbered(&format!("{pid}/fd")) {
                let Ok(stat) = rustix::fs::statat(&self.proc, format!("{pid}/fd/{fd}"), AtFlags::empty()) else {
                    continue;
                };
                let on_disk =
                    FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile && Some(stat.st_dev) != shm_device;
                if on_disk && stat.st_nlink == 0 && seen.insert((stat.st_dev, stat.st_ino)) {
                    bytes += stat.st_blocks as u64 * 512;
                }
            }
        }
        bytes
    }

    /// Returns the CPU time of the processes that init has not reaped yet, with that of the children they have reaped.
    pub fn cpu_seconds(&self) -> f64 {
        let ticks_of = |pid: &String| {
            let stat = read_at(&self.proc, &format!("{pid}/stat")).ok()?;
            // These fields are utime, stime, cutime and cstime.
            let times = (14..=17).filter_map(|number| stat_field(&stat, number)?.parse::<u64>().ok());
            Some(times.sum::<u64>())
        };
        let ticks: u64 = self
            .pids()
            .iter()
            .filter(|pid| **pid != self.init)
            .filter_map(ticks_of)
            .sum();
        ticks as f64 / TICKS_PER_SECOND
    }
}

impl Process {
    fn from_status(status: &str, dir: String) -> Option<Self> {
        Some(Self {
            anonymous: kilobytes(status, "RssAnon:")? + kilobytes(status, "VmSwap:").unwrap_or(0),
            shared: kilobytes(status, "RssShmem:")?,
            page_tables: kilobytes(status, "VmPTE:")?,
            dir,
        })
    }
}
