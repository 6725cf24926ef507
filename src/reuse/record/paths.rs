//! Resolving a path as the kernel does, so that every file has one name and every link on the way is an input.

use crate::reuse::file_state::{Entry, FileState};
use crate::sandbox::VISIBLE_IN_SYS;

const MAX_LINKS: usize = 40;

/// Devices and kernel files that are the same for every job on a host, or whose randomness no result may depend on.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "/dev", "/dev/null", "/dev/zero", "/dev/urandom", "/dev/random", "/dev/tty", "/proc", "/proc/filesystems",
    "/proc/mounts", "/proc/self/mounts", "/proc/self/mountinfo", "/proc/self/cgroup", "/proc/self/maps",
    "/proc/self/exe", "/proc/meminfo", "/proc/sys/kernel/ngroups_max", "/proc/sys/vm/overcommit_memory",
    "/sys/devices/system/cpu/online", "/sys/devices/system/cpu/possible",
];
/// Kernel files that are the same on every host of one kind.
const ABOUT_THE_HOST: &[&str] = &["/proc/cpuinfo", "/proc/sys/kernel/osrelease"];
/// Where make 4.4 keeps its job tokens.
const JOBSERVER: &str = "/tmp/GMfifo";

pub enum Resolved {
    /// The last part was reached, whether or not anything is there.
    At(String, FileState),
    /// A part before the last is no directory, so the call fails.
    Nowhere,
    Harmless,
    AboutTheHost,
    Unpredictable,
}

pub fn parent(path: &str) -> &str {
    &path[..path.rfind('/').unwrap_or(0).max(1)]
}

/// Walks `path` from `start`, a resolved directory. `passed` gets every entry on the way but the one returned.
pub fn resolve(start: &str, path: &str, follows_link: bool, mut passed: impl FnMut(&str, &FileState)) -> Resolved {
    // The root is the empty text, so that each part adds a slash and a name.
    let mut here = String::new();
    if !path.starts_with('/') {
        here += start.trim_end_matches('/');
    }
    let mut remaining = reversed_parts(path);
    let mut links = 0;
    while let Some(part) = remaining.pop() {
        if part == ".." {
            here.truncate(here.rfind('/').unwrap_or(0));
        }
        if matches!(part.as_str(), "" | "." | "..") {
            continue;
        }
        let directory_length = here.len();
        here = here + "/" + &part;
        if is_special(&here) {
            return resolve_special(here, &remaining);
        }
        let state = FileState::at(&here);
        match &state.entry {
            Entry::Unpredictable => return Resolved::Unpredictable,
            Entry::Link(_) if links == MAX_LINKS => return Resolved::Unpredictable,
            Entry::Link(target) if follows_link || !remaining.is_empty() => {
                passed(&here, &state);
                here.truncate(if target.starts_with('/') { 0 } else { directory_length });
                remaining.extend(reversed_parts(target));
                links += 1;
            }
            // mkdir makes `new/` as it makes `new`.
            Entry::Absent if remaining.iter().all(String::is_empty) => return Resolved::At(here, state),
            _ if remaining.is_empty() => return Resolved::At(here, state),
            Entry::Directory { .. } => passed(&here, &state),
            _ => {
                passed(&here, &state);
                return Resolved::Nowhere;
            }
        }
    }
    if here.is_empty() {
        here.push('/');
    }
    let state = FileState::at(&here);
    Resolved::At(here, state)
}

/// Splits a path, last part first. A final slash leaves an empty part, which asks for a directory as a dot does.
fn reversed_parts(path: &str) -> Vec<String> {
    path.rsplit('/').map(str::to_owned).collect()
}

/// Returns whether a path leads out of ordinary files. The observer would not see there what the caller does.
fn is_special(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("dev" | "proc"))
        || path.starts_with(JOBSERVER)
        || VISIBLE_IN_SYS.iter().any(|folder| path.starts_with(folder))
}

fn resolve_special(mut path: String, remaining: &[String]) -> Resolved {
    for part in remaining.iter().rev().filter(|part| !part.is_empty()) {
        path = path + "/" + part;
    }
    if HARMLESS.contains(&path.as_str()) || path.starts_with(JOBSERVER) {
        Resolved::Harmless
    } else if ABOUT_THE_HOST.contains(&path.as_str()) {
        Resolved::AboutTheHost
    } else {
        Resolved::Unpredictable
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_path_leads_where_the_kernel_takes_it(path in "((a|b|f|up|down|gone|\\.|\\.\\.)/{1,2}){0,4}(a|b|f|up|down|gone|\\.|\\.\\.)/?") {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path().canonicalize().unwrap().join("1/2/3/4/5/6/7/8");
            std::fs::create_dir_all(root.join("a/b")).unwrap();
            std::fs::write(root.join("a/f"), "").unwrap();
            for (name, target) in [("a/b/up", "../f".into()), ("down", root.join("a/b")), ("gone", "nothing".into())] {
                std::os::unix::fs::symlink(target, root.join(name)).unwrap();
            }
            let found = match resolve(root.to_str().unwrap(), &path, true, |_, _| {}) {
                Resolved::At(found, state) if !state.entry.is_absent() => Some(found.into()),
                _ => None,
            };
            prop_assert_eq!(found, root.join(&path).canonicalize().ok());
        }
    }
}
