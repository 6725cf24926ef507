//! What a sandbox's processes are using, read from `/proc` without their help.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType};

use crate::sandbox::sys::{field, read_at};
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
    /// Below `/proc`.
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
    /// `init_among_others` is init's pid in a `/proc` that is not the sandbox's own.
    pub fn open(init_among_others: Option<i32>) -> io::Result<Self> {
        let proc = tree::open_root(Path::new("/proc"))?;
        let namespace =
            init_among_others.map(|_| rustix::fs::statat(&proc, "self/ns/pid_for_children", AtFlags::empty()));
        Ok(Self {
            namespace: namespace.transpose()?.map(|stat| stat.st_ino),
            init: init_among_others.unwrap_or(1).to_string(),
            shm: tree::open_root(Path::new("/dev/shm"))?,
            proc,
        })
    }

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

    /// Memory that processes hold, with each shared page split among its users. Files on disk are left out, since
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
            private
                + process.page_tables
                + if process.shared > 0 {
                    self.nameless_shared_bytes(&process.dir)
                } else {
                    0
                }
        };
        sample.each.iter().map(of).sum()
    }

    /// `MAP_SHARED | MAP_ANONYMOUS` mappings, which the kernel lists under this name.
    fn nameless_shared_bytes(&self, dir: &str) -> u64 {
        let maps = read_at(&self.proc, &format!("{dir}/smaps")).unwrap_or_default();
        let regions = maps
            .split("\nVmFlags:")
            .filter(|region| region.contains(" /dev/zero (deleted)\n") || region.contains("[anon_shmem:"));
        regions.filter_map(|region| kilobytes(region, "Pss:")).sum()
    }

    /// Memory that outlives processes: `/dev/shm`, and System V segments and queues.
    pub fn shared_bytes(&self) -> u64 {
        let files = rustix::fs::fstatvfs(&self.shm).map_or(0, |fs| {
            (fs.f_blocks - fs.f_bfree) * fs.f_frsize + (fs.f_files - fs.f_ffree) * TMPFS_INODE_BYTES
        });
        let column_sum = |file: &str, heading: &str| {
            let table = read_at(&self.proc, file).unwrap_or_default();
            let mut rows = table.lines().map(str::split_ascii_whitespace);
            let column = rows.next()?.position(|word| word == heading)?;
            Some(
                rows.filter_map(|mut row| row.nth(column)?.parse::<u64>().ok())
                    .sum::<u64>(),
            )
        };
        let columns = [
            ("sysvipc/shm", "rss"),
            ("sysvipc/shm", "swap"),
            ("sysvipc/msg", "cbytes"),
        ];
        files
            + columns
                .into_iter()
                .filter_map(|(file, heading)| column_sum(file, heading))
                .sum::<u64>()
    }

    /// Disk held by files that are open but have no name left.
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

    /// CPU time of the processes that init has not reaped yet, and of those that they have.
    pub fn cpu_seconds(&self) -> f64 {
        let ticks_of = |pid: &String| {
            let stat = read_at(&self.proc, &format!("{pid}/stat")).ok()?;
            // utime, stime, cutime and cstime; counting starts after the name, which may hold anything.
            let times = stat.rsplit_once(')')?.1.split_ascii_whitespace().skip(11).take(4);
            Some(times.filter_map(|word| word.parse::<u64>().ok()).sum::<u64>())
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
