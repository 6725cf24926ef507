//! Runs commands under a declarative [`Spec`]. Knows nothing of C or benchmarks.
//!
//! Three processes make a sandbox. The *supervisor* holds a [`Sandbox`]. The *keeper*, a single-threaded copy of
//! this program, makes the namespaces and enforces the limits from outside the pid namespace. Its child, *init*, is pid
//! 1 and starts commands. Neither is loaded from the root filesystem, so both start whatever C library that has.

mod cgroup;
mod changes;
mod diagnose;
pub mod host;
mod init;
mod keeper;
pub mod observer;
mod spec;
mod supervisor;
mod switchboard;
mod sys;
#[cfg(test)]
mod tests;
mod vm;
mod wire;

pub use changes::{Change, ChangeKind, ChangeQuery, Changes};
pub use diagnose::SetupError;
pub use spec::*;
pub use supervisor::channel::{Channel, Control, Input, Session};
pub use supervisor::handle::Sandbox;
pub use supervisor::job_dir::remove_all as remove_job_dirs;
pub use supervisor::keeper_process::fork_spare as fork_spare_keeper;
pub use supervisor::shared::{Shared, Standing, Strikes};
pub use sys::die_with_this_thread;
pub use vm::{QEMU, check as check_vm, kvm_is_usable, qemu_version};
pub use wire::{receive, send};

/// Leaves the host as it was found. Call it once no sandbox is left.
pub fn release() {
    supervisor::keeper_process::dismiss_spare();
    cgroup::release();
}

/// For a process that outlives its caller, whose pipes and locks it must not hold. Call it before opening any file.
pub fn close_inherited_files() -> std::io::Result<()> {
    sys::close_all_except(&[])
}

/// Takes over the process if it was started as one of the sandbox's helpers. Call it before any thread exists.
pub fn become_helper_if_asked(observer: observer::Observer) {
    match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(supervisor::keeper_process::KEEPER_ARGUMENT) => keeper::main(observer, None),
        Some(vm::guest::ARGUMENT) if std::process::id() == 1 => vm::guest::main(),
        _ => {}
    }
}
