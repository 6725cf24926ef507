//! Recognising programs that need ptrace for themselves. A process can have only one tracer.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};

use super::launch::Launch;
use crate::reuse::file_state::FileId;
use crate::sandbox::observer::Pid;

/// Prefixes of the names of programs whose own imports may not give them away. `ld-` is the dynamic loader, which can
/// be told to run any program.
#[rustfmt::skip]
const NAMES: &[&str] = &["gdb", "strace", "ltrace", "lldb", "valgrind", "dlv", "eu-stack", "proot", "ld-"];
/// Names among a program's imports. LeakSanitizer, a part of AddressSanitizer, traces its own process at exit.
const IMPORTS: &[&str] = &["ptrace\0", "libasan.so", "liblsan.so", "__asan_init", "__lsan_"];
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Debuggers {
    /// The answer for each executable, by its identity and change time.
    known: HashMap<(FileId, i64, i64), bool>,
}

impl Debuggers {
    pub fn needs_ptrace(&mut self, launch: &Launch) -> bool {
        let name = launch.executable.file_name().unwrap_or_default().to_string_lossy();
        if NAMES.iter().any(|prefix| name.starts_with(prefix)) || launch.preloads_a_sanitizer() {
            return true;
        }
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
        }
        let version = (launch.file_id(), launch.metadata.ctime(), launch.metadata.ctime_nsec());
        *self
            .known
            .entry(version)
            .or_insert_with(|| imports_ptrace(launch) == Some(true))
    }
}

fn imports_ptrace(launch: &Launch) -> Option<bool> {
    let file = ReadCache::new(launch.open().ok()?);
    let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
    let names = elf.section_by_name(".dynstr")?.data().ok()?;
    Some(
        IMPORTS
            .iter()
            .any(|name| memchr::memmem::find(names, name.as_bytes()).is_some()),
    )
}

/// Returns the pids that a debugger with these arguments may attach to, as in `-p 12`, `attach 12` or `gdb prog 12`.
pub fn named_pids(arguments: &[String]) -> Vec<Pid> {
    let words: Vec<&str> = arguments.iter().flat_map(|word| word.split([' ', '=', ','])).collect();
    let is_gdb_with_a_pid = words.first().is_some_and(|name| name.ends_with("gdb")) && !words.contains(&"--args");
    let mut expects_a_pid = false;
    let mut pids = Vec::new();
    for word in words {
        let option = word.trim_end_matches(|c: char| c.is_ascii_digit());
        if !option.is_empty() {
            expects_a_pid = option.ends_with("attach") || (option.starts_with('-') && option.ends_with('p'));
            expects_a_pid |= option.ends_with("-pid");
        }
        if expects_a_pid || (is_gdb_with_a_pid && option.is_empty()) {
            pids.extend(word[option.len()..].parse().map(Pid::from_raw));
        }
    }
    pids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_stand_for_processes_are_taken() {
        let cases: [(&[&str], &[i32]); 7] = [
            (&["strace", "-s", "99", "-fp", "12,13", "-o", "5"], &[12, 13]),
            (&["strace", "-p12"], &[12]),
            (&["gdb", "--pid=12"], &[12]),
            (&["lldb", "-o", "attach 12"], &[12]),
            (&["/usr/bin/gdb", "./check", "12"], &[12]),
            (&["gdb", "--args", "./check", "12"], &[]),
            (&["./check", "step", "12"], &[]),
        ];
        for (arguments, pids) in cases {
            let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
            let found: Vec<i32> = named_pids(&arguments).into_iter().map(Pid::as_raw).collect();
            assert_eq!(found, pids, "{arguments:?}");
        }
    }
}
