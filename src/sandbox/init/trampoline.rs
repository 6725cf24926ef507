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
