//! The subordinate ids that the host grants us: finding them, mapping them, and making and removing the files that they own.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Pid, Uid, User, getegid, geteuid, setgid, setuid};

use crate::sandbox::{host, process};
use crate::tree::{self, Unpack};

/// The argument that makes this program work on the files of subordinate ids. A verb and a folder follow it.
pub const HELPER_ARGUMENT: &str = "--sandbox-files";
const REMOVE: &str = "remove";
const UNPACK: &str = "unpack";

/// With fewer ids, a sandbox could not have the user `nobody`.
const FEWEST_IDS: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Range {
    first: u32,
    count: u32,
}

#[derive(Clone, Copy)]
pub struct Grant {
    uids: Range,
    gids: Range,
}

impl Grant {
    /// Returns the ids that `/etc/subuid` and `/etc/subgid` give us.
    pub fn ours() -> Option<Self> {
        static GRANT: LazyLock<Option<Grant>> = LazyLock::new(|| {
            let listed_name = User::from_uid(geteuid()).ok().flatten().map(|user| user.name);
            // A user from LDAP is not in /etc/passwd. If the variable is wrong, newuidmap refuses.
            let name = listed_name.or_else(|| std::env::var("USER").ok());
            let names = [name.unwrap_or_default(), geteuid().to_string()];
            let find = |file| find_range(&std::fs::read_to_string(file).ok()?, &names);
            Some(Grant {
                uids: find("/etc/subuid")?,
                gids: find("/etc/subgid")?,
            })
        });
        *GRANT
    }

    /// Maps the ids of the user namespace of `pid`: root is who it always is, and the others are subordinate.
    pub fn map(self, pid: Pid) -> io::Result<()> {
        let uid = host::sandbox_owner().unwrap_or(geteuid().as_raw());
        let gid = host::sandbox_owner().unwrap_or(getegid().as_raw());
        write_map(pid, "uid", uid, self.uids)?;
        write_map(pid, "gid", gid, self.gids)
    }
}

/// Returns whether the host lists subordinate ids for us. Mapping them may still fail.
pub fn has_subordinate_ids() -> bool {
    Grant::ours().is_some()
}

fn find_range(file: &str, names: &[String]) -> Option<Range> {
    file.lines().find_map(|line| {
        let mut fields = line.trim().split(':');
        let owner = fields.next()?;
        let first = fields.next()?.parse().ok()?;
        let count = fields.next()?.parse().ok()?;
        let is_ours = names.iter().any(|name| name == owner);
        (is_ours && count >= FEWEST_IDS).then_some(Range { first, count })
    })
}

/// `kind` is `uid` or `gid`.
fn write_map(pid: Pid, kind: &str, root: u32, Range { first, count }: Range) -> io::Result<()> {
    let map = format!("0 {root} 1\n1 {first} {count}");
    if geteuid().is_root() {
        return std::fs::write(format!("/proc/{pid}/{kind}_map"), map);
    }
    let program = format!("new{kind}map");
    let output = Command::new(&program)
        .arg(pid.to_string())
        .args(map.split_ascii_whitespace())
        .output()
        .map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(())
}

/// Removes a tree, even if some of it belongs to subordinate ids. Only the root of a namespace that maps them may.
pub fn remove(path: &Path) -> io::Result<()> {
    match tree::remove(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => match Grant::ours() {
            Some(grant) => run_helper(REMOVE, path, grant, &mut io::empty()),
            None => Err(error),
        },
        other => other,
    }
}

/// Unpacks a layer in `folder`, and gives each file the subordinate ids of the owner that the archive names.
pub fn unpack_with_owners(archive: &mut dyn Read, folder: &Path) -> io::Result<()> {
    let grant = Grant::ours().ok_or_else(|| io::Error::other("the host grants no subordinate ids"))?;
    run_helper(UNPACK, folder, grant, archive)
}

/// Has a copy of this program do `verb` to `path`, as the root of a namespace that maps `grant`.
fn run_helper(verb: &str, path: &Path, grant: Grant, archive: &mut dyn Read) -> io::Result<()> {
    let mut helper = Command::new("/proc/self/exe")
        .arg0("proofbox")
        .args([HELPER_ARGUMENT, verb])
        .arg(path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let mut input = helper.stdin.take().expect("it is piped");
    let mut output = helper.stdout.take().expect("it is piped");
    let fed = output
        .read_exact(&mut [0])
        .and_then(|()| grant.map(Pid::from_raw(helper.id() as i32)))
        .and_then(|()| input.write_all(b"\n"))
        .and_then(|()| io::copy(archive, &mut input));
    drop(input);
    let why = io::read_to_string(output).unwrap_or_default();
    let status = helper.wait()?;
    match fed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ if status.success() => Ok(()),
        _ => Err(io::Error::other(format!("cannot {verb} {}: {why}", path.display()))),
    }
}

/// Runs the helper. It writes a line once it has a user namespace, and reads one once that has its ids.
pub fn helper_main() -> ! {
    let work = || {
        let arguments: Vec<OsString> = std::env::args_os().collect();
        let [_, _, verb, path] = &arguments[..] else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        unshare(CloneFlags::CLONE_NEWUSER)?;
        io::stdout().write_all(b"\n")?;
        io::stdin().read_exact(&mut [0])?;
        if verb == UNPACK {
            unpack_as_root(Path::new(path))
        } else {
            tree::remove(Path::new(path))
        }
    };
    let outcome = work();
    if let Err(error) = &outcome {
        let _ = writeln!(io::stdout(), "{error}");
    }
    process::exit(outcome.is_err().into())
}

fn unpack_as_root(folder: &Path) -> io::Result<()> {
    // The host's root is not this namespace's. It must open the folder as itself, and make the files as the other.
    let folder = tree::open_root(folder)?;
    setgid(Gid::from_raw(0))?;
    setuid(Uid::from_raw(0))?;
    let options = Unpack {
        keeps_owners: true,
        whiteouts: true,
        ..Unpack::default()
    };
    tree::unpack(io::stdin().lock(), folder, &options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_range_of_ours_that_is_large_enough_is_taken() {
        let file = "other:100000:65536\n\nme:200000:1000\n# me:1:65536\n1000:300000:65536\r\nme:400000:65536\n";
        let found = find_range(file, &["me".into(), "1000".into()]).unwrap();
        assert_eq!((found.first, found.count), (300000, 65536));
        assert_eq!(find_range(file, &["m".into(), "100".into()]), None);
    }
}
