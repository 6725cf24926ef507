//! What each kind of environment must be able to do.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::job::Job;
use super::procedure::{Procedure, Steps};
use crate::benchmark::{Instance, SetUp};
use crate::sandbox::Limits;

/// The facts about an environment that planning and judging depend on.
#[derive(Clone, Copy)]
pub struct Properties {
    /// Tells the kinds apart in cache keys.
    pub name: &'static str,
    /// Whether the checkout is made from the instance's repository. Otherwise the root filesystem brings it.
    pub needs_sources: bool,
    /// Whether the checkout was built before the candidate came. After a failed build, an older program is then tested.
    pub is_prebuilt: bool,
    /// Whether this is a toolchain with sources laid on it. Its compiler is named in results, and its programs may be
    /// adjusted.
    pub is_plain_toolchain: bool,
}

/// The methods that take a job are in the order in which a grading calls them.
pub trait Environment: Send + Sync {
    fn properties(&self) -> Properties;

    /// Returns the limits that hold where neither a flag nor a recipe sets any.
    fn default_limits(&self) -> Limits;

    /// Says where the commands come from, if neither a recipe nor the row has them.
    fn origin_of_commands(&self) -> Option<&'static str>;

    /// Returns what is done to the checkout once, and stored, before any sandbox for a job is made.
    fn set_up_once(&self, _instance: &Instance) -> Option<SetUp> {
        None
    }

    /// Fails if the environment lacks something that grading needs. Returns why the test patch does not apply to the
    /// base, if it does not. The job is of no further use.
    fn check(&self, job: &mut Job) -> Result<Option<String>>;

    /// Gets the sandbox ready for `patch`. With `forces_build`, everything is built that any patch could need.
    fn set_up(&self, job: &mut Job, patch: &[u8], forces_build: bool) -> Result<()>;

    /// Makes it possible to undo an attempt at applying `patch`, and adds to `files` any more that it turns out to name.
    /// Returns an error message if the patch's names are to blame for a failure.
    fn save_checkout(&self, job: &mut Job, patch: &[u8], files: &mut BTreeSet<OsString>) -> Result<Option<String>>;

    /// Returns the options that the environment's own script gives `git apply`, each after a space.
    fn git_apply_options(&self, _job: &mut Job) -> Result<String> {
        Ok(String::new())
    }

    /// Undoes an attempt at applying the patch. Returns an error message if that attempt has made this impossible.
    fn restore_checkout(&self, job: &mut Job) -> Result<Option<String>>;

    /// Applies the test patch after the candidate, or just tries it if a script will apply it. Returns any error message.
    fn apply_test_patch(&self, job: &mut Job) -> Result<Option<String>>;

    /// `is_applied_verbatim` says whether plain `git apply` of `patch` gives the checkout as it is now.
    fn build_and_test(&self, job: &mut Job, patch: &[u8], is_applied_verbatim: bool) -> Result<()>;

    /// Tells whether a trace of the base build could save candidates any work.
    fn is_worth_tracing(&self, procedure: &Procedure) -> bool;

    /// Builds the base with no candidate, and runs no test.
    fn build_base(&self, job: &mut Job) -> Result<()>;

    /// Returns the steps that build the base for a workspace, or `None` if they cannot be had without the hidden tests.
    fn workspace_steps(&self, procedure: &Procedure) -> Option<Steps>;

    /// Removes from the checkout's repository any commit that an agent must not see.
    fn hide_later_history(&self, job: &mut Job) -> Result<()>;

    /// Returns the paths of the root filesystem that an agent must not see, since they may hold the fix or the tests.
    fn hidden_paths<'p>(&self, procedure: &'p Procedure) -> Vec<&'p Path>;
}
