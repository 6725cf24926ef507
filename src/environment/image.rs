//! A benchmark's image, which brings a built checkout and all that it needs, or the like of it made here. See docs/reference/images.md.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::job::Job;
use super::kind::{Environment, Properties};
use super::procedure::{Procedure, Steps};
use super::script::Until;
use super::{commands, pip, saved_checkout};
use crate::base::text::one_line;
use crate::benchmark::{Instance, SetUp};
use crate::sandbox::{Input, Limits, Network};

pub struct Image {
    pub name: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The benchmark has built it.
    Benchmark,
    /// The row's own commands install its sources on our toolchain, which has the packages that they ask apt for.
    OurToolchain,
    /// They do so on a root filesystem that the user chose.
    UsersRootfs,
}

impl Image {
    /// Fails unless the image has a checkout, the tools that we use, and `files`.
    pub fn check_contents(&self, job: &mut Job, files: &[&str]) -> Result<()> {
        let checkout = job.procedure.directory.to_string_lossy();
        let words = [
            "/bin/bash",
            "-c",
            include_str!("shell/list_what_image_lacks.sh"),
            "bash",
            &checkout,
        ];
        let command = job.rootfs.command(words.iter().chain(files), "/");
        let mut output = Vec::new();
        let status = job.sandbox.exec(&command, Input::Nothing, &mut output)?.status;
        let lacking = one_line(&String::from_utf8_lossy(&output).trim().replace('\n', ", no "), 300);
        let name = &self.name;
        ensure!(
            status.success(),
            "/bin/bash does not run in the image {name}: {lacking}"
        );
        ensure!(
            lacking.is_empty(),
            "the image {name} has no {lacking}; is it this instance's?"
        );
        Ok(())
    }

    /// Makes scripts start as they do in the benchmark's harness, as far as that can be done without a network.
    pub fn configure_scripts(&self, job: &mut Job, needs_install: bool) {
        if let Some(directory) = job.rootfs.directory() {
            job.script.directory = directory.to_owned();
        }
        if job.sandbox.isolation().network == Network::None {
            job.script.variables = pip::offline_variables(needs_install);
            job.script.needs_install = needs_install;
        }
    }

    /// An incremental build rewrites the built files among the tests, so these must be told from their sources.
    pub fn note_tracked_files(&self, job: &mut Job) -> Result<()> {
        let listed = job.output_of("git ls-files -z --recurse-submodules", b"")?;
        // If git cannot tell, every file among the tests is guarded.
        if !listed.is_empty() {
            job.tracked_files = Some(saved_checkout::split_names(&listed).map(PathBuf::from).collect());
        }
        Ok(())
    }
}

/// Tells whether a pip that the steps start must really build, for `patch` to take effect.
fn needs_install(steps: &Steps, patch: &[u8]) -> bool {
    match steps {
        // With no pip in the script, the answer only sets PIP_NO_BUILD_ISOLATION. It must be the same for the base and
        // every patch, since a command whose variables differ is not replayed unless it is a compiler.
        Steps::Script(script) if steps.runs_a_build_tool() && !script.lines().any(pip::is_install) => true,
        Steps::Script(script) => pip::is_needed(script, &String::from_utf8_lossy(patch)),
        Steps::Commands { .. } => true,
    }
}

impl Environment for Image {
    fn properties(&self) -> Properties {
        Properties {
            name: "image",
            needs_sources: self.origin != Origin::Benchmark,
            is_prebuilt: true,
            is_plain_toolchain: false,
        }
    }

    fn default_limits(&self) -> Limits {
        Limits {
            memory: 8 << 30,
            ..Limits::default()
        }
    }

    fn origin_of_commands(&self) -> Option<&'static str> {
        None
    }

    fn set_up_once(&self, instance: &Instance) -> Option<SetUp> {
        let mut set_up = instance.benchmark().set_up(instance)?;
        if self.origin != Origin::Benchmark {
            set_up.installation = instance.installation()?.commands.clone();
        }
        if self.origin == Origin::OurToolchain {
            set_up.prelude = include_str!("shell/skip_apt.sh");
        }
        Some(set_up)
    }

    fn check(&self, job: &mut Job) -> Result<Option<String>> {
        self.check_contents(job, &[])?;
        self.configure_scripts(job, false);
        let failure = commands::apply_test_patch(job)?;
        match commands::script_that_applies_tests(job) {
            // The image may have changed the tests' files, which the script puts right before it applies the test patch.
            Some(script) if failure.is_some() => commands::try_test_patch_by_script(job, script),
            _ => Ok(failure),
        }
    }

    fn set_up(&self, job: &mut Job, patch: &[u8], forces_build: bool) -> Result<()> {
        self.configure_scripts(job, forces_build || needs_install(&job.procedure.steps, patch));
        self.note_tracked_files(job)?;
        commands::prepare_sandbox(job, Until::End)
    }

    fn save_checkout(&self, job: &mut Job, patch: &[u8], files: &mut BTreeSet<OsString>) -> Result<Option<String>> {
        saved_checkout::save(job, patch, files)
    }

    fn restore_checkout(&self, job: &mut Job) -> Result<Option<String>> {
        saved_checkout::restore(job)
    }

    fn apply_test_patch(&self, job: &mut Job) -> Result<Option<String>> {
        match commands::script_that_applies_tests(job) {
            // It may apply only once the script has put the tests' files right.
            Some(_) => Ok(None),
            None => commands::apply_test_patch(job),
        }
    }

    fn build_and_test(&self, job: &mut Job, _: &[u8], _: bool) -> Result<()> {
        commands::build_and_test(job)
    }

    fn is_worth_tracing(&self, procedure: &Procedure) -> bool {
        procedure.steps.runs_a_build_tool()
    }

    fn build_base(&self, job: &mut Job) -> Result<()> {
        self.configure_scripts(job, needs_install(&job.procedure.steps, b""));
        commands::build_base(job)
    }

    fn workspace_steps(&self, procedure: &Procedure) -> Option<Steps> {
        match &procedure.steps {
            // The benchmark has built the checkout, and the script would only install it again.
            Steps::Script(_) => Some(Steps::none()),
            Steps::Commands { build, .. } => Some(Steps::Commands {
                build: build.clone(),
                test: String::new(),
            }),
        }
    }

    fn hide_later_history(&self, job: &mut Job) -> Result<()> {
        job.run_checked(include_str!("shell/forget_later_history.sh"), b"")
    }

    fn hidden_paths<'p>(&self, procedure: &'p Procedure) -> Vec<&'p Path> {
        vec![&procedure.directory]
    }
}
