//! Telling a fault of an image from a fault of a candidate.

use anyhow::{Result, bail, ensure};

use super::{carried, pip};
use crate::base::notice;
use crate::base::text::{one_line, shell_quote};
use crate::grade::job::{Evidence, Job, Step};
use crate::grade::prepare::{Prepared, patient_limits};
use crate::grade::{Grader, Plan, TEST_PATCH_FAILS, apply};
use crate::sandbox::{Input, Network, Sandbox, Spec};
use crate::testlog;

const TOOLS: &str = "git patch tar find cat cut head mkdir mktemp rm sleep touch xargs";

/// How an image's script fares with no candidate. It costs a build, so it is made only when a candidate needs it.
pub struct Trial {
    rejection: Option<String>,
    install_failed: bool,
    failed_build: Option<String>,
}

impl Grader<'_> {
    /// What can be found out without building anything.
    pub(in crate::grade) fn vet_image(&self, plan: &Plan, prepared: &Prepared) -> Result<()> {
        if self.builder.options.network == Network::None && !self.manner.is_checking {
            notice::say_once("images run with no network; `eval --check` lists the instances that need it");
        }
        let mut job = self.job_on_the_base(plan, prepared)?;
        let rejection = has_all_it_needs(&mut job).and_then(|()| apply::test_patch(&mut job));
        let rejection = match job.sandbox.finish_with(rejection)? {
            // The script may put the tests' files right first.
            Some(_) if plan.script_applies_the_tests() => self.trial(plan, prepared)?.rejection.clone(),
            rejection => rejection,
        };
        rejection.map_or(Ok(()), |why| {
            bail!("{TEST_PATCH_FAILS}, as the image {} has it: {why}", plan.rootfs.name)
        })
    }

    /// Fails if what went wrong for `patch` goes wrong without it too.
    pub(in crate::grade) fn clear_image(
        &self,
        plan: &Plan,
        prepared: &Prepared,
        patch: &str,
        Evidence { progress, report, .. }: &Evidence,
    ) -> Result<()> {
        if !plan.is_on_an_image() || report.breach.is_some() {
            return Ok(());
        }
        let (name, is_offline) = (&plan.rootfs.name, self.builder.options.network == Network::None);
        let cure = if is_offline {
            "; if it needs the network, grade it with --net host"
        } else {
            ""
        };
        if progress.script_was_refused
            && !plan.carries_scripts()
            && let Some(why) = &self.trial(plan, prepared)?.rejection
        {
            bail!("{TEST_PATCH_FAILS}, as the image {name} has it: {why}");
        }
        if progress.install_failed
            && let Some(need) = pip::need_to_build(&plan.steps, patch)
            && self.trial(plan, prepared)?.install_failed
        {
            bail!("{need}, and in {name} pip cannot build the project even with no patch{cure}");
        }
        let base_was_built = plan
            .instance
            .stages
            .as_ref()
            .is_some_and(|[base, _]| !base.passed_tests.is_empty());
        if plan.carries_scripts()
            && base_was_built
            && progress.failed_build.is_some()
            && let Some(why) = &self.trial(plan, prepared)?.failed_build
        {
            bail!("{name} does not build even without a patch: {why}{cure}");
        }
        Ok(())
    }

    fn trial<'p>(&self, plan: &Plan, prepared: &'p Prepared) -> Result<&'p Trial> {
        prepared.trial.get_or_make(|| {
            let _admitted = self.admission.admit(plan, false)?;
            let mut job = self.job_on_the_base(plan, prepared)?;
            let ran = if plan.carries_scripts() {
                carried::build_base(&mut job)
            } else {
                job.run_up_to_the_tests()
            };
            job.sandbox.finish_with(ran)?;
            let describe = |step: Step| {
                let why = testlog::first_error(&job.logs.output[step.output]).unwrap_or_default();
                format!("`{}` failed: {}", one_line(&step.command, 60), one_line(&why, 300))
            };
            let failed_build = job.progress.failed_build.map(describe);
            Ok(Trial {
                rejection: job.progress.rejection,
                install_failed: job.progress.install_failed,
                failed_build,
            })
        })
    }

    fn job_on_the_base<'p>(&self, plan: &'p Plan, prepared: &Prepared) -> Result<Job<'p>> {
        let spec = Spec {
            limits: patient_limits(plan),
            ..prepared.spec(self.builder, plan, false)?
        };
        Ok(Job::new(Sandbox::create(&spec)?, plan, None).on(&prepared.inputs.rootfs))
    }
}

fn has_all_it_needs(job: &mut Job) -> Result<()> {
    let (name, directory) = (
        &job.plan.rootfs.name,
        shell_quote(&job.plan.directory.to_string_lossy()),
    );
    let script = if job.plan.carries_scripts() {
        carried::WITH_THE_FIX
    } else {
        ""
    };
    let search = format!(
        r#"shopt -s dotglob nullglob; set -- {directory}/*; [ $# != 0 ] || echo checkout at {directory}
        for tool in {TOOLS}; do type -P $tool > /dev/null || echo $tool; done
        for file in {script}; do [ -s $file ] || echo $file; done"#
    );
    let (command, mut lacking) = (job.rootfs.command(["/bin/bash", "-c", &search], "/"), Vec::new());
    let status = job.sandbox.exec(&command, Input::Nothing, &mut lacking)?.status;
    let lacking = one_line(
        &Vec::from_iter(String::from_utf8_lossy(&lacking).lines()).join(", no "),
        300,
    );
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
