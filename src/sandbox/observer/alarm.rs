//! A timer that kills the command's own process, and so ends the observer's wait for its next event.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use nix::unistd::{Pid, alarm};

static VICTIM: AtomicI32 = AtomicI32::new(0);

extern "C" fn on_alarm(_: i32) {
    let _ = kill(Pid::from_raw(VICTIM.load(Ordering::Relaxed)), Signal::SIGKILL);
}

/// It is silent until it is started, and again once it is dropped.
pub struct Alarm(());

impl Alarm {
    pub fn for_process(victim: Pid) -> io::Result<Self> {
        VICTIM.store(victim.as_raw(), Ordering::Relaxed);
        let action = SigAction::new(SigHandler::Handler(on_alarm), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler only loads an atomic and makes one system call.
        unsafe { sigaction(Signal::SIGALRM, &action) }?;
        SigSet::from(Signal::SIGALRM).thread_unblock()?;
        Ok(Self(()))
    }

    pub fn start(&self, seconds: u32) {
        alarm::set(seconds);
    }

    pub fn stop(&self) {
        alarm::cancel();
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.stop();
    }
}
