//! Finding `main` in a program that has just been loaded.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache, SymbolKind};

use super::launch::Launch;
use crate::sandbox::observer::read_memory;

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
/// The instructions with which glibc's `_start` has always begun.
const PROLOGUE: &[u8] = b"\x31\xed\x49\x89\xd1\x5e\x48\x89\xe2\x48\x83\xe4\xf0\x50\x54";
/// From glibc 2.34 on, two arguments are cleared. Before, each was loaded with an address.
const CLEARS_TWO_ARGUMENTS: &[u8] = b"\x45\x31\xc0\x31\xc9";
/// The length of an instruction that loads an address into a register.
const LOAD_LENGTH: usize = 7;
/// The ways to load `rdi`: with a constant, with a relative address, and from the global offset table.
const LOADS_OF_RDI: [&[u8]; 3] = [b"\x48\xc7\xc7", b"\x48\x8d\x3d", b"\x48\x8b\x3d"];
const CALLS: [&[u8]; 3] = [b"\xff\x15", b"\x67\xe8", b"\xe8"];
const START_LENGTH: usize = ENDBR64.len() + PROLOGUE.len() + 3 * LOAD_LENGTH + 2;

/// A place for a breakpoint on the way to `main`.
#[derive(Clone, Copy, PartialEq)]
pub enum Waypoint {
    /// The call of `__libc_start_main`, whose first argument is `main`.
    StartCall,
    Main,
}

/// Returns the first waypoint with its address, or `None` if the program shows no way to find its `main`.
///
/// Reading `_start` comes first. It is cheap, and also serves when the program is stripped or `main` is in a library.
pub fn first_waypoint(launch: &Launch) -> Option<(Waypoint, u64)> {
    let entry = launch.entry_point()?;
    let code = read_memory(launch.pid, entry, START_LENGTH).unwrap_or_default();
    match offset_of_start_call(&code) {
        Some(offset) => Some((Waypoint::StartCall, entry + offset as u64)),
        None => Some((Waypoint::Main, entry.wrapping_add(offset_of_main_symbol(launch)?))),
    }
}

/// Decodes glibc's `_start` exactly, since a breakpoint inside an instruction would corrupt the program.
fn offset_of_start_call(code: &[u8]) -> Option<usize> {
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code).strip_prefix(PROLOGUE)?;
    let load = rest
        .strip_prefix(CLEARS_TWO_ARGUMENTS)
        .or(rest.get(2 * LOAD_LENGTH..))?;
    let call = load.get(LOAD_LENGTH..)?;
    let begins_with_one_of = |code: &[u8], opcodes: [&[u8]; 3]| opcodes.iter().any(|opcode| code.starts_with(opcode));
    if begins_with_one_of(load, LOADS_OF_RDI) && begins_with_one_of(call, CALLS) {
        Some(code.len() - call.len())
    } else {
        None
    }
}

/// Returns the distance from the entry point to `main`, by the symbol table.
fn offset_of_main_symbol(launch: &Launch) -> Option<u64> {
    let file = ReadCache::new(launch.open().ok()?);
    let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
    // Without a C library to call it, a function of that name may never run.
    elf.symbols()
        .find(|symbol| symbol.name().is_ok_and(|name| name.starts_with("__libc_start_main")))?;
    let main = elf.symbols().find(|symbol| {
        symbol.kind() == SymbolKind::Text && symbol.is_definition() && symbol.is_global() && symbol.name() == Ok("main")
    })?;
    Some(main.address().wrapping_sub(elf.entry()))
}
