//! Asking the user's systemd for a cgroup of our own, in which limits are exact.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// Slurm, PBS, LSF, Grid Engine, HTCondor and Flux account for a job by its cgroup, so we never leave one of theirs.
const BATCH_VARIABLES: [&str; 6] = [
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "SGE_TASK_ID",
    "_CONDOR_JOB_AD",
    "FLUX_JOB_ID",
];
/// The files that hold a v2 group's limits. Each begins with `max` if there is none.
const LIMIT_FILES: [&str; 3] = ["memory.max", "memory.high", "cpu.max"];
const PATIENCE: Duration = Duration::from_secs(5);

/// A process that stays in the login session until we end. With the last session, systemd would stop our scope too.
static PLACEHOLDER: OnceLock<Child> = OnceLock::new();

/// Moves this process from the v2 group `own` into a new, delegated scope.
pub fn enter_delegated_scope(own: &Path) -> io::Result<()> {
    if BATCH_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
        return Err(io::Error::other("this is a job of a batch system"));
    }
    let user = rustix::process::geteuid().as_raw();
    let users_slice = own
        .ancestors()
        .find(|group| group.ends_with(format!("user-{user}.slice")));
    // Someone stops a service by its cgroup, and expects all of it to end.
    let Some(users_slice) = users_slice.filter(|_| own.extension().is_some_and(|kind| kind == "scope")) else {
        return Err(io::Error::other("this is not a session of the user's"));
    };
    if own
        .ancestors()
        .take_while(|group| *group != users_slice)
        .any(has_a_limit)
    {
        return Err(io::Error::other("we would escape from a limit"));
    }
    let controllers = fs_err::read_to_string(users_slice.join(format!("user@{user}.service/cgroup.controllers")))?;
    if !controllers.contains("memory") {
        return Err(io::Error::other("the user's systemd has no memory controller"));
    }
    // It reads until our end of the pipe closes.
    let placeholder = quiet("cat")
        .stdin(Stdio::piped())
        .current_dir("/")
        .process_group(0)
        .spawn()?;
    PLACEHOLDER.get_or_init(|| placeholder);
    let scope = format!("proofbox-{}.scope", std::process::id());
    start_scope(&scope)?;
    wait_until_in(&scope)
}

fn has_a_limit(group: &Path) -> bool {
    let is_set = |file| std::fs::read_to_string(group.join(file)).is_ok_and(|limit| !limit.starts_with("max"));
    LIMIT_FILES.into_iter().any(is_set)
}

fn quiet(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Makes the call that `systemd-run --user --scope -p Delegate=yes` makes. That command could only start us afresh.
fn start_scope(name: &str) -> io::Result<()> {
    let mut busctl = quiet("busctl");
    busctl.args(["--user", &format!("--timeout={}", PATIENCE.as_secs()), "call"]);
    busctl.args([
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
    ]);
    // The arguments are a name, a mode, three properties, and no further units.
    busctl.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", "3"]);
    busctl.args(["PIDs", "au", "1", &std::process::id().to_string()]);
    busctl.args(["Delegate", "b", "true"]);
    busctl.args(["CollectMode", "s", "inactive-or-failed"]);
    if !busctl.arg("0").status()?.success() {
        return Err(io::Error::other("the user's systemd refused a scope"));
    }
    Ok(())
}

/// Waits for systemd, which answers the call before it has moved us.
fn wait_until_in(scope: &str) -> io::Result<()> {
    let began = Instant::now();
    while !fs_err::read_to_string("/proc/self/cgroup")?.contains(scope) {
        if began.elapsed() > PATIENCE {
            return Err(io::Error::other("the user's systemd did not move us"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
