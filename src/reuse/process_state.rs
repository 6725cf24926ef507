//! The state that a program inherits from its parent and that can change what it does: limits, umask, signals,
//! privileges and scheduling.
//!
//! Much of it starts from values that differ between hosts and jobs, such as the CPUs or the limit on processes. Those
//! count only where the build has changed them, so that a trace made on one host serves on another.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Serialize;

use crate::sandbox::observer::{Pid, read_proc_text};

/// The fields of `/proc/PID/status` that count.
#[rustfmt::skip]
const STATUS_FIELDS: &[&str] = &[
    "Umask", "Uid", "Gid", "Groups", "CapEff", "CapInh", "CapAmb", "CapBnd", "Cpus_allowed_list", "Mems_allowed_list",
];
/// The places of scheduling values among the fields of `/proc/PID/stat` that follow the name.
const STAT_FIELDS: [(&str, usize); 2] = [("Nice", 16), ("Policy", 38)];
/// Prefixes of the values that always count. The observer's own signals and capabilities are no baseline, and a host
/// that sets one of these limits may make a compiler fail.
#[rustfmt::skip]
const ALWAYS_COUNTED: &[&str] = &["Signals", "CapEff", "Umask", "Max cpu time", "Max data size", "Max address space"];
/// Signals 32 and 33 belong to the C library, which leaves them ignored or not by how proofbox itself was started.
const C_LIBRARY_SIGNALS: u64 = 0b11 << 31;
/// The width of the column of names in `/proc/PID/limits`.
const LIMIT_NAME_WIDTH: usize = 26;

type Values = BTreeMap<String, String>;

#[derive(Serialize)]
pub struct ProcessState(Values);

impl ProcessState {
    pub fn of(pid: Pid) -> Option<Self> {
        // The observer and the command are both forks of init, so they start alike.
        static BASELINE: LazyLock<Option<Values>> = LazyLock::new(|| read(Pid::this()));
        let baseline = BASELINE.as_ref()?;
        let mut values = read(pid)?;
        values.retain(|name, value| {
            ALWAYS_COUNTED.iter().any(|prefix| name.starts_with(prefix)) || baseline.get(name) != Some(value)
        });
        Some(Self(values))
    }
}

fn read(pid: Pid) -> Option<Values> {
    let text = |name| read_proc_text(pid, name).ok();
    let mut values = Values::new();
    add_status(&text("status")?, &mut values)?;
    add_scheduling(&text("stat")?, &mut values)?;
    add_limits(&text("limits")?, &mut values)?;
    Some(values)
}

fn add_status(status: &str, values: &mut Values) -> Option<()> {
    let fields: BTreeMap<&str, &str> = status.lines().filter_map(|line| line.split_once(":\t")).collect();
    for name in STATUS_FIELDS {
        values.extend(fields.get(name).map(|value| (name.to_string(), value.to_string())));
    }
    let signals = |name: &str| u64::from_str_radix(fields.get(name)?, 16).ok();
    let ignored = signals("SigIgn")? & !C_LIBRARY_SIGNALS;
    let blocked = signals("SigBlk")?;
    let pending = (signals("SigPnd")? | signals("ShdPnd")?) & blocked;
    values.insert("Signals".into(), format!("{ignored:x} {blocked:x} {pending:x}"));
    Some(())
}

fn add_scheduling(stat: &str, values: &mut Values) -> Option<()> {
    let (_, after_name) = stat.rsplit_once(") ")?;
    for (name, place) in STAT_FIELDS {
        values.insert(name.into(), after_name.split(' ').nth(place)?.into());
    }
    Some(())
}

/// Adds soft and hard limits apart, so that changing one does not bring in the host's value of the other.
fn add_limits(limits: &str, values: &mut Values) -> Option<()> {
    for line in limits.lines().skip(1) {
        let (name, numbers) = line.split_at_checked(LIMIT_NAME_WIDTH)?;
        for (kind, number) in ["soft", "hard"].into_iter().zip(numbers.split_ascii_whitespace()) {
            values.insert(format!("{} {kind}", name.trim_end()), number.into());
        }
    }
    Some(())
}
