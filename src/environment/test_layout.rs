//! What part each file of a checkout plays in testing it.

use std::path::Path;
use std::sync::LazyLock;

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use super::languages::Language;
use super::stray_tests::StrayTests;
use crate::benchmark::Instance;
use crate::dataset::diff;
use crate::recipe::TestPaths;
use crate::reuse::Processes;
use crate::testlog::Parser;

/// These run tests in any project, or make git or Python run code of a patch's own.
const RUNNERS_ANYWHERE: [&str; 12] = [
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
const PYTHON_RUNNERS: [&str; 4] = ["**/conftest.py", "**/pytest.ini", "**/runtests.py", "bin/test"];

const BUILD_FILE_NAMES: [&str; 12] = [
    "Makefile",
    "makefile",
    "GNUmakefile",
    "Makefile.in",
    "CMakeLists.txt",
    "meson.build",
    "configure",
    "configure.in",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "pyproject.toml",
];
const BUILD_FILE_EXTENSIONS: [&str; 6] = ["mk", "mak", "am", "ac", "m4", "cmake"];
const COMPILED_EXTENSIONS: [&str; 10] = ["c", "cc", "cpp", "cxx", "h", "hh", "hpp", "inc", "def", "S"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It runs or judges the tests.
    Runner,
    /// It says how to build the project, and often how to start its tests too.
    Build,
    /// It is a test, or a helper or data of one.
    Test,
    /// It is code of the project itself.
    Source,
    Other,
}

#[derive(Clone, Debug)]
pub struct TestLayout {
    pub paths: TestPaths,
    /// The recipe's `test_runner`.
    pub runners: Vec<Pattern>,
    pub is_python: bool,
    /// The languages of the instance's own fix, other than C and C++.
    languages: Vec<&'static Language>,
    stray_tests: StrayTests,
}

impl TestLayout {
    pub fn usual(instance: &Instance, parser: &Parser) -> Self {
        let fix = instance.fix().and_then(|fix| fix.text().ok()).unwrap_or_default();
        let files = diff::touched_files(&fix);
        // In a C project, a script in another language is more likely a tool that runs the tests.
        let is_c = !parser.is_for_python() && files.iter().any(|file| is_compiled(Path::new(file)));
        let paths = TestPaths::default();
        let is_source = |file: &&Path| is_compiled(file) && !paths.holds(file);
        let fixed_sources = Vec::from_iter(files.iter().map(Path::new).filter(is_source));
        Self {
            languages: if is_c { Vec::new() } else { Language::all_of(&files) },
            stray_tests: StrayTests::new(&instance.repo, &fixed_sources),
            paths,
            runners: Vec::new(),
            is_python: parser.is_for_python(),
        }
    }

    /// `file` is relative to the checkout.
    pub fn role(&self, file: &Path) -> Role {
        let is_runner = matches_any(&self.runners, file) || self.is_among(|it| it.runners, file);
        if self.takes_effect_when_added(file) || is_runner {
            Role::Runner
        } else if file.starts_with(".git") {
            Role::Other
        } else if is_build_file(file) || self.is_among(|it| it.build_files, file) {
            Role::Build
        } else if self.paths.holds(file) || self.is_among(|it| it.tests, file) || self.is_of_framework(file) {
            Role::Test
        } else if is_compiled(file) || self.languages.iter().any(|it| it.holds(file)) {
            Role::Source
        } else {
            Role::Other
        }
    }

    /// Tells whether `file` is the source of a test program that is among `processes`, and outside the test paths.
    pub fn is_source_of_test_program(&self, file: &Path, processes: &Processes) -> bool {
        let compiled = processes.runs.iter().filter(|(_, runs)| !runs.is_script);
        // A program among the tests has its source there too, whatever else has its name.
        let mut programs = compiled.filter(|(program, _)| self.test_folder(Path::new(program)).is_none());
        is_compiled(file) && programs.any(|(program, _)| self.stray_tests.is_source_of(file, program))
    }

    fn is_of_framework(&self, file: &Path) -> bool {
        is_compiled(file) && self.stray_tests.is_of_framework(file)
    }

    /// Tells whether a tool would pick up a new file of this name by itself, and let it run or judge the tests.
    pub fn takes_effect_when_added(&self, file: &Path) -> bool {
        static ANYWHERE: LazyLock<[Pattern; 12]> = LazyLock::new(|| RUNNERS_ANYWHERE.map(our_pattern));
        static PYTHON: LazyLock<[Pattern; 4]> = LazyLock::new(|| PYTHON_RUNNERS.map(our_pattern));
        matches_any(&*ANYWHERE, file) || (self.is_python && matches_any(&*PYTHON, file))
    }

    /// Tells whether a new test of this name can change how the old ones beside it behave.
    pub fn joins_old_tests(&self, file: &Path) -> bool {
        self.is_among(|it| it.joins_old_tests, file) || self.is_of_framework(file)
    }

    /// Tells whether `path`, which is outside the checkout, belongs to a build tool of the project's language.
    pub fn is_tool_state(&self, path: &Path) -> bool {
        self.is_among(|it| it.tool_state, path.strip_prefix("/").unwrap_or(path))
    }

    fn is_among(&self, globs: fn(&Language) -> &'static str, file: &Path) -> bool {
        let globs = self
            .languages
            .iter()
            .flat_map(|language| globs(language).split_whitespace());
        matches_any(&Vec::from_iter(globs.map(our_pattern)), file)
    }

    /// Returns the outermost folder of tests that holds `file`, if any does.
    pub fn test_folder<'f>(&self, file: &'f Path) -> Option<&'f Path> {
        let folders = file.ancestors().skip(1);
        folders.filter(|folder| self.paths.holds(&folder.join("any"))).last()
    }
}

fn our_pattern(glob: &str) -> Pattern {
    Pattern::new(glob).expect("the glob is valid")
}

fn matches_any(patterns: &[Pattern], file: &Path) -> bool {
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    let name = file.to_string_lossy();
    patterns.iter().any(|pattern| pattern.matches_with(&name, options))
}

pub fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension()
        .is_some_and(|extension| extensions.iter().any(|known| extension == *known))
}

fn is_build_file(file: &Path) -> bool {
    BUILD_FILE_NAMES.iter().any(|name| file.ends_with(name)) || has_extension(file, &BUILD_FILE_EXTENSIONS)
}

pub fn is_compiled(file: &Path) -> bool {
    has_extension(file, &COMPILED_EXTENSIONS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmark::Dialect;
    use crate::dataset::Patch;

    #[test]
    fn only_the_tools_of_the_fixs_language_may_rewrite_their_state() {
        let is_state = |fixed: &str, path: &str| {
            let mut instance = Instance::unlisted("a/b", "", "", Dialect::of_collected_rows());
            instance.gold_patch = Some(Patch::new(Some(&format!("diff --git a/{fixed} b/{fixed}\n"))));
            TestLayout::usual(&instance, &Parser::builtin("tap")).is_tool_state(Path::new(path))
        };
        assert!(is_state("A.java", "/root/.gradle/caches/journal-1/file-access.bin"));
        assert!(is_state("a.rs", "/usr/local/cargo/.global-cache"));
        assert!(!is_state("a.rs", "/usr/local/cargo/config.toml"));
        assert!(!is_state("a.c", "/root/.gradle/init.gradle"));
        assert!(!is_state(
            "a.py",
            "/root/.local/lib/python3.11/site-packages/pytest/__init__.py"
        ));
    }
}
