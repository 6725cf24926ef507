//! Flags that several commands share.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::help::headings;
use crate::base::error::bad_input;
use crate::base::units::{parse_seconds, parse_size};
use crate::rootfs::{Builder, Locking};
use crate::sandbox::{
    Access, Allowed, Backend, ChosenLimits, Mount, Network, Options, Published, Reach, Users, check_vm,
};
use crate::store::Store;
use crate::tree;

/// The largest count that any flag takes. Linux has no more process ids than this.
const MAX_COUNT: u64 = 1 << 22;
const MIN_MEMORY: u64 = 8 << 20;

/// Returns a parser for a count that is `least` or more.
pub fn at_least<T: TryFrom<u64> + Clone + Send + Sync>(least: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(least..=MAX_COUNT)
}

/// Refuses an output file that is one of the command's own inputs.
pub fn check_not_among<'p>(output: &Path, inputs: impl IntoIterator<Item = &'p PathBuf>) -> Result<()> {
    let Ok(target) = output.canonicalize() else {
        return Ok(());
    };
    let is_target = |input: &PathBuf| input.canonicalize().is_ok_and(|input| input == target);
    if inputs.into_iter().any(is_target) {
        return Err(bad_input!(
            "{}: is an input, and would be lost; choose another -o",
            output.display()
        ));
    }
    Ok(())
}

/// Parses a memory limit, and refuses one that no sandbox could start in.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if bytes < MIN_MEMORY {
        return Err("a sandbox needs at least 8M; write it like 512M or 4G".into());
    }
    Ok(bytes)
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = headings::LIMITS)]
pub struct LimitFlags {
    /// End a sandbox after this many seconds [default: 1800 or the recipe's; 3600 for `run`; 30 days for a workspace]
    ///
    /// Multi-SWE-bench's images get 14400 seconds for grading.
    #[arg(long, short = 't', value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<f64>,
    /// Limit its memory, shared memory included [default: 4G or the recipe's]
    ///
    /// The default is at most 80% of the host's memory. Multi-SWE-bench's images get 16G.
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// Limit how many processes and threads it has [default: 4096]
    #[arg(long, value_name = "N", value_parser = at_least::<u64>(4))]
    pids: Option<u64>,
    /// Limit how many cores it uses [default: all that proofbox may use; at most 8 in grading]
    #[arg(long, value_name = "N", value_parser = at_least::<usize>(1))]
    cpus: Option<usize>,
    /// Limit how much it writes [default: 16G]
    ///
    /// Each file counts for at least 4K. Multi-SWE-bench's images get 64G.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk: Option<u64>,
    /// Limit how much it prints [default: 64M; 1G for `run`]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    output: Option<u64>,
}

impl LimitFlags {
    pub fn chosen(&self) -> ChosenLimits {
        ChosenLimits {
            timeout: self.timeout,
            memory: self.memory,
            pids: self.pids,
            cpus: self.cpus,
            disk: self.disk,
            output: self.output,
        }
    }
}

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = headings::ISOLATION)]
pub struct IsolationFlags {
    /// Choose how code under test is isolated
    ///
    /// The VM needs no user namespaces. It refuses --bind, --publish and any --net but none.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    backend: Backend,
    /// Choose what network a sandbox has
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    net: Network,
    /// Where a surrounding container masks /proc, show its processes to code under test
    ///
    /// Builds are then neither reused nor watched.
    #[arg(long)]
    host_proc: bool,
    /// Copy the layers for each sandbox, even where an overlay works
    #[arg(long)]
    no_overlay: bool,
    /// Enforce limits with a watchdog, even where a cgroup is available
    #[arg(long)]
    no_cgroup: bool,
}

impl IsolationFlags {
    pub fn options(self) -> Options {
        Options {
            backend: self.backend,
            network: self.net,
            host_proc: self.host_proc,
            no_overlay: self.no_overlay,
            no_cgroup: self.no_cgroup,
            ..Options::default()
        }
    }
}

// The flags of every command that may have to build a root filesystem. clap would show a doc comment as help.
#[derive(Default, clap::Args)]
pub struct BuildFlags {
    #[command(flatten)]
    isolation: IsolationFlags,
    /// Lock the root filesystem's packages again, at the versions that Debian has today
    ///
    /// Use it when a locked package can no longer be downloaded. It changes the root filesystem's digest.
    #[arg(long, help_heading = headings::ISOLATION)]
    relock: bool,
    /// Fail if a lock is missing or out of date, instead of making it
    ///
    /// Use it in CI, so that a lock that nobody committed cannot let other package versions in.
    #[arg(long, conflicts_with = "relock", help_heading = headings::ISOLATION)]
    locked: bool,
}

impl BuildFlags {
    pub fn options(&self) -> Options {
        self.isolation.options()
    }

    /// Returns a builder of root filesystems. Fails, before any work starts, if the backend cannot do what was asked.
    pub fn builder<'a>(&self, store: &'a Store, mounts: &[Mount]) -> Result<Builder<'a>> {
        let options = self.options();
        if options.backend == Backend::Vm {
            check_vm(&options, mounts)?;
        }
        let locking = match (self.relock, self.locked) {
            (true, _) => Locking::Always,
            (_, true) => Locking::Never,
            _ => Locking::IfMissing,
        };
        Ok(Builder::new(store, options).with_locking(locking))
    }
}

#[derive(clap::Args)]
pub struct UserFlags {
    /// Run as this user of the root filesystem [default: an image's USER, or root]
    #[arg(long, short, value_name = "NAME|UID[:GROUP]")]
    #[arg(help_heading = headings::INSIDE)]
    pub user: Option<String>,
    /// Choose how the sandbox's users are kept apart
    #[arg(long, value_enum, default_value = "auto", ignore_case = true)]
    #[arg(help_heading = headings::INSIDE)]
    pub users: Users,
}

#[derive(Default, clap::Args)]
pub struct ReachFlags {
    /// Let the command reach this host, and no host that is not listed
    ///
    /// It implies --net outbound. Without a port, it allows 80 and 443. `*.example.com`, `example.com:*` and
    /// `203.0.113.0/24:22` work too. The flag may be repeated.
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[arg(help_heading = headings::NETWORK)]
    pub allow: Vec<Allowed>,
    /// Make this TCP port of the sandbox reachable on the host's loopback
    ///
    /// Without HOST_PORT, a free port is chosen and printed. The flag may be repeated.
    #[arg(long, short, value_name = "[HOST_PORT:]PORT")]
    #[arg(help_heading = headings::NETWORK)]
    pub publish: Vec<Published>,
}

impl ReachFlags {
    pub fn reach(&self) -> Reach {
        Reach {
            allowed: self.allow.clone(),
            published: self.publish.clone(),
        }
    }
}

#[derive(Default, clap::Args)]
pub struct BindFlags {
    /// Show the host's file or folder SRC at DST, writable
    ///
    /// When root starts proofbox, the command is uid 65534 to these files. The flag may be repeated.
    #[arg(long, value_name = "SRC:DST", help_heading = headings::INSIDE)]
    bind: Vec<String>,
    /// Show the host's file or folder SRC at DST, read-only
    ///
    /// The flag may be repeated.
    #[arg(long, value_name = "SRC:DST", help_heading = headings::INSIDE)]
    ro_bind: Vec<String>,
}

impl BindFlags {
    /// Returns the mounts, sorted so that one inside another comes after it.
    pub fn mounts(&self) -> Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        for bind in &self.bind {
            mounts.push(parse_bind("--bind", bind, Access::Writable)?);
        }
        for bind in &self.ro_bind {
            mounts.push(parse_bind("--ro-bind", bind, Access::ReadOnly)?);
        }
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(mounts)
    }
}

/// Parses `SRC:DST`, or one path that is both. `flag` is for messages.
pub fn parse_bind(flag: &str, bind: &str, access: Access) -> Result<Mount> {
    let (source, target) = bind.rsplit_once(':').unwrap_or((bind, bind));
    let target = mount_point(Path::new(target)).ok_or_else(|| {
        bad_input!("{flag} {bind}: write it SRC:DST, where DST is an absolute path outside /proc, without `..`")
    })?;
    let source = std::fs::canonicalize(source).map_err(|error| bad_input!("{flag} {bind}: {source}: {error}"))?;
    Ok(Mount { source, target, access })
}

/// Returns `target` in its normal form, or `None` if nothing may be mounted there.
fn mount_point(target: &Path) -> Option<PathBuf> {
    let parts = tree::confined(target).ok()?;
    if !target.is_absolute() || *parts.first()? == "proc" {
        return None;
    }
    Some(Path::new("/").join(parts.iter().collect::<PathBuf>()))
}

/// Returns the variables that `--env` flags set. A bare `NAME` takes the host's value, and is left out if there is none.
pub fn variables(settings: &[OsString]) -> Vec<(OsString, OsString)> {
    settings.iter().filter_map(|setting| variable(setting)).collect()
}

fn variable(setting: &OsStr) -> Option<(OsString, OsString)> {
    let bytes = setting.as_bytes();
    let Some(equals) = bytes.iter().position(|&byte| byte == b'=') else {
        return Some((setting.to_owned(), std::env::var_os(setting)?));
    };
    let name = OsStr::from_bytes(&bytes[..equals]);
    let value = OsStr::from_bytes(&bytes[equals + 1..]);
    Some((name.to_owned(), value.to_owned()))
}
