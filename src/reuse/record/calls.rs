//! What a system call means for a build that is being recorded.

use libc::*;

use crate::reuse::invocation::proc_link;
use crate::sandbox::observer::{Pid, read_memory, read_path};

/// The kernel's own limit on the buffers of one call.
const MAX_BUFFERS: u64 = 1024;
const CURRENT_DIRECTORY: u64 = AT_FDCWD as u64;

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    /// Learns what kind of thing is there.
    Check,
    Stat,
    Read,
    Execute,
    List,
    /// Makes it if nothing is there, and fails otherwise.
    Create,
    /// Opens it for writing.
    Write {
        creates: bool,
        truncates: bool,
    },
    /// Changes its mode, length or times, or gives it another name.
    Modify,
    Unlink,
    RemoveDirectory,
    RenameFrom,
    RenameTo,
}

pub struct PathAccess {
    /// The directory that a relative `path` starts from, which is resolved already.
    pub directory: String,
    pub path: String,
    /// A link at the end of the path is followed.
    pub follows_link: bool,
    pub operation: Operation,
}

/// A range of the caller's memory.
pub struct Buffer {
    pub address: u64,
    pub length: u64,
}

pub enum Effect {
    Path(PathAccess),
    /// Writes these buffers to a descriptor.
    Print {
        fd: i32,
        buffers: Vec<Buffer>,
    },
    /// Changes the file behind a descriptor in some other way.
    ModifyOpenFile(i32),
    Sleep,
}

/// Returns `None` for a call that is not understood, which keeps every command that it is part of out of the trace.
#[allow(non_upper_case_globals)]
pub fn decode(pid: Pid, number: i64, arguments: [u64; 6]) -> Option<Vec<Effect>> {
    use Operation::*;
    let [a, b, c, d, e, _] = arguments;
    let caller = Caller(pid);
    let follows = |flags: u64| flags as i32 & AT_SYMLINK_NOFOLLOW == 0;
    match number {
        SYS_open => caller.open(here(a), b as i32),
        SYS_openat => caller.open(at(a, b), c as i32),
        SYS_creat => caller.open(here(a), O_WRONLY | O_CREAT | O_TRUNC),
        SYS_execve => caller.access(here(a), true, Execute),
        SYS_stat | SYS_lstat => caller.access(here(a), number == SYS_stat, Stat),
        SYS_newfstatat => caller.access(at(a, b), follows(d), Stat),
        SYS_statx => caller.access(at(a, b), follows(c), Stat),
        SYS_access | SYS_chdir | SYS_statfs | SYS_getxattr | SYS_listxattr => caller.access(here(a), true, Check),
        SYS_readlink | SYS_lgetxattr | SYS_llistxattr => caller.access(here(a), false, Check),
        SYS_faccessat => caller.access(at(a, b), true, Check),
        SYS_faccessat2 => caller.access(at(a, b), follows(d), Check),
        SYS_readlinkat => caller.access(at(a, b), false, Check),
        SYS_getdents | SYS_getdents64 => Some(vec![caller.access_open_file(a, List)?]),
        SYS_mkdir => caller.access(here(a), false, Create),
        SYS_mkdirat | SYS_mknodat => caller.access(at(a, b), false, Create),
        SYS_symlink => caller.access(here(b), false, Create),
        SYS_symlinkat => caller.access(at(b, c), false, Create),
        SYS_unlink => caller.access(here(a), false, Unlink),
        SYS_rmdir => caller.access(here(a), false, RemoveDirectory),
        SYS_unlinkat => caller.access(at(a, b), false, if c == 0 { Unlink } else { RemoveDirectory }),
        SYS_rename => caller.rename(here(a), here(b)),
        SYS_renameat => caller.rename(at(a, b), at(c, d)),
        SYS_renameat2 if e as u32 & !RENAME_NOREPLACE == 0 => caller.rename(at(a, b), at(c, d)),
        SYS_link => caller.link(here(a), here(b)),
        SYS_linkat if e == 0 => caller.link(at(a, b), at(c, d)),
        SYS_chmod | SYS_utime | SYS_utimes | SYS_truncate => caller.access(here(a), true, Modify),
        SYS_fchmodat => caller.access(at(a, b), true, Modify),
        SYS_utimensat if b == 0 => caller.modify_open_file(a),
        SYS_utimensat if d as i32 & AT_EMPTY_PATH == 0 => caller.access(at(a, b), follows(d), Modify),
        SYS_fchmod => caller.modify_open_file(a),
        // This is how coreutils copies a mode.
        SYS_fsetxattr if caller.text(b)? == "system.posix_acl_access" => caller.modify_open_file(a),
        SYS_write => Some(print(a, vec![Buffer { address: b, length: c }])),
        SYS_writev => Some(print(a, caller.buffers(b, c)?)),
        SYS_pwrite64 | SYS_ftruncate | SYS_sendfile => Some(vec![Effect::ModifyOpenFile(a as i32)]),
        SYS_copy_file_range | SYS_splice => Some(vec![Effect::ModifyOpenFile(c as i32)]),
        // A bash that has traps dies of a broken pipe in this way.
        SYS_kill if a as i32 == pid.as_raw() && b as i32 == SIGPIPE => Some(Vec::new()),
        SYS_connect => caller.connect(b),
        // The filter stops at these four only when they wait for no descriptor.
        SYS_select | SYS_pselect6 | SYS_poll | SYS_ppoll => Some(vec![Effect::Sleep]),
        SYS_nanosleep | SYS_clock_nanosleep => Some(vec![Effect::Sleep]),
        _ => None,
    }
}

/// A path as a system call is given it: a directory's descriptor, and the address of a text.
#[derive(Clone, Copy)]
struct PathArgument {
    directory: u64,
    address: u64,
}

fn at(directory: u64, address: u64) -> PathArgument {
    PathArgument { directory, address }
}

fn here(address: u64) -> PathArgument {
    at(CURRENT_DIRECTORY, address)
}

fn print(fd: u64, buffers: Vec<Buffer>) -> Vec<Effect> {
    vec![Effect::Print { fd: fd as i32, buffers }]
}

/// A thread that is stopped at a system call.
struct Caller(Pid);

impl Caller {
    /// Returns the path behind a descriptor, or the working directory.
    fn path_of(&self, fd: u64) -> Option<String> {
        let name = match fd as i32 {
            AT_FDCWD => "cwd".to_owned(),
            fd => format!("fd/{fd}"),
        };
        let path = proc_link(self.0, &name).ok();
        path.filter(|path| path.starts_with('/') && !path.ends_with(" (deleted)"))
    }

    fn text(&self, address: u64) -> Option<String> {
        String::from_utf8(read_path(self.0, address).ok()?).ok()
    }

    fn access(&self, argument: PathArgument, follows_link: bool, operation: Operation) -> Option<Vec<Effect>> {
        let path = self.text(argument.address)?;
        // Without AT_EMPTY_PATH, an empty path fails. clang asks whether it can learn the names of its open files.
        if path.is_empty() || (path == "/proc/self/fd" && follows_link && operation == Operation::Check) {
            return Some(Vec::new());
        }
        // In this way the C library changes a mode where it must not follow a link, and clang reads a file's name.
        if (follows_link || operation == Operation::Check)
            && let Some(fd) = path
                .strip_prefix("/proc/self/fd/")
                .and_then(|fd| fd.parse::<u16>().ok())
            && let Some(effect) = self.access_open_file(fd.into(), operation)
        {
            return Some(vec![effect]);
        }
        let directory = if path.starts_with('/') {
            "/".to_owned()
        } else {
            self.path_of(argument.directory)?
        };
        Some(vec![Effect::Path(PathAccess {
            directory,
            path,
            follows_link,
            operation,
        })])
    }

    fn access_open_file(&self, fd: u64, operation: Operation) -> Option<Effect> {
        Some(Effect::Path(PathAccess {
            directory: "/".into(),
            path: self.path_of(fd)?,
            follows_link: false,
            operation,
        }))
    }

    fn modify_open_file(&self, fd: u64) -> Option<Vec<Effect>> {
        let by_name = self.access_open_file(fd, Operation::Modify)?;
        Some(vec![by_name, Effect::ModifyOpenFile(fd as i32)])
    }

    fn open(&self, path: PathArgument, flags: i32) -> Option<Vec<Effect>> {
        let has = |flag| flags & flag == flag;
        let operation = match flags & (O_ACCMODE | O_CREAT | O_TRUNC) {
            // A file without a name cannot get one unnoticed, because that takes linkat.
            _ if has(O_TMPFILE) || has(O_DIRECTORY) => Operation::Check,
            _ if has(O_CREAT | O_EXCL) => Operation::Create,
            O_RDONLY => Operation::Read,
            _ => Operation::Write {
                creates: has(O_CREAT),
                truncates: has(O_TRUNC),
            },
        };
        self.access(path, !has(O_NOFOLLOW) && operation != Operation::Create, operation)
    }

    fn rename(&self, from: PathArgument, to: PathArgument) -> Option<Vec<Effect>> {
        let mut effects = self.access(from, false, Operation::RenameFrom)?;
        effects.extend(self.access(to, false, Operation::RenameTo)?);
        Some(effects)
    }

    fn link(&self, existing: PathArgument, new: PathArgument) -> Option<Vec<Effect>> {
        let mut effects = self.access(existing, false, Operation::Modify)?;
        effects.extend(self.access(new, false, Operation::Create)?);
        Some(effects)
    }

    /// Understands only a socket that is named by a path, as when the C library looks in vain for nscd.
    fn connect(&self, address: u64) -> Option<Vec<Effect>> {
        let family = (AF_UNIX as u16).to_ne_bytes();
        if read_memory(self.0, address, family.len()).ok()? != family {
            return None;
        }
        let effects = self.access(here(address + family.len() as u64), true, Operation::Check);
        effects.filter(|effects| !effects.is_empty())
    }

    /// Reads an array of `struct iovec`.
    fn buffers(&self, address: u64, count: u64) -> Option<Vec<Buffer>> {
        let table = read_memory(self.0, address, count.min(MAX_BUFFERS) as usize * size_of::<iovec>()).ok()?;
        let (words, _) = table.as_chunks::<8>();
        let (pairs, _) = words.as_chunks::<2>();
        let buffer = |&[address, length]: &[[u8; 8]; 2]| Buffer {
            address: u64::from_ne_bytes(address),
            length: u64::from_ne_bytes(length),
        };
        Some(pairs.iter().map(buffer).collect())
    }
}
