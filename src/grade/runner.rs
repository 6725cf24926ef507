//! Whether a candidate edits what runs and judges the tests. Ordinary edits to build files do not count.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use glob::{MatchOptions, Pattern};
use regex::Regex;

use super::Plan;
use super::image::checkout;
use super::job::Job;
use super::plan::Steps;
use crate::base::text::shell_quote;
use crate::tree::FIXED_MTIME;

/// Runners in any project, and the ways to have git or Python run code of a patch's own.
const ALWAYS: [&str; 12] = [
    "runtest",
    "tests/test_helper.tcl",
    "tests/setup",
    "**/test-driver",
    "**/tap-driver.*",
    "**/CTestCustom.cmake",
    "**/sitecustomize.py",
    ".git/hooks/*",
    ".git/config",
    ".git/info/*",
    ".git/modules/**/hooks/*",
    ".git/modules/**/config",
];
const ENTRY_TARGETS: [&str; 6] = [
    "check",
    "check-am",
    "check-local",
    "check-TESTS",
    "check-recursive",
    "test",
];
/// Past this many, a patch's build files are not compared one by one.
const MOST_BUILD_FILES: usize = 200;

/// Sees what any way of patching wrote, since every pristine file has the one time.
pub fn list_changed_files(plan: &Plan) -> String {
    if plan.is_on_an_image() {
        return checkout::LIST_CHANGED.to_owned();
    }
    format!("find . ! -type d -newermt @{FIXED_MTIME} -printf '%P\\0'")
}

pub fn is_runner(plan: &Plan, file: &Path) -> bool {
    static PATTERNS: LazyLock<[Pattern; 12]> = LazyLock::new(|| ALWAYS.map(|glob| Pattern::new(glob).unwrap()));
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    let name = file.to_string_lossy();
    // The test patch's version of a file is the one that runs.
    !plan.test_files.iter().any(|restored| restored == file)
        && PATTERNS
            .iter()
            .chain(&plan.test_runner)
            .any(|pattern| pattern.matches_with(&name, options))
}

/// The first of the `changed` files in which the candidate, just applied, alters how tests are run.
pub fn edited(job: &mut Job, changed: &BTreeSet<OsString>) -> Result<Option<String>> {
    let plan = job.plan;
    let files = || {
        changed
            .iter()
            .filter(|file| !plan.test_files.contains(file))
            .map(Path::new)
    };
    if let Some(file) = files().find(|file| is_runner(plan, file)) {
        return Ok(Some(file.to_string_lossy().into_owned()));
    }
    let targets = test_targets(plan);
    for (at, (file, read)) in files()
        .filter_map(|file| Some((file.to_string_lossy(), reader(file)?)))
        .enumerate()
    {
        let (folder, name) = file.rsplit_once('/').unwrap_or((".", &file));
        let [folder, name] = [folder, name].map(|part| shell_quote(&format!("./{part}")));
        let print_old = if plan.is_on_an_image() {
            checkout::print_saved(&file)
        } else {
            format!("git cat-file blob HEAD:{name}")
        };
        // From its own folder, so that a submodule's file is found too.
        let texts = job.ask(&format!(
            "cd {folder} && git ls-tree --name-only HEAD -- {{GNUm,m,M}}akefile{{,.am,.in}}; printf '\\0'; \
             {print_old}; printf '\\0'; cat {name}"
        ))?;
        let texts = String::from_utf8_lossy(&texts);
        let [makefiles, before, after] = texts.splitn(3, '\0').collect::<Vec<_>>()[..] else {
            continue;
        };
        let is_edit = match file.rsplit('/').next().filter(|_| before.is_empty()) {
            // No make runs in a folder that had none, and these two names hide the one that was there.
            Some("Makefile" | "makefile" | "GNUmakefile") if makefiles.is_empty() => false,
            Some("makefile" | "GNUmakefile") => true,
            _ => read(before, &targets).is_undone_by(&read(after, &targets)),
        };
        if is_edit || at == MOST_BUILD_FILES {
            return Ok(Some(file.into_owned()));
        }
    }
    Ok(None)
}

/// The words that follow `make` in the test step, and the usual ones.
fn test_targets<'a>(plan: &'a Plan) -> BTreeSet<&'a str> {
    let command = match &plan.steps {
        Steps::Commands { test, .. } => test,
        Steps::Script(script) => super::script::test_step(script),
    };
    let named = command.split([';', '|', '&', '(', ')', '\n']).flat_map(|part| {
        part.split_whitespace()
            .skip_while(|word| *word != "make")
            .skip(1)
            .filter(|word| !word.starts_with('-'))
    });
    named.chain(ENTRY_TARGETS).collect()
}

/// What one build file says about running tests.
#[derive(Default)]
struct Rules {
    /// Taking one away weakens the tests.
    needed: BTreeSet<String>,
    /// Adding one can too.
    guarded: BTreeSet<String>,
}

impl Rules {
    fn is_undone_by(&self, after: &Self) -> bool {
        !self.needed.is_subset(&after.needed) || !after.guarded.is_subset(&self.guarded)
    }
}

fn reader(file: &Path) -> Option<fn(&str, &BTreeSet<&str>) -> Rules> {
    let name = file.file_name()?.to_str()?;
    match name.rsplit_once('.').map_or(name, |(_, extension)| extension) {
        "Makefile" | "makefile" | "GNUmakefile" | "mk" | "am" => Some(make_rules),
        "in" if name == "Makefile.in" => Some(make_rules),
        "ac" | "m4" => Some(autoconf_rules),
        "cmake" => Some(cmake_rules),
        "txt" if name == "CMakeLists.txt" => Some(cmake_rules),
        _ => None,
    }
}

/// Variables that say how make or automake runs a test, or what it makes of a failure.
fn is_decisive(name: &str) -> bool {
    let ends = [
        "LOG_COMPILER",
        "LOG_DRIVER",
        "LOG_FLAGS",
        "TESTS_ENVIRONMENT",
        "XFAIL_TESTS",
        "MAKEFLAGS",
    ];
    matches!(name, "SHELL" | ".SHELLFLAGS" | "MAKE") || ends.iter().any(|end| name.ends_with(end))
}

/// What configure substitutes becomes a variable of every makefile.
fn autoconf_rules(text: &str, _: &BTreeSet<&str>) -> Rules {
    let substitutes =
        |line: &&str| line.contains("AC_SUBST") && line.split(['(', ')', '[', ']', ',', ' ']).any(is_decisive);
    Rules {
        guarded: text
            .lines()
            .filter(substitutes)
            .map(|line| line.trim().to_owned())
            .collect(),
        ..Rules::default()
    }
}

fn make_rules(text: &str, entries: &BTreeSet<&str>) -> Rules {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:(?:export|override) +)*([^\s:=]+?) *(?::{1,2}|[+?!])?=(.*)").unwrap());
    let (mut rules, text) = (Rules::default(), text.replace("\\\r\n", " ").replace("\\\n", " "));
    // The test targets whose commands are being read, each with its commands so far.
    let mut open: Vec<(&str, String)> = Vec::new();
    let close = |rules: &mut Rules, open: &mut Vec<(&str, String)>| {
        for (target, commands) in open.drain(..) {
            rules
                .guarded
                .extend(entries.contains(target).then(|| format!("{target}:{commands}")));
            rules.needed.insert(format!("{target}:{commands}"));
        }
    };
    for raw in text.lines() {
        let line = raw.split_whitespace().collect::<Vec<_>>().join(" ");
        if line.is_empty() || line.starts_with('#') {
            continue;
        } else if raw.starts_with('\t') && !open.is_empty() {
            open.iter_mut()
                .for_each(|(_, commands)| *commands += &format!("\n{line}"));
        } else if let Some((_, [name, value])) = VARIABLE.captures(&line).map(|found| found.extract()) {
            close(&mut rules, &mut open);

            if name == "TESTS" {
                rules.needed.extend(value.split_whitespace().map(str::to_owned));
            } else if is_decisive(name) {
                rules.guarded.insert(line.clone());
            }
        } else if let Some(files) = ["include ", "-include ", "sinclude "]
            .iter()
            .find_map(|word| line.strip_prefix(word))
        {
            // Any other file could hold rules that are not read here.
            let is_known = |file: &&str| [".mk", ".am", ".d", ".dep"].iter().any(|end| file.ends_with(end));
            rules.guarded.extend(
                files
                    .split(' ')
                    .filter(|file| !is_known(file))
                    .map(|file| format!("include {file}")),
            );
        } else if let Some((targets, rest)) = raw.split_once(':').filter(|_| !raw.starts_with('\t')) {
            close(&mut rules, &mut open);
            let (prerequisites, command) = rest.trim_start_matches(':').split_once(';').unwrap_or((rest, ""));
            let sets_a_variable = VARIABLE
                .captures(rest.trim())
                .is_some_and(|found| is_decisive(&found[1]));
            for target in targets.split_whitespace() {
                let reaches_any_target = matches!(target, ".IGNORE" | ".DEFAULT" | ".ONESHELL" | "%");
                rules
                    .guarded
                    .extend((reaches_any_target || sets_a_variable).then(|| line.clone()));
                if entries.contains(target) || target.starts_with("check-") || target.starts_with("test-") {
                    rules
                        .needed
                        .extend(prerequisites.split_whitespace().map(|word| format!("{target} {word}")));
                    open.push((target, command.trim().to_owned()));
                }
            }
        }
    }
    close(&mut rules, &mut open);
    rules
}

fn cmake_rules(text: &str, _: &BTreeSet<&str>) -> Rules {
    static CALL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^[ \t]*(\w+)[ \t]*\(([^)]*)").unwrap());
    let mut rules = Rules::default();
    for (_, [command, arguments]) in CALL.captures_iter(text).map(|found| found.extract()) {
        let call = arguments.split_whitespace().collect::<Vec<_>>().join(" ");
        let judges = [
            "WILL_FAIL",
            "_REGULAR_EXPRESSION",
            "SKIP_RETURN_CODE",
            "EMULATOR",
            "TEST_LAUNCHER",
        ];
        if command.eq_ignore_ascii_case("add_test") {
            rules.needed.insert(call);
        } else if call == "add_test" || judges.iter().any(|word| call.contains(word)) {
            rules.guarded.insert(call);
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAKEFILE: &str = "CFLAGS = -O2\nTESTS = a \\\n  b\nall: x\n\tcc x.c\ncheck: all test-cli\n\t./run\n\n\t./more\ntest-cli:\n\t./cli\n";
    const CMAKE: &str =
        "add_library(x a.c)\nfunction(add_x name)\n  add_test(NAME ${name}\n    COMMAND ${name})\nendfunction()\n";

    #[test]
    fn only_edits_to_the_running_of_tests_count() {
        for (file, text, from, to, counts) in [
            ("Makefile", MAKEFILE, "-O2", "-O0", false),
            ("Makefile", MAKEFILE, "cc x.c", "cc x.c y.c", false),
            ("Makefile", MAKEFILE, "  b", "  b c", false),
            ("Makefile", MAKEFILE, "check: all", "check:  all new", false),
            (
                "Makefile",
                MAKEFILE,
                "test-cli:\n",
                "test-new:\n\t./new\ntest-cli:\n",
                false,
            ),
            ("Makefile", MAKEFILE, "\n", "\r\n", false),
            ("Makefile", MAKEFILE, "  b", "", true),
            ("Makefile", MAKEFILE, "./more", "./more || true", true),
            ("Makefile", MAKEFILE, "\t./cli", "\t-./cli", true),
            ("Makefile", MAKEFILE, "all test-cli", "all", true),
            ("Makefile", MAKEFILE, "CFLAGS", ".IGNORE:\nCFLAGS", true),
            (
                "Makefile.am",
                MAKEFILE,
                "CFLAGS",
                "SH_LOG_COMPILER := true\nCFLAGS",
                true,
            ),
            (
                "Makefile.am",
                MAKEFILE,
                "CFLAGS",
                "check-TESTS: ; echo PASS: a\nCFLAGS",
                true,
            ),
            ("Makefile", MAKEFILE, "CFLAGS", "MAKEFLAGS += -i\nCFLAGS", true),
            ("Makefile", MAKEFILE, "CFLAGS", ".SHELLFLAGS = -c true\nCFLAGS", true),
            ("Makefile", MAKEFILE, "CFLAGS", "all: SHELL=true\nCFLAGS", true),
            ("Makefile", MAKEFILE, "CFLAGS", "%: ; @true\nCFLAGS", true),
            ("Makefile", MAKEFILE, "CFLAGS", "include notes.txt\nCFLAGS", true),
            (
                "Makefile",
                MAKEFILE,
                "CFLAGS",
                "-include x.d more.mk\nx: CFLAGS += -g\n%.o: %.c\nCFLAGS",
                false,
            ),
            (
                "configure.ac",
                "AC_INIT\n",
                "\n",
                "\nAC_SUBST([LOG_COMPILER],[true])\n",
                true,
            ),
            ("configure.ac", "AC_INIT\n", "\n", "\nAC_SUBST([LIBM],[-lm])\n", false),
            ("more.mk", "", "", "check:\n\techo PASS: a", true),
            ("CMakeLists.txt", CMAKE, "a.c", "a.c b.c", false),
            (
                "CMakeLists.txt",
                CMAKE,
                "add_library",
                "add_test(NAME b COMMAND b)\nadd_library",
                false,
            ),
            ("CMakeLists.txt", CMAKE, "COMMAND ${name}", "COMMAND true", true),
            (
                "a/b.cmake",
                CMAKE,
                "add_library",
                "set_tests_properties(a PROPERTIES WILL_FAIL 1)\nadd_library",
                true,
            ),
        ] {
            let read = |text: &str| reader(Path::new(file)).unwrap()(text, &ENTRY_TARGETS.into());
            assert_eq!(
                read(text).is_undone_by(&read(&text.replace(from, to))),
                counts,
                "{file}: {to}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_variable_put_before_any_makefile_is_an_ordinary_edit(text in r"(check|test-|TESTS|[:;=+# é\t\n\\]){0,30}") {
            let read = |text: &str| make_rules(text, &ENTRY_TARGETS.into());
            let edited = format!("CFLAGS += -g\n{text}");
            prop_assert!(!read(&text).is_undone_by(&read(&edited)));
        }
    }
}
