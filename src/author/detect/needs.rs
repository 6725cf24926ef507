//! What a failed command says is missing, and which Debian package provides it.

use std::sync::LazyLock;

use regex::Regex;

use crate::rootfs::Contents;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Header,
    Program,
    Library,
    /// A pkg-config module or a CMake package.
    Module,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    kind: Kind,
    pub name: String,
}

/// `NAME` stands for the name of what is missing.
const ERROR_MESSAGES: [(Kind, &str); 16] = [
    (Kind::Header, r"fatal error: (NAME): No such file"),
    (Kind::Header, r"ERROR: .*[Hh]eader '(NAME)' not"),
    (Kind::Program, r"(?:^|: )(NAME): (?:command )?not found$"),
    (
        Kind::Program,
        r"^make(?:\[\d+\])?: ([\w.+-]+): (?:No such file or directory|Command not found)$",
    ),
    (Kind::Program, r#"Can't exec "(NAME)""#),
    (Kind::Program, r"env: .(NAME).: No such file"),
    (Kind::Program, r"ERROR: Program(?:\(s\))? \[?'(NAME)'"),
    (Kind::Library, r"cannot find -l([\w.+-]+)"),
    (Kind::Library, r"ERROR: .*library '(NAME)' not found"),
    (Kind::Module, r"No package '(NAME)' found"),
    (Kind::Module, r"Package '(NAME)', required by"),
    (Kind::Module, r"^Package (NAME) was not found"),
    (Kind::Module, r#"ERROR: Dependency "(NAME)" not found"#),
    // CMake indents these under `CMake Error`. For an optional package, the line begins with `--` instead.
    (Kind::Module, r"^  Could NOT find (NAME)"),
    (
        Kind::Module,
        r#"^  Could not find a package configuration file provided by "(NAME)""#,
    ),
    (Kind::Module, r#"^  By not providing "Find(NAME)\.cmake""#),
];
/// A configure script may word its error in any way, but the line before it is the check that failed.
const FAILED_CHECKS: [(Kind, &str); 3] = [
    (Kind::Header, r"^checking (?:for )?(NAME\.h)\b.* no$"),
    (Kind::Library, r"^checking for .* in -l(NAME)\.\.\. no$"),
    (Kind::Program, r"^checking for (NAME)\.\.\. no$"),
];

const PROGRAM_FOLDERS: [&str; 4] = ["usr/bin/", "bin/", "usr/sbin/", "sbin/"];
const HEADER_FOLDERS: [&str; 2] = ["usr/include/", "usr/include/x86_64-linux-gnu/"];
const LIBRARY_FOLDERS: [&str; 1] = ["usr/lib/x86_64-linux-gnu/"];

/// Regular expressions whose first group is the name of something that is missing.
struct Patterns(Vec<(Kind, Regex)>);

impl Patterns {
    fn compile(patterns: &[(Kind, &str)]) -> Self {
        let compile = |pattern: &str| Regex::new(&pattern.replace("NAME", r"[\w./+-]+")).unwrap();
        Self(
            patterns
                .iter()
                .map(|(kind, pattern)| (*kind, compile(pattern)))
                .collect(),
        )
    }

    fn need_in(&self, line: &str) -> Option<Need> {
        self.0.iter().find_map(|(kind, regex)| {
            Some(Need {
                kind: *kind,
                name: regex.captures(line)?[1].to_owned(),
            })
        })
    }
}

/// Returns everything that `output` says is missing, without duplicates.
pub fn in_output(output: &str) -> Vec<Need> {
    static ERRORS: LazyLock<Patterns> = LazyLock::new(|| Patterns::compile(&ERROR_MESSAGES));
    static CHECKS: LazyLock<Patterns> = LazyLock::new(|| Patterns::compile(&FAILED_CHECKS));
    let mut needs: Vec<Need> = output.lines().filter_map(|line| ERRORS.need_in(line)).collect();
    if let Some((before_error, _)) = output.split_once("\nconfigure: error:")
        && let Some(last_check) = before_error.lines().next_back()
    {
        needs.extend(CHECKS.need_in(last_check));
    }
    if output.contains("pkg-config script could not be found") {
        needs.push(Need {
            kind: Kind::Program,
            name: "pkg-config".into(),
        });
    }
    needs.sort();
    needs.dedup();
    needs
}

impl Need {
    /// Returns the Debian package that provides what is missing.
    pub fn package<'c>(&self, contents: &'c Contents) -> Option<&'c str> {
        // Different packages hold this program in different releases, but every release has one with this name.
        if ["pkg-config", "pkgconfig"].contains(&self.name.to_ascii_lowercase().as_str()) {
            return Some("pkg-config");
        }
        match self.kind {
            Kind::Header => header_package(contents, &self.name),
            Kind::Program => program_package(contents, &self.name),
            Kind::Library => library_package(contents, &self.name),
            Kind::Module => module_package(contents, &self.name),
        }
    }
}

fn header_package<'c>(contents: &'c Contents, name: &str) -> Option<&'c str> {
    package_with_file_in(contents, &HEADER_FOLDERS, name).or_else(|| {
        let suffix = format!("/{name}");
        contents.provider(|path| path.starts_with("usr/include/") && path.ends_with(&suffix))
    })
}

fn program_package<'c>(contents: &'c Contents, name: &str) -> Option<&'c str> {
    package_with_file_in(contents, &PROGRAM_FOLDERS, name.trim_start_matches("/usr/bin/"))
}

fn library_package<'c>(contents: &'c Contents, name: &str) -> Option<&'c str> {
    package_with_file_in(contents, &LIBRARY_FOLDERS, &format!("lib{name}.so"))
}

/// Looks for the module's own description, and then for a library or a program of that name.
fn module_package<'c>(contents: &'c Contents, name: &str) -> Option<&'c str> {
    let descriptions = [".pc", "Config.cmake", "-config.cmake"].map(|suffix| format!("{name}{suffix}"));
    let lowercase = name.to_ascii_lowercase();
    package_with_file_named(contents, &descriptions)
        .or_else(|| package_with_file_named(contents, &[format!("lib{name}.pc")]))
        .or_else(|| library_package(contents, lowercase.trim_start_matches("lib")))
        .or_else(|| program_package(contents, &lowercase))
}

fn package_with_file_in<'c>(contents: &'c Contents, folders: &[&str], file: &str) -> Option<&'c str> {
    contents.provider(|path| path.strip_suffix(file).is_some_and(|folder| folders.contains(&folder)))
}

/// Returns a package that has a file with one of `names` in any folder, ignoring case.
fn package_with_file_named<'c>(contents: &'c Contents, names: &[String]) -> Option<&'c str> {
    let is_wanted = |file: &str| names.iter().any(|name| name.eq_ignore_ascii_case(file));
    contents.provider(|path| path.rsplit('/').next().is_some_and(is_wanted))
}

#[cfg(test)]
mod tests {
    use super::Kind::*;

    #[test]
    fn what_is_lacking_is_told_from_what_is_optional() {
        for (output, expected) in [
            (
                "a.c:1:10: fatal error: sys/acl.h: No such file or directory",
                Some((Header, "sys/acl.h")),
            ),
            ("./run: line 3: gperf: command not found", Some((Program, "gperf"))),
            ("/bin/sh: 1: re2c: not found", Some((Program, "re2c"))),
            ("make[1]: bc: No such file or directory", Some((Program, "bc"))),
            (
                "/usr/bin/ld: cannot find -lz: No such file or directory",
                Some((Library, "z")),
            ),
            (
                "meson.build:9:0: ERROR: Dependency \"check\" not found, tried pkgconfig",
                Some((Module, "check")),
            ),
            (
                "CMake Error at x:\n  Could NOT find ZLIB (missing: ZLIB_LIBRARY)",
                Some((Module, "ZLIB")),
            ),
            (
                "checking for a.h... no\nchecking for f in -lb... no\nconfigure: error: no b",
                Some((Library, "b")),
            ),
            (
                "-- Could NOT find Doxygen (missing: DOXYGEN_EXECUTABLE)\nchecking for a.h... no",
                None,
            ),
        ] {
            let found = super::in_output(output);
            assert_eq!(
                Vec::from_iter(found.iter().map(|need| (need.kind, &*need.name))),
                Vec::from_iter(expected),
                "{output}"
            );
        }
    }
}
