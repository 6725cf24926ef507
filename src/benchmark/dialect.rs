//! A benchmark's rules, as plain data. No field has a default, so a new benchmark must state each one.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::testlog::{Convention, TestStatus};

/// Names one benchmark, and leads to its rules. The command line calls this a dialect.
#[derive(Clone, Copy)]
pub struct Dialect(pub(super) &'static Rules);

pub struct Rules {
    /// The benchmark's name in `--dialect`, in recipes and in results.
    pub name: &'static str,

    /// The ways to apply a candidate, in the order in which they are tried.
    pub apply_methods: &'static [ApplyMethod],
    /// The same under `--fuzzy`.
    pub fuzzy_apply_methods: &'static [ApplyMethod],
    /// More options for the `git apply` of the test patch.
    pub test_patch_options: &'static str,
    /// Whether the benchmark's own commands go on to the tests after a build command has failed.
    pub tests_after_failed_build: bool,
    /// Whether the benchmark's harness runs as root on an image that names another user.
    pub ignores_image_user: bool,

    /// How the answer of a parser that is a program is understood.
    pub convention: Convention,
    /// How a PASS_TO_PASS test counts when it is skipped.
    pub skipped_pass_to_pass: Skipped,
    /// How one counts when the log never mentions it.
    pub missing_pass_to_pass: Skipped,
    /// Whether a listed name may have been cut off inside its brackets.
    pub has_truncated_names: bool,
    /// Whether a log is refused when any test in it both passes and fails. Otherwise the last result counts.
    pub refuses_contradictions: bool,
    /// Whether a test step that exits with an error is refused unless some test reports a failure.
    pub refuses_unexplained_exit: bool,
    /// Whether the tests that pass must be exactly those that are listed.
    pub refuses_unlisted_passes: bool,
    /// Whether some test must pass that did not pass without the patch.
    pub needs_a_new_pass: bool,

    /// Whether `validate` can read and write rows in this form.
    pub rows_can_be_written: bool,
    /// Whether each row holds the script that builds and tests it. Otherwise a recipe has the commands.
    pub rows_hold_scripts: bool,
    /// Whether rows are told apart by pull request, and not by version.
    pub rows_go_by_pull_request: bool,
    /// Whether a patch with no model's name, for an instance that is not in the dataset, is left out without an error.
    pub ignores_unknown_instances: bool,
    /// Whether the benchmark has SWE-bench 5's files: `run.json`, task folders, and reports that name faults.
    pub has_version_5_files: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, serde::Deserialize)]
pub enum ApplyMethod {
    Git,
    /// `git apply` with no warnings about white space.
    GitQuietly,
    /// `git apply` for hunks that have no context lines.
    GitWithoutContext,
    ThreeWay,
    /// A three-way merge that forgives wrong counts of lines, and changes of white space.
    Recounted,
    /// `git apply --reject`, which leaves out the hunks that do not fit.
    HunksThatFit,
    /// The `patch` program, with fuzz.
    Patch,
    /// Changes nothing. It succeeds if `patch` failed only at hunks that were in the tree already.
    AlreadyApplied,
}

impl ApplyMethod {
    /// Returns the name that a result gives as `applied_by`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Git | Self::GitQuietly | Self::GitWithoutContext => "git apply",
            Self::ThreeWay => "git apply --3way",
            Self::Recounted => "git apply --3way --recount",
            Self::HunksThatFit => "git apply --reject",
            Self::Patch => "patch --fuzz=5",
            Self::AlreadyApplied => "already in the tree",
        }
    }

    /// Tells whether it may put a hunk where the benchmark's first method would not.
    pub fn is_fuzzy(self) -> bool {
        !matches!(self, Self::Git | Self::GitQuietly | Self::Recounted)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Skipped {
    CountsAsPass,
    CountsAsFailure,
    /// The test does not stop a patch from resolving, and reports name it neither as a success nor as a failure.
    IsLeftOut,
}

impl Rules {
    /// Tells whether these rules refuse a test step for its exit status alone.
    pub fn refuses_exit(&self, exit_status: i32, tests: &BTreeMap<String, TestStatus>) -> bool {
        let is_explained = tests.values().any(|status| *status == TestStatus::Failed);
        self.refuses_unexplained_exit && exit_status != 0 && !is_explained
    }
}

impl Dialect {
    pub fn rules(self) -> &'static Rules {
        self.0
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Dialect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
