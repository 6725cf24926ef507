//! Resolving a path as the kernel does, so that every file has one name and every link on the way is an input.

use super::facts::{Entry, Seen};

const MOST_LINKS: usize = 40;

/// Devices and kernel files that are the same for every job on a host, or whose randomness no result may depend on.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "/dev", "/dev/null", "/dev/zero", "/dev/urandom", "/dev/random", "/dev/tty", "/proc", "/proc/filesystems",
    "/proc/mounts", "/proc/self/mounts", "/proc/self/maps", "/proc/self/exe", "/proc/meminfo", "/proc/cpuinfo",
    "/proc/sys/kernel/ngroups_max", "/proc/sys/vm/overcommit_memory",
];
/// Where make 4.4 keeps its job tokens.
const JOBSERVER: &str = "/tmp/GMfifo";

pub enum Resolved {
    /// The last part was reached, whether or not anything is there.
    At(String, Seen),
    /// A part before the last is no directory, so the call fails.
    Nowhere,
    Harmless,
    Unpredictable,
}

pub fn parent(path: &str) -> &str {
    &path[..path.rfind('/').unwrap_or(0).max(1)]
}

/// Walks `path` from `start`, a resolved directory. `passed` gets every entry on the way but the one returned.
pub fn resolve(start: &str, path: &str, follows_last: bool, mut passed: impl FnMut(&str, &Seen)) -> Resolved {
    let mut here = if path.starts_with('/') {
        ""
    } else {
        start.trim_end_matches('/')
    }
    .to_owned();
    // In reverse. A final slash asks for a directory, as a final dot does.
    let parts_of = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let (mut left, mut links) = (parts_of(path), 0);
    while let Some(part) = left.pop() {
        if matches!(part.as_str(), "" | "." | "..") {
            here.truncate(if part == ".." {
                here.rfind('/').unwrap_or(0)
            } else {
                here.len()
            });
            continue;
        }
        let length = here.len();
        here = here + "/" + &part;
        if ["dev", "proc"].contains(&here.split('/').nth(1).unwrap_or_default()) || here.starts_with(JOBSERVER) {
            let whole = left
                .iter()
                .rev()
                .filter(|part| !part.is_empty())
                .fold(here, |whole, part| whole + "/" + part);
            let is_harmless = HARMLESS.contains(&whole.as_str()) || whole.starts_with(JOBSERVER);
            return if is_harmless {
                Resolved::Harmless
            } else {
                Resolved::Unpredictable
            };
        }
        let seen = Seen::at(&here);
        match &seen.entry {
            Entry::Unpredictable => return Resolved::Unpredictable,
            Entry::Link(_) if links == MOST_LINKS => return Resolved::Unpredictable,
            Entry::Link(target) if follows_last || !left.is_empty() => {
                passed(&here, &seen);
                here.truncate(if target.starts_with('/') { 0 } else { length });
                left.extend(parts_of(target));
                links += 1;
            }
            // mkdir makes `new/` as it makes `new`.
            Entry::Absent if left.iter().all(String::is_empty) => return Resolved::At(here, seen),
            _ if left.is_empty() => return Resolved::At(here, seen),
            Entry::Directory { .. } => passed(&here, &seen),
            _ => {
                passed(&here, &seen);
                return Resolved::Nowhere;
            }
        }
    }
    let here = if here.is_empty() { "/".to_owned() } else { here };
    let seen = Seen::at(&here);
    Resolved::At(here, seen)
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
                Resolved::At(found, seen) if seen.entry != Entry::Absent => Some(found.into()),
                _ => None,
            };
            prop_assert_eq!(found, root.join(&path).canonicalize().ok());
        }
    }
}
