//! A program that has just been loaded, and everything that it was told.

use std::io;
use std::path::Path;

use super::descriptors::Descriptors;
use super::program::Program;
use crate::base::digest::Digest;
use crate::sandbox::host;

pub struct Invocation {
    pub program: Program,
    pub executable: String,
    pub arguments: Vec<String>,
    pub directory: String,
    /// The driver's temporary files among the arguments. Their random names stand in the record as numbers.
    temporaries: Vec<String>,
}

/// What a program starts with besides its arguments.
pub struct Context {
    pub environment: Vec<String>,
    pub descriptors: Descriptors,
    /// Of all of it, and of the kind of host.
    pub whole: Digest,
    /// Of what GCC and binutils can be told by it.
    pub for_compilers: Digest,
}

/// Prefixes of the variables that GCC, binutils or the C library read. Others, such as make's, cannot matter to them.
#[rustfmt::skip]
const VARIABLES: &[&str] = &[
    "PATH=", "PWD=", "TMP", "TEMP", "LANG", "LC_", "LOCPATH", "NLSPATH", "GCONV_", "OUTPUT_CHARSET", "TZ", "TERM", "COLUMNS",
    "COLORTERM", "GCC", "COLLECT_", "COMPILER_PATH", "LIBRARY_PATH", "LPATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH",
    "OBJC", "CXX_MODULE", "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "SOURCE_DATE_EPOCH", "BUILD_PATH_PREFIX_MAP",
    "BINUTILS_ROOT", "OFFLOAD_", "DEB_", "LD_", "LDEMULATION", "GNUTARGET", "POSIXLY_CORRECT", "MALLOC_", "GLIBC_",
];

/// Options that bring in code and settings that may read any variable.
const OPEN_ENDED: &[&str] = &["@", "-specs", "--specs", "-fplugin", "-wrapper", "-fmodule"];
const JOBSERVER: &str = "--jobserver-auth=";
/// Begins no real argument or path.
const TEMPORARY: char = '\0';

fn link(pid: i32, name: &str) -> io::Result<String> {
    let target = std::fs::read_link(format!("/proc/{pid}/{name}"))?;
    target
        .into_os_string()
        .into_string()
        .map_err(|_| io::ErrorKind::InvalidData.into())
}

fn words(pid: i32, name: &str) -> io::Result<Vec<String>> {
    Ok(std::fs::read_to_string(format!("/proc/{pid}/{name}"))?
        .split_terminator('\0')
        .map(str::to_owned)
        .collect())
}

fn lines_of(pid: i32, name: &str, beginnings: &[&str]) -> Option<Vec<String>> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{name}")).ok()?;
    Some(
        text.lines()
            .filter(|line| beginnings.iter().any(|start| line.starts_with(start)))
            .map(str::to_owned)
            .collect(),
    )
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
        let (executable, arguments) = (link(pid, "exe")?, words(pid, "cmdline")?);
        let program = Program::of(&executable, &arguments);
        let temporaries = arguments
            .iter()
            .filter(|argument| program == Program::Stage && is_temporary(argument))
            .cloned()
            .collect();
        Ok(Self {
            program,
            executable,
            directory: link(pid, "cwd")?,
            arguments,
            temporaries,
        })
    }

    /// What its runs are filed under.
    pub fn key(&self) -> Digest {
        let arguments: Vec<String> = self
            .arguments
            .iter()
            .map(|argument| self.generalise(argument))
            .collect();
        Digest::of_json(&(&self.executable, arguments, &self.directory))
    }

    pub fn describe(&self) -> String {
        let shorten = |count: usize| match self.arguments.len().checked_sub(count) {
            Some(2..) => [
                &self.arguments[..2],
                &["...".into()],
                &self.arguments[self.arguments.len() - count + 2..],
            ]
            .concat(),
            _ => self.arguments.clone(),
        };
        format!(
            "`{}` in {}",
            crate::base::text::one_line(&shorten(6).join(" "), 160),
            self.directory
        )
    }

    /// Whether this is a part of GCC or binutils that can be told nothing but through [`Context::for_compilers`].
    pub fn is_plain_compiler(&self) -> bool {
        let is_open_ended =
            |word: &String| word.contains("=native") || OPEN_ENDED.iter().any(|sign| word.starts_with(sign));
        self.program.is_toolchain() && !self.arguments.iter().any(is_open_ended)
    }

    /// Autotools sleep so that make can tell their products apart on file systems that keep only whole seconds.
    pub fn sleeps_for_old_file_systems(&self) -> bool {
        self.arguments
            .iter()
            .take(3)
            .any(|word| word.ends_with("/configure") || word == "/usr/bin/autoreconf")
    }

    /// Whether the programs that it starts are worth reusing one by one when it has to run.
    pub fn is_followed(&self) -> bool {
        match self.program {
            Program::Shell | Program::BuildTool => true,
            Program::Driver => self.has_several_products(),
            _ => false,
        }
    }

    fn has_several_products(&self) -> bool {
        let sources = self.arguments.iter().filter(|argument| {
            [".c", ".cc", ".cpp", ".cxx", ".S", ".s"]
                .iter()
                .any(|end| argument.ends_with(end))
        });
        sources.count() > 1
            || !self
                .arguments
                .iter()
                .any(|argument| matches!(argument.as_str(), "-c" | "-S" | "-E" | "-M" | "-MM"))
    }

    /// A path as the record holds it.
    pub fn generalise(&self, path: &str) -> String {
        self.temporaries
            .iter()
            .position(|temporary| temporary == path)
            .map_or_else(|| path.to_owned(), |number| format!("{TEMPORARY}{number}"))
    }

    /// A path of the record, for this run.
    pub fn specialise<'a>(&'a self, path: &'a str) -> &'a str {
        path.strip_prefix(TEMPORARY)
            .and_then(|number| self.temporaries.get(number.parse::<usize>().ok()?))
            .map_or(path, String::as_str)
    }
}

impl Context {
    pub fn of(pid: i32) -> Result<Self, &'static str> {
        let unreadable = "its environment cannot be read";
        let environment = words(pid, "environ").map_err(|_| unreadable)?;
        let flags = environment.iter().find(|pair| pair.starts_with("MAKEFLAGS="));
        let jobserver = flags.and_then(|flags| flags.split(' ').find_map(|word| word.strip_prefix(JOBSERVER)));
        let tokens: Vec<i32> = jobserver
            .iter()
            .flat_map(|pair| pair.split(','))
            .flat_map(str::parse)
            .collect();
        let descriptors = Descriptors::of(pid, &tokens).ok_or("it was given input to read")?;
        // With fewer capabilities or tighter limits, the same run could fail.
        let state = (
            lines_of(pid, "status", &["Umask:", "CapEff:"]).ok_or(unreadable)?,
            lines_of(pid, "limits", &["Max cpu time", "Max data size", "Max address space"]).ok_or(unreadable)?,
            descriptors.shape(),
        );
        // Shells pass variables on in no fixed order, and make 4.4 names its pipe of tokens by its pid.
        let fifo = jobserver.filter(|auth| auth.starts_with("fifo:"));
        let mut settled: Vec<String> = environment
            .iter()
            .map(|pair| fifo.map_or_else(|| pair.clone(), |fifo| pair.replace(fifo, "")))
            .collect();
        settled.sort_by(|a, b| a.split('=').next().cmp(&b.split('=').next()));
        let whole = Digest::of_json(&(&state, &settled, host::kind()));
        // A preloaded library may read any variable.
        if !settled
            .iter()
            .any(|pair| pair.starts_with("LD_PRELOAD=") || pair.starts_with("LD_AUDIT="))
        {
            settled.retain(|pair| VARIABLES.iter().any(|name| pair.starts_with(name)));
        }
        Ok(Self {
            environment,
            descriptors,
            whole,
            for_compilers: Digest::of_json(&(&state, &settled)),
        })
    }
}
