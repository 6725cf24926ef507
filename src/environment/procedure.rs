//! The commands that build and test one instance, and how their output is read.

use std::ffi::OsString;
use std::path::PathBuf;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::test_layout::TestLayout;
use crate::base::text::shell_quote;
use crate::benchmark::markers::{TESTS_END, TESTS_START};
use crate::benchmark::{ApplyMethod, Instance};
use crate::dataset::diff;
use crate::recipe::Cases;
use crate::rootfs::Built;
use crate::sandbox::is_root;
use crate::testlog::Parser;

/// Departures from the benchmark's own way that the user has chosen for speed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SpeedOptions {
    pub fail_fast: bool,
    pub no_lto: bool,
}

#[derive(Clone, Serialize)]
pub enum Steps {
    /// A row's own script, which applies the test patch, builds and tests.
    Script(String),
    Commands {
        build: Vec<String>,
        test: String,
    },
}

/// Tells whether shell text has a build tool or a compiler where a command begins.
pub fn runs_a_build_tool(text: &str) -> bool {
    let pattern =
        r"(?m)(^|[;&|(] *)(\w+=\S* +)*(make|cmake|ninja|meson|autoreconf|\./configure|g?cc|[cg]\+\+|clang)(\s|\)|$)";
    Regex::new(pattern).expect("the pattern is valid").is_match(text)
}

impl Steps {
    pub fn none() -> Self {
        Self::Commands {
            build: Vec::new(),
            test: String::new(),
        }
    }

    /// Tells whether any of the commands is a build tool or a compiler.
    pub fn runs_a_build_tool(&self) -> bool {
        match self {
            Self::Script(script) => runs_a_build_tool(script),
            Self::Commands { build, test } => build.iter().chain([test]).any(|text| runs_a_build_tool(text)),
        }
    }

    /// Returns the text of the test step.
    pub fn test_commands(&self) -> &str {
        match self {
            Self::Script(script) => {
                let after_marker = script.split_once(TESTS_START).unwrap_or_default().1;
                let tests = after_marker.split(TESTS_END).next().unwrap_or_default();
                // These are the remains of the commands that hold the markers.
                tests
                    .trim_start_matches(['\'', '"', ';'])
                    .trim_end_matches(['\'', '"', ':', ' '])
            }
            Self::Commands { test, .. } => test,
        }
    }
}

#[derive(Clone)]
pub struct Procedure<'a> {
    pub instance: &'a Instance,
    /// The path of the checkout in the sandbox.
    pub directory: PathBuf,
    pub apply_methods: &'static [ApplyMethod],
    /// Globs of the programs that are removed from the toolchain before anything runs.
    pub without_programs: Vec<String>,
    /// Who runs the steps. Without one, that is the root filesystem's own user.
    pub user: Option<String>,
    pub steps: Steps,
    /// Whether the remaining commands run after a build command has failed.
    pub keep_going: bool,
    /// Commands that compile what the test step would. Without any, a dry run of that step finds out.
    pub test_build: Vec<String>,
    /// With `--fail-fast`, a command that runs only the tests that are likeliest to fail, before the whole suite.
    pub test_first: Option<String>,
    pub speed: SpeedOptions,
    pub parser: Parser,
    /// The name of the only test, for a parser that takes the whole step for one.
    pub suite: String,
    pub cases: Option<Cases>,
    /// The files of the test patch and of the listed tests, which a recipe's commands get as `"$@"`.
    pub test_files: Vec<OsString>,
    pub test_layout: TestLayout,
}

impl<'a> Procedure<'a> {
    /// Returns the procedure with everything else as the instance's benchmark has it.
    pub fn new(instance: &'a Instance, steps: Steps, parser: Parser) -> Self {
        let mut test_files = diff::touched_files(&instance.test_patch);
        test_files.extend(instance.benchmark().files_of_listed_tests(instance));
        Self {
            instance,
            directory: instance.benchmark().checkout(instance),
            apply_methods: instance.rules().apply_methods,
            without_programs: Vec::new(),
            user: None,
            steps,
            keep_going: false,
            test_build: Vec::new(),
            test_first: None,
            speed: SpeedOptions::default(),
            suite: instance.version.clone(),
            cases: None,
            test_files: test_files.into_iter().collect(),
            test_layout: TestLayout::usual(instance, &parser),
            parser,
        }
    }

    /// Returns who runs the steps on `rootfs`, unless that is root.
    pub fn user_on<'u>(&'u self, rootfs: &'u Built) -> Option<&'u str> {
        self.user
            .as_deref()
            .or(rootfs.user())
            .filter(|&user| !is_root(Some(user)))
    }

    /// Returns a copy in which make runs `jobs` at once, or `None` if the build is parallel already or uses no make.
    pub fn in_parallel(&self, jobs: usize) -> Option<Self> {
        let build_text = match &self.steps {
            Steps::Script(script) => script.clone(),
            Steps::Commands { build, .. } => build.join("\n"),
        };
        let is_parallel = build_text
            .split_whitespace()
            .any(|word| word.starts_with("-j") && word != "-j1");
        if is_parallel || !build_text.contains("make") {
            return None;
        }
        let serial_flag = Regex::new(r" -j1(\s|;|$)").expect("the pattern is valid");
        let parallel = |text: &String| format!("export MAKEFLAGS=-j{jobs}; {}", serial_flag.replace_all(text, "$1"));
        let steps = match &self.steps {
            Steps::Script(script) => Steps::Script(parallel(script)),
            Steps::Commands { build, test } => Steps::Commands {
                build: build.iter().map(parallel).collect(),
                test: test.clone(),
            },
        };
        Some(Self { steps, ..self.clone() })
    }

    /// Returns the commands as one script, for people to read.
    pub fn as_script(&self) -> String {
        let (build, test) = match &self.steps {
            Steps::Script(script) => return script.clone(),
            Steps::Commands { build, test } => (build, test),
        };
        let on_failure = if self.keep_going { "" } else { " || exit" };
        let commands: String = build
            .iter()
            .chain([test])
            .map(|command| format!("(\n{command}\n){on_failure}\n"))
            .collect();
        let directory = self.directory.display();
        let files = self.quoted_test_files();
        format!("#!/bin/bash\nset -o pipefail\ncd {directory}\nset -- {files}\n{commands}")
    }

    pub fn quoted_test_files(&self) -> String {
        let quoted: Vec<String> = self
            .test_files
            .iter()
            .map(|file| shell_quote(&file.to_string_lossy()))
            .collect();
        quoted.join(" ")
    }
}
