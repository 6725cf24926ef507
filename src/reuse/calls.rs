//! What a system call means for a run that is being recorded.

use libc::*;

use super::facts::Question;
use crate::sandbox::trace;

pub enum Access {
    Ask(Question, String),
    /// Opens for writing; `keeps_content` unless it truncates or makes a new file.
    Write {
        path: String,
        keeps_content: bool,
    },
    Unlink(String),
    ReadInput,
    Print {
        fd: i32,
        bytes: Vec<u8>,
    },
    /// A file that is always the same, or whose randomness the result does not depend on.
    Harmless,
}

const LARGEST_WRITE: u64 = 16 << 20;

/// `None` for anything not understood, which keeps the run out of the record. Paths are taken from `directory`.
#[allow(non_upper_case_globals)]
pub fn decode(pid: i32, number: i64, arguments: [u64; 6], directory: &str) -> Option<Access> {
    let [a, b, c, d, ..] = arguments;
    let here = AT_FDCWD as u64;
    let at = |dir: u64, address: u64, access: &dyn Fn(String) -> Option<Access>| {
        let path = String::from_utf8(trace::read_path(pid, address).ok()?).ok()?;
        if path.is_empty() || (!path.starts_with('/') && dir as i32 != AT_FDCWD) {
            return None;
        }
        match absolute(directory, &path) {
            path if path == "/dev/null" || path == "/dev/urandom" => Some(Access::Harmless),
            path if ["/dev/", "/proc/", "/sys/"].iter().any(|dir| path.starts_with(dir)) => None,
            path => access(path),
        }
    };
    let ask = |question| move |path| Some(Access::Ask(question, path));
    let look =
        |flags: u64| ask(if flags as i32 & AT_SYMLINK_NOFOLLOW != 0 { Question::Entry } else { Question::Content });
    let change_mode = |path| Some(Access::Write { path, keeps_content: true });
    match number {
        SYS_open => at(here, a, &|path| open(path, b as i32)),
        SYS_openat => at(a, b, &|path| open(path, c as i32)),
        SYS_stat | SYS_access | SYS_execve => at(here, a, &ask(Question::Content)),
        SYS_faccessat => at(a, b, &ask(Question::Content)),
        SYS_newfstatat | SYS_faccessat2 => at(a, b, &look(d)),
        SYS_lstat | SYS_readlink => at(here, a, &ask(Question::Entry)),
        SYS_readlinkat => at(a, b, &ask(Question::Entry)),
        SYS_unlink => at(here, a, &|path| Some(Access::Unlink(path))),
        SYS_chmod => at(here, a, &change_mode),
        SYS_getdents64 => ask(Question::Listing)(
            std::fs::read_link(format!("/proc/{pid}/fd/{}", a as i32)).ok()?.to_str()?.to_owned(),
        ),
        SYS_read => Some(Access::ReadInput),
        SYS_write if c <= LARGEST_WRITE => {
            Some(Access::Print { fd: a as i32, bytes: trace::read_memory(pid, b, c as usize).ok()? })
        }
        _ => None,
    }
}

fn open(path: String, flags: i32) -> Option<Access> {
    if flags & O_NOFOLLOW != 0 || flags & O_TMPFILE == O_TMPFILE {
        None
    } else if flags & (O_ACCMODE | O_CREAT | O_TRUNC) == O_RDONLY {
        Some(Access::Ask(Question::Content, path))
    } else {
        Some(Access::Write { path, keeps_content: flags & (O_TRUNC | O_EXCL) == 0 })
    }
}

/// Drops only what cannot change the meaning: `..` depends on links, and a final slash asks for a directory.
fn absolute(directory: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { directory };
    let parts = base.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | "."));
    let joined: String = parts.flat_map(|part| ["/", part]).collect();
    if joined.is_empty() || matches!(path.rsplit('/').next(), Some("" | ".")) { joined + "/" } else { joined }
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_keep_their_meaning() {
        let cases =
            [("./a//b.c", "/src/a/b.c"), ("../x", "/src/../x"), ("/usr/lib/", "/usr/lib/"), (".", "/src/"), ("/", "/")];
        for (path, expected) in cases {
            assert_eq!(super::absolute("/src", path), expected);
        }
    }
}
