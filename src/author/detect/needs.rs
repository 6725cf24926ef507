//! What a failed command says that it lacks, and the package that has it.

use std::sync::LazyLock;

use regex::Regex;

use crate::rootfs::Contents;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Header,
    Program,
    Library,
    /// Known to pkg-config or CMake.
    Module,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    kind: Kind,
    pub name: String,
}

const COMPLAINTS: [(Kind, &str); 16] = [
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
    // Indented under `CMake Error`. What is optional follows `--`.
    (Kind::Module, r"^  Could NOT find (NAME)"),
    (
        Kind::Module,
        r#"^  Could not find a package configuration file provided by "(NAME)""#,
    ),
    (Kind::Module, r#"^  By not providing "Find(NAME)\.cmake""#),
];
/// Configure words its errors freely, but the check that failed comes just before.
const LAST_CHECKS: [(Kind, &str); 3] = [
    (Kind::Header, r"^checking (?:for )?(NAME\.h)\b.* no$"),
    (Kind::Library, r"^checking for .* in -l(NAME)\.\.\. no$"),
    (Kind::Program, r"^checking for (NAME)\.\.\. no$"),
];

fn compiled(patterns: &[(Kind, &str)]) -> Vec<(Kind, Regex)> {
    patterns
        .iter()
        .map(|(kind, pattern)| (*kind, Regex::new(&pattern.replace("NAME", r"[\w./+-]+")).unwrap()))
        .collect()
}

/// Each once.
pub fn in_output(output: &str) -> Vec<Need> {
    static PATTERNS: LazyLock<[Vec<(Kind, Regex)>; 2]> =
        LazyLock::new(|| [&COMPLAINTS[..], &LAST_CHECKS].map(compiled));
    let need = |patterns: &[(Kind, Regex)], line: &str| {
        patterns.iter().find_map(|(kind, regex)| {
            Some(Need {
                kind: *kind,
                name: regex.captures(line)?[1].to_owned(),
            })
        })
    };
    let before_the_error = output
        .split_once("\nconfigure: error:")
        .and_then(|(before, _)| before.lines().next_back());
    let mut needs: Vec<Need> = output.lines().filter_map(|line| need(&PATTERNS[0], line)).collect();
    needs.extend(before_the_error.and_then(|line| need(&PATTERNS[1], line)));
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
    pub fn package<'c>(&self, contents: &'c Contents) -> Option<&'c str> {
        let (name, lower) = (self.name.as_str(), self.name.to_ascii_lowercase());
        let named = |files: &[String]| {
            let is_one = |file: &str| files.iter().any(|wanted| wanted.eq_ignore_ascii_case(file));
            contents.provider(|path| path.rsplit('/').next().is_some_and(is_one))
        };
        let at = |folders: &[&str], file: &str| {
            contents.provider(|path| path.strip_suffix(file).is_some_and(|folder| folders.contains(&folder)))
        };
        let program = |name: &str| {
            at(
                &["usr/bin/", "bin/", "usr/sbin/", "sbin/"],
                name.trim_start_matches("/usr/bin/"),
            )
        };
        let library = |name: &str| at(&["usr/lib/x86_64-linux-gnu/"], &format!("lib{name}.so"));
        match self.kind {
            // Its own name stands for it in every release, whichever package has the file.
            _ if ["pkg-config", "pkgconfig"].contains(&lower.as_str()) => Some("pkg-config"),
            Kind::Header => at(&["usr/include/", "usr/include/x86_64-linux-gnu/"], name).or_else(|| {
                let below = format!("/{name}");
                contents.provider(|path| path.starts_with("usr/include/") && path.ends_with(&below))
            }),
            Kind::Program => program(name),
            Kind::Library => library(name),
            Kind::Module => named(&[
                format!("{name}.pc"),
                format!("{name}Config.cmake"),
                format!("{name}-config.cmake"),
            ])
            .or_else(|| named(&[format!("lib{name}.pc")]))
            .or_else(|| library(lower.trim_start_matches("lib")))
            .or_else(|| program(&lower)),
        }
    }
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
                Vec::from_iter(found.iter().map(|it| (it.kind, &*it.name))),
                Vec::from_iter(expected),
                "{output}"
            );
        }
    }
}
