//! A flag through which init tells the keeper whether the job is waiting for the supervisor.
//!
//! It changes with every chunk of output, so it is shared memory and not a message. No command inherits it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy)]
pub struct WaitFlag(&'static AtomicBool);

impl WaitFlag {
    /// Makes a flag that later forks share. It starts out set.
    pub fn new() -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let page = unsafe { libc::mmap(std::ptr::null_mut(), 1, protection, flags, -1, 0) };
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the page holds zeros, is never unmapped, and is used only through this atomic.
        let flag = Self(unsafe { AtomicBool::from_ptr(page.cast()) });
        flag.set(true);
        Ok(flag)
    }

    pub fn set(self, is_waiting: bool) {
        self.0.store(is_waiting, Ordering::Relaxed);
    }

    pub fn is_set(self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
