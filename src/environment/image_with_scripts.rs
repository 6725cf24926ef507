//! An image that holds its own scripts. Each applies the patches, builds and tests, and marks none of these steps.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use regex::Regex;

use super::image::Image;
use super::job::{Job, Phase};
use super::kind::{Environment, Properties};
use super::procedure::{Procedure, Steps, runs_a_build_tool};
use super::progress::Rejection;
use super::script::{self, Reporting, Until};
use super::transcript::Transcript;
use super::{commands, saved_checkout};
use crate::benchmark::ImageScripts;
use crate::reuse::Scope;
use crate::sandbox::Limits;

pub struct ImageWithScripts {
    pub image: Image,
    pub scripts: &'static ImageScripts,
}

impl ImageWithScripts {
    /// Takes back the candidate, which was applied only to be examined, and leaves it where the script will look for it.
    ///
    /// Returns the script to run, or `None` if the candidate has wrecked the repository.
    fn stage_patch_for_script(
        &self,
        job: &mut Job,
        patch: &[u8],
        is_applied_verbatim: bool,
    ) -> Result<Option<&'static str>> {
        let fix_path = self.scripts.fix_patch;
        job.run_checked(&format!("rm -f {fix_path}"), b"")?;
        job.write_file(fix_path, patch)?;
        let failure = if patch.is_empty() {
            None
        } else if is_applied_verbatim {
            saved_checkout::restore(job)?
        } else {
            saved_checkout::restore_into_patch(job, fix_path)?
        };
        if let Some(failure) = failure {
            job.progress.rejection = Some(Rejection::Candidate(failure));
            return Ok(None);
        }
        // Git refuses an empty patch, so the image has another script for that case.
        let is_empty = job.output_of(&format!("head -c 1 {fix_path}"), b"")?.is_empty();
        Ok(Some(if is_empty {
            self.scripts.with_tests
        } else {
            self.scripts.with_fix
        }))
    }

    /// Runs the script at `path`. In [`Phase::Build`], its last command is left out, or is a dry run.
    fn run(&self, job: &mut Job, path: &str, phase: Phase) -> Result<()> {
        let text = job.output_of(&format!("cat {path} && rm {path}"), b"")?;
        let mut text = String::from_utf8_lossy(&text);
        ensure!(!text.is_empty(), "the image {} has no {path}", self.image.name);
        if job.is_recording() && !runs_a_build_tool(&text) {
            text = "exit".into();
        }
        let is_command = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        let lines: Vec<&str> = text.lines().collect();
        let last_line = lines.iter().rposition(is_command).map_or(0, |at| at + 1);
        let reporting = Reporting {
            until: if phase == Phase::Build {
                Until::Line(last_line)
            } else {
                Until::End
            },
            takes_checkpoints: job.takes_snapshots,
            tells_observer: job.makes_a_dry_run(),
        };
        job.write_file(path, script::instrumented(&text, reporting).as_bytes())?;

        let before_script = job.snapshot()?;
        let mut transcript = Transcript::without_markers();
        // Any of its commands may be a test.
        let status = job.exec_script(path, Scope::TestBuild, phase, &mut transcript)?;
        // With no marker, all that follows the script's `git apply` counts as the tests.
        job.snapshots.before_build = transcript.snapshots.tests_applied.take().or(before_script);
        job.snapshots.tests_start = job.snapshots.before_build.clone();
        job.logs.output = transcript.finish_without_markers(last_line, status, &mut job.progress);
        job.snapshots.tests_end = job.snapshot()?;
        if job.is_recording() {
            let has_failed = job.makes_a_dry_run() && !status.success();
            let last_command = lines.get(last_line.wrapping_sub(1)).copied();
            commands::finish_recording(job, last_command.filter(|_| has_failed))?;
        }
        Ok(())
    }
}

impl Environment for ImageWithScripts {
    fn properties(&self) -> Properties {
        Properties {
            name: "image with scripts",
            ..self.image.properties()
        }
    }

    fn default_limits(&self) -> Limits {
        (self.scripts.limits)()
    }

    fn origin_of_commands(&self) -> Option<&'static str> {
        Some("its image's scripts")
    }

    fn check(&self, job: &mut Job) -> Result<Option<String>> {
        self.image.check_contents(job, &[self.scripts.with_fix])?;
        self.apply_test_patch(job)
    }

    fn set_up(&self, job: &mut Job, _: &[u8], _: bool) -> Result<()> {
        self.image.configure_scripts(job, false);
        self.image.note_tracked_files(job)
    }

    fn save_checkout(&self, job: &mut Job, patch: &[u8], files: &mut BTreeSet<OsString>) -> Result<Option<String>> {
        self.image.save_checkout(job, patch, files)
    }

    /// Some scripts leave out a file that the image's installation has changed, such as `package-lock.json`.
    fn git_apply_options(&self, job: &mut Job) -> Result<String> {
        let text = job.output_of(&format!("cat {}", self.scripts.with_fix), b"")?;
        let text = String::from_utf8_lossy(&text);
        let line = text.lines().find(|line| line.starts_with(script::GIT_APPLY));
        let exclusion = Regex::new(r" --exclude[ =]\S+").expect("the pattern is valid");
        let found = exclusion.find_iter(line.unwrap_or_default());
        Ok(found.map(|option| option.as_str()).collect())
    }

    fn restore_checkout(&self, job: &mut Job) -> Result<Option<String>> {
        self.image.restore_checkout(job)
    }

    fn apply_test_patch(&self, job: &mut Job) -> Result<Option<String>> {
        if job.procedure.instance.test_patch.trim().is_empty() {
            return Ok(None);
        }
        let options = self.git_apply_options(job)?;
        let test_patch = self.scripts.test_patch;
        job.try_internal(
            &format!("git apply --check --whitespace=nowarn{options} {test_patch}"),
            b"",
        )
    }

    fn build_and_test(&self, job: &mut Job, patch: &[u8], is_applied_verbatim: bool) -> Result<()> {
        match self.stage_patch_for_script(job, patch, is_applied_verbatim)? {
            Some(script) => self.run(job, script, Phase::Tests),
            None => Ok(()),
        }
    }

    /// Only the image can tell. A script that builds nothing leaves an empty trace.
    fn is_worth_tracing(&self, _: &Procedure) -> bool {
        true
    }

    fn build_base(&self, job: &mut Job) -> Result<()> {
        self.image.configure_scripts(job, false);
        // A workspace must not hold the hidden tests.
        let script = if job.is_recording() {
            self.scripts.with_tests
        } else {
            self.scripts.at_base
        };
        self.run(job, script, Phase::Build)
    }

    fn workspace_steps(&self, _: &Procedure) -> Option<Steps> {
        Some(Steps::none())
    }

    fn hide_later_history(&self, job: &mut Job) -> Result<()> {
        self.image.hide_later_history(job)
    }

    fn hidden_paths<'p>(&self, procedure: &'p Procedure) -> Vec<&'p Path> {
        let mut paths = vec![Path::new(self.scripts.fix_patch), Path::new(self.scripts.test_patch)];
        paths.extend(self.image.hidden_paths(procedure));
        paths
    }
}
