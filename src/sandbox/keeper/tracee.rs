//! Having a process of the sandbox make a few system calls of our choosing, in place of the one that it is in.

use std::io;

use libc::{seccomp_data, user_regs_struct};
use nix::errno::Errno;
use nix::sys::ptrace::{self, AddressType, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::sandbox::process;

const SYSCALL_INSTRUCTION_LENGTH: u64 = 2;
/// A function may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;

/// A stopped process. Dropping it kills the process, which could otherwise go on with a change that is half made.
pub struct Tracee<'a> {
    pid: Pid,
    /// It is called while we wait for the process, sleeps for a moment, and returns whether to go on waiting.
    pause: &'a mut dyn FnMut() -> bool,
    is_attached: bool,
    registers: Option<user_regs_struct>,
    signal_mask: u64,
    /// A SIGSTOP, which cannot be blocked, has been held back.
    owes_stop: bool,
}

impl<'a> Tracee<'a> {
    /// Interrupts `call`, in which a filter holds the process. Fails if something else traces it.
    pub fn stop_in_call(pid: Pid, call: &seccomp_data, pause: &'a mut dyn FnMut() -> bool) -> io::Result<Self> {
        ptrace::seize(pid, Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_EXITKILL)?;
        let mut tracee = Self {
            pid,
            pause,
            is_attached: true,
            registers: None,
            signal_mask: 0,
            owes_stop: false,
        };
        ptrace::interrupt(pid)?;
        let signal = match tracee.next_stop()? {
            WaitStatus::Stopped(_, signal) => Some(signal),
            _ => None,
        };
        let registers = ptrace::getregs(pid)?;
        let is_in_call = registers.rip == call.instruction_pointer
            && registers.orig_rax == call.nr as u64
            && registers.rdi == call.args[0];
        if signal.is_some() || !is_in_call {
            // The process handles its signal, and then makes the call again.
            ptrace::detach(pid, signal)?;
            tracee.is_attached = false;
            return Err(io::ErrorKind::Interrupted.into());
        }
        tracee.registers = Some(registers);
        tracee.signal_mask = tracee.swap_signal_mask(u64::MAX)?;
        Ok(tracee)
    }

    /// Makes one call, and returns its result as the kernel gives it.
    pub fn call(&mut self, number: i64, [first, second]: [u64; 2]) -> io::Result<i64> {
        let mut registers = self.registers_with(libc::SYS_getpid);
        registers.rip -= SYSCALL_INSTRUCTION_LENGTH;
        ptrace::setregs(self.pid, registers)?;
        self.run_to_call()?;
        // The call is chosen only once the process is in the kernel, where none of its own code can alter it.
        let mut registers = ptrace::getregs(self.pid)?;
        registers.orig_rax = number as u64;
        registers.rdi = first;
        registers.rsi = second;
        ptrace::setregs(self.pid, registers)?;
        self.run_to_call()?;
        Ok(ptrace::getregs(self.pid)?.rax as i64)
    }

    /// Writes `words` to the unused part of the stack, and returns their address.
    pub fn place(&mut self, words: &[u64]) -> io::Result<u64> {
        let start = self
            .registers_with(0)
            .rsp
            .wrapping_sub(RED_ZONE + size_of_val(words) as u64);
        for (index, &word) in (0..).zip(words) {
            ptrace::write(self.pid, start.wrapping_add(8 * index) as AddressType, word as i64)?;
        }
        Ok(start)
    }

    /// Lets the process go on as if its own call had returned `result`.
    pub fn resume_with(mut self, result: i32) -> io::Result<()> {
        ptrace::setregs(self.pid, self.registers_with(result.into()))?;
        self.swap_signal_mask(self.signal_mask)?;
        ptrace::detach(self.pid, None)?;
        self.is_attached = false;
        if self.owes_stop {
            process::kill(self.pid, Signal::SIGSTOP);
        }
        Ok(())
    }

    /// Returns the registers of the interrupted call with `rax` set, and marked so that the kernel does not restart it.
    fn registers_with(&self, rax: i64) -> user_regs_struct {
        user_regs_struct {
            rax: rax as u64,
            orig_rax: u64::MAX,
            ..self.registers.expect("they were read when the process stopped")
        }
    }

    /// Runs the process until it enters or leaves a system call.
    fn run_to_call(&mut self) -> io::Result<()> {
        loop {
            ptrace::syscall(self.pid, None)?;
            match self.next_stop()? {
                WaitStatus::PtraceSyscall(_) => return Ok(()),
                WaitStatus::Stopped(_, Signal::SIGSTOP) => self.owes_stop = true,
                WaitStatus::PtraceEvent(..) => {}
                _ => return Err(io::Error::other("it crashed")),
            }
        }
    }

    fn next_stop(&mut self) -> io::Result<WaitStatus> {
        while (self.pause)() {
            match waitpid(self.pid, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL))? {
                WaitStatus::StillAlive => {}
                WaitStatus::Exited(..) | WaitStatus::Signaled(..) => {
                    self.is_attached = false;
                    return Err(Errno::ESRCH.into());
                }
                stop => return Ok(stop),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn swap_signal_mask(&self, new: u64) -> io::Result<u64> {
        let pid = self.pid.as_raw();
        let mut old = 0u64;
        // SAFETY: each request is given the size of its mask, which outlives the call.
        unsafe {
            Errno::result(libc::ptrace(
                libc::PTRACE_GETSIGMASK,
                pid,
                size_of::<u64>(),
                &raw mut old,
            ))?;
            Errno::result(libc::ptrace(
                libc::PTRACE_SETSIGMASK,
                pid,
                size_of::<u64>(),
                &raw const new,
            ))?;
        }
        Ok(old)
    }
}

impl Drop for Tracee<'_> {
    fn drop(&mut self) {
        if self.is_attached {
            process::kill(self.pid, Signal::SIGKILL);
            // Its parent learns of its death only after we have.
            while process::wait(Some(self.pid), WaitPidFlag::empty()).is_some_and(|waited| waited.status().is_none()) {}
        }
    }
}
