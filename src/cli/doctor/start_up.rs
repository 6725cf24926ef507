//! The checks that start a real sandbox: first the plainest one, then one more feature at a time.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, bail};

use super::check::{Check, Health};
use crate::reuse::{Mode, Request, Scope};
use crate::sandbox::{Command, Input, Isolation, Limits, Mechanism, Network, Observed, Options, Sandbox, Spec};
use crate::store::Store;
use crate::tree;

const TIMEOUT_SECONDS: f64 = 60.0;

/// Checks each feature of a sandbox. If not even the plainest sandbox starts, that is the only check.
pub fn check(store: &Store) -> Vec<Check> {
    if let Err(error) = start(store, plainest()) {
        return vec![Check::failed("sandbox", &error)];
    }
    vec![
        Check::ok("sandbox", "namespaces, pivot_root, capabilities and seccomp work"),
        network(store),
        private_proc(store),
        overlay(store),
        cgroups(store),
        reuse(store),
    ]
}

/// Returns the options that ask the least of the host.
fn plainest() -> Options {
    Options {
        network: Network::Host,
        host_proc: true,
        no_overlay: true,
        no_cgroup: true,
        ..Options::default()
    }
}

fn network(store: &Store) -> Check {
    let options = Options {
        network: Network::None,
        ..plainest()
    };
    Check::required("network", start(store, options), "each job gets a private loopback")
}

fn private_proc(store: &Store) -> Check {
    let options = Options {
        host_proc: false,
        ..plainest()
    };
    Check::required("proc", start(store, options), "each job sees only its own processes")
}

fn overlay(store: &Store) -> Check {
    let options = Options {
        no_overlay: false,
        ..plainest()
    };
    let cure = "Each job gets a copy of its files, which is slower. \
                Overlays need Linux 5.11 and --scratch on a local file system.";
    Check::optional(
        "overlay",
        start(store, options),
        "layers are stacked without copying",
        cure,
    )
}

fn cgroups(store: &Store) -> Check {
    let options = Options {
        no_cgroup: false,
        ..plainest()
    };
    let limits = match start(store, options) {
        Ok(isolation) => isolation.limits,
        Err(error) => return Check::failed("cgroups", &error),
    };
    let name = |mechanism| match mechanism {
        Mechanism::CgroupV2 => "cgroup v2",
        Mechanism::CgroupV1 => "cgroup v1",
        _ => "watchdog",
    };
    let detail = format!(
        "memory by {}, processes by {}",
        name(limits.memory.by),
        name(limits.pids.by)
    );
    let check = Check::ok("cgroups", detail);
    if !limits.memory.best_effort && !limits.pids.best_effort {
        return check;
    }
    let cure = if std::env::var_os("SLURM_JOB_ID").is_some() {
        "Limits are best effort, as is usual under Slurm; jobs are admitted with headroom."
    } else {
        "Limits are best effort. For exact ones, start proofbox in a login session under systemd, \
         or alone in a delegated cgroup."
    };
    check.with_problem(Health::Weaker, cure)
}

fn reuse(store: &Store) -> Check {
    let trial = with_sandbox(store, plainest(), trace_a_command);
    let cure = "Every candidate is built from scratch. \
                Ask for: sysctl -w kernel.yama.ptrace_scope=2, or a container that allows ptrace.";
    Check::optional("reuse", trial, "builds can be traced and replayed", cure)
}

/// Runs an empty file under the observer. It fails to start, but only after the observer has attached to it.
fn trace_a_command(sandbox: &mut Sandbox) -> Result<()> {
    sandbox.import(|out| Ok(tree::one_file(out, "empty", &[])?))?;
    let request = Request::new(Mode::Record, Scope::Compilers, Scope::Nothing);
    let command = Command {
        observe: Some(request.to_observe()),
        ..Command::new(["/empty"], "/")
    };
    match sandbox.exec(&command, Input::Nothing, &mut Vec::new())?.observed {
        Some(Observed::Unavailable(why) | Observed::Failed(why)) => bail!("{why}"),
        _ => Ok(()),
    }
}

/// Starts and ends a sandbox with `options`, and returns the isolation that it got.
fn start(store: &Store, options: Options) -> Result<Isolation> {
    with_sandbox(store, options, |sandbox| Ok(sandbox.isolation().clone()))
}

/// Calls `work` with a sandbox that has an empty root filesystem, and no fallback for what the host refuses.
fn with_sandbox<T>(store: &Store, options: Options, work: impl FnOnce(&mut Sandbox) -> Result<T>) -> Result<T> {
    let layer = store.temporary_directory()?;
    fs_err::set_permissions(layer.path(), PermissionsExt::from_mode(0o755))?;
    let mut sandbox = Sandbox::create_without_fallback(&Spec {
        layers: vec![layer.path().to_owned()],
        mounts: Vec::new(),
        limits: Limits {
            timeout: TIMEOUT_SECONDS,
            ..Limits::default()
        },
        options,
        scratch: store.work_directory()?.to_owned(),
        users: Default::default(),
        reach: Default::default(),
        spare_copies: None,
        machine: None,
    })?;
    let result = work(&mut sandbox);
    sandbox.finish_with(result)
}
