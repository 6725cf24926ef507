//! The observer: a fork of init that follows one command's processes with ptrace.
//!
//! This module turns what ptrace reports into [`Event`]s. What to make of them is up to an [`Observer`] function.

mod alarm;
mod breakpoint;
mod inspect;
mod kernel;
mod signal;
mod stand_in;
mod tracer;
mod untraced;

use std::io::{PipeWriter, Write};
use std::sync::Arc;

use nix::sys::ptrace::{self, Options};
pub use nix::unistd::Pid;

pub use self::alarm::Alarm;
pub use self::inspect::{read_memory, read_path, read_proc, read_proc_text};
pub use self::signal::Sender;
pub use self::tracer::{Event, Tracer};
pub use self::untraced::Untraced;
use crate::sandbox::init::trampoline::Trampoline;
use crate::sandbox::{Observe, Observed};

/// A function that gets the request of an [`Observe`], takes events until there are none, and returns its findings.
pub type Observer = fn(&str, &mut Tracer) -> anyhow::Result<String>;

/// Detaches from a stopped process, if this process traces it.
pub(super) fn let_go(pid: i32) {
    let _ = ptrace::detach(Pid::from_raw(pid), None);
}

/// Attaches to `root` and runs `observer`. The root waits for a byte from `gate`, which says whether to stop at
/// system calls.
pub(super) fn observe(
    root: i32,
    observe: &Observe,
    mut gate: &PipeWriter,
    trampoline: &Arc<Trampoline>,
    observer: Observer,
) -> Observed {
    let root = Pid::from_raw(root);
    let attached = attach(root, observe);
    let stops_at_calls = attached.is_ok() && observe.system_calls;
    let _ = gate.write_all(&[stops_at_calls.into()]);
    if let Err(why) = attached {
        return Observed::Unavailable(why);
    }
    match observer(&observe.request, &mut Tracer::new(root, trampoline.clone())) {
        Ok(findings) => Observed::Done(findings),
        Err(error) => Observed::Failed(format!("{error:#}")),
    }
}

fn attach(root: Pid, observe: &Observe) -> Result<(), String> {
    let mut options = Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEEXEC;
    if observe.system_calls {
        // Without an observer, the filter would fail nearly every call of whatever is left running.
        options |= Options::PTRACE_O_TRACESECCOMP | Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_EXITKILL;
    } else if !proc_uses_our_pids() {
        return Err("the host's /proc does not show processes by the sandbox's pids".into());
    }
    ptrace::seize(root, options).map_err(|error| format!("ptrace is refused ({})", std::io::Error::from(error)))
}

fn proc_uses_our_pids() -> bool {
    std::fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == Pid::this().to_string().as_str())
}
