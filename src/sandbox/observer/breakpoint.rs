//! A breakpoint in a stopped process: an `int3` instruction in place of one byte of its code.

use std::io;

use nix::sys::ptrace::{self, AddressType};
use nix::unistd::Pid;

const INT3: u8 = 0xcc;

#[derive(Clone, Copy)]
pub struct Breakpoint {
    address: u64,
    original: u8,
}

impl Breakpoint {
    pub fn insert(pid: Pid, address: u64) -> io::Result<Self> {
        let original = swap_byte(pid, address, INT3)?;
        Ok(Self { address, original })
    }

    /// Returns whether the thread has just executed the `int3`.
    pub fn is_hit(self, pid: Pid) -> io::Result<bool> {
        Ok(ptrace::getregs(pid)?.rip == self.address + 1)
    }

    pub fn remove(self, pid: Pid) -> io::Result<()> {
        swap_byte(pid, self.address, self.original).map(drop)
    }

    /// Removes a breakpoint that was hit, and moves the thread back to the original instruction.
    pub fn rewind(self, pid: Pid) -> io::Result<()> {
        self.remove(pid)?;
        let mut registers = ptrace::getregs(pid)?;
        registers.rip = self.address;
        Ok(ptrace::setregs(pid, registers)?)
    }
}

/// Writes one byte, even to read-only code, and returns the one that was there.
fn swap_byte(pid: Pid, address: u64, byte: u8) -> io::Result<u8> {
    // ptrace moves whole words, and an aligned one lies within one page.
    let offset = address % 8;
    let word_address = (address - offset) as AddressType;
    let mut word = ptrace::read(pid, word_address)?.to_ne_bytes();
    let original = std::mem::replace(&mut word[offset as usize], byte);
    ptrace::write(pid, word_address, i64::from_ne_bytes(word))?;
    Ok(original)
}
