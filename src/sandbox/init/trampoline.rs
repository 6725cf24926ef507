//! A program of a few instructions, through which every command is started.
//!
//! A process forked from init is still the proofbox binary. If it ran a file that the workload had replaced with
//! `#!/proc/self/exe`, the workload would get a handle on that binary on the host (CVE-2019-5736). After the
//! trampoline, `/proc/self/exe` is a sealed file in memory.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, SealFlags};

// execve(argv[0], argv + 1, envp), then exit as a shell would: 127 if there is no such file, else 126.
std::arch::global_asm!(
    ".pushsection .rodata.proofbox_trampoline, \"a\"",
    ".globl PROOFBOX_TRAMPOLINE",
    "PROOFBOX_TRAMPOLINE:",
    "mov rcx, [rsp]",
    "mov rdi, [rsp + 8]",
    "lea rsi, [rsp + 16]",
    "lea rdx, [rsp + 8 * rcx + 16]",
    "mov eax, {execve}",
    "syscall",
    "xor edi, edi",
    "cmp eax, -{enoent}",
    "sete dil",
    "add edi, 126",
    "mov eax, {exit}",
    "syscall",
    ".org PROOFBOX_TRAMPOLINE + {size}",
    ".popsection",
    execve = const libc::SYS_execve,
    exit = const libc::SYS_exit_group,
    enoent = const libc::ENOENT,
    size = const CODE_SIZE,
);

const CODE_SIZE: usize = 64;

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
        let (fd, path) = (self.0.as_raw_fd(), c"".as_ptr());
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
    elf.extend(
        [libc::ET_EXEC, libc::EM_X86_64, 1, 0]
            .map(u16::to_le_bytes)
            .as_flattened(),
    );
    elf.extend(
        [BASE + code_offset, HEADER.into(), 0]
            .map(u64::to_le_bytes)
            .as_flattened(),
    );
    elf.extend([0, 0, HEADER, SEGMENT, 2, 0, 0, 0].map(u16::to_le_bytes).as_flattened());
    elf.extend(
        [libc::PT_LOAD, libc::PF_R | libc::PF_X]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    elf.extend([0, BASE, BASE, size, size, 4096].map(u64::to_le_bytes).as_flattened());
    elf.extend(
        [libc::PT_GNU_STACK, libc::PF_R | libc::PF_W]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    elf.extend([0; 48]);
    elf.extend(code);
    elf
}
