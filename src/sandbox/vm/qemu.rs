//! The QEMU process: its command line, and its lifetime, which never outlasts ours.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::SendFlags;

use super::countdown::Countdown;
use super::initramfs::Initramfs;
use super::machine::{self, Board};
use super::protocol::{self, GUEST_ARGUMENT, HEARTBEAT_PORT, INIT_PORT, KEEPER_PORT, WRITABLE_DISK};
use crate::base::{log, notice};
use crate::sandbox::{process, sys};

/// How much of the end of the console's output is kept, for explaining a failure.
const KEPT_OUTPUT: usize = 2000;

/// The guest holds one job and no secret, so its kernel needs no defence against side channels.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet edd=off loglevel=1 panic=-1 oops=panic reboot=t mitigations=off \
    random.trust_cpu=on cryptomgr.notests init_on_alloc=0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerator {
    Kvm,
    Emulation,
}

impl Accelerator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Emulation => "emulation",
        }
    }
}

pub struct Plan<'a> {
    pub kernel: &'a Path,
    pub initramfs: &'a Initramfs,
    pub read_only: &'a [PathBuf],
    pub writable: &'a Path,
    pub keeper_port: UnixStream,
    pub init_port: UnixStream,
    pub memory: u64,
    pub cpus: usize,
    pub accelerator: Accelerator,
    pub lifetime: Duration,
}

/// A running machine. Dropping it kills the machine and waits for that.
pub struct Qemu {
    /// Closing this pipe tells the thread to kill QEMU.
    stopper: Option<PipeWriter>,
    /// The thread returns the end of the console's output.
    thread: Option<JoinHandle<Vec<u8>>>,
}

impl Qemu {
    pub fn start(plan: Plan) -> Result<Self> {
        let (stop, stopper) = io::pipe()?;
        let (console, consoles_end) = io::pipe()?;
        let (heartbeat, heartbeat_port) = UnixStream::pair()?;
        let ports = [
            (KEEPER_PORT, plan.keeper_port.as_raw_fd()),
            (INIT_PORT, plan.init_port.as_raw_fd()),
            (HEARTBEAT_PORT, heartbeat_port.as_raw_fd()),
        ];
        let mut command = command_line(&plan, &ports);
        command
            .stdin(Stdio::null())
            .stdout(consoles_end.try_clone()?)
            .stderr(consoles_end)
            .process_group(0);
        process::pass_on(&mut command, ports.map(|(_, fd)| fd).into());
        process::die_with_this_thread(&mut command);
        let monitor = Monitor {
            console,
            stop,
            heartbeat,
            lifetime: Countdown::new(plan.lifetime),
        };
        let (report_start, start_result) = mpsc::channel();
        // The kernel's death signal follows a thread, so the one that starts QEMU stays for as long as it runs.
        let thread = std::thread::spawn(move || {
            let spawned = command.spawn();
            drop(command);
            match spawned {
                Ok(mut child) => {
                    let _ = report_start.send(Ok(()));
                    let output = monitor.run();
                    let _ = child.kill();
                    let _ = child.wait();
                    output
                }
                Err(error) => {
                    let _ = report_start.send(Err(error));
                    Vec::new()
                }
            }
        });
        let qemu = Self {
            stopper: Some(stopper),
            thread: Some(thread),
        };
        start_result.recv()?.with_context(|| {
            format!(
                "cannot run {}, which --backend vm needs on PATH; install QEMU",
                machine::USUAL_PROGRAM
            )
        })?;
        Ok(qemu)
    }

    /// Kills the machine, and returns what QEMU and the guest's console said last.
    pub fn stop(mut self) -> String {
        self.kill()
    }

    fn kill(&mut self) -> String {
        self.stopper = None;
        let output = self.thread.take().and_then(|thread| thread.join().ok());
        String::from_utf8_lossy(&output.unwrap_or_default()).replace('\r', "")
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // The console is silent unless something has gone wrong.
        let output = self.kill();
        if !output.trim().is_empty() {
            notice::say(format!("the virtual machine said:\n{}", output.trim()));
        }
    }
}

/// The work of the thread that stays with QEMU.
struct Monitor {
    console: PipeReader,
    stop: PipeReader,
    heartbeat: UnixStream,
    lifetime: Countdown,
}

impl Monitor {
    /// Runs until QEMU has ended or must be killed. Returns the end of the console's output, unless it was logged.
    fn run(mut self) -> Vec<u8> {
        let mut output = Vec::new();
        let mut buffer = [0; 4096];
        while let Some(wait) = self.lifetime.next_wait() {
            let _ = rustix::net::send(&self.heartbeat, b".", SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            let watched = [Some(self.console.as_fd()), Some(self.stop.as_fd())];
            let Ok([has_output, must_stop]) = sys::poll_readable(watched, Some(wait)) else {
                break;
            };
            if has_output {
                let Ok(count @ 1..) = self.console.read(&mut buffer) else {
                    break;
                };
                output.extend(&buffer[..count]);
                if log::level().is_some() {
                    log_whole_lines(&mut output);
                }
                output.drain(..output.len().saturating_sub(KEPT_OUTPUT));
            }
            if must_stop {
                break;
            }
        }
        output
    }
}

/// Moves the complete lines of the console's output to standard error. Our processes in the guest log there.
fn log_whole_lines(output: &mut Vec<u8>) {
    while let Some(end) = memchr::memchr(b'\n', output) {
        let line = format!("vm: {}\n", String::from_utf8_lossy(&output[..end]).trim_end());
        let _ = io::stderr().write_all(line.as_bytes());
        output.drain(..=end);
    }
}

fn command_line(plan: &Plan, ports: &[(&str, RawFd)]) -> Command {
    let board = machine::board();
    let mut command = Command::new(machine::program());
    command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
    command.args(["-display", "none"]);
    command.args(["-serial", "stdio"]);
    command.args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"]);
    command.args(board.arguments);
    command.args(match plan.accelerator {
        Accelerator::Kvm => ["-accel", "kvm", "-cpu", "host"],
        Accelerator::Emulation => ["-accel", "tcg", "-cpu", "max,la57=off"],
    });
    command.args(["-m", &format!("{}M", plan.memory.div_ceil(2 << 20) * 2)]);
    command.args(["-smp", &plan.cpus.to_string()]);
    command.arg("-kernel").arg(plan.kernel);
    command.arg("-initrd").arg(&plan.initramfs.path);
    command.args(["-append", &kernel_command_line(plan)]);
    // Port 0 is reserved for a console.
    command.args([
        "-device",
        &format!("virtio-serial-{},max_ports={}", board.bus, ports.len() + 1),
    ]);
    for (name, fd) in ports {
        command.args(["-chardev", &format!("socket,id={name},fd={fd}")]);
        command.args(["-device", &format!("virtserialport,chardev={name},name={name}")]);
    }
    for (number, path) in plan.read_only.iter().enumerate() {
        add_disk(&mut command, board, &protocol::disk_name(number), path, "readonly=on");
    }
    add_disk(
        &mut command,
        board,
        WRITABLE_DISK,
        plan.writable,
        "cache=unsafe,werror=report",
    );
    command
}

fn add_disk(command: &mut Command, board: &Board, name: &str, path: &Path, options: &str) {
    let file = path.to_string_lossy().replace(',', ",,");
    let drive = format!("if=none,id={name},format=raw,file.locking=off,{options},file.filename={file}");
    command.args(["-drive", &drive]);
    command.args([
        "-device",
        &format!("virtio-blk-{},drive={name},serial={name}", board.bus),
    ]);
}

/// Returns the kernel's options. It passes those that it does not know to pid 1, as variables.
fn kernel_command_line(plan: &Plan) -> String {
    let mut line = KERNEL_OPTIONS.to_owned();
    if plan.accelerator == Accelerator::Emulation {
        // An emulated machine cannot measure its own clock, which is the host's.
        line += &format!(" tsc=reliable tsc_early_khz={} no_timer_check", *COUNTER_KHZ);
    }
    if let Some(level) = log::level() {
        line += &format!(" {}={level}", log::VARIABLE);
    }
    format!(
        "{line} LD_LIBRARY_PATH=\"{}\" -- {GUEST_ARGUMENT}",
        plan.initramfs.library_path
    )
}

/// The rate of the processor's time-stamp counter.
static COUNTER_KHZ: LazyLock<u64> = LazyLock::new(|| {
    let first = CounterReading::take_best();
    std::thread::sleep(Duration::from_millis(10));
    let last = CounterReading::take_best();
    let ticks = last.ticks.wrapping_sub(first.ticks);
    (ticks as f64 / (last.time - first.time).as_secs_f64() / 1000.0) as u64
});

/// The time-stamp counter and the clock at one moment.
struct CounterReading {
    ticks: u64,
    time: Instant,
    /// How many ticks it took to read both.
    uncertainty: u64,
}

impl CounterReading {
    /// Takes a few readings, and returns the one least likely to have been interrupted.
    fn take_best() -> Self {
        // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
        let counter = || unsafe { std::arch::x86_64::_rdtsc() };
        let readings = (0..8).map(|_| {
            let ticks = counter();
            let time = Instant::now();
            let uncertainty = counter().wrapping_sub(ticks);
            Self {
                ticks,
                time,
                uncertainty,
            }
        });
        readings
            .min_by_key(|reading| reading.uncertainty)
            .expect("there are eight")
    }
}
