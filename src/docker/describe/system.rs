//! What `docker version` and `docker info` show.

use serde_json::{Value, json};

use crate::docker::container::Container;
use crate::sandbox::host;
use crate::store::Store;

/// The release of Docker whose output is followed. Clients compare it with the oldest that they accept.
const DOCKER_VERSION: &str = "28.0.0";
const API_VERSION: &str = "1.48";
const BUILD: &str = concat!("proofbox-", env!("CARGO_PKG_VERSION"));

/// The templates that are used without a `--format`.
pub const SHORT_VERSION: &str = "Docker version {{.Client.Version}}, build {{.Client.GitCommit}}";
pub const VERSION: &str = include_str!("version.tmpl");
pub const INFO: &str = include_str!("info.tmpl");

pub fn version() -> Value {
    let side = json!({
        "Platform": {"Name": "proofbox"},
        "Version": DOCKER_VERSION,
        "ApiVersion": API_VERSION,
        "APIVersion": API_VERSION,
        "GitCommit": BUILD,
        "Os": "linux",
        "Arch": "amd64",
    });
    json!({"Client": side, "Server": side})
}

pub fn info(store: &Store, containers: &[Container], images: usize) -> Value {
    let count = |state: &str| containers.iter().filter(|it| it.state.name() == state).count();
    let system = rustix::system::uname();
    json!({
        "Containers": containers.len(),
        "ContainersRunning": count("running"),
        "ContainersPaused": count("paused"),
        "ContainersStopped": count("exited"),
        "Images": images,
        "ServerVersion": DOCKER_VERSION,
        "Driver": "proofbox",
        "DefaultRuntime": "proofbox",
        "Runtimes": {"proofbox": {}},
        "SecurityOptions": ["name=seccomp", "name=rootless", "name=no-new-privileges"],
        "KernelVersion": system.release().to_string_lossy(),
        "OperatingSystem": BUILD,
        "OSType": "linux",
        "Architecture": "x86_64",
        "NCPU": host::cores(),
        "MemTotal": host::memory(),
        "Name": system.nodename().to_string_lossy(),
        "DockerRootDir": store.root().to_string_lossy(),
    })
}
