//! Applies the flags of `docker run` that set limits, capabilities and the network.

use anyhow::Result;
use caps::Capability;

use super::command_line::run::{Resources, Run};
use super::command_line::values::{self, Capabilities, NetworkMode};
use super::container::Container;
use super::error::daemon_error;
use crate::base::notice;
use crate::rootfs::Settings;
use crate::sandbox::{Backend, ChosenLimits, Limits, Network, Published, Users, WORKLOAD_CAPABILITIES, check_vm, host};
use crate::workspace::{Registry, WorkspaceSpec};

const DEFAULT_PIDS: u64 = 32768;

/// Returns the limits of a container whose flags set none. Docker's has none, so these only protect the host.
pub fn default_limits() -> ChosenLimits {
    ChosenLimits {
        memory: Some(host::memory() / 5 * 4),
        pids: Some(DEFAULT_PIDS),
        output: Some(u64::MAX),
        ..ChosenLimits::default()
    }
}

pub(super) fn apply(run: &Run, settings: &Settings, registry: &Registry, spec: &mut WorkspaceSpec) -> Result<()> {
    spec.info.limits = limits(&run.resources, spec.info.limits);
    warn_about_resources(&run.resources, &spec.info.limits);
    spec.options.dropped_capabilities = dropped_capabilities(run);
    match &run.network {
        None => {}
        Some(NetworkMode::Bridge) => spec.options.network = Network::Outbound,
        Some(NetworkMode::None) => spec.options.network = Network::None,
        Some(NetworkMode::Host) => spec.options.network = Network::Host,
        Some(NetworkMode::Container(name)) => join_network(&Container::get(registry, name)?, spec)?,
    }
    spec.published.extend(published_ports(run, settings));
    if !spec.published.is_empty() && matches!(run.network, Some(NetworkMode::Host | NetworkMode::Container(_))) {
        return Err(daemon_error!(
            "conflicting options: --publish needs a network of the container's own"
        ));
    }
    if spec.options.backend == Backend::Vm {
        check_vm(&spec.options, &spec.mounts)?;
    }
    Ok(())
}

/// Returns Docker's name for the network that the container gets.
pub(super) fn network_mode(run: &Run, spec: &WorkspaceSpec) -> String {
    match (&run.network, spec.options.network) {
        (Some(NetworkMode::Container(name)), _) => format!("container:{name}"),
        (Some(NetworkMode::Bridge), _) | (None, Network::Outbound) => "bridge".to_owned(),
        (Some(NetworkMode::Host), _) | (None, Network::Host) => "host".to_owned(),
        (Some(NetworkMode::None), _) | (None, Network::None) => "none".to_owned(),
    }
}

fn join_network(other: &Container, spec: &mut WorkspaceSpec) -> Result<()> {
    other.check_is_running()?;
    let description = &other.workspace.description;
    spec.options.network = description.isolation.network;
    if spec.options.network == Network::Host {
        return Ok(());
    }
    if description.keeper_pid.is_none() || spec.options.backend == Backend::Vm {
        return Err(daemon_error!("--network container: does not work with the VM backend"));
    }
    spec.options.network_of = description.keeper_pid;
    spec.users = Users::One;
    Ok(())
}

fn published_ports(run: &Run, settings: &Settings) -> Vec<Published> {
    let mut ports = Vec::new();
    for published in &run.publish {
        if published.wants_every_address {
            notice::say_once("ports are published only on 127.0.0.1, and not on 0.0.0.0");
        }
        ports.push(Published {
            host_port: published.on_host,
            port: published.inside,
        });
    }
    for exposed in settings.exposed_ports.iter().filter(|_| run.publish_all) {
        match values::tcp_port(exposed) {
            Ok(port) if ports.iter().any(|published| published.port == port) => {}
            Ok(port) => ports.push(Published { host_port: 0, port }),
            Err(why) => notice::say(format!("{exposed:?} is not published: {why}")),
        }
    }
    ports
}

fn limits(resources: &Resources, defaults: Limits) -> Limits {
    let cpus = resources.cpus.filter(|&cpus| cpus > 0.0);
    Limits {
        memory: resources.memory.filter(|&bytes| bytes > 0).unwrap_or(defaults.memory),
        cpus: cpus.map_or(defaults.cpus, |cpus| cpus.ceil() as usize),
        pids: resources.pids_limit.unwrap_or(defaults.pids),
        disk: resources.storage_opt.unwrap_or(defaults.disk),
        ..defaults
    }
}

/// Says where a container gets something else than its flags ask for.
fn warn_about_resources(resources: &Resources, limits: &Limits) {
    if resources.memory_swap.is_some_and(|bytes| bytes > limits.memory) {
        notice::say("--memory-swap: a container has no swap, so --memory is all that it can use");
    }
    if resources.cpus.is_some_and(|cpus| cpus.fract() != 0.0) {
        notice::say(format!(
            "--cpus: a container has whole cores, so it gets {}",
            limits.cpus
        ));
    }
    if resources.shm_size.is_some() {
        notice::say("--shm-size: /dev/shm is limited only by the container's memory");
    }
    let most_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    if let Some((wanted, most)) = resources.ulimit.zip(most_files)
        && wanted > most
    {
        notice::say(format!("--ulimit: this host allows only {most} open files"));
    }
}

/// Returns a bit for each capability that `--cap-drop` names and `--cap-add` does not.
fn dropped_capabilities(run: &Run) -> u64 {
    let is_among = |list: &[Capabilities], capability: Capability| {
        list.contains(&Capabilities::All) || list.contains(&Capabilities::One(capability))
    };
    let granted = WORKLOAD_CAPABILITIES.into_iter();
    let dropped = granted.filter(|&it| is_among(&run.cap_drop, it) && !is_among(&run.cap_add, it));
    dropped.map(|capability| capability.bitmask()).sum()
}
