//! An instance: a base commit, a test patch and the tests that decide. Every benchmark's rows are read into this.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dialect::{Dialect, Rules};
use super::own_commands::{Installation, OwnCommands};
use crate::dataset::Patch;
use crate::testlog::Parser;

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    /// Where the row is, such as `file:line`.
    pub place: String,
    pub dialect: Dialect,
    /// The repository, as `owner/name`.
    pub repo: String,
    pub base_commit: String,
    pub version: String,
    pub pull_number: Option<u64>,
    /// Whether `proofbox collect` wrote the row.
    pub is_collected: bool,
    /// The instance's own fix.
    pub gold_patch: Option<Patch>,
    pub test_patch: String,
    pub expected: Expected,
    pub eval_script: Option<String>,
    pub log_parser: Option<String>,
    /// The benchmark's own code for reading this instance's logs.
    pub own_parser: Option<Parser>,
    pub own_commands: Option<OwnCommands>,
    /// The row's image, if it names one.
    pub image: Option<String>,
    /// What the tests gave at the base, and with the test patch alone, if the row says.
    pub stages: Option<[Stage; 2]>,
}

impl Instance {
    /// Returns an instance for a bare commit. It lists no tests, so every test is of interest.
    pub fn unlisted(repo: &str, commit: &str, version: &str, dialect: Dialect) -> Self {
        Self {
            id: repo.to_owned(),
            place: repo.to_owned(),
            dialect,
            repo: repo.to_owned(),
            base_commit: commit.to_owned(),
            version: version.to_owned(),
            pull_number: None,
            is_collected: true,
            gold_patch: None,
            test_patch: String::new(),
            expected: Expected {
                is_open: true,
                ..Expected::default()
            },
            eval_script: None,
            log_parser: None,
            own_parser: None,
            own_commands: None,
            image: None,
            stages: None,
        }
    }

    pub fn rules(&self) -> &'static Rules {
        self.dialect.rules()
    }

    pub fn installation(&self) -> Option<&Installation> {
        self.own_commands.as_ref()?.installation.as_ref()
    }

    /// Returns the instance's own fix, unless the row has none or a blank one.
    pub fn fix(&self) -> Option<&Patch> {
        self.gold_patch.as_ref().filter(|patch| !patch.is_empty())
    }
}

/// What a row expects of the tests.
#[derive(Clone, Default, Serialize)]
pub struct Expected {
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    /// Tests that passed with the test patch alone. They must not fail, even if no list names them.
    pub passed_unfixed: BTreeSet<String>,
    /// Tests that passed at the base and did not fail with the test patch alone. They must not fail either.
    pub passed_at_base: BTreeSet<String>,
    /// If set, a listed test that the log never mentions does not count against the patch.
    pub only_failures_count: bool,
    /// If set, the lists may also name the finer cases that the recipe can tell.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_by_case: bool,
    /// If set, the lists are yet to be derived, so every test is of interest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
}

impl Expected {
    /// Returns the names in FAIL_TO_PASS and PASS_TO_PASS.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        self.fail_to_pass.iter().chain(&self.pass_to_pass).map(String::as_str)
    }

    /// Returns the name of every test whose failure stops a patch from resolving.
    pub fn deciding(&self) -> impl Iterator<Item = &str> {
        let must_not_fail = self.passed_unfixed.union(&self.passed_at_base);
        self.listed().chain(must_not_fail.map(String::as_str))
    }
}

/// The results of all tests in one state of the tree: at the base, with the test patch, or with the fix too.
#[derive(Clone, Default, Deserialize)]
pub struct Stage {
    pub passed_tests: BTreeSet<String>,
    pub failed_tests: BTreeSet<String>,
    #[serde(default)]
    pub skipped_tests: BTreeSet<String>,
}

impl Stage {
    /// Returns `PASS`, `FAIL`, `SKIP` or `NONE`.
    pub fn status(&self, name: &str) -> &'static str {
        if self.passed_tests.contains(name) {
            "PASS"
        } else if self.failed_tests.contains(name) {
            "FAIL"
        } else if self.skipped_tests.contains(name) {
            "SKIP"
        } else {
            "NONE"
        }
    }

    /// Returns the stage as rows and reports write it.
    pub fn to_json(&self) -> Value {
        serde_json::json!({
            "passed_count": self.passed_tests.len(),
            "failed_count": self.failed_tests.len(),
            "skipped_count": self.skipped_tests.len(),
            "passed_tests": self.passed_tests,
            "failed_tests": self.failed_tests,
            "skipped_tests": self.skipped_tests,
        })
    }
}
