//! The build systems that a project has, and the usual commands of each.

use std::collections::BTreeSet;

use regex::Regex;

use crate::author::Project;
use crate::author::build_files::{AUTOCONF, MAKEFILES};
use crate::testlog::Parser;

/// An option with one of these words in its name is not the one that turns the ordinary tests on.
const SPECIAL_TEST_WORDS: [&str; 14] = [
    "fuzz", "valgrind", "install", "disable", "without", "exclude", "omit", "skip", "no_", "no-", "long", "network",
    "perf", "bench",
];
/// Prefixes of autoconf macros, and the packages that define them.
///
/// They are installed beforehand, because the error for an unknown macro often does not name it.
const MACRO_PACKAGES: [(&str, &[&str]); 3] = [
    ("PKG_", &["pkg-config"]),
    ("AX_", &["autoconf-archive"]),
    ("AM_GNU_GETTEXT", &["autopoint", "gettext"]),
];

#[derive(Clone)]
pub struct BuildSystem {
    pub name: &'static str,
    pub packages: BTreeSet<String>,
    pub build: Vec<String>,
    pub test: String,
    pub parser: Parser,
    /// Prints what each test program printed, where the harness keeps that in files.
    pub print_logs: Option<&'static str>,
}

/// Returns the build systems that `files` belong to, in the order in which to try them.
///
/// Where a project has several, the earlier one is usually the one that its authors use on Linux.
pub fn of(project: &Project, files: &[String]) -> Vec<BuildSystem> {
    let has = |name: &str| files.iter().any(|file| file == name);
    let autoconf_input = AUTOCONF.into_iter().find(|name| has(name));
    let has_handwritten_configure = has("configure") && autoconf_input.is_none();
    let mut systems = Vec::new();
    if has("meson.build") {
        systems.push(meson(project));
    }
    if let Some(input) = autoconf_input {
        systems.push(autotools(project, input, has("Makefile.am")));
    }
    if has("CMakeLists.txt") {
        systems.push(cmake(project));
    }
    if has_handwritten_configure || MAKEFILES.into_iter().any(has) {
        systems.push(make(project, files, has_handwritten_configure));
    }
    systems
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this file are valid")
}

/// Returns the first group of each match of `pattern` in `text`.
fn captures<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
    regex(pattern)
        .captures_iter(text)
        .filter_map(|groups| Some(groups.get(1)?.as_str()))
        .collect()
}

/// Returns whether a build option with this name turns the ordinary tests on.
fn enables_tests(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    let last_word = option.rsplit(['_', '-']).next().unwrap_or_default();
    let is_special = SPECIAL_TEST_WORDS.iter().any(|word| option.contains(word));
    ["test", "tests", "testing", "unittests"].contains(&last_word) && !is_special
}

fn meson(project: &Project) -> BuildSystem {
    let declarations = project.read("meson_options.txt") + &project.read("meson.options");
    let options: String = declarations.split("option(").filter_map(meson_test_option).collect();
    BuildSystem {
        name: "Meson",
        packages: ["meson", "ninja-build", "pkg-config"].map(String::from).into(),
        build: vec![
            format!("meson setup _build{options}"),
            "ninja -C _build -j$(nproc)".into(),
        ],
        test: "meson test -C _build --print-errorlogs --timeout-multiplier 10".into(),
        parser: Parser::builtin("meson"),
        print_logs: Some("cat _build/meson-logs/testlog.txt"),
    }
}

/// Returns the flag that turns an option on, given the arguments of its `option()`, if it is an option for tests.
fn meson_test_option(arguments: &str) -> Option<String> {
    let name = captures(r"^\s*'([\w-]+)'", arguments).pop()?;
    if !enables_tests(name) {
        return None;
    }
    let value = match captures(r"type\s*:\s*'(boolean|feature)'", arguments).pop()? {
        "boolean" => "true",
        _ => "enabled",
    };
    Some(format!(" -D{name}={value}"))
}

fn autotools(project: &Project, input: &str, has_automake: bool) -> BuildSystem {
    let source = project.read(input);
    let options: String = captures(r"AC_ARG_ENABLE\(\s*\[?([\w-]+)", &source)
        .into_iter()
        .filter(|name| enables_tests(name))
        .map(|name| format!(" --enable-{name}"))
        .collect();
    let mut packages = BTreeSet::new();
    for (prefix, providers) in MACRO_PACKAGES {
        if regex(&format!(r"(?m)^[^#\n]*\b{prefix}")).is_match(&source) {
            packages.extend(providers.iter().map(|package| (*package).to_owned()));
        }
    }
    let target = if has_automake {
        "check"
    } else {
        test_target(&project.read("Makefile.in")).unwrap_or("check")
    };
    BuildSystem {
        name: "autotools",
        packages,
        build: vec![
            "autoreconf -fi".into(),
            format!("./configure{options}"),
            "make -j$(nproc)".into(),
        ],
        test: format!("make -k {target}"),
        parser: Parser::builtin("automake"),
        // The harness writes a `.trs` file beside each log.
        print_logs: Some("find . -name '*.trs' | sort | sed 's/trs$/log/' | xargs -rd '\\n' cat"),
    }
}

fn cmake(project: &Project) -> BuildSystem {
    let source = project.read("CMakeLists.txt") + &project.read("DefineOptions.cmake");
    let declared = captures(r"(?i)\b(?:cmake_dependent_)?option\s*\(\s*(\w+)", &source);
    let options: String = BTreeSet::from_iter(declared)
        .into_iter()
        .filter(|name| enables_tests(name))
        .map(|name| format!(" -D{name}=ON"))
        .collect();
    BuildSystem {
        name: "CMake",
        packages: BTreeSet::new(),
        build: vec![
            format!("cmake -S . -B _build{options}"),
            "cmake --build _build -j$(nproc)".into(),
        ],
        test: "cd _build && ctest --output-on-failure".into(),
        parser: Parser::builtin("ctest"),
        print_logs: Some("cat _build/Testing/Temporary/LastTest.log"),
    }
}

fn make(project: &Project, files: &[String], has_configure: bool) -> BuildSystem {
    let mut build = Vec::new();
    if has_configure {
        build.push("./configure".into());
    }
    build.push("make".into());
    BuildSystem {
        name: "make",
        packages: BTreeSet::new(),
        build,
        test: make_test_command(project, files),
        parser: Parser::builtin("exit-status"),
        print_logs: None,
    }
}

/// Returns the command for a test target of the top Makefile, or else for the Makefile of a folder of tests.
fn make_test_command(project: &Project, files: &[String]) -> String {
    let rules_in = |folder: &str| -> String {
        let names = MAKEFILES.into_iter().chain(["Makefile.in"]);
        names
            .map(|name| format!("{folder}{name}"))
            .filter(|path| files.contains(path))
            .map(|path| project.read(&path))
            .collect()
    };
    if let Some(target) = test_target(&rules_in("")) {
        return format!("make -k {target}");
    }
    for folder in ["tests", "test"] {
        let rules = rules_in(&format!("{folder}/"));
        if !rules.is_empty() {
            return match test_target(&rules) {
                Some(target) => format!("make -k -C {folder} {target}"),
                None => format!("make -k -C {folder}"),
            };
        }
    }
    "make -k test".into()
}

/// Returns the first of the usual test targets that a Makefile has a rule for.
fn test_target(makefile: &str) -> Option<&'static str> {
    let has_rule = |target: &&str| {
        // One rule may have several targets, and `:=` is an assignment.
        regex(&format!(r"(?m)^(?:[\w-]+ +)*{target}(?: +[\w-]+)* *:(?:[^=]|$)")).is_match(makefile)
    };
    ["check", "test", "tests"].into_iter().find(has_rule)
}
