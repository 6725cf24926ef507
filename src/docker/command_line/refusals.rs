//! Why the flags and commands of Docker that are not served are refused.

use clap::error::{ContextKind, ErrorKind};

/// The flags or commands, and why they cannot be honoured.
const REASONS: [(&str, &str); 14] = [
    (
        "--privileged --cgroupns --userns --group-add",
        "a container never gets more privileges",
    ),
    (
        "--gpus --device --device-cgroup-rule --runtime",
        "a container has no GPU and no other device of the host",
    ),
    ("--pid --ipc --uts", "a container always has these namespaces to itself"),
    ("--sysctl", "a container's kernel settings cannot be changed"),
    ("--read-only", "a container's root is always a writable copy"),
    (
        "--tmpfs --volumes-from volume",
        "only files and folders of the host can be mounted, with -v",
    ),
    ("--hostname -h", "a container's host name is always proofbox"),
    (
        "--add-host --dns --dns-search --dns-option --link --ip --mac-address --network-alias network",
        "containers have no names or addresses on a network; publish a port with -p",
    ),
    (
        "--cpu-shares --cpu-period --cpu-quota --cpuset-cpus --cgroup-parent --memory-reservation --oom-kill-disable",
        "the limits are --cpus, --memory, --pids-limit and --storage-opt size=",
    ),
    ("--secret --ssh", "a build sees nothing of the host but its context"),
    (
        "--host -H --context --tls --tlsverify context swarm",
        "there is no daemon; containers run on this host",
    ),
    (
        "compose",
        "there is no Compose; Harbor and Inspect have providers of their own in the proofbox package",
    ),
    (
        "create start restart attach",
        "a container runs once; start another with `docker run`",
    ),
    (
        "login logout push",
        "images are only pulled, with the credentials in ~/.docker/config.json",
    ),
];

/// Rewords an error about an unknown flag or command, with the reason if there is one.
pub fn explain(error: clap::Error) -> clap::Error {
    let context = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => return error,
    };
    let Some(word) = error.get(context).map(ToString::to_string) else {
        return error;
    };
    let mut known = REASONS.iter();
    let reason = match known.find(|(words, _)| words.split(' ').any(|known| known == word)) {
        Some((_, reason)) => reason,
        None => "--help lists what is",
    };
    let message = format!("{word} is not supported by proofbox's docker command: {reason}\n");
    clap::Error::raw(error.kind(), message)
}
