//! The checks that need no sandbox: the machine, its resources and its programs.

use std::path::Path;

use super::check::{Check, Health};
use crate::base::text::decode;
use crate::base::units::show_size;
use crate::sandbox::{self, host};
use crate::store::Store;

const OLDEST_KERNEL: (u32, u32) = (4, 18);
/// Room for an unpacked root filesystem and a few builds.
const COMFORTABLE_SPACE: u64 = 4 << 30;

pub fn architecture() -> Check {
    let uname = rustix::system::uname();
    let architecture = uname.machine().to_string_lossy();
    let check = Check::ok("architecture", &*architecture);
    if architecture == "x86_64" {
        return check;
    }
    check.with_problem(Health::Failed, "proofbox and its root filesystems are for x86_64 only.")
}

pub fn kernel() -> Check {
    let uname = rustix::system::uname();
    let check = Check::ok("kernel", format!("Linux {}", uname.release().to_string_lossy()));
    if host::kernel_version() >= OLDEST_KERNEL {
        return check;
    }
    let cure = "Sandboxes need Linux 4.18 or later. On this one, use --backend vm.";
    check.with_problem(Health::Failed, cure)
}

/// Checks the cores, memory, disk space and programs that grading has to work with.
pub fn resources(store: &Store) -> Vec<Check> {
    let mut checks = vec![allocation(), free_space("store", store.root())];
    if let Ok(scratch) = store.scratch_root() {
        checks.push(free_space("scratch", scratch));
    }
    checks.extend([users(), oom_score_adjustment(), git(), virtual_machines(store)]);
    checks
}

fn allocation() -> Check {
    let mut detail = format!("{} cores and {} of memory", host::cores(), show_size(host::memory()));
    if let Some(container) = host::outer_container() {
        detail += &format!(", inside {container}");
    }
    Check::ok("allocation", detail)
}

/// Checks the space at `path`. The check has the same `name` as the flag that moves the directory.
fn free_space(name: &'static str, path: &Path) -> Check {
    let free = rustix::fs::statvfs(path).map_or(0, |fs| fs.f_bavail * fs.f_frsize);
    let check = Check::ok(name, format!("{}, with {} free", path.display(), show_size(free)));
    if free >= COMFORTABLE_SPACE {
        return check;
    }
    let needed = show_size(COMFORTABLE_SPACE);
    let cure = format!("A root filesystem and a few builds take {needed}; move it with --{name}.");
    check.with_problem(Health::Weaker, &cure)
}

/// Grading always has one uid, so neither answer is a problem.
fn users() -> Check {
    if sandbox::has_subordinate_ids() {
        Check::ok("users", "/etc/subuid grants you subordinate ids")
    } else {
        Check::ok("users", "one uid, which all users of a sandbox share")
    }
}

fn oom_score_adjustment() -> Check {
    let text = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap_or_default();
    let adjustment: i32 = text.trim().parse().unwrap_or(0);
    let check = Check::ok("oom_score_adj", adjustment.to_string());
    if adjustment <= 0 {
        return check;
    }
    let cure = "redis's oom-score-adj tests fail when it is raised, whatever the patch. Ask for jobs to start at 0.";
    check.with_problem(Health::Weaker, cure)
}

fn git() -> Check {
    let Ok(output) = std::process::Command::new("git").arg("--version").output() else {
        let cure = "Install git; eval reads repositories with it.";
        return Check::weaker("git", "not on PATH", cure);
    };
    Check::ok("git", decode(&output.stdout).trim())
}

fn virtual_machines(store: &Store) -> Check {
    let Some(version) = sandbox::qemu_version() else {
        let detail = format!("{} is not on PATH", sandbox::QEMU);
        return Check::weaker("vm", detail, "Install QEMU if you want --backend vm.");
    };
    let check = Check::ok("vm", version);
    let images = store.images_directory();
    if images.is_ok_and(|images| sandbox::kvm_is_usable(&images)) {
        return check;
    }
    let cure = "--backend vm is emulated, and slow. Ask for access to a working /dev/kvm (the kvm group).";
    check.with_problem(Health::Weaker, cure)
}
