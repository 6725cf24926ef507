//! What a system call means for a build that is being recorded.

use libc::*;

use crate::sandbox::trace;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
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
    /// Changes its mode or times, or gives it another name.
    Amend,
    Unlink,
    RemoveDirectory,
    MoveAway,
    MoveOnto,
}

pub enum Access {
    /// `path` is taken from `directory`, which is resolved already.
    Path {
        directory: String,
        path: String,
        follows: bool,
        purpose: Use,
    },
    /// Writes the buffers at these addresses and of these lengths.
    Print {
        fd: i32,
        buffers: Vec<(u64, u64)>,
    },
    /// Changes an open file in some other way.
    Alter(i32),
    Sleep,
}

const MOST_BUFFERS: u64 = 1024;

struct Caller(i32);

impl Caller {
    /// The path behind a descriptor, or the working directory.
    fn place(&self, fd: u64) -> Option<String> {
        let name = if fd as i32 == AT_FDCWD {
            "cwd".to_owned()
        } else {
            format!("fd/{}", fd as i32)
        };
        let place = std::fs::read_link(format!("/proc/{}/{name}", self.0))
            .ok()?
            .into_os_string()
            .into_string()
            .ok()?;
        (place.starts_with('/') && !place.ends_with(" (deleted)")).then_some(place)
    }

    fn text(&self, address: u64) -> Option<String> {
        String::from_utf8(trace::read_path(self.0, address).ok()?).ok()
    }

    fn at(&self, fd: u64, address: u64, follows: bool, purpose: Use) -> Option<Vec<Access>> {
        let path = self.text(address)?;
        if path.is_empty() {
            // Without AT_EMPTY_PATH, the call fails.
            return Some(Vec::new());
        }
        let directory = if path.starts_with('/') {
            "/".to_owned()
        } else {
            self.place(fd)?
        };
        Some(vec![Access::Path {
            directory,
            path,
            follows,
            purpose,
        }])
    }

    fn by_descriptor(&self, fd: u64, purpose: Use) -> Option<Vec<Access>> {
        let named = Access::Path {
            directory: "/".into(),
            path: self.place(fd)?,
            follows: false,
            purpose,
        };
        Some(if purpose == Use::List {
            vec![named]
        } else {
            vec![named, Access::Alter(fd as i32)]
        })
    }

    fn open(&self, fd: u64, address: u64, flags: i32) -> Option<Vec<Access>> {
        let has = |flag| flags & flag == flag;
        let purpose = match flags & (O_ACCMODE | O_CREAT | O_TRUNC) {
            // A file without a name cannot get one unnoticed: that takes linkat.
            _ if has(O_TMPFILE) || has(O_DIRECTORY) => Use::Check,
            _ if has(O_CREAT | O_EXCL) => Use::Create,
            O_RDONLY => Use::Read,
            _ => Use::Write {
                creates: has(O_CREAT),
                truncates: has(O_TRUNC),
            },
        };
        self.at(fd, address, !has(O_NOFOLLOW) && purpose != Use::Create, purpose)
    }

    fn both(&self, from: (u64, u64), to: (u64, u64), purposes: (Use, Use)) -> Option<Vec<Access>> {
        let mut accesses = self.at(from.0, from.1, false, purposes.0)?;
        accesses.extend(self.at(to.0, to.1, false, purposes.1)?);
        Some(accesses)
    }

    /// Only the C library's vain call on the name service's cache is understood.
    fn connect(&self, address: u64) -> Option<Vec<Access>> {
        let is_local = trace::read_memory(self.0, address, 2).ok()? == (AF_UNIX as u16).to_ne_bytes();
        self.at(AT_FDCWD as u64, address + 2, true, Use::Check)
            .filter(|named| is_local && !named.is_empty())
    }

    fn buffers(&self, address: u64, count: u64) -> Option<Vec<(u64, u64)>> {
        let table = trace::read_memory(self.0, address, count.min(MOST_BUFFERS) as usize * 16).ok()?;
        let words: Vec<u64> = table.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        Some(
            words
                .as_chunks()
                .0
                .iter()
                .map(|&[address, length]| (address, length))
                .collect(),
        )
    }
}

/// `None` for anything not understood, which keeps every command that it is part of out of the record.
#[allow(non_upper_case_globals)]
pub fn decode(pid: i32, number: i64, arguments: [u64; 6]) -> Option<Vec<Access>> {
    let ([a, b, c, d, e, _], caller, here) = (arguments, Caller(pid), AT_FDCWD as u64);
    let follows = |flags: u64| flags as i32 & AT_SYMLINK_NOFOLLOW == 0;
    let (moving, linking) = ((Use::MoveAway, Use::MoveOnto), (Use::Amend, Use::Create));
    match number {
        SYS_open => caller.open(here, a, b as i32),
        SYS_openat => caller.open(a, b, c as i32),
        SYS_creat => caller.open(here, a, O_WRONLY | O_CREAT | O_TRUNC),
        SYS_execve => caller.at(here, a, true, Use::Execute),
        SYS_stat | SYS_lstat => caller.at(here, a, number == SYS_stat, Use::Stat),
        SYS_newfstatat => caller.at(a, b, follows(d), Use::Stat),
        SYS_statx => caller.at(a, b, follows(c), Use::Stat),
        SYS_access | SYS_chdir | SYS_statfs | SYS_getxattr | SYS_listxattr => caller.at(here, a, true, Use::Check),
        SYS_readlink | SYS_lgetxattr | SYS_llistxattr => caller.at(here, a, false, Use::Check),
        SYS_faccessat => caller.at(a, b, true, Use::Check),
        SYS_faccessat2 => caller.at(a, b, follows(d), Use::Check),
        SYS_readlinkat => caller.at(a, b, false, Use::Check),
        SYS_getdents | SYS_getdents64 => caller.by_descriptor(a, Use::List),
        SYS_mkdir => caller.at(here, a, false, Use::Create),
        SYS_mkdirat | SYS_mknodat => caller.at(a, b, false, Use::Create),
        SYS_symlink => caller.at(here, b, false, Use::Create),
        SYS_symlinkat => caller.at(b, c, false, Use::Create),
        SYS_unlink => caller.at(here, a, false, Use::Unlink),
        SYS_rmdir => caller.at(here, a, false, Use::RemoveDirectory),
        SYS_unlinkat => caller.at(a, b, false, if c == 0 { Use::Unlink } else { Use::RemoveDirectory }),
        SYS_rename => caller.both((here, a), (here, b), moving),
        SYS_renameat => caller.both((a, b), (c, d), moving),
        SYS_renameat2 if e as u32 & !RENAME_NOREPLACE == 0 => caller.both((a, b), (c, d), moving),
        SYS_link => caller.both((here, a), (here, b), linking),
        SYS_linkat if e == 0 => caller.both((a, b), (c, d), linking),
        SYS_chmod | SYS_utime | SYS_utimes | SYS_truncate => caller.at(here, a, true, Use::Amend),
        SYS_fchmodat => caller.at(a, b, true, Use::Amend),
        SYS_utimensat if b == 0 => caller.by_descriptor(a, Use::Amend),
        SYS_utimensat if d as i32 & AT_EMPTY_PATH == 0 => caller.at(a, b, follows(d), Use::Amend),
        SYS_fchmod => caller.by_descriptor(a, Use::Amend),
        // How coreutils copies a mode.
        SYS_fsetxattr if caller.text(b)? == "system.posix_acl_access" => caller.by_descriptor(a, Use::Amend),
        SYS_write => Some(vec![Access::Print {
            fd: a as i32,
            buffers: vec![(b, c)],
        }]),
        SYS_writev => Some(vec![Access::Print {
            fd: a as i32,
            buffers: caller.buffers(b, c)?,
        }]),
        SYS_pwrite64 | SYS_ftruncate | SYS_sendfile => Some(vec![Access::Alter(a as i32)]),
        SYS_copy_file_range | SYS_splice => Some(vec![Access::Alter(c as i32)]),
        SYS_connect => caller.connect(b),
        // The filter stops at these four only when they wait for no descriptor.
        SYS_select | SYS_pselect6 | SYS_poll | SYS_ppoll => Some(vec![Access::Sleep]),
        SYS_nanosleep | SYS_clock_nanosleep => Some(vec![Access::Sleep]),
        _ => None,
    }
}
