//! A program that has just been loaded: what kind it is, and the key of everything that it was told.

use std::io;
use std::path::Path;

use crate::base::digest::Digest;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    /// gcc or g++.
    Driver,
    /// cc1, cc1plus or as, which turn one file into another.
    Stage,
    Linker,
    /// Something that starts compilers and does not mind being traced.
    BuildTool,
    Other,
}

pub struct Invocation {
    pub program: Program,
    pub executable: String,
    pub arguments: Vec<String>,
    pub directory: String,
    /// The driver's temporary files among the arguments. Their random names stand in the key as `$0`, `$1`, ...
    temporaries: Vec<String>,
}

/// Prefixes of the variables that GCC, binutils or the C library read. Others, such as make's, cannot matter.
#[rustfmt::skip]
const VARIABLES: &[&str] = &[
    "PATH=", "PWD=", "TMP", "TEMP", "LANG", "LC_", "LOCPATH", "NLSPATH", "GCONV_", "OUTPUT_CHARSET", "TZ", "TERM", "COLUMNS",
    "COLORTERM", "GCC", "COLLECT_", "COMPILER_PATH", "LIBRARY_PATH", "LPATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH",
    "OBJC", "CXX_MODULE", "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "SOURCE_DATE_EPOCH", "BUILD_PATH_PREFIX_MAP",
    "BINUTILS_ROOT", "OFFLOAD_", "DEB_", "LD_", "LDEMULATION", "GNUTARGET", "POSIXLY_CORRECT", "MALLOC_", "GLIBC_",
];

/// Options that bring in the host's processor, or code and settings that may read anything.
const UNPREDICTABLE: &[&str] = &["=native", "-specs", "-fplugin", "-wrapper", "-fmodule", "__DATE__", "__TIME"];

fn link(pid: i32, name: &str) -> io::Result<String> {
    let target = std::fs::read_link(format!("/proc/{pid}/{name}"))?;
    target.into_os_string().into_string().map_err(|_| io::ErrorKind::InvalidData.into())
}

fn words(pid: i32, name: &str) -> io::Result<Vec<String>> {
    Ok(std::fs::read_to_string(format!("/proc/{pid}/{name}"))?.split_terminator('\0').map(str::to_owned).collect())
}

fn classify(executable: &str) -> Program {
    if !["/usr/bin/", "/usr/lib/gcc/", "/usr/libexec/gcc/"].iter().any(|dir| executable.starts_with(dir)) {
        return Program::Other;
    }
    let name = executable.rsplit('/').next().unwrap_or_default().trim_start_matches("x86_64-linux-gnu-");
    match (name, name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '.')) {
        (_, "gcc" | "g++") => Program::Driver,
        ("cc1" | "cc1plus" | "as", _) => Program::Stage,
        ("collect2" | "ld.bfd", _) => Program::Linker,
        ("dash" | "bash" | "make" | "cmake" | "ninja" | "env" | "nice" | "xargs", _) => Program::BuildTool,
        _ => Program::Other,
    }
}

/// Like `/tmp/ccAb12Cd.s`.
fn is_temporary(argument: &str) -> bool {
    let path = Path::new(argument);
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    path.parent() == Some(Path::new("/tmp"))
        && stem.len() == 8
        && stem.starts_with(b"cc")
        && argument.ends_with(['s', 'o'])
}

impl Invocation {
    pub fn of(pid: i32) -> io::Result<Self> {
        let executable = link(pid, "exe")?;
        let (program, arguments) = (classify(&executable), words(pid, "cmdline").unwrap_or_default());
        let temporaries =
            arguments.iter().filter(|argument| program == Program::Stage && is_temporary(argument)).cloned().collect();
        Ok(Self { program, executable, directory: link(pid, "cwd")?, arguments, temporaries })
    }

    /// `None` if this run is not one to record or replay.
    pub fn key(&self, pid: i32) -> Option<Digest> {
        let is_unpredictable = |argument: &String| {
            argument.starts_with(['@', '$']) || UNPREDICTABLE.iter().any(|sign| argument.contains(sign))
        };
        if !matches!(self.program, Program::Driver | Program::Stage)
            || self.arguments.is_empty()
            || self.arguments.iter().any(is_unpredictable)
        {
            return None;
        }
        let mut environment = words(pid, "environ").ok()?;
        environment.retain(|pair| VARIABLES.iter().any(|name| pair.starts_with(name)));
        if environment.iter().any(|pair| pair.starts_with("LD_PRELOAD=") || pair.starts_with("LD_AUDIT=")) {
            return None;
        }
        environment.sort_by(|a, b| a.split('=').next().cmp(&b.split('=').next()));
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        // With fewer capabilities or tighter limits, the same run could fail.
        let state: Vec<&str> =
            status.lines().filter(|line| line.starts_with("Umask:") || line.starts_with("CapEff:")).collect();
        let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let limits: Vec<&str> = limits
            .lines()
            .filter(|line| {
                ["Max cpu time", "Max data size", "Max address space"].iter().any(|name| line.starts_with(name))
            })
            .collect();
        let arguments: Vec<String> = self.arguments.iter().map(|argument| self.generalise(argument)).collect();
        Some(Digest::of_json(&(&self.executable, arguments, &self.directory, environment, state, limits)))
    }

    /// Whether this driver does several things, so that its stages are worth reusing one by one.
    pub fn has_several_products(&self) -> bool {
        let sources = self
            .arguments
            .iter()
            .filter(|argument| [".c", ".cc", ".cpp", ".cxx", ".S", ".s"].iter().any(|end| argument.ends_with(end)));
        sources.count() > 1
            || !self.arguments.iter().any(|argument| matches!(argument.as_str(), "-c" | "-S" | "-E" | "-M" | "-MM"))
    }

    /// A path as the record holds it.
    pub fn generalise(&self, path: &str) -> String {
        self.temporaries
            .iter()
            .position(|temporary| temporary == path)
            .map_or_else(|| path.to_owned(), |number| format!("${number}"))
    }

    /// A path of the record, for this run.
    pub fn specialise<'a>(&'a self, path: &'a str) -> &'a str {
        path.strip_prefix('$')
            .and_then(|number| self.temporaries.get(number.parse::<usize>().ok()?))
            .map_or(path, String::as_str)
    }
}
