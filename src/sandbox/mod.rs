//! Runs commands under a declarative [`Spec`]. Knows nothing of C or benchmarks.
//!
//! Each folder holds the code of one process:
//!
//! - The `supervisor` is the process that holds a [`Sandbox`].
//! - The `keeper` is a single-threaded copy of this program. It makes the namespaces and enforces the limits from
//!   outside the pid namespace.
//! - `init` is the keeper's child and the sandbox's pid 1. It starts commands.
//! - The `observer` is a fork of init that traces one command.
//! - The `vm` backend runs a supervisor, a keeper and an init inside a virtual machine.
//!
//! None of them is loaded from the root filesystem, so they start whatever C library that has. The files beside
//! this one are shared by several of the processes.

mod addresses;
mod allowed;
mod cgroup;
mod changes;
mod command;
mod defaults;
mod diagnose;
mod errand;
pub mod host;
mod init;
mod keeper;
mod mount_table;
pub mod observer;
mod plan;
mod process;
mod report;
mod spec;
mod supervisor;
mod switchboard;
mod sys;
mod systemd;
#[cfg(test)]
mod tests;
mod users;
mod vm;
mod wait_flag;
mod wire;

pub use addresses::Published;
pub use allowed::{Address, Allowed, is_loopback};
pub use changes::*;
pub use command::*;
pub use defaults::ChosenLimits;
pub use diagnose::SetupError;
pub use errand::{Errand, FileKind};
pub use plan::{VISIBLE_IN_SYS, WORKLOAD_CAPABILITIES};
pub use process::{close_inherited_files, die_with_this_thread};
pub use report::*;
pub use spec::*;
pub use supervisor::channel::{Channel, Control, Input, Session};
pub use supervisor::gateway::is_outside;
pub use supervisor::handle::Sandbox;
pub use supervisor::job_dir::remove_all as remove_job_dirs;
pub use supervisor::keeper_process::fork_spare as fork_spare_keeper;
pub use supervisor::shared::{Shared, Standing};
pub use supervisor::subordinate::{has_subordinate_ids, remove as remove_with_owners, unpack_with_owners};
#[cfg(target_feature = "crt-static")]
pub use sys::use_built_in_name_services;
pub use users::{UserIds, Users, is_root};
pub use vm::{QEMU, check as check_vm, kvm_is_usable, qemu_version};
pub use wire::{receive, send};

/// Leaves the host as it was found. Call it once no sandbox is left.
pub fn release() {
    supervisor::keeper_process::dismiss_spare();
    cgroup::release();
}

/// Takes over the process if it was started as a keeper, a helper for subordinate ids or a virtual machine's pid 1. Call it first in `main`.
pub fn become_helper_if_asked(observer: observer::Observer) {
    match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(keeper::ARGUMENT) => keeper::main(observer, None),
        Some(supervisor::subordinate::HELPER_ARGUMENT) => supervisor::subordinate::helper_main(),
        Some(vm::protocol::GUEST_ARGUMENT) if std::process::id() == 1 => vm::guest::main(),
        _ => {}
    }
}
