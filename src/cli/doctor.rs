//! `proofbox doctor`: tries each part of the real start-up sequence by itself.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{SOME_NOT_DONE, print};
use crate::base::text::printable;
use crate::base::units::show_size;
use crate::reuse::{Mode, Request, Scope};
use crate::sandbox::{
    self, Command, Input, Isolation, Limits, Mechanism, Network, Observed, Options, Sandbox, SetupError, Spec, host,
};
use crate::store::Store;
use crate::tree;

const FORMAT: u32 = 1;
const OLDEST_KERNEL: (u32, u32) = (4, 18);
/// A root filesystem, unpacked, and a few builds.
const COMFORTABLE_SPACE: u64 = 4 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object instead
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    /// Grading works, with less speed, exactness or choice.
    Weaker,
    /// Grading does not work without a change or a flag.
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Health,
    detail: String,
    cure: Option<String>,
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            status: Health::Ok,
            detail: detail.into(),
            cure: None,
        }
    }

    fn unless(self, holds: bool, status: Health, cure: &str) -> Self {
        if holds {
            self
        } else {
            Self {
                status,
                cure: Some(cure.to_owned()),
                ..self
            }
        }
    }

    fn of<T>(name: &'static str, tried: &Result<T>, if_good: &str, if_bad: Health) -> Self {
        let Err(error) = tried else {
            return Self::ok(name, if_good);
        };
        let (detail, cure) = error
            .downcast_ref::<SetupError>()
            .map_or((format!("{error:#}"), None), |error| (error.summary(), error.advice()));
        Self {
            name,
            status: if_bad,
            detail,
            cure,
        }
    }
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let checks: Vec<Check> = machine()
        .into_iter()
        .chain(start_up(store))
        .chain(surroundings(store))
        .collect();
    let works = checks.iter().all(|check| check.status != Health::Failed);
    if arguments.json {
        print(&format!(
            "{}\n",
            serde_json::json!({"format": FORMAT, "ok": works, "checks": checks})
        ))?;
    } else {
        for Check {
            name,
            status,
            detail,
            cure,
        } in &checks
        {
            let status = ["ok", "weaker", "FAILED"][*status as usize];
            let cure: String = cure
                .iter()
                .flat_map(|cure| cure.lines())
                .map(|line| format!("{:22}{line}", "").trim_end().to_owned() + "\n")
                .collect();
            print(&printable(&format!("{status:8}{name:14}{detail}\n{cure}")))?;
        }
    }
    Ok(if works { 0 } else { SOME_NOT_DONE })
}

fn machine() -> [Check; 2] {
    let uname = rustix::system::uname();
    let (architecture, release) = (uname.machine().to_string_lossy(), uname.release().to_string_lossy());
    [
        Check::ok("architecture", &*architecture).unless(
            architecture == "x86_64",
            Health::Failed,
            "proofbox and its root filesystems are for x86_64 only.",
        ),
        Check::ok("kernel", format!("Linux {release}")).unless(
            host::kernel_version() >= OLDEST_KERNEL,
            Health::Failed,
            "Sandboxes need Linux 4.18 or later. On this one, use --backend vm.",
        ),
    ]
}

/// Starts from the least that a sandbox can do with, and adds one thing at a time.
fn start_up(store: &Store) -> Vec<Check> {
    let least = Options {
        network: Network::Host,
        host_proc: true,
        no_overlay: true,
        no_cgroup: true,
        ..Options::default()
    };
    let bare = with_sandbox(store, least, |_| Ok(()));
    let mut checks = vec![Check::of(
        "sandbox",
        &bare,
        "namespaces, pivot_root, capabilities and seccomp work",
        Health::Failed,
    )];
    if bare.is_err() {
        return checks;
    }
    let attempt = |options| with_sandbox(store, options, |sandbox| Ok(sandbox.isolation().clone()));
    checks.push(Check::of(
        "network",
        &attempt(Options {
            network: Network::None,
            ..least
        }),
        "each job gets a private loopback",
        Health::Failed,
    ));
    checks.push(Check::of(
        "proc",
        &attempt(Options {
            host_proc: false,
            ..least
        }),
        "each job sees only its own processes",
        Health::Failed,
    ));
    let overlay = attempt(Options {
        no_overlay: false,
        ..least
    });
    let cure = "Each job gets a copy of its files, which is slower. Overlays need Linux 5.11 and --scratch on a local file system.";
    checks.push(
        Check::of(
            "overlay",
            &overlay,
            "layers are stacked without copying",
            Health::Weaker,
        )
        .unless(overlay.is_ok(), Health::Weaker, cure),
    );
    checks.push(limits(attempt(Options {
        no_cgroup: false,
        ..least
    })));
    let traced = with_sandbox(store, least, trace);
    let cure = "Every candidate is built from scratch. Ask for: sysctl -w kernel.yama.ptrace_scope=2, or a container that allows ptrace.";
    checks.push(
        Check::of("reuse", &traced, "builds can be traced and replayed", Health::Weaker).unless(
            traced.is_ok(),
            Health::Weaker,
            cure,
        ),
    );
    checks
}

fn with_sandbox<T>(store: &Store, options: Options, work: impl FnOnce(&mut Sandbox) -> Result<T>) -> Result<T> {
    let layer = store.temporary_directory()?;
    fs_err::set_permissions(layer.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let (layers, scratch) = (vec![layer.path().to_owned()], store.work_directory()?.to_owned());
    let limits = Limits {
        timeout: 60.0,
        ..Limits::default()
    };
    let mut sandbox = Sandbox::create_without_fallback(&Spec {
        layers,
        mounts: Vec::new(),
        limits,
        options,
        scratch,
        machine: None,
    })?;
    let result = work(&mut sandbox);
    sandbox.finish_with(result)
}

/// The program is empty and fails to start, but only after the observer has attached to it.
fn trace(sandbox: &mut Sandbox) -> Result<()> {
    sandbox.import(|out| Ok(tree::one_file(out, "empty", &[])?))?;
    let request = Request {
        mode: Mode::Record,
        scope: Scope::Compilers,
        in_tests: Scope::Nothing,
    };
    let command = Command {
        observe: Some(request.to_observe()),
        ..Command::new(["/empty"], "/")
    };
    match sandbox.exec(&command, Input::Nothing, &mut Vec::new())?.observed {
        Some(Observed::Unavailable(why) | Observed::Failed(why)) => anyhow::bail!("{why}"),
        _ => Ok(()),
    }
}

fn limits(tried: Result<Isolation>) -> Check {
    let Ok(Isolation { limits, .. }) = &tried else {
        return Check::of("cgroups", &tried, "", Health::Failed);
    };
    let name = |by| match by {
        Mechanism::CgroupV2 => "cgroup v2",
        Mechanism::CgroupV1 => "cgroup v1",
        _ => "watchdog",
    };
    let cure = if std::env::var_os("SLURM_JOB_ID").is_some() {
        "Limits are best effort, as is usual under Slurm; jobs are admitted with headroom."
    } else {
        "Limits are best effort. For exact ones, start proofbox alone in a delegated cgroup: systemd-run --user --scope -p Delegate=yes proofbox ..."
    };
    Check::ok(
        "cgroups",
        format!(
            "memory by {}, processes by {}",
            name(limits.memory.by),
            name(limits.pids.by)
        ),
    )
    .unless(
        !limits.memory.best_effort && !limits.pids.best_effort,
        Health::Weaker,
        cure,
    )
}

fn surroundings(store: &Store) -> Vec<Check> {
    let within = host::outer_container()
        .map(|kind| format!(", inside {kind}"))
        .unwrap_or_default();
    let mut checks = vec![Check::ok(
        "allocation",
        format!(
            "{} cores and {} of memory{within}",
            host::cores(),
            show_size(host::memory())
        ),
    )];
    let space = |name, path: &Path, flag| {
        let free = rustix::fs::statvfs(path).map_or(0, |fs| fs.f_bavail * fs.f_frsize);
        let cure = format!(
            "A root filesystem and a few builds take {}; move it with {flag}.",
            show_size(COMFORTABLE_SPACE)
        );
        Check::ok(name, format!("{}, with {} free", path.display(), show_size(free))).unless(
            free >= COMFORTABLE_SPACE,
            Health::Weaker,
            &cure,
        )
    };
    checks.push(space("store", store.root(), "--store"));
    checks.extend(
        store
            .scratch_root()
            .map(|scratch| space("scratch", scratch, "--scratch")),
    );
    let adjustment = std::fs::read_to_string("/proc/self/oom_score_adj")
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(0);
    let cure = "redis's oom-score-adj tests fail when it is raised, whatever the patch. Ask for jobs to start at 0.";
    checks.push(Check::ok("oom_score_adj", adjustment.to_string()).unless(adjustment <= 0, Health::Weaker, cure));
    let git = std::process::Command::new("git")
        .arg("--version")
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    checks.push(Check::ok("git", git.as_deref().unwrap_or("not on PATH")).unless(
        git.is_ok(),
        Health::Weaker,
        "Install git; eval reads repositories with it.",
    ));
    checks.push(match sandbox::qemu_version() {
        None => Check::ok("vm", format!("{} is not on PATH", sandbox::QEMU)).unless(
            false,
            Health::Weaker,
            "Install QEMU if you want --backend vm.",
        ),
        Some(version) => Check::ok("vm", version).unless(
            store
                .images_directory()
                .is_ok_and(|images| sandbox::kvm_is_usable(&images)),
            Health::Weaker,
            "--backend vm is emulated, and slow. Ask for access to a working /dev/kvm (the kvm group).",
        ),
    });
    checks
}
