//! Signals: they stop our work, except while `run` passes them on to its command, and except the SIGTERM that
//! drains a server.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::sync::Mutex;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};

use crate::base::cancel;

/// How long work gets to unwind. Past it we exit anyway: sandboxes die with us, and the next run clears their files.
const GRACE: Duration = Duration::from_secs(10);

static PASSED_TO: Mutex<Option<PipeWriter>> = Mutex::new(None);
static DRAIN: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

pub fn listen() -> io::Result<()> {
    // Under nohup, a hang-up must stay ignored.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok())
        .unwrap_or(0);
    let hang_up = Some(SIGHUP).filter(|signal| ignored & 1 << (signal - 1) == 0);
    let mut signals = signal_hook::iterator::Signals::new(
        [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH]
            .into_iter()
            .chain(hang_up),
    )?;
    std::thread::spawn(move || {
        for signal in signals.forever() {
            if let Some(pipe) = &mut *PASSED_TO.lock().unwrap() {
                let _ = pipe.write(&[signal as u8]);
            } else if let Some(drain) = DRAIN.lock().unwrap().take_if(|_| signal == SIGTERM) {
                drain();
            } else if signal != SIGWINCH {
                let patience = if cancel::signal().is_some() {
                    Duration::from_secs(1)
                } else {
                    GRACE
                };
                cancel::request(signal);
                std::thread::spawn(move || {
                    std::thread::sleep(patience);
                    std::process::exit(128 + signal);
                });
            }
        }
    });
    Ok(())
}

/// The first SIGTERM calls `drain` instead of stopping our work.
pub fn on_terminate(drain: impl FnOnce() + Send + 'static) {
    *DRAIN.lock().unwrap() = Some(Box::new(drain));
}

/// While it lives, each signal arrives here as one byte.
pub struct Passed(pub PipeReader);

impl Passed {
    pub fn begin() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::NONBLOCK)?;
        *PASSED_TO.lock().unwrap() = Some(writer);
        Ok(Self(reader))
    }
}

impl Drop for Passed {
    fn drop(&mut self) {
        *PASSED_TO.lock().unwrap() = None;
    }
}
