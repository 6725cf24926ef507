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
const HEADER_EXTENSIONS: &[&str] = &[".h", ".hh", ".hpp", ".hxx"];
/// The options with which CMake does another job than generating build files.
#[rustfmt::skip]
const OTHER_CMAKE_MODES: &[&str] = &["-E", "-P", "--build", "--install", "--check-build-system", "--workflow"];
/// The options with which gcc stops before linking.
const NO_LINK_OPTIONS: &[&str] = &["-c", "-S", "-E", "-M", "-MM"];
/// Marks the number of a temporary file in a trace. No real argument or path begins with it.
const TEMPORARY: char = '\0';

/// A program that is writing build files. It looks for every source, and reads hardly any.
#[derive(Clone, Copy)]
pub enum Generator {
    CMake,
    Meson,
}

pub struct Invocation {
    pub pid: Pid,
    pub program: Program,
    pub executable: String,
    pub arguments: Vec<String>,
    pub directory: String,
    /// The driver's temporary files among the arguments, or autoreconf's temporary folder. A trace holds numbers in place of their random names.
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

/// Returns the folder that autoreconf has made for the programs that it starts, such as `/tmp/arAb12Cd`.
pub fn autoreconf_folder(environment: &[String]) -> Option<&str> {
    let folder = environment.iter().find_map(|pair| pair.strip_prefix("TMPDIR="))?;
    let random = folder.strip_prefix("/tmp/ar")?;
    (random.len() == 6 && !random.contains('/')).then_some(folder)
}

pub fn is_source_or_header(path: &str) -> bool {
    is_header(path) || SOURCE_EXTENSIONS.iter().any(|extension| path.ends_with(extension))
}

pub fn is_header(path: &str) -> bool {
    HEADER_EXTENSIONS.iter().any(|extension| path.ends_with(extension))
}

impl Invocation {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let executable = proc_link(pid, "exe")?;
        let arguments = proc_words(pid, "cmdline")?;
        let program = Program::of(&executable, &arguments);
        let mut temporaries = Vec::new();
        match program {
            Program::Stage => temporaries.extend(arguments.iter().filter(|word| is_temporary(word)).cloned()),
            Program::Shell | Program::FileTool => {
                let environment = proc_words(pid, "environ").unwrap_or_default();
                temporaries.extend(autoreconf_folder(&environment).map(str::to_owned));
            }
            _ => {}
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

    /// Returns whether this is a part of GCC or binutils, or clang. Like any unknown program, clang is taken to depend
    /// on all that it can see.
    pub fn is_compiler(&self) -> bool {
        let is_clang = self.executable.starts_with("/usr/lib/llvm-") && self.executable.contains("/bin/clang");
        self.program.is_toolchain() || is_clang
    }

    /// Returns whether this is a part of autotools, which sleep only for file systems that keep whole seconds.
    pub fn sleeps_for_old_file_systems(&self) -> bool {
        let mut first_words = self.arguments.iter().take(3);
        self.is_autoreconf() || first_words.any(|word| word.ends_with("/configure"))
    }

    fn is_autoreconf(&self) -> bool {
        self.arguments.iter().take(3).any(|word| word == "/usr/bin/autoreconf")
    }

    pub fn generator(&self) -> Option<Generator> {
        let words: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        if self.executable == "/usr/bin/cmake" && !words.iter().any(|word| OTHER_CMAKE_MODES.contains(word)) {
            return Some(Generator::CMake);
        }
        let is_python = self.executable.starts_with("/usr/bin/python3");
        if is_python && matches!(words[..], [_, "/usr/bin/meson", "setup", ..]) {
            return Some(Generator::Meson);
        }
        None
    }

    /// Returns whether it may learn the kernel's release or the processor's features without opening a file.
    pub fn may_ask_about_the_host(&self) -> bool {
        match self.program {
            Program::Driver | Program::Stage | Program::Linker => !self.is_plain_compiler(),
            Program::Plain | Program::BuildTool => {
                self.executable.ends_with("/uname") || self.executable.ends_with("/cmake")
            }
            // A probe is asked again on each host.
            Program::Shell | Program::FileTool | Program::Probe => false,
            Program::Other => true,
        }
    }

    /// Returns whether the programs that it starts are reused one by one when it has to run.
    pub fn is_followed(&self) -> bool {
        match self.program {
            Program::Shell | Program::BuildTool => true,
            Program::Driver => self.has_several_products(),
            Program::FileTool => self.is_autoreconf(),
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
        for (number, temporary) in self.temporaries.iter().enumerate() {
            if let Some(rest) = path.strip_prefix(temporary)
                && (rest.is_empty() || rest.starts_with('/'))
            {
                return format!("{TEMPORARY}{number}{rest}");
            }
        }
        path.to_owned()
    }

    /// Returns what a path of a trace stands for in this run.
    pub fn actual_path(&self, path: &str) -> String {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let number = first.strip_prefix(TEMPORARY).and_then(|number| number.parse().ok());
        let temporary = number.and_then(|number: usize| self.temporaries.get(number));
        format!("{}{rest}", temporary.map_or(first, String::as_str))
    }
}
