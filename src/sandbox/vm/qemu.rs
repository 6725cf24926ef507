//! The QEMU process: its command line, and its lifetime, which never outlasts ours.

use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::guest;
use crate::base::notice;
use crate::sandbox::sys;

pub const PROGRAM: &str = "qemu-system-x86_64";
const KEPT_OUTPUT: usize = 2000;

pub struct Plan<'a> {
    pub kernel: &'a Path,
    pub initramfs: &'a Path,
    /// The guest's `LD_LIBRARY_PATH`.
    pub libraries: &'a str,
    pub read_only: &'a [PathBuf],
    pub writable: &'a Path,
    pub ports: [(&'a str, BorrowedFd<'a>); 2],
    pub memory: u64,
    pub cpus: usize,
    pub kvm: bool,
    pub lifetime: Duration,
}

/// The first line of its `--version`, if it is on PATH.
pub fn version() -> Option<String> {
    let output = Command::new(PROGRAM).arg("--version").output().ok()?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .next()
        .map(str::to_owned)
}

/// Dropping it kills the machine and waits for that.
pub struct Qemu {
    /// Closing the pipe tells the thread to kill QEMU. The thread returns the end of the console's output.
    minder: Option<(PipeWriter, JoinHandle<Vec<u8>>)>,
}

impl Qemu {
    pub fn start(plan: &Plan) -> Result<Self> {
        let ((stop, stopper), (mut console, consoles_end)) = (io::pipe()?, io::pipe()?);
        let mut command = command_line(plan);
        command
            .stdin(Stdio::null())
            .stdout(consoles_end.try_clone()?)
            .stderr(consoles_end)
            .process_group(0);
        sys::pass_on(&mut command, plan.ports.map(|(_, fd)| fd.as_raw_fd()));
        sys::die_with_this_thread(&mut command);
        let deadline = Instant::now() + plan.lifetime;
        let (tell, hear) = mpsc::channel();
        // The kernel's death signal follows a thread, so the one that starts QEMU stays for as long as it runs.
        let thread = std::thread::spawn(move || {
            let mut output = Vec::new();
            let spawned = command.spawn();
            drop(command);
            let Ok(mut child) = spawned.map_err(|error| tell.send(Err(error))) else {
                return output;
            };
            let _ = tell.send(Ok(()));
            let mut buffer = [0; 4096];
            while let Some(left) = deadline.checked_duration_since(Instant::now()) {
                let Ok(ready) = sys::poll(&[sys::readable(&console), sys::readable(&stop)], Some(left)) else {
                    break;
                };
                let count = if ready[0] {
                    console.read(&mut buffer).unwrap_or(0)
                } else {
                    0
                };
                output.extend(&buffer[..count]);
                output.drain(..output.len().saturating_sub(KEPT_OUTPUT));
                if ready[1] || (ready[0] && count == 0) {
                    break;
                }
            }
            let _ = child.kill();
            let _ = child.wait();
            output
        });
        let qemu = Self {
            minder: Some((stopper, thread)),
        };
        hear.recv()?
            .with_context(|| format!("cannot run {PROGRAM}, which --backend vm needs on PATH; install QEMU"))?;
        Ok(qemu)
    }

    /// Returns what QEMU and the guest's console said last.
    pub fn stop(mut self) -> String {
        self.end()
    }

    fn end(&mut self) -> String {
        let Some((stopper, thread)) = self.minder.take() else {
            return String::new();
        };
        drop(stopper);
        String::from_utf8_lossy(&thread.join().unwrap_or_default()).replace('\r', "")
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // The console is silent unless something has gone wrong.
        let output = self.end();
        if !output.trim().is_empty() {
            notice::say(format!("the virtual machine said:\n{}", output.trim()));
        }
    }
}

fn command_line(plan: &Plan) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args([
        "-nodefaults",
        "-no-user-config",
        "-display",
        "none",
        "-no-reboot",
        "-serial",
        "stdio",
    ]);
    command.args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"]);
    command.args([
        "-M",
        "microvm,acpi=on,rtc=on",
        "-global",
        "virtio-mmio.force-legacy=false",
    ]);
    command.args(if plan.kvm {
        ["-accel", "kvm", "-cpu", "host"]
    } else {
        ["-accel", "tcg", "-cpu", "max,la57=off"]
    });
    command.args([
        "-m",
        &format!("{}M", plan.memory.div_ceil(2 << 20) * 2),
        "-smp",
        &plan.cpus.to_string(),
    ]);
    // The guest holds one job and no secret, so its kernel needs no defence against side channels.
    let mut options = "console=ttyS0 quiet edd=off loglevel=1 panic=-1 oops=panic reboot=t mitigations=off random.trust_cpu=on cryptomgr.notests init_on_alloc=0".to_owned();
    if !plan.kvm {
        // An emulated machine cannot measure its own clock, which is the host's.
        options += &format!(" tsc=reliable tsc_early_khz={} no_timer_check", *COUNTER_KHZ);
    }
    command
        .arg("-kernel")
        .arg(plan.kernel)
        .arg("-initrd")
        .arg(plan.initramfs);
    command.args([
        "-append",
        &format!(
            "{options} LD_LIBRARY_PATH=\"{}\" -- {}",
            plan.libraries,
            guest::ARGUMENT
        ),
    ]);
    command.args(["-device", "virtio-serial-device,max_ports=3"]);
    for (name, fd) in plan.ports {
        command.args(["-chardev", &format!("socket,id={name},fd={}", fd.as_raw_fd())]);
        command.args(["-device", &format!("virtserialport,chardev={name},name={name}")]);
    }
    let read_only = plan
        .read_only
        .iter()
        .enumerate()
        .map(|(number, path)| (guest::disk_name(number), path.as_path(), "readonly=on"));
    for (name, path, access) in read_only.chain([(
        guest::WRITABLE_DISK.to_owned(),
        plan.writable,
        "cache=unsafe,werror=report",
    )]) {
        let file = path.to_string_lossy().replace(',', ",,");
        command.args([
            "-drive",
            &format!("if=none,id={name},format=raw,file.locking=off,{access},file.filename={file}"),
        ]);
        command.args(["-device", &format!("virtio-blk-device,drive={name},serial={name}")]);
    }
    command
}

/// The rate of the processor's time-stamp counter.
static COUNTER_KHZ: LazyLock<u64> = LazyLock::new(|| {
    // Of a few readings, the one least likely to have been interrupted.
    let reading = || {
        // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
        let counter = || unsafe { std::arch::x86_64::_rdtsc() };
        let readings = (0..8).map(|_| (counter(), Instant::now(), counter()));
        readings
            .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
            .expect("there are eight")
    };
    let (first, began, _) = reading();
    std::thread::sleep(Duration::from_millis(10));
    let (last, ended, _) = reading();
    (last.wrapping_sub(first) as f64 / (ended - began).as_secs_f64() / 1000.0) as u64
});
