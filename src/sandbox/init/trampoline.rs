//! A program of a few instructions, through which every command is started.
//!
//! A process forked from init is still the proofbox binary. If it ran a file that the workload had replaced with
//! `#!/proc/self/exe`, the workload would get a handle on that binary on the host (CVE-2019-5736). After the
//! trampoline, `/proc/self/exe` is a sealed file in memory.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use rustix::fs::{MemfdFlags, SealFlags};

// execve(argv[0], argv + 1, envp), then exit as a shell would: 127 if there is no such file, else 126.
// If argv[0] is empty, it is skipped, after writing a byte to the gate, reading one and closing the gate.
std::arch::global_asm!(
    ".pushsection .rodata.proofbox_trampoline, \"a\"",
    ".globl PROOFBOX_TRAMPOLINE",
    "PROOFBOX_TRAMPOLINE:",
    "lea rbx, [rsp + 8]",
    "mov rsi, [rbx]",
    "cmp byte ptr [rsi], 0",
    "jne 2f",
    "add rbx, 8",
    "mov edi, {gate}",
    "mov edx, 1",
    "mov eax, {write}",
    "syscall",
    "mov eax, {read}",
    "syscall",
    "cmp eax, 1",
    "jne 3f",
    "mov eax, {close}",
    "syscall",
    "2:",
    "mov rcx, [rsp]",
    "mov rdi, [rbx]",
    "lea rsi, [rbx + 8]",
    "lea rdx, [rsp + 8 * rcx + 16]",
    "mov eax, {execve}",
    "syscall",
    "3:",
    "xor edi, edi",
    "cmp eax, -{enoent}",
    "sete dil",
    "add edi, 126",
    "mov eax, {exit}",
    "syscall",
    ".org PROOFBOX_TRAMPOLINE + {size}",
    ".popsection",
    gate = const GATE,
    write = const libc::SYS_write,
    read = const libc::SYS_read,
    close = const libc::SYS_close,
    execve = const libc::SYS_execve,
    exit = const libc::SYS_exit_group,
    enoent = const libc::ENOENT,
    size = const CODE_SIZE,
);

const CODE_SIZE: usize = 128;
/// The number of the gate's descriptor. The trampoline's own is lower, since init makes it with few others open.
const GATE: i32 = 200;

// SAFETY: the assembly above defines this symbol as exactly that many read-only bytes.
unsafe extern "C" {
    safe static PROOFBOX_TRAMPOLINE: [u8; CODE_SIZE];
}

pub struct Trampoline(pub std::fs::File);

impl Trampoline {
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        // Kernels from 6.3 want to be told that it will be executed; older ones reject the flag.
        let create = |flags| rustix::fs::memfd_create("start", flags);
        let mut file = std::fs::File::from(create(flags | MemfdFlags::EXEC).or_else(|_| create(flags))?);
        file.write_all(&executable(&PROOFBOX_TRAMPOLINE))?;
        rustix::fs::fcntl_add_seals(
            &file,
            SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
        )?;
        Ok(Self(file))
    }

    /// Does as [`Self::exec`], but the trampoline first writes a byte to `gate`, and waits for one.
    pub fn exec_after_gate(
        &self,
        gate: BorrowedFd,
        program: &CString,
        argv: &[CString],
        environment: &[CString],
    ) -> io::Error {
        // SAFETY: neither call takes a pointer. Whatever had that number is not used again, since we exec or exit.
        let moved = unsafe {
            Errno::result(libc::dup2(gate.as_raw_fd(), GATE))
                .and_then(|_| Errno::result(libc::fcntl(GATE, libc::F_SETFD, 0)))
        };
        match moved {
            Ok(_) => self.exec(
                &CString::default(),
                &[std::slice::from_ref(program), argv].concat(),
                environment,
            ),
            Err(error) => error.into(),
        }
    }

    /// Replaces this process with `program`. Returns only on failure.
    pub fn exec(&self, program: &CString, argv: &[CString], environment: &[CString]) -> io::Error {
        let null = [std::ptr::null::<libc::c_char>()];
        let argv: Vec<_> = [program]
            .into_iter()
            .chain(argv)
            .map(|word| word.as_ptr())
            .chain(null)
            .collect();
        let environment: Vec<_> = environment.iter().map(|pair| pair.as_ptr()).chain(null).collect();
        let fd = self.0.as_raw_fd();
        let path = c"".as_ptr();
        // SAFETY: both arrays end in a null pointer and point to strings that outlive the call.
        unsafe {
            libc::syscall(
                libc::SYS_execveat,
                fd,
                path,
                argv.as_ptr(),
                environment.as_ptr(),
                libc::AT_EMPTY_PATH,
            )
        };
        io::Error::last_os_error()
    }
}

/// Wraps x86-64 code in an ELF file of one loadable segment and a non-executable stack.
fn executable(code: &[u8]) -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    const HEADER: u16 = 64;
    const SEGMENT: u16 = 56;
    let code_offset = u64::from(HEADER + 2 * SEGMENT);
    let size = code_offset + code.len() as u64;
    let mut elf = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // The type, the machine, and the version in two halves.
    elf.extend(
        [libc::ET_EXEC, libc::EM_X86_64, 1, 0]
            .into_iter()
            .flat_map(u16::to_le_bytes),
    );
    // The entry point, and the offsets of the segment and section tables.
    elf.extend(
        [BASE + code_offset, HEADER.into(), 0]
            .into_iter()
            .flat_map(u64::to_le_bytes),
    );
    // No flags, the header's size, two segments and no sections.
    elf.extend(
        [0, 0, HEADER, SEGMENT, 2, 0, 0, 0]
            .into_iter()
            .flat_map(u16::to_le_bytes),
    );
    let mut add_segment = |kind: u32, flags: u32, layout: [u64; 6]| {
        elf.extend(kind.to_le_bytes());
        elf.extend(flags.to_le_bytes());
        elf.extend(layout.into_iter().flat_map(u64::to_le_bytes));
    };
    // A layout is the offset, two addresses, the sizes in the file and in memory, and the alignment.
    add_segment(
        libc::PT_LOAD,
        libc::PF_R | libc::PF_X,
        [0, BASE, BASE, size, size, 4096],
    );
    add_segment(libc::PT_GNU_STACK, libc::PF_R | libc::PF_W, [0; 6]);
    elf.extend(code);
    elf
}
