//! Making a process that has just loaded a program print some text and exit, instead of running that program.

use std::collections::VecDeque;
use std::io;
use std::os::unix::fs::FileExt;

use nix::sys::ptrace::{self, AddressType};
use nix::unistd::Pid;

/// `int3; syscall; int3`, padded to a word. Registers set at the exec stop would be overwritten as execve returns,
/// so the code begins with a trap.
const CODE: [u8; 8] = [0xcc, 0x0f, 0x05, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc];
/// This much fits in the stack that the kernel maps for every new program.
const MAX_WRITE_LENGTH: usize = 1 << 15;

pub struct StandIn {
    /// The address of the `syscall` instruction.
    call: u64,
    /// The address, below the stack pointer, to which text is copied.
    buffer: u64,
    /// Each descriptor with the text that is still to be written to it.
    writes: VecDeque<(i32, Vec<u8>)>,
    exit_code: i32,
}

impl StandIn {
    /// Overwrites the program's entry point. The process traps as soon as it is resumed.
    pub fn install(pid: Pid, writes: Vec<(i32, Vec<u8>)>, exit_code: i32) -> io::Result<Self> {
        let entry = ptrace::getregs(pid)?;
        ptrace::write(pid, entry.rip as AddressType, i64::from_ne_bytes(CODE))?;
        Ok(Self {
            call: entry.rip + 1,
            buffer: entry.rsp - MAX_WRITE_LENGTH as u64,
            writes: writes.into(),
            exit_code,
        })
    }

    /// At a trap, accounts for the write that was just made and sets up the next system call.
    pub fn advance(&mut self, pid: Pid) -> io::Result<()> {
        let mut registers = ptrace::getregs(pid)?;
        let is_first_trap = registers.rip == self.call;
        if !is_first_trap {
            self.account_for_write(registers.rax as i64)?;
        }
        self.writes.retain(|(_, text)| !text.is_empty());
        registers.rip = self.call;
        if let Some((fd, text)) = self.writes.front() {
            let chunk = &text[..text.len().min(MAX_WRITE_LENGTH)];
            let memory = std::fs::File::options().write(true).open(format!("/proc/{pid}/mem"))?;
            memory.write_all_at(chunk, self.buffer)?;
            registers.rax = libc::SYS_write as u64;
            registers.rdi = *fd as u64;
            registers.rsi = self.buffer;
            registers.rdx = chunk.len() as u64;
        } else {
            registers.rax = libc::SYS_exit_group as u64;
            registers.rdi = self.exit_code as u64;
        }
        Ok(ptrace::setregs(pid, registers)?)
    }

    fn account_for_write(&mut self, result: i64) -> io::Result<()> {
        match self.writes.front_mut() {
            Some((_, text)) if result > 0 => {
                text.drain(..result as usize);
                Ok(())
            }
            // The real program might have done anything about a failed write.
            _ => Err(io::Error::other(format!(
                "a replayed write failed with errno {}",
                -result
            ))),
        }
    }
}
