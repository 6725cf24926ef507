//! Flags that several commands share.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use crate::base::error::bad_input;
use crate::base::units::{parse_seconds, parse_size};
use crate::rootfs::Builder;
use crate::sandbox::{Access, Backend, ChosenLimits, Mount, Network, Options, check_vm};
use crate::store::Store;
use crate::tree;

pub fn at_least<T: TryFrom<u64> + Clone + Send + Sync>(least: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(least..=1 << 22)
}

/// Refuses an output file that is one of the command's own inputs.
pub fn check_not_among<'p>(output: &Path, inputs: impl IntoIterator<Item = &'p PathBuf>) -> Result<()> {
    let target = output.canonicalize().ok();
    if target.is_some() && inputs.into_iter().any(|input| input.canonicalize().ok() == target) {
        return Err(bad_input!(
            "{}: is an input, and would be lost; choose another -o",
            output.display()
        ));
    }
    Ok(())
}

pub fn parse_memory(text: &str) -> Result<u64, String> {
    parse_size(text).and_then(|bytes| {
        if bytes < 8 << 20 {
            Err("a sandbox needs at least 8M; write it like 512M or 4G".into())
        } else {
            Ok(bytes)
        }
    })
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Limits, for each sandbox")]
pub struct LimitFlags {
    /// Wall time [default: 1800 for eval, or the recipe's; 3600 for run; 30 days for a workspace]
    #[arg(long, short = 't', value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<f64>,
    /// Memory, shared memory included [default: 4G, or the recipe's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// Processes and threads [default: 4096]
    #[arg(long, value_name = "N", value_parser = at_least::<u64>(4))]
    pids: Option<u64>,
    /// Cores [default: all that proofbox may use; for eval, at most 8]
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    cpus: Option<usize>,
    /// What it may write; a file counts for at least 4K [default: 16G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk: Option<u64>,
    /// What it may print [default: 64M for eval, 1G for run]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    output: Option<u64>,
}

impl LimitFlags {
    pub fn chosen(&self) -> ChosenLimits {
        let Self {
            timeout,
            memory,
            pids,
            cpus,
            disk,
            output,
        } = *self;
        ChosenLimits {
            timeout,
            memory,
            pids,
            cpus,
            disk,
            output,
        }
    }
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Isolation")]
pub struct IsolationFlags {
    /// What keeps code under test in
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    backend: Backend,
    /// What network it sees
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    net: Network,
    /// Inside a container that masks /proc: show that container's processes to code under test
    #[arg(long)]
    host_proc: bool,
    /// Copy the layers for each sandbox, even where an overlay works
    #[arg(long)]
    no_overlay: bool,
    /// Enforce limits by watchdog, even where a cgroup can be had
    #[arg(long)]
    no_cgroup: bool,
}

impl IsolationFlags {
    pub fn options(self) -> Options {
        let Self {
            backend,
            net,
            host_proc,
            no_overlay,
            no_cgroup,
        } = self;
        Options {
            backend,
            network: net,
            host_proc,
            no_overlay,
            no_cgroup,
        }
    }
}

/// For every command that may have to build a root filesystem.
#[derive(Default, clap::Args)]
pub struct BuildFlags {
    #[command(flatten)]
    isolation: IsolationFlags,
    /// Lock the root filesystem's packages afresh, at the versions that the archive has today
    #[arg(long, help_heading = "Packages")]
    relock: bool,
}

impl BuildFlags {
    pub fn options(&self) -> Options {
        self.isolation.options()
    }

    /// Refuses a backend that cannot do what was asked, before any work starts.
    pub fn builder<'a>(&self, store: &'a Store, mounts: &[Mount]) -> Result<Builder<'a>> {
        let options = self.options();
        if options.backend == Backend::Vm {
            check_vm(&options, mounts)?;
        }
        Ok(Builder::new(store, options, self.relock))
    }
}

#[derive(Default, clap::Args)]
pub struct BindFlags {
    /// Show a host file or folder, writable
    #[arg(long, value_name = "SRC:DST")]
    bind: Vec<String>,
    /// Show a host file or folder, read-only
    #[arg(long, value_name = "SRC:DST")]
    ro_bind: Vec<String>,
}

impl BindFlags {
    /// In an order in which one inside another comes after it.
    pub fn mounts(&self) -> Result<Vec<Mount>> {
        let writable = self
            .bind
            .iter()
            .map(|bind| parse_bind("--bind", bind, Access::Writable));
        let read_only = self
            .ro_bind
            .iter()
            .map(|bind| parse_bind("--ro-bind", bind, Access::ReadOnly));
        let mut mounts = writable.chain(read_only).collect::<Result<Vec<_>>>()?;
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(mounts)
    }
}

pub fn parse_bind(flag: &str, bind: &str, access: Access) -> Result<Mount> {
    let (source, target) = bind.rsplit_once(':').unwrap_or((bind, bind));
    let parts = tree::confined(Path::new(target))
        .ok()
        .filter(|parts| target.starts_with('/') && parts.first().is_some_and(|first| *first != "proc"));
    let parts = parts.ok_or_else(|| {
        bad_input!("{flag} {bind}: write it SRC:DST, where DST is an absolute path outside /proc, without `..`")
    })?;
    let source = std::fs::canonicalize(source).map_err(|error| bad_input!("{flag} {bind}: {source}: {error}"))?;
    Ok(Mount {
        source,
        target: Path::new("/").join(parts.iter().collect::<PathBuf>()),
        access,
    })
}

/// `NAME=VALUE` as it stands, and `NAME` with the host's value if it has one.
pub fn variables(settings: &[OsString]) -> Vec<(OsString, OsString)> {
    let variable = |setting: &OsString| {
        let mut parts = setting
            .as_bytes()
            .splitn(2, |&byte| byte == b'=')
            .map(|it| OsStr::from_bytes(it).to_owned());
        let name = parts.next().unwrap_or_default();
        parts
            .next()
            .or_else(|| std::env::var_os(&name))
            .map(|value| (name, value))
    };
    settings.iter().filter_map(variable).collect()
}
