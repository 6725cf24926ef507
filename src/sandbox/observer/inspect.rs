//! Reading the memory and the `/proc` files of another process.

use std::io::{self, IoSliceMut, Read};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// Returns a file of a process's `/proc` directory.
pub fn read_proc(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    // These files claim to be empty, so `fs::read` would ask for their size and then read them in many tiny steps.
    let mut bytes = Vec::with_capacity(4096);
    let file = std::fs::File::open(format!("/proc/{pid}/{name}"))?;
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Does as [`read_proc`], and replaces what is not UTF-8. A process chooses its own name and arguments.
pub fn read_proc_text(pid: Pid, name: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_proc(pid, name)?).into_owned())
}

/// Returns exactly `length` bytes from `address`.
pub fn read_memory(pid: Pid, address: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let remote = RemoteIoVec {
        base: address as usize,
        len: length,
    };
    if process_vm_readv(pid, &mut [IoSliceMut::new(&mut bytes)], &[remote])? == length {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// Returns the NUL-terminated path at `address`.
pub fn read_path(pid: Pid, mut address: u64) -> io::Result<Vec<u8>> {
    const STEP: u64 = 256;
    let mut path = Vec::new();
    while path.len() <= libc::PATH_MAX as usize {
        // Aligned steps never reach into a page that may not be mapped.
        let part = read_memory(pid, address, (STEP - address % STEP) as usize)?;
        if let Some(end) = memchr::memchr(0, &part) {
            path.extend(&part[..end]);
            return Ok(path);
        }
        address += part.len() as u64;
        path.extend(part);
    }
    Err(io::ErrorKind::InvalidFilename.into())
}
