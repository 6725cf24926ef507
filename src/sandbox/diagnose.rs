//! Why a sandbox could not start, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sandbox::host;

/// The step of the start-up sequence that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Creating a namespace, whose kind is named as in the kernel's `user.max_*_namespaces` settings.
    Namespace(String),
    IdMap,
    SubordinateIds,
    /// Making the interfaces of an outbound network.
    Uplink,
    /// The first use of a capability in the new user namespace.
    Privilege,
    Overlay,
    Proc,
    Seccomp,
    Other(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetupError {
    pub stage: Stage,
    pub errno: Option<i32>,
    pub detail: String,
}

/// Turns an I/O error into a [`SetupError`] that names the step.
pub trait During<T> {
    fn during(self, stage: Stage) -> Result<T, SetupError>;

    fn doing(self, what: &str) -> Result<T, SetupError>
    where
        Self: Sized,
    {
        self.during(Stage::Other(what.to_owned()))
    }
}

impl<T, E: Into<std::io::Error>> During<T> for Result<T, E> {
    fn during(self, stage: Stage) -> Result<T, SetupError> {
        self.map_err(|error| {
            let error: std::io::Error = error.into();
            SetupError {
                stage,
                errno: error.raw_os_error(),
                detail: error.to_string(),
            }
        })
    }
}

/// These errors say that something has run out or is busy. They do not say that a feature is missing.
const SHORTAGES: [i32; 7] = [
    libc::ENOSPC,
    libc::EDQUOT,
    libc::ENOMEM,
    libc::EMFILE,
    libc::ENFILE,
    libc::EBUSY,
    libc::EIO,
];

const USE_THE_VM: &str = "Without an administrator, use --backend vm.";

const USE_THE_VM_OR_HOST_NETWORK: &str =
    "Without an administrator, use --backend vm, or --net host, which lets code under test reach the network.";
const MASKED_PROC: &str = "the surrounding container hides parts of /proc, so the kernel refuses a fresh one. \
    Start it with --security-opt systempaths=unconfined (Docker), --security-opt unmask=ALL (podman) or \
    procMount: Unmasked (Kubernetes). Otherwise use --backend vm, or --host-proc, which shows the container's \
    processes to code under test.";

impl SetupError {
    /// Returns whether trying again may help. The kernel frees namespaces lazily, so a busy host can run out of them.
    pub fn is_transient(&self) -> bool {
        match &self.stage {
            Stage::Namespace(kind) => self.errno == Some(libc::ENOSPC) && !is_turned_off(kind),
            Stage::Overlay => self.errno.is_some_and(|errno| SHORTAGES.contains(&errno)),
            _ => false,
        }
    }

    /// Returns the cause and the cure, in words that can be sent to an administrator.
    pub fn advice(&self) -> Option<String> {
        let in_user_namespace = matches!(self.stage, Stage::IdMap | Stage::Privilege | Stage::Namespace(_));
        if in_user_namespace && self.errno != Some(libc::ENOSPC) && host::sysctl(APPARMOR_RULE) == Some(1) {
            return Some(apparmor_advice());
        }
        Some(match &self.stage {
            Stage::Namespace(kind) if self.errno == Some(libc::ENOSPC) => namespace_limit_advice(kind),
            Stage::Namespace(kind) if kind == "user" && host::sysctl(DEBIAN_SWITCH) == Some(0) => format!(
                "user namespaces are turned off ({DEBIAN_SWITCH} = 0). \
                 Ask an administrator for: sysctl -w {DEBIAN_SWITCH}=1. {USE_THE_VM}"
            ),
            Stage::Namespace(kind) if self.errno == Some(libc::EINVAL) => {
                format!("this kernel was built without {kind} namespaces. {USE_THE_VM}")
            }
            Stage::Namespace(_) | Stage::IdMap | Stage::Privilege => format!(
                "a seccomp or security policy, or a chroot, forbids it. \
                 A container must allow unshare, mount and pivot_root: \
                 for Docker, --security-opt seccomp=unconfined --security-opt apparmor=unconfined. {USE_THE_VM}"
            ),
            Stage::SubordinateIds => "they need a range of 65536 in /etc/subuid and /etc/subgid, and the programs \
                newuidmap and newgidmap. --users one does without."
                .to_owned(),
            Stage::Uplink => "that needs the kernel's veth module and packet sockets. Ask an administrator for: \
                modprobe veth. Otherwise use --net host, which hides nothing of the host's network."
                .to_owned(),
            Stage::Proc => MASKED_PROC.to_owned(),
            Stage::Seccomp => {
                format!("seccomp filters need Linux 4.17 or later, built with CONFIG_SECCOMP_FILTER. {USE_THE_VM}")
            }
            Stage::Overlay if matches!(self.errno, Some(libc::ENOSPC | libc::EDQUOT)) => {
                "the scratch disk is full; free some room, or move it with --scratch".to_owned()
            }
            Stage::Overlay | Stage::Other(_) => return None,
        })
    }

    /// Says what failed, without the advice.
    pub fn summary(&self) -> String {
        let what = match &self.stage {
            Stage::Namespace(kind) => &format!("create a {kind} namespace"),
            Stage::IdMap => "map the sandbox's user",
            Stage::SubordinateIds => "use subordinate ids",
            Stage::Uplink => "set up an outbound network",
            Stage::Privilege => "act as root of the new user namespace",
            Stage::Overlay => "mount an overlay",
            Stage::Proc => "mount /proc",
            Stage::Seccomp => "install the seccomp filter",
            Stage::Other(what) => what,
        };
        format!("cannot {what}: {}", self.detail)
    }
}

const APPARMOR_RULE: &str = "kernel.apparmor_restrict_unprivileged_userns";
const DEBIAN_SWITCH: &str = "kernel.unprivileged_userns_clone";

fn limit_setting(kind: &str) -> String {
    format!("user.max_{kind}_namespaces")
}

fn is_turned_off(kind: &str) -> bool {
    host::sysctl(&limit_setting(kind)) == Some(0)
}

fn namespace_limit_advice(kind: &str) -> String {
    let setting = limit_setting(kind);
    let value = host::sysctl(&setting).unwrap_or(0);
    let state = match value {
        0 => "turned off",
        _ => "used up, here or in a namespace around this one",
    };
    let otherwise = match kind {
        "net" => USE_THE_VM_OR_HOST_NETWORK,
        _ => USE_THE_VM,
    };
    format!(
        "{kind} namespaces are {state} ({setting} = {value}). \
         Ask an administrator for: sysctl -w {setting}=15000. {otherwise}"
    )
}

fn apparmor_advice() -> String {
    let binary = std::env::current_exe().unwrap_or_default();
    format!(
        "AppArmor restricts user namespaces ({APPARMOR_RULE} = 1). Ask an administrator to save this as \
         /etc/apparmor.d/proofbox and run `apparmor_parser -r /etc/apparmor.d/proofbox`:\n\n    \
         abi <abi/4.0>,\n    include <tunables/global>\n    profile proofbox \"{}\" flags=(unconfined) {{\n      userns,\n    }}\n\n{USE_THE_VM}",
        binary.display()
    )
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        if let Some(advice) = self.advice() {
            write!(f, "; {advice}")?;
        }
        Ok(())
    }
}

impl std::error::Error for SetupError {}
