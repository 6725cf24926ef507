//! A toolchain, with the instance's sources on top as a pristine checkout.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::commands;
use super::job::Job;
use super::kind::{Environment, Properties};
use super::procedure::{Procedure, Steps};
use super::script::{self, Until};
use crate::sandbox::Limits;

pub struct Toolchain;

impl Environment for Toolchain {
    fn properties(&self) -> Properties {
        Properties {
            name: "toolchain",
            needs_sources: true,
            is_prebuilt: false,
            is_plain_toolchain: true,
        }
    }

    fn default_limits(&self) -> Limits {
        Limits::default()
    }

    fn origin_of_commands(&self) -> Option<&'static str> {
        None
    }

    fn check(&self, job: &mut Job) -> Result<Option<String>> {
        let failure = commands::apply_test_patch(job)?;
        match commands::script_that_applies_tests(job) {
            // The script's earlier commands may get in the way of its own `git apply`.
            Some(script) if failure.is_none() => commands::try_test_patch_by_script(job, script),
            _ => Ok(failure),
        }
    }

    fn set_up(&self, job: &mut Job, _: &[u8], _: bool) -> Result<()> {
        commands::prepare_sandbox(job, Until::End)
    }

    /// Nothing needs saving, since git has the pristine checkout.
    fn save_checkout(&self, _: &mut Job, _: &[u8], _: &mut BTreeSet<OsString>) -> Result<Option<String>> {
        Ok(None)
    }

    fn restore_checkout(&self, job: &mut Job) -> Result<Option<String>> {
        job.try_internal(include_str!("shell/reset_checkout.sh"), b"")
    }

    fn apply_test_patch(&self, job: &mut Job) -> Result<Option<String>> {
        commands::apply_test_patch(job)
    }

    fn build_and_test(&self, job: &mut Job, _: &[u8], _: bool) -> Result<()> {
        commands::build_and_test(job)
    }

    fn is_worth_tracing(&self, procedure: &Procedure) -> bool {
        match &procedure.steps {
            Steps::Commands { build, .. } if build.is_empty() && procedure.test_build.is_empty() => {
                procedure.steps.runs_a_build_tool()
            }
            _ => true,
        }
    }

    fn build_base(&self, job: &mut Job) -> Result<()> {
        commands::build_base(job)
    }

    fn workspace_steps(&self, procedure: &Procedure) -> Option<Steps> {
        match &procedure.steps {
            Steps::Script(text) => script::without_test_patch(text, &procedure.instance.test_patch).map(Steps::Script),
            Steps::Commands { build, .. } => Some(Steps::Commands {
                build: build.clone(),
                test: String::new(),
            }),
        }
    }

    /// The sources were stored without later history.
    fn hide_later_history(&self, _: &mut Job) -> Result<()> {
        Ok(())
    }

    fn hidden_paths<'p>(&self, _: &'p Procedure) -> Vec<&'p Path> {
        Vec::new()
    }
}
