//! Lists the compiler runs of a build, as the entries of a `compile_commands.json`.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::invocation::{Invocation, is_header, is_source_or_header};
use super::program::Program;
use crate::sandbox::observer::{Event, Tracer};

/// With one of these, a compiler only preprocesses.
const NOT_COMPILING: [&str; 3] = ["-E", "-M", "-MM"];
/// The next word after one of these is no source, whatever it ends in.
const TAKING_A_FILE: [&str; 6] = ["-o", "-MF", "-MT", "-MQ", "-include", "-imacros"];
/// A program that is elsewhere was made by the build.
const INSTALLED: [&str; 3] = ["/usr/", "/bin/", "/opt/"];

/// The fields are those of Clang's compilation database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compilation {
    directory: PathBuf,
    file: PathBuf,
    arguments: Vec<String>,
}

/// Follows a command to its end.
pub fn run(tracer: &mut Tracer) -> io::Result<Vec<Compilation>> {
    let mut compilations = Vec::new();
    while let Some(event) = tracer.next()? {
        let Event::Executed(pid) = event else { continue };
        match Invocation::of(pid) {
            Ok(compiler) if is_driver(&compiler) => {
                compilations.extend(compilations_of(&compiler));
                tracer.release(pid, &[]);
            }
            // It may have a sanitizer, which fails under ptrace.
            Ok(built) if !INSTALLED.iter().any(|folder| built.executable.starts_with(folder)) => {
                tracer.release(pid, &[]);
            }
            _ => tracer.resume(pid)?,
        }
    }
    // The probes of configure are gone by now, and those of CMake and Meson are in folders of their own.
    let is_for_probes = |name: &std::ffi::OsStr| name == "CMakeFiles" || name == "meson-private";
    compilations.retain(|it| it.file.is_file() && !it.file.iter().any(is_for_probes));
    Ok(compilations)
}

fn is_driver(invocation: &Invocation) -> bool {
    invocation.program == Program::Driver || invocation.is_compiler() && !invocation.program.is_toolchain()
}

/// Returns an entry for each source. Tools take only one source a command, so each lacks the others.
fn compilations_of(compiler: &Invocation) -> Vec<Compilation> {
    let words = &compiler.arguments;
    if words.iter().any(|word| NOT_COMPILING.contains(&word.as_str())) {
        return Vec::new();
    }
    let is_source = |index: usize| {
        let word = &words[index];
        let is_operand = index > 0 && !word.starts_with('-') && !TAKING_A_FILE.contains(&words[index - 1].as_str());
        is_operand && is_source_or_header(word) && !is_header(word)
    };
    let entry_for = |source: usize| {
        let kept = (0..words.len()).filter(|&index| index == source || !is_source(index));
        let file = Path::new(&compiler.directory).join(&words[source]);
        Compilation {
            directory: compiler.directory.clone().into(),
            file: file.canonicalize().unwrap_or(file),
            arguments: kept.map(|index| words[index].clone()).collect(),
        }
    };
    (0..words.len())
        .filter(|&index| is_source(index))
        .map(entry_for)
        .collect()
}

/// Returns the text of a `compile_commands.json`, with the first command for each file. It is `None` without any.
pub fn database(mut compilations: Vec<Compilation>) -> Option<Vec<u8>> {
    let mut seen = HashSet::new();
    compilations.retain(|compilation| seen.insert(compilation.file.clone()));
    compilations.sort_by(|a, b| a.file.cmp(&b.file));
    compilations.first()?;
    serde_json::to_vec_pretty(&compilations).ok()
}
