//! What is known of the root filesystem's programs. Of any other, the worst is assumed.

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    /// gcc or g++.
    Driver,
    /// cc1, cc1plus or as, which turn one file into another.
    Stage,
    Linker,
    Shell,
    /// Something else that starts compilers and does not mind being traced.
    BuildTool,
    /// A filter or the like, which takes no notice of file times.
    Plain,
    /// Takes notice of the times of files, but not of directories.
    FileTool,
    /// Prints a few words about everything, or about the host. It is run again, and judged by what it prints.
    Probe,
    Other,
}

#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "basename", "cat", "chmod", "cmp", "cut", "dirname", "expr", "gawk", "grep", "head", "ln", "m4", "mawk", "mkdir", "nm",
    "objdump", "readlink", "realpath", "rm", "rmdir", "sed", "sort", "tail", "tr", "uname", "uniq", "wc",
];
const GIT_QUESTIONS: &[&str] = &[
    "describe",
    "diff",
    "log",
    "ls-files",
    "rev-list",
    "rev-parse",
    "show",
    "show-ref",
    "status",
];

impl Program {
    pub fn of(executable: &str, arguments: &[String]) -> Self {
        if !["/usr/bin/", "/bin/", "/usr/lib/gcc/", "/usr/libexec/gcc/"]
            .iter()
            .any(|dir| executable.starts_with(dir))
        {
            return Self::Other;
        }
        let name = executable
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_start_matches("x86_64-linux-gnu-");
        let subject = arguments
            .iter()
            .skip(1)
            .find(|word| !word.starts_with('-'))
            .map_or("", String::as_str);
        match (
            name,
            name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '.'),
        ) {
            (_, "gcc" | "g++") => Self::Driver,
            ("cc1" | "cc1plus" | "as", _) => Self::Stage,
            ("collect2" | "ld.bfd", _) => Self::Linker,
            ("dash" | "bash", _) => Self::Shell,
            ("make" | "cmake" | "ninja" | "env" | "nice" | "xargs", _) => Self::BuildTool,
            ("ar" | "cp" | "mv" | "ranlib" | "tar", _) => Self::FileTool,
            ("perl", _)
                if ["/usr/bin/auto", "/usr/bin/aclocal"]
                    .iter()
                    .any(|tool| subject.starts_with(tool)) =>
            {
                Self::FileTool
            }
            ("date" | "getconf" | "nproc", _) => Self::Probe,
            ("git", _) if GIT_QUESTIONS.contains(&subject) => Self::Probe,
            _ if PLAIN.contains(&name) => Self::Plain,
            _ => Self::Other,
        }
    }

    pub fn is_toolchain(self) -> bool {
        matches!(self, Self::Driver | Self::Stage | Self::Linker)
    }
}
