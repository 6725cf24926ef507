//! Parsers of the values of Docker's flags. Each refuses what a sandbox cannot honour, and says why.

use std::path::PathBuf;

use caps::Capability;
use nix::sys::signal::Signal;

use crate::base::units::parse_size;
use crate::sandbox::WORKLOAD_CAPABILITIES;

pub const PLATFORMS: [&str; 4] = ["linux/amd64", "linux/x86_64", "amd64", "linux"];
/// Linux has no more process ids than this.
const MAX_PIDS: u64 = 1 << 22;
const MIN_MEMORY: u64 = 8 << 20;
/// What every sandbox sets `RLIMIT_NOFILE` to, where the host's hard limit allows.
const OPEN_FILES: u64 = 65536;
/// Options of a volume that matter only with SELinux or on macOS, or that name what is done anyway.
const IDLE_VOLUME_OPTIONS: [&str; 8] = [
    "rw",
    "z",
    "Z",
    "cached",
    "delegated",
    "consistent",
    "private",
    "rprivate",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_read_only: bool,
    /// `-v` makes a missing source as a folder, and `--mount` does not.
    pub makes_source: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NetworkMode {
    Bridge,
    None,
    Host,
    Container(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Published {
    /// With 0, the kernel picks one.
    pub on_host: u16,
    pub inside: u16,
    /// The user has written `0.0.0.0`, and gets only the loopback.
    pub wants_every_address: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Capabilities {
    All,
    One(Capability),
}

pub fn container_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix('/').unwrap_or(text);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Err("only [a-zA-Z0-9][a-zA-Z0-9_.-] are allowed");
    }
    Ok(name.to_owned())
}

pub fn absolute_path(text: &str) -> Result<PathBuf, String> {
    if !text.starts_with('/') {
        return Err(format!("{text:?} needs to be an absolute path"));
    }
    Ok(text.into())
}

pub fn signal(text: &str) -> Result<i32, &'static str> {
    let signal = match text.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{}", text.to_uppercase().trim_start_matches("SIG")).parse(),
    };
    signal.map(|signal| signal as i32).map_err(|_| "invalid signal")
}

pub fn volume(text: &str) -> Result<Bind, String> {
    let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, target] => (source, target, "rw"),
        [source, target, options] => (source, target, options),
        _ => return Err("there are no anonymous volumes; write it SRC:DST or SRC:DST:ro".into()),
    };
    if !source.starts_with(['/', '.']) {
        return Err("there are no named volumes; begin a path on the host with / or ./".into());
    }
    let mut bind = Bind {
        source: source.into(),
        target: absolute_path(target)?,
        is_read_only: false,
        makes_source: true,
    };
    for option in options.split(',') {
        match option {
            "ro" => bind.is_read_only = true,
            _ if IDLE_VOLUME_OPTIONS.contains(&option) => {}
            _ => return Err(format!("the option {option:?} is not supported")),
        }
    }
    Ok(bind)
}

pub fn mount(text: &str) -> Result<Bind, String> {
    let mut is_bind = false;
    let mut source = None;
    let mut target = None;
    let mut is_read_only = false;
    for field in text.split(',') {
        match field.split_once('=').unwrap_or((field, "true")) {
            ("type", kind) => is_bind = kind == "bind",
            ("source" | "src", path) => source = Some(path),
            ("target" | "destination" | "dst", path) => target = Some(path),
            ("readonly" | "ro", "true" | "1") => is_read_only = true,
            ("readonly" | "ro", "false" | "0") => is_read_only = false,
            ("consistency", _) | ("bind-propagation", "private" | "rprivate") => {}
            _ => return Err(format!("the field {field:?} is not supported")),
        }
    }
    let (true, Some(source), Some(target)) = (is_bind, source, target) else {
        return Err("only type=bind is supported, with a source and a target".into());
    };
    Ok(Bind {
        source: source.into(),
        target: absolute_path(target)?,
        is_read_only,
        makes_source: false,
    })
}

pub fn network(text: &str) -> Result<NetworkMode, &'static str> {
    match (text, text.strip_prefix("container:")) {
        ("bridge" | "default", _) => Ok(NetworkMode::Bridge),
        ("none", _) => Ok(NetworkMode::None),
        ("host", _) => Ok(NetworkMode::Host),
        (_, Some(name)) => Ok(NetworkMode::Container(name.to_owned())),
        _ => Err("there are no named networks; give bridge, none, host or container:NAME"),
    }
}

pub fn tcp_port(text: &str) -> Result<u16, &'static str> {
    match text.strip_suffix("/tcp").unwrap_or(text).parse() {
        Ok(port @ 1..) => Ok(port),
        _ => Err("only single TCP ports are supported, from 1 to 65535"),
    }
}

pub fn published(text: &str) -> Result<Published, &'static str> {
    let mut parts = text.rsplitn(3, ':');
    let inside = tcp_port(parts.next().unwrap_or_default())?;
    let on_host = match parts.next() {
        None | Some("" | "0") => 0,
        Some(port) => tcp_port(port)?,
    };
    let wants_every_address = match parts.next() {
        None | Some("" | "127.0.0.1") => false,
        Some("0.0.0.0") => true,
        Some(_) => return Err("ports are published only on 127.0.0.1"),
    };
    Ok(Published {
        on_host,
        inside,
        wants_every_address,
    })
}

/// Returns 0 for no limit, as Docker takes it.
pub fn memory(text: &str) -> Result<u64, String> {
    if text == "0" {
        return Ok(0);
    }
    match parse_size(text)? {
        ..MIN_MEMORY => Err("a container needs at least 8m; write it like 512m or 4g".into()),
        bytes => Ok(bytes),
    }
}

pub fn swap(text: &str) -> Result<u64, String> {
    match text {
        "0" => Ok(0),
        "-1" => Ok(u64::MAX),
        _ => parse_size(text),
    }
}

/// Returns 0 for no limit.
pub fn cpus(text: &str) -> Result<f64, &'static str> {
    let cpus = text.parse().ok().filter(|cpus| (0.0..1e6).contains(cpus));
    cpus.ok_or("give a number of cores, such as 2")
}

pub fn pids(text: &str) -> Result<u64, &'static str> {
    match text.parse::<i64>() {
        Ok(..=0) => Ok(MAX_PIDS),
        Ok(count @ 4..) => Ok(MAX_PIDS.min(count as u64)),
        _ => Err("a container needs at least 4 processes"),
    }
}

pub fn storage_size(text: &str) -> Result<u64, String> {
    parse_size(text.strip_prefix("size=").ok_or("only size= is supported")?)
}

pub fn open_files(text: &str) -> Result<u64, String> {
    let is_usual = |limits: &str| limits.split(':').all(|limit| limit.parse() == Ok(OPEN_FILES));
    if !text.strip_prefix("nofile=").is_some_and(is_usual) {
        return Err(format!(
            "only nofile={OPEN_FILES} is supported; lower a limit with `ulimit` in the container"
        ));
    }
    Ok(OPEN_FILES)
}

pub fn capabilities(text: &str) -> Result<Capabilities, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Capabilities::All);
    }
    let capability = caps::to_canonical(text).parse().map_err(|_| "unknown capability")?;
    Ok(Capabilities::One(capability))
}

/// Parses a capability that sandboxes have.
pub fn granted_capabilities(text: &str) -> Result<Capabilities, String> {
    match capabilities(text)? {
        granted @ Capabilities::One(capability) if WORKLOAD_CAPABILITIES.contains(&capability) => Ok(granted),
        _ => {
            let granted = WORKLOAD_CAPABILITIES.map(|capability| capability.to_string());
            Err(format!("a container can have only {}", granted.join(", ")))
        }
    }
}

pub fn security_option(text: &str) -> Result<String, &'static str> {
    match text.replace(':', "=").as_str() {
        "no-new-privileges" | "no-new-privileges=true" | "label=disable" => Ok(text.to_owned()),
        _ => Err("a container's confinement cannot be changed; only no-new-privileges is supported"),
    }
}

pub fn line_count(text: &str) -> Result<usize, &'static str> {
    match text {
        "all" | "-1" => Ok(usize::MAX),
        _ => text.parse().map_err(|_| "give a number of lines, or all"),
    }
}

pub fn filter(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it KEY=VALUE")?;
    Ok((key.to_lowercase(), value.to_owned()))
}

/// Parses `KEY=VALUE`, or a key with an empty value.
pub fn label(text: &str) -> (String, String) {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    (key.to_owned(), value.to_owned())
}
