//! A container for `docker inspect` and `docker ps`.

use std::time::SystemTime;

use serde_json::{Map, Value, json};

use crate::base::text::one_line;
use crate::docker::container::{Container, State};
use crate::docker::record::{RecordedMount, SHORT_ID};

pub const COLUMNS: &str = "{{.ID}}\t{{.Image}}\t{{.Command}}\t{{.RunningFor}}\t{{.Status}}\t{{.Ports}}\t{{.Names}}";
/// The only address on which ports are published.
pub const HOST_ADDRESS: &str = "127.0.0.1";
const COMMAND_WIDTH: usize = 20;

pub fn inspect(container: &Container) -> Value {
    let record = &container.record;
    let argv = record.argv();
    let mut configuration = super::configuration(&container.settings());
    configuration["Hostname"] = "proofbox".into();
    configuration["Image"] = record.image.as_str().into();
    configuration["Tty"] = record.has_terminal.into();
    configuration["OpenStdin"] = record.has_input.into();
    let ports = ports(container);
    json!({
        "Id": record.id,
        "Created": timestamp(record.created),
        "Path": argv.first(),
        "Args": argv.get(1..),
        "State": state(container),
        "Image": record.image_id,
        "Name": format!("/{}", record.name),
        "RestartCount": 0,
        "Platform": "linux",
        "HostConfig": {
            "Binds": record.mounts.iter().map(bind).collect::<Vec<_>>(),
            "NetworkMode": record.network_mode,
            "PortBindings": ports,
            "AutoRemove": record.removes_itself,
            "Privileged": false,
            "ReadonlyRootfs": false,
            "Init": true,
            "Memory": record.memory,
            "NanoCpus": (record.cpus * 1e9) as u64,
            "PidsLimit": container.limits().pids,
        },
        "Mounts": record.mounts.iter().map(mount).collect::<Vec<_>>(),
        "Config": configuration,
        "NetworkSettings": {"Ports": ports, "IPAddress": "", "Networks": {}},
    })
}

fn state(container: &Container) -> Value {
    let end = container.state.end();
    json!({
        "Status": container.state.name(),
        "Running": end.is_none(),
        "Paused": matches!(container.state, State::Paused),
        "Restarting": false,
        "OOMKilled": end.is_some_and(|end| end.is_out_of_memory),
        "Dead": false,
        "Pid": if end.is_some() { 0 } else { container.workspace.description.pid },
        "ExitCode": end.map_or(0, |end| end.code),
        "Error": end.and_then(|end| end.reason.as_deref()).unwrap_or_default(),
        "StartedAt": timestamp(container.record.created),
        "FinishedAt": end.map_or("0001-01-01T00:00:00Z".to_owned(), |end| timestamp(end.at)),
    })
}

fn ports(container: &Container) -> Map<String, Value> {
    let mut ports = Map::new();
    for (inside, on_host) in container.ports() {
        let bindings = ports.entry(format!("{inside}/tcp")).or_insert(json!([]));
        if let Value::Array(bindings) = bindings {
            bindings.push(json!({"HostIp": HOST_ADDRESS, "HostPort": on_host.to_string()}));
        }
    }
    ports
}

fn bind(mount: &RecordedMount) -> String {
    let suffix = if mount.is_writable { "" } else { ":ro" };
    format!("{}:{}{suffix}", mount.source.display(), mount.target.display())
}

fn mount(mount: &RecordedMount) -> Value {
    json!({"Type": "bind", "Source": mount.source, "Destination": mount.target, "RW": mount.is_writable})
}

pub fn headings() -> Value {
    json!({
        "Command": "COMMAND",
        "CreatedAt": "CREATED AT",
        "ID": "CONTAINER ID",
        "Image": "IMAGE",
        "Labels": "LABELS",
        "Names": "NAMES",
        "Networks": "NETWORKS",
        "Ports": "PORTS",
        "RunningFor": "CREATED",
        "State": "STATE",
        "Status": "STATUS",
    })
}

pub fn row(container: &Container, is_in_full: bool) -> Value {
    let record = &container.record;
    let labels = record.settings.labels.iter();
    let ports = container.ports().into_iter();
    let ports = ports.map(|(inside, on_host)| format!("{HOST_ADDRESS}:{on_host}->{inside}/tcp"));
    let command = one_line(
        &record.argv().join(" "),
        if is_in_full { usize::MAX } else { COMMAND_WIDTH },
    );
    let created = humantime::format_rfc3339_seconds(record.created).to_string();
    json!({
        "Command": format!("{command:?}"),
        "CreatedAt": created.replace('T', " ").replace('Z', " +0000 UTC"),
        "ID": if is_in_full { &record.id[..] } else { &record.id[..SHORT_ID] },
        "Image": record.image,
        "Labels": labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
        "Names": record.name,
        "Networks": record.network_mode,
        "Ports": ports.collect::<Vec<_>>().join(", "),
        "RunningFor": format!("{} ago", time_since(record.created)),
        "State": container.state.name(),
        "Status": status(container),
    })
}

fn status(container: &Container) -> String {
    match &container.state {
        State::Running => format!("Up {}", time_since(container.record.created)),
        State::Paused => format!("Up {} (Paused)", time_since(container.record.created)),
        State::Exited(end) => format!("Exited ({}) {} ago", end.code, time_since(end.at)),
    }
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_nanos(time).to_string()
}

fn time_since(time: SystemTime) -> String {
    match time.elapsed().unwrap_or_default().as_secs() {
        0 => "Less than a second".to_owned(),
        1 => "1 second".to_owned(),
        seconds @ 2..60 => format!("{seconds} seconds"),
        60..120 => "About a minute".to_owned(),
        seconds @ 120..3600 => format!("{} minutes", seconds / 60),
        3600..7200 => "About an hour".to_owned(),
        seconds @ 7200..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86400),
    }
}
