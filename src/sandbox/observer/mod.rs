//! Following a command's processes with ptrace, on behalf of an observer that runs inside the sandbox.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{CString, c_long};
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::sync::Arc;

use crate::sandbox::init::trampoline::Trampoline;
use crate::sandbox::sys::{self, checked};
use crate::sandbox::{Observe, Observed, Status};

/// Gets the request of an [`Observe`], takes events until there are none, and returns its findings.
pub type Observer = fn(&str, &mut Tracer) -> anyhow::Result<String>;

/// `syscall; int3`, padded to a word.
const CALL_AND_TRAP: u64 = 0xcccc_cccc_cccc_050f;
/// Fits in the stack that the kernel maps for every new program.
const WRITE_AT_ONCE: usize = 1 << 15;

/// After `Executed`, `Calling` and `Returned` the process is stopped until the observer says how it goes on.
pub enum Event {
    Forked {
        parent: i32,
        child: i32,
    },
    /// A new program is loaded and has not run yet.
    Executed(i32),
    Calling {
        pid: i32,
        number: i64,
        arguments: [u64; 6],
    },
    Returned {
        pid: i32,
        value: i64,
    },
    /// `cpu_seconds` is its own time and that of all the children that it waited for.
    Ended {
        pid: i32,
        status: Status,
        cpu_seconds: f64,
    },
}

pub struct Tracer {
    root: i32,
    root_ended: bool,
    /// The root's first program is the trampoline, which is of no interest.
    on_trampoline: bool,
    known: HashSet<i32>,
    /// New processes that stopped before their parent's fork was reported.
    early: HashSet<i32>,
    scripts: HashMap<i32, Script>,
    trampoline: Arc<Trampoline>,
}

/// What a process does instead of running its program.
struct Script {
    /// Its registers at the program's entry, where [`CALL_AND_TRAP`] now stands.
    entry: libc::user_regs_struct,
    writes: VecDeque<(i32, Vec<u8>)>,
    code: i32,
}

fn ptrace(request: libc::c_uint, pid: i32, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: callers pass in `data` either a number or a pointer to a live value of the type that `request` takes;
    // `address` is in the traced process, not ours.
    checked(unsafe { libc::ptrace(request, pid, address, data) }).map(drop)
}

/// A traced process can be killed at any moment; its end is then reported like any other.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)) => Ok(()),
        other => other,
    }
}

pub(super) fn let_go(pid: i32) {
    let _ = ptrace(libc::PTRACE_DETACH, pid, 0, 0);
}

/// Attaches to `root`, which waits for a byte from `gate` that says whether to stop at system calls.
pub(super) fn observe(
    root: i32,
    observe: &Observe,
    mut gate: &PipeWriter,
    trampoline: &Arc<Trampoline>,
    observer: Observer,
) -> Observed {
    let mut options =
        libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
    if observe.system_calls {
        // Without us, the filter would fail nearly every call of whatever is left running.
        options |= libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
    }
    let attached = ptrace(libc::PTRACE_SEIZE, root, 0, options as u64);
    let _ = gate.write_all(&[(attached.is_ok() && observe.system_calls).into()]);
    if let Err(error) = attached {
        return Observed::Unavailable(format!("ptrace is refused ({error})"));
    }
    let (known, early, scripts) = (HashSet::from([root]), HashSet::new(), HashMap::new());
    let mut tracer = Tracer {
        root,
        root_ended: false,
        on_trampoline: true,
        known,
        early,
        scripts,
        trampoline: trampoline.clone(),
    };
    observer(&observe.request, &mut tracer).map_or_else(|error| Observed::Failed(format!("{error:#}")), Observed::Done)
}

impl Tracer {
    /// `None` once the command has ended, or nothing is traced any more.
    pub fn next(&mut self) -> io::Result<Option<Event>> {
        while !(self.root_ended && self.scripts.is_empty()) {
            let Some(waited) = sys::wait(-1, 0) else { break };
            let pid = waited.pid;
            if let Some(status) = waited.status() {
                self.root_ended |= pid == self.root;
                self.known.remove(&pid);
                self.scripts.remove(&pid);
                self.resume_orphans()?;
                return Ok(Some(Event::Ended {
                    pid,
                    status,
                    cpu_seconds: waited.cpu_seconds,
                }));
            }
            let mut event = None;
            unless_gone(
                self.stopped(pid, libc::WSTOPSIG(waited.raw), waited.raw >> 16)
                    .map(|found| event = found),
            )?;
            if event.is_some() {
                return Ok(event);
            }
        }
        Ok(None)
    }

    fn stopped(&mut self, pid: i32, signal: i32, event: i32) -> io::Result<Option<Event>> {
        match event {
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                let mut child: c_long = 0;
                ptrace(libc::PTRACE_GETEVENTMSG, pid, 0, &raw mut child as u64)?;
                let child = child as i32;
                self.known.insert(child);
                if self.early.remove(&child) {
                    self.resume(child)?;
                }
                self.resume(pid)?;
                return Ok(Some(Event::Forked { parent: pid, child }));
            }
            libc::PTRACE_EVENT_EXEC if std::mem::take(&mut self.on_trampoline) => self.resume(pid)?,
            libc::PTRACE_EVENT_EXEC => return Ok(Some(Event::Executed(pid))),
            libc::PTRACE_EVENT_SECCOMP => {
                let r = registers(pid)?;
                return Ok(Some(Event::Calling {
                    pid,
                    number: r.orig_rax as i64,
                    arguments: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9],
                }));
            }
            libc::PTRACE_EVENT_STOP if !self.known.contains(&pid) => {
                self.early.insert(pid);
                self.resume_orphans()?;
            }
            libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => self.resume(pid)?,
            // Job control: it stays stopped until someone continues it.
            libc::PTRACE_EVENT_STOP => ptrace(libc::PTRACE_LISTEN, pid, 0, 0)?,
            _ if signal == libc::SIGTRAP | 0x80 => {
                return Ok(Some(Event::Returned {
                    pid,
                    value: registers(pid)?.rax as i64,
                }));
            }
            _ if signal == libc::SIGTRAP && self.scripts.contains_key(&pid) => self.advance(pid)?,
            _ => ptrace(libc::PTRACE_CONT, pid, 0, signal as u64)?,
        }
        Ok(None)
    }

    /// A process killed as it forks never reports its child, which would stay stopped for ever.
    fn resume_orphans(&mut self) -> io::Result<()> {
        let is_orphan = |pid: &i32| {
            std::fs::read_to_string(format!("/proc/{pid}/status"))
                .is_ok_and(|status| status.contains("\nPPid:\t1\n") && status.contains(&format!("\nTgid:\t{pid}\n")))
        };
        for pid in self.early.extract_if(is_orphan).collect::<Vec<_>>() {
            self.known.insert(pid);
            self.resume(pid)?;
        }
        Ok(())
    }

    pub fn resume(&self, pid: i32) -> io::Result<()> {
        unless_gone(ptrace(libc::PTRACE_CONT, pid, 0, 0))
    }

    /// Resumes a `Calling` process, and reports `Returned` when the call is over.
    pub fn resume_until_return(&self, pid: i32) -> io::Result<()> {
        unless_gone(ptrace(libc::PTRACE_SYSCALL, pid, 0, 0))
    }

    /// Stops following a process and all that it starts. Not for a command that stops at system calls.
    pub fn release(&mut self, pid: i32) {
        // Its end will not be reported, and nothing may be waited for after it.
        self.root_ended |= pid == self.root;
        self.known.remove(&pid);
        let_go(pid);
    }

    /// Runs a program of the sandbox untraced and without input. Returns its status, output and errors.
    pub fn run_aside(
        &self,
        program: &str,
        arguments: &[String],
        environment: &[String],
        directory: &str,
    ) -> io::Result<(Status, Vec<u8>, Vec<u8>)> {
        let for_c = |words: &[String]| {
            words
                .iter()
                .map(|word| CString::new(word.as_str()))
                .collect::<Result<Vec<_>, _>>()
        };
        let (path, arguments, environment) = (CString::new(program)?, for_c(arguments)?, for_c(environment)?);
        let trampoline = self.trampoline.clone();
        let mut command = std::process::Command::new(program);
        // SAFETY: the observer has one thread, so its child may do anything before it is replaced.
        unsafe {
            command.pre_exec(move || {
                sys::reset_signals();
                Err(trampoline.exec(&path, &arguments, &environment))
            })
        };
        let ended = command
            .current_dir(directory)
            .stdin(std::process::Stdio::null())
            .output()?;
        let status = ended
            .status
            .signal()
            .map_or(Status::Exited(ended.status.code().unwrap_or(1)), Status::Signalled);
        Ok((status, ended.stdout, ended.stderr))
    }

    /// Makes an `Executed` process perform `writes` on its own descriptors and exit, instead of running its program.
    pub fn stand_in(&mut self, pid: i32, writes: Vec<(i32, Vec<u8>)>, code: i32) -> io::Result<()> {
        unless_gone(registers(pid).and_then(|entry| {
            // Registers set now would be overwritten as execve returns, so the script starts from a first trap.
            ptrace(libc::PTRACE_POKETEXT, pid, entry.rip, CALL_AND_TRAP << 8 | 0xcc)?;
            self.scripts.insert(
                pid,
                Script {
                    entry,
                    writes: writes.into(),
                    code,
                },
            );
            self.resume(pid)
        }))
    }

    /// At a trap: accounts for the write just made, and sets up the next call.
    fn advance(&mut self, pid: i32) -> io::Result<()> {
        let script = self.scripts.get_mut(&pid).expect("checked by the caller");
        let now = registers(pid)?;
        if now.rip != script.entry.rip + 1 {
            match (now.rax as i64, script.writes.front_mut()) {
                (written @ 1.., Some((_, bytes))) => drop(bytes.drain(..written as usize)),
                // The real program might have done anything about a failed write.
                (error, _) => {
                    return Err(io::Error::other(format!(
                        "a replayed write failed with errno {}",
                        -error
                    )));
                }
            }
        }
        script.writes.retain(|(_, bytes)| !bytes.is_empty());
        let mut next = libc::user_regs_struct {
            rip: script.entry.rip + 1,
            ..now
        };
        if let Some((fd, bytes)) = script.writes.front() {
            let (chunk, place) = (
                &bytes[..bytes.len().min(WRITE_AT_ONCE)],
                script.entry.rsp - WRITE_AT_ONCE as u64,
            );
            std::fs::File::options()
                .write(true)
                .open(format!("/proc/{pid}/mem"))?
                .write_all_at(chunk, place)?;
            (next.rax, next.rdi, next.rsi, next.rdx) = (libc::SYS_write as u64, *fd as u64, place, chunk.len() as u64);
        } else {
            (next.rax, next.rdi) = (libc::SYS_exit_group as u64, script.code as u64);
        }
        ptrace(libc::PTRACE_SETREGS, pid, 0, &raw const next as u64)?;
        self.resume(pid)
    }
}

fn registers(pid: i32) -> io::Result<libc::user_regs_struct> {
    // SAFETY: the structure is plain integers, for which zero is valid.
    let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    ptrace(libc::PTRACE_GETREGS, pid, 0, &raw mut registers as u64).map(|()| registers)
}

/// Exactly `length` bytes of a stopped process's memory.
pub fn read_memory(pid: i32, address: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0u8; length];
    let local = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: length,
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: length,
    };
    // SAFETY: `local` covers exactly our buffer; `remote` is only ever read, by the kernel, in the other process.
    let count = checked(unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) } as i64)?;
    if count as usize == length {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// A NUL-terminated path in a stopped process's memory.
pub fn read_path(pid: i32, mut address: u64) -> io::Result<Vec<u8>> {
    const STEP: u64 = 256;
    let mut path = Vec::new();
    while path.len() <= libc::PATH_MAX as usize {
        // Aligned steps never reach into a page that may not be mapped.
        let part = read_memory(pid, address, (STEP - address % STEP) as usize)?;
        let end = memchr::memchr(0, &part);
        path.extend(&part[..end.unwrap_or(part.len())]);
        if end.is_some() {
            return Ok(path);
        }
        address += part.len() as u64;
    }
    Err(io::ErrorKind::InvalidFilename.into())
}
