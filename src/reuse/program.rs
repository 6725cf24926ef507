//! The kinds of the root filesystem's programs. Any other program is assumed to depend on all that it can see.

use crate::base::text::last_part;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    /// gcc or g++.
    Driver,
    /// cc1, cc1plus or as, which turn one file into another.
    Stage,
    Linker,
    Shell,
    /// Another program that starts compilers, and passes on no state that a context does not show.
    BuildTool,
    /// A filter or the like, which ignores file times.
    Plain,
    /// A program that may use the times of files, but not those of directories.
    FileTool,
    /// A program that prints a few words about the whole checkout or the host. It is run again to see that they are
    /// the same.
    Probe,
    Other,
}

#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "basename", "cat", "chmod", "cmp", "cut", "dirname", "expr", "gawk", "grep", "head", "ln", "m4", "mawk", "mkdir", "nm",
    "objdump", "readlink", "realpath", "rm", "rmdir", "sed", "sort", "tail", "tr", "uname", "uniq", "wc",
];
#[rustfmt::skip]
const GIT_QUERIES: &[&str] = &["describe", "diff", "log", "ls-files", "rev-list", "rev-parse", "show", "show-ref", "status"];
/// Prefixes of the root filesystem's own programs. Those in `/usr/local` are where GCC's own images have it.
#[rustfmt::skip]
const SYSTEM_PROGRAMS: &[&str] = &[
    "/usr/bin/", "/bin/", "/usr/lib/gcc/", "/usr/libexec/gcc/", "/usr/lib/llvm-",
    "/usr/local/bin/gcc", "/usr/local/bin/g++", "/usr/local/bin/c++", "/usr/local/libexec/gcc/",
];
/// Prefixes of the Perl scripts of autoconf and automake.
const AUTOTOOLS: &[&str] = &["/usr/bin/auto", "/usr/bin/aclocal"];

pub fn is_system_program(executable: &str) -> bool {
    SYSTEM_PROGRAMS.iter().any(|prefix| executable.starts_with(prefix))
}

/// Returns whether a word of ar's may be options that bring in file times, or a file or script of further options.
fn is_about_times(word: &str) -> bool {
    word.starts_with('@') || (!word.contains('.') && word.contains(['u', 'U', 'M']))
}

impl Program {
    pub fn of(executable: &str, arguments: &[String]) -> Self {
        if !is_system_program(executable) {
            return Self::Other;
        }
        let file_name = last_part(executable);
        let name = file_name.trim_start_matches("x86_64-linux-gnu-");
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '.');
        let first_operand = arguments.iter().skip(1).find(|word| !word.starts_with('-'));
        let first_operand = first_operand.map_or("", String::as_str);
        match name {
            _ if matches!(unversioned, "gcc" | "g++" | "c++") => Self::Driver,
            "cc1" | "cc1plus" | "as" => Self::Stage,
            "collect2" | "ld.bfd" => Self::Linker,
            "dash" | "bash" => Self::Shell,
            "make" | "cmake" | "ninja" | "env" | "nice" | "xargs" => Self::BuildTool,
            // Debian's ar stores no times unless its options have a U, and compares none unless they have a u.
            "ar" | "ranlib" if !arguments.iter().skip(1).any(|word| is_about_times(word)) => Self::Plain,
            "ar" | "cp" | "mv" | "ranlib" | "tar" => Self::FileTool,
            "perl" if AUTOTOOLS.iter().any(|tool| first_operand.starts_with(tool)) => Self::FileTool,
            "date" | "getconf" | "nproc" => Self::Probe,
            "git" if GIT_QUERIES.contains(&first_operand) => Self::Probe,
            _ if PLAIN.contains(&name) => Self::Plain,
            _ => Self::Other,
        }
    }

    pub fn is_toolchain(self) -> bool {
        matches!(self, Self::Driver | Self::Stage | Self::Linker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ar_ignores_times_unless_an_option_says_otherwise() {
        let ignores_times = |line: &str| {
            let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
            Program::of("/usr/bin/x86_64-linux-gnu-ar", &arguments) == Program::Plain
        };
        assert!(ignores_times("ar cr libutil.a util.o"));
        for line in ["ar cru a.a b.o", "ar -r -U a.a b.o", "ar @options.txt", "ar -M"] {
            assert!(!ignores_times(line), "{line}");
        }
    }
}
