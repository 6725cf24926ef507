//! The build systems that a project has, and the usual commands of each.

use std::collections::BTreeSet;

use regex::Regex;

use crate::author::Project;
use crate::author::build_files::{AUTOCONF, MAKEFILES};
use crate::testlog::Parser;

const MAKE: &str = "make -j$(nproc)";

#[derive(Clone)]
pub struct System {
    pub name: &'static str,
    pub packages: BTreeSet<String>,
    pub build: Vec<String>,
    pub test_build: Option<&'static str>,
    pub test: String,
    pub parser: Parser,
}

impl System {
    fn new(name: &'static str, build: &[&str], test: &str, parser: Parser) -> Self {
        let build = build.iter().map(|command| command.trim_end().to_owned()).collect();
        Self {
            name,
            packages: BTreeSet::new(),
            build,
            test_build: None,
            test: test.to_owned(),
            parser,
        }
    }
}

/// In the order to try them. Where a project has several, the earlier is as a rule the one that is used on Linux.
pub fn of(project: &Project, files: &[String]) -> Vec<System> {
    let has = |name: &&str| files.iter().any(|file| file == name);
    let autoconf = AUTOCONF.into_iter().find(has);
    let is_configured = has(&"configure") && autoconf.is_none();
    let systems = [
        has(&"meson.build").then(|| meson(project)),
        autoconf.map(|file| autotools(project, file, has(&"Makefile.am"))),
        has(&"CMakeLists.txt").then(|| cmake(project)),
        (MAKEFILES.iter().any(has) || is_configured).then(|| make(project, is_configured, files)),
    ];
    systems.into_iter().flatten().collect()
}

/// The first group of each match.
fn found<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
    let regex = Regex::new(pattern).expect("the pattern is ours");
    regex
        .captures_iter(text)
        .filter_map(|groups| Some(groups.get(1)?.as_str()))
        .collect()
}

/// An option that turns the ordinary tests on, and not some special ones.
fn is_for_tests(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    let is_special = [
        "fuzz", "valgrind", "install", "disable", "without", "exclude", "omit", "skip", "no_", "no-", "long",
        "network", "perf", "bench",
    ];
    let last = option.rsplit(['_', '-']).next().unwrap_or_default();
    ["test", "tests", "testing", "unittests"].contains(&last) && !is_special.iter().any(|word| option.contains(word))
}

fn meson(project: &Project) -> System {
    let declared = project.read("meson_options.txt") + &project.read("meson.options");
    let option = |text: &str| {
        let name = found(r"^\s*'([\w-]+)'", text).pop().filter(|name| is_for_tests(name))?;
        let value = if found(r"type\s*:\s*'(boolean|feature)'", text).pop()? == "boolean" {
            "true"
        } else {
            "enabled"
        };
        Some(format!(" -D{name}={value}"))
    };
    let set_up = format!(
        "meson setup _build{}",
        declared.split("option(").filter_map(option).collect::<String>()
    );
    let test = "meson test -C _build --print-errorlogs --timeout-multiplier 10";
    let packages = ["meson", "ninja-build", "pkg-config"].map(String::from).into();
    System {
        packages,
        ..System::new(
            "Meson",
            &[&set_up, "ninja -C _build -j$(nproc)"],
            test,
            Parser::builtin("meson"),
        )
    }
}

fn autotools(project: &Project, file: &str, has_automake: bool) -> System {
    let source = project.read(file);
    let options = found(r"AC_ARG_ENABLE\(\s*\[?([\w-]+)", &source)
        .into_iter()
        .filter(|name| is_for_tests(name));
    let configure = format!(
        "./configure{}",
        options.map(|name| format!(" --enable-{name}")).collect::<String>()
    );
    let target = if has_automake {
        "check"
    } else {
        test_target(&project.read("Makefile.in")).unwrap_or("check")
    };
    let build = ["autoreconf -fi", &configure, MAKE];
    let mut system = System::new(
        "autotools",
        &build,
        &format!("make -k {target}"),
        Parser::builtin("automake"),
    );
    system.test_build = has_automake.then_some("make -k check TESTS=");
    // Autoconf leaves a macro that it does not know in the script, where the error no longer names it.
    let macros = [
        ("PKG_", "pkg-config"),
        ("AX_", "autoconf-archive"),
        ("AM_GNU_GETTEXT", "autopoint gettext"),
    ];
    let used = macros
        .into_iter()
        .filter(|(name, _)| !found(&format!(r"(?m)^[^#\n]*\b({name})"), &source).is_empty());
    system
        .packages
        .extend(used.flat_map(|(_, packages)| packages.split(' ')).map(String::from));
    system
}

fn cmake(project: &Project) -> System {
    let source = ["CMakeLists.txt", "DefineOptions.cmake"]
        .map(|file| project.read(file))
        .concat();
    let declared = found(r"(?i)\b(?:cmake_dependent_)?option\s*\(\s*(\w+)", &source);
    let options: BTreeSet<_> = declared.into_iter().filter(|name| is_for_tests(name)).collect();
    let configure = format!(
        "cmake -S . -B _build{}",
        options.iter().map(|name| format!(" -D{name}=ON")).collect::<String>()
    );
    let build = [configure.as_str(), "cmake --build _build -j$(nproc)"];
    System::new(
        "CMake",
        &build,
        "cd _build && ctest --output-on-failure",
        Parser::builtin("ctest"),
    )
}

fn make(project: &Project, is_configured: bool, files: &[String]) -> System {
    let rules = |folder: &str| {
        let names = MAKEFILES
            .iter()
            .chain(&["Makefile.in"])
            .map(|name| format!("{folder}{name}"));
        names
            .filter(|name| files.contains(name))
            .map(|name| project.read(&name))
            .collect::<String>()
    };
    let in_a_folder = |folder: &&str| {
        let rules = Some(rules(&format!("{folder}/"))).filter(|rules| !rules.is_empty())?;
        Some(
            format!("make -k -C {folder} {}", test_target(&rules).unwrap_or_default())
                .trim_end()
                .to_owned(),
        )
    };
    let test = (test_target(&rules("")).map(|target| format!("make -k {target}")))
        .or_else(|| ["tests", "test"].iter().find_map(in_a_folder))
        .unwrap_or_else(|| "make -k test".into());
    let build = ["./configure", "make"];
    System::new(
        "make",
        &build[usize::from(!is_configured)..],
        &test,
        Parser::builtin("exit-status"),
    )
}

fn test_target(rules: &str) -> Option<&'static str> {
    let has_rule = |target: &&str| {
        !found(
            &format!(r"(?m)^(?:[\w-]+ +)*({target})(?: +[\w-]+)* *:(?:[^=]|$)"),
            rules,
        )
        .is_empty()
    };
    ["check", "test", "tests"].into_iter().find(has_rule)
}
