//! What `/proc` tells of a program that has just been loaded. Unlike an `Invocation`, it need not be UTF-8.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::processes::Output;
use crate::reuse::descriptors;
use crate::reuse::file_state::FileId;
use crate::sandbox::observer::{Pid, read_path, read_proc, read_proc_text};

const STDOUT: i32 = 1;
const INTERPRETERS: [&str; 7] = ["sh", "dash", "bash", "perl", "python", "tclsh", "expect"];
/// autotools runs these as it builds.
const BUILD_SCRIPTS: [&str; 10] = [
    "build-script-build",
    "configure",
    "conftest",
    "config.status",
    "libtool",
    "depcomp",
    "compile",
    "missing",
    "install-sh",
    "ylwrap",
];

/// Returns whether a file with this name is a part of the build, even where the test step runs it.
pub fn is_build_script(name: &str) -> bool {
    BUILD_SCRIPTS.contains(&name)
}

pub struct Launch {
    pub pid: Pid,
    /// The ELF file, with links resolved. For a script, it is the interpreter.
    pub executable: PathBuf,
    pub metadata: Metadata,
    pub arguments: Vec<String>,
}

impl Launch {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let link = format!("/proc/{pid}/exe");
        let words = read_proc_text(pid, "cmdline")?;
        Ok(Self {
            pid,
            executable: std::fs::read_link(&link)?,
            metadata: std::fs::metadata(&link)?,
            arguments: words.split_terminator('\0').map(str::to_owned).collect(),
        })
    }

    /// Opens the executable, even if it has been removed.
    pub fn open(&self) -> io::Result<std::fs::File> {
        std::fs::File::open(format!("/proc/{}/exe", self.pid))
    }

    pub fn file_id(&self) -> FileId {
        FileId::of(&self.metadata)
    }

    /// Returns the arguments that follow the program's name.
    pub fn command_line(&self) -> String {
        self.arguments.get(1..).unwrap_or_default().join(" ")
    }

    /// Returns the address of the program's `_start`.
    pub fn entry_point(&self) -> Option<u64> {
        self.auxiliary_value(libc::AT_ENTRY)
    }

    pub fn preloads_a_sanitizer(&self) -> bool {
        let environment = read_proc(self.pid, "environ").unwrap_or_default();
        let preloaded = environment
            .split(|&byte| byte == 0)
            .find(|pair| pair.starts_with(b"LD_PRELOAD="));
        preloaded.is_some_and(|pair| memchr::memmem::find(pair, b"san").is_some())
    }

    /// Returns every file that decided what runs: the one named to execve, a script's interpreter as it names it, and
    /// what each of those leads to.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.executable.clone()];
        let Some(named) = self.named_path().filter(|named| *named != self.executable) else {
            return paths;
        };
        if let Some(script) = named.canonicalize().ok().filter(|file| *file != self.executable) {
            paths.push(script);
            let interpreter = self.arguments.first().map(Path::new);
            paths.extend(interpreter.and_then(|path| self.locate(path)));
        }
        paths.push(named);
        paths
    }

    /// Returns the script that this program was started on, with the script's arguments, if it is an interpreter.
    pub fn script(&self) -> Option<(PathBuf, String)> {
        let name = self.executable.file_name()?.to_str()?;
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let position = 1 + self.arguments.iter().skip(1).position(|word| !word.starts_with('-'))?;
        if !INTERPRETERS.contains(&name) || self.arguments[position - 1] == "-c" {
            return None;
        }
        let script = self
            .locate(Path::new(&self.arguments[position]))
            .filter(|path| path.is_file())?;
        Some((script, self.arguments[position + 1..].join(" ")))
    }

    /// Returns where standard output leads, given the identity of the step's own.
    pub fn output(&self, log: Option<FileId>) -> Output {
        match descriptors::metadata(self.pid, STDOUT) {
            None => Output::Discarded,
            Some(file) if Some(FileId::of(&file)) == log => Output::Log,
            Some(file) if file.is_file() => Output::File,
            Some(file) if file.file_type().is_char_device() && is_memory_device(&file) => Output::Discarded,
            Some(_) => Output::Pipe,
        }
    }

    pub fn output_id(&self) -> Option<FileId> {
        descriptors::metadata(self.pid, STDOUT).map(|file| FileId::of(&file))
    }

    fn named_path(&self) -> Option<PathBuf> {
        let name = read_path(self.pid, self.auxiliary_value(libc::AT_EXECFN)?).ok()?;
        self.locate(Path::new(OsStr::from_bytes(&name)))
    }

    /// Makes a path of the process absolute, and resolves all but its last part.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        // Names such as /proc/self/exe and /dev/fd/3 would lead to the observer's own files.
        if path.starts_with("/proc") || path.starts_with("/dev/fd") {
            return None;
        }
        let absolute = if path.is_absolute() {
            path.to_owned()
        } else {
            std::fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()?.join(path)
        };
        Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?))
    }

    /// Returns an entry of the auxiliary vector, in which the kernel describes a new program to its loader.
    fn auxiliary_value(&self, wanted: u64) -> Option<u64> {
        let vector = read_proc(self.pid, "auxv").ok()?;
        let (words, _) = vector.as_chunks::<8>();
        let (pairs, _) = words.as_chunks::<2>();
        let [_, value] = pairs.iter().find(|[key, _]| u64::from_ne_bytes(*key) == wanted)?;
        Some(u64::from_ne_bytes(*value))
    }
}

/// Returns whether a character device is `/dev/null`, `/dev/zero` or the like.
fn is_memory_device(device: &Metadata) -> bool {
    libc::major(device.rdev()) == 1
}
