//! A program that has just been loaded, with its arguments and its directory.

use std::io;
use std::path::Path;

use super::program::Program;
use crate::base::digest::Digest;
use crate::base::text;
use crate::sandbox::observer::{Pid, read_proc};

/// Prefixes of the options that bring in code or settings which may read any variable.
const OPEN_ENDED_OPTIONS: &[&str] = &["@", "-specs", "--specs", "-fplugin", "-wrapper", "-fmodule"];
const SOURCE_EXTENSIONS: &[&str] = &[".c", ".cc", ".cpp", ".cxx", ".S", ".s"];
/// The options with which gcc stops before linking.
const NO_LINK_OPTIONS: &[&str] = &["-c", "-S", "-E", "-M", "-MM"];
/// Marks the number of a temporary file in a trace. No real argument or path begins with it.
const TEMPORARY: char = '\0';

pub struct Invocation {
    pub pid: Pid,
    pub program: Program,
    pub executable: String,
    pub arguments: Vec<String>,
    pub directory: String,
    /// The driver's temporary files among the arguments. A trace holds numbers in place of their random names.
    temporaries: Vec<String>,
}

/// Returns the target of a link in a process's `/proc` directory.
pub fn proc_link(pid: Pid, name: &str) -> io::Result<String> {
    let target = std::fs::read_link(format!("/proc/{pid}/{name}"))?.into_os_string();
    target.into_string().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// Returns the NUL-terminated words of a file in a process's `/proc` directory.
pub fn proc_words(pid: Pid, name: &str) -> io::Result<Vec<String>> {
    let text = String::from_utf8(read_proc(pid, name)?).map_err(io::Error::other)?;
    Ok(text.split_terminator('\0').map(str::to_owned).collect())
}

/// Returns whether an argument looks like `/tmp/ccAb12Cd.s`.
fn is_temporary(argument: &str) -> bool {
    let path = Path::new(argument);
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    path.parent() == Some(Path::new("/tmp"))
        && stem.len() == 8
        && stem.starts_with(b"cc")
        && argument.ends_with(['s', 'o'])
}

impl Invocation {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let executable = proc_link(pid, "exe")?;
        let arguments = proc_words(pid, "cmdline")?;
        let program = Program::of(&executable, &arguments);
        let mut temporaries = Vec::new();
        if program == Program::Stage {
            temporaries.extend(arguments.iter().filter(|argument| is_temporary(argument)).cloned());
        }
        Ok(Self {
            pid,
            program,
            executable,
            arguments,
            directory: proc_link(pid, "cwd")?,
            temporaries,
        })
    }

    /// Returns the key of its runs in a trace.
    pub fn key(&self) -> Digest {
        let arguments: Vec<String> = self.arguments.iter().map(|word| self.path_in_trace(word)).collect();
        Digest::of_json(&(&self.executable, arguments, &self.directory))
    }

    /// Returns a short text for messages, with the first two and the last four words of a long command.
    pub fn describe(&self) -> String {
        let words = &self.arguments;
        let command = if words.len() > 7 {
            format!("{} ... {}", words[..2].join(" "), words[words.len() - 4..].join(" "))
        } else {
            words.join(" ")
        };
        format!("`{}` in {}", text::one_line(&command, 160), self.directory)
    }

    /// Returns whether this is a part of GCC or binutils that reads no variables but the well-known ones.
    pub fn is_plain_compiler(&self) -> bool {
        let is_open_ended = |word: &String| {
            word.contains("=native") || OPEN_ENDED_OPTIONS.iter().any(|option| word.starts_with(option))
        };
        self.program.is_toolchain() && !self.arguments.iter().any(is_open_ended)
    }

    /// Returns whether this is a part of autotools, which sleep only for file systems that keep whole seconds.
    pub fn sleeps_for_old_file_systems(&self) -> bool {
        let mut first_words = self.arguments.iter().take(3);
        first_words.any(|word| word.ends_with("/configure") || word == "/usr/bin/autoreconf")
    }

    /// Returns whether the programs that it starts are reused one by one when it has to run.
    pub fn is_followed(&self) -> bool {
        match self.program {
            Program::Shell | Program::BuildTool => true,
            Program::Driver => self.has_several_products(),
            _ => false,
        }
    }

    fn has_several_products(&self) -> bool {
        let is_source = |word: &&String| SOURCE_EXTENSIONS.iter().any(|extension| word.ends_with(extension));
        let links = !self
            .arguments
            .iter()
            .any(|word| NO_LINK_OPTIONS.contains(&word.as_str()));
        links || self.arguments.iter().filter(is_source).count() > 1
    }

    /// Returns a path of this run as a trace holds it.
    pub fn path_in_trace(&self, path: &str) -> String {
        match self.temporaries.iter().position(|temporary| temporary == path) {
            Some(number) => format!("{TEMPORARY}{number}"),
            None => path.to_owned(),
        }
    }

    /// Returns what a path of a trace stands for in this run.
    pub fn actual_path<'a>(&'a self, path: &'a str) -> &'a str {
        let number = path.strip_prefix(TEMPORARY).and_then(|number| number.parse().ok());
        let temporary = number.and_then(|number: usize| self.temporaries.get(number));
        temporary.map_or(path, String::as_str)
    }
}
