//! Containers, images and the host, as the JSON objects that Docker shows and `--format` reads.

pub mod container;
pub mod image;
pub mod system;

use serde_json::{Map, Value, json};

use crate::rootfs::Settings;

/// Returns the part of `Config` that images and containers share.
fn configuration(settings: &Settings) -> Value {
    let variables = settings.environment.iter();
    let ports = settings.exposed_ports.iter();
    json!({
        "User": settings.user.as_deref().unwrap_or_default(),
        "ExposedPorts": ports.map(|port| (port.clone(), json!({}))).collect::<Map<_, _>>(),
        "Env": variables.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
        "Cmd": null_if_empty(&settings.cmd),
        "Volumes": null,
        "WorkingDir": settings.directory.clone().unwrap_or_default(),
        "Entrypoint": null_if_empty(&settings.entrypoint),
        "Labels": settings.labels,
    })
}

fn null_if_empty(words: &[String]) -> Value {
    if words.is_empty() { Value::Null } else { words.into() }
}
