//! Runs a recipe's commands, or a row's own script.

use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::file_changes::Snapshots;
use super::job::{Job, Phase};
use super::procedure::Steps;
use super::progress::Step;
use super::script::{self, Reporting, Until};
use super::transcript::Transcript;
use crate::benchmark::markers::{TESTS_END, TESTS_START};
use crate::recipe::Cases;
use crate::reuse::Scope;
use crate::sandbox::{Input, Status};

const SCRIPT_PATH: &str = "/eval.sh";
const MAX_CASE_BYTES: usize = 16 << 20;

/// Adjusts the toolchain, and writes the row's script into the sandbox. Call it before a candidate can get in the way.
pub(super) fn prepare_sandbox(job: &mut Job, until: Until) -> Result<()> {
    let unwanted = &job.procedure.without_programs;
    if !unwanted.is_empty() {
        let lines = unwanted.join("\n") + "\n";
        job.run_checked(include_str!("shell/remove_programs.sh"), lines.as_bytes())?;
    }
    if job.procedure.speed.no_lto {
        job.run_checked(include_str!("shell/without_lto.sh"), b"")?;
    }
    let Steps::Script(script) = &job.procedure.steps else {
        return Ok(());
    };
    let reporting = Reporting {
        until,
        takes_checkpoints: job.takes_snapshots,
        tells_observer: job.observer_mode.is_some(),
    };
    job.write_file(SCRIPT_PATH, script::instrumented(script, reporting).as_bytes())
}

/// Applies the test patch, and returns git's error message if it fails. A row's script applies it itself, so there it is only tried.
pub(super) fn apply_test_patch(job: &mut Job) -> Result<Option<String>> {
    let test_patch = &job.procedure.instance.test_patch;
    if test_patch.trim().is_empty() {
        return Ok(None);
    }
    let command = match job.procedure.steps {
        Steps::Script(_) => "git apply --whitespace=nowarn --check",
        Steps::Commands { .. } => "git apply --whitespace=nowarn",
    };
    let options = job.procedure.instance.rules().test_patch_options;
    // Most benchmarks pass the patch in a here-document, which adds a newline. Those with options do not, and
    // their `--recount` would count a blank line as part of the last hunk.
    let ending = if test_patch.ends_with('\n') && !options.is_empty() {
        ""
    } else {
        "\n"
    };
    job.try_internal(
        format!("{command} {options}").trim_end(),
        format!("{test_patch}{ending}").as_bytes(),
    )
}

/// Returns the row's script if that applies the test patch with git.
pub(super) fn script_that_applies_tests<'a>(job: &Job<'a>) -> Option<&'a str> {
    match &job.procedure.steps {
        Steps::Script(script) if script::applies_a_patch(script) => Some(script),
        _ => None,
    }
}

/// Runs `script` until it has applied the test patch, and returns git's error message if that fails.
pub(super) fn try_test_patch_by_script(job: &mut Job, script: &str) -> Result<Option<String>> {
    prepare_sandbox(job, Until::TestPatch)?;
    run_script(job, script)?;
    Ok(job.progress.rejection.take().map(|it| it.error_message().to_owned()))
}

/// Builds the base with its test patch, and runs no test. The build may fail part-way, as when a test needs the fix.
///
/// The observer also records what the test step compiles, from a dry run of it or from the recipe's `test_build`.
pub(super) fn build_base(job: &mut Job) -> Result<()> {
    let procedure = job.procedure;
    let has_dry_run = job.makes_a_dry_run() && !procedure.steps.test_commands().is_empty();
    prepare_sandbox(job, if has_dry_run { Until::End } else { Until::Tests })?;
    // On an image, the test patch may apply only once the script has put the tests' files right.
    if script_that_applies_tests(job).is_none() {
        ensure!(apply_test_patch(job)?.is_none(), "the test patch does not apply");
    }
    // A script does not tell whether its dry run has failed, so it may have.
    let mut dry_run_may_have_failed = has_dry_run;
    match &procedure.steps {
        Steps::Script(script) => run_script(job, script)?,
        Steps::Commands { build: commands, test } => {
            build(job, commands, Scope::Commands)?;
            build(job, &procedure.test_build, Scope::TestBuild)?;
            dry_run_may_have_failed = has_dry_run && procedure.test_build.is_empty() && !dry_run(job, test)?.success();
        }
    }
    finish_recording(job, dry_run_may_have_failed.then(|| procedure.steps.test_commands()))
}

/// Repeats the dry run of `tests_to_retry`, which may have ended at a failing test. Fails if the observer broke off.
pub(super) fn finish_recording(job: &mut Job, tests_to_retry: Option<&str>) -> Result<()> {
    // Told to ignore errors, make goes on to compile the later tests.
    if let Some(tests) = tests_to_retry.filter(|tests| tests.contains("make")) {
        dry_run(job, &format!("export MAKEFLAGS=i\n{tests}"))?;
    }
    match job.observer_failure.take() {
        Some(why) => bail!("{why}"),
        None => Ok(()),
    }
}

fn dry_run(job: &mut Job, tests: &str) -> Result<Status> {
    job.exec(
        job.shell(tests),
        Scope::TestBuild,
        Phase::Tests,
        Input::Nothing,
        &mut Vec::new(),
    )
}

pub(super) fn build_and_test(job: &mut Job) -> Result<()> {
    let procedure = job.procedure;
    let (build_commands, test_command) = match &procedure.steps {
        Steps::Script(script) => return run_script(job, script),
        Steps::Commands { build, test } => (build, test),
    };
    build(job, build_commands, Scope::Commands)?;
    job.snapshots.tests_start = job.snapshot()?;
    if job.progress.failed_build.is_some() && !procedure.keep_going {
        return Ok(());
    }
    if let Some(command) = &procedure.test_first {
        test_first(job, command)?;
    }
    if job.progress.stopped_at.is_none() {
        job.progress.test = Some(test(job, test_command)?);
    }
    job.snapshots.tests_end = job.snapshot()?;
    Ok(())
}

/// Runs the recipe's command for finer results, if it has one and the tests ran to their end.
pub fn collect_cases(job: &mut Job) -> Result<()> {
    let Some(Cases {
        command: Some(command), ..
    }) = &job.procedure.cases
    else {
        return Ok(());
    };
    let has_ended = job
        .progress
        .test
        .as_ref()
        .is_some_and(|step| matches!(step.status, Status::Exited(_)));
    if !has_ended || job.progress.stopped_at.is_some() {
        return Ok(());
    }
    job.progress.asked_for_cases = true;
    match job.output_of(&format!("(\n{command}\n) | head -c {MAX_CASE_BYTES}"), b"") {
        Ok(output) => job.logs.cases = output,
        Err(error) if job.procedure.instance.expected.is_by_case => return Err(error),
        // The tests may have wrecked their checkout. Where the cases are only detail, that must not cost the verdict.
        Err(_) => {}
    }
    Ok(())
}

/// Makes git ignore all that the build has added to the checkout.
pub fn ignore_built_files(job: &mut Job) -> Result<()> {
    job.run_checked(include_str!("shell/ignore_built_files.sh"), b"")
}

/// Runs the build commands, and notes the first that fails.
///
/// Each is logged as "+ command", as under `set -x`, so that SWE-bench's tools can read the log.
fn build(job: &mut Job, commands: &[String], scope: Scope) -> Result<()> {
    let keep_going = job.procedure.keep_going;
    for command in commands {
        let began = Instant::now();
        let mut output = Vec::new();
        let status = job.exec(job.shell(command), scope, Phase::Build, Input::Nothing, &mut output);
        job.progress.add_time("build", began.elapsed());
        let step = log_step(job, command, output, status)?;
        if step.status.success() || (keep_going && script::list_may_fail(command)) {
            continue;
        }
        job.progress.failed_build.get_or_insert(step);
        if !keep_going {
            break;
        }
    }
    Ok(())
}

fn test(job: &mut Job, command: &str) -> Result<Step> {
    let began = Instant::now();
    let mut output = Vec::new();
    let status = job.exec_tests(job.shell(command), Scope::TestBuild, Phase::Tests, &mut output);
    job.progress.add_time("test", began.elapsed());
    job.logs.output.extend(format!("+ : '{TESTS_START}'\n").as_bytes());
    let step = log_step(job, command, output, status);
    job.logs.output.extend(format!("\n+ : '{TESTS_END}'\n").as_bytes());
    step
}

/// Runs only the tests that are likeliest to fail. If `--fail-fast` stops them, they become the test step.
///
/// Otherwise their output joins that of our own commands, so that only the whole suite's output is parsed.
fn test_first(job: &mut Job, command: &str) -> Result<()> {
    let start = job.logs.output.len();
    job.progress.ran_tests_first = true;
    let step = test(job, command)?;
    match job.progress.stopped_at {
        Some(_) => job.progress.test = Some(step),
        None => job.logs.internal_output.extend(job.logs.output.drain(start..)),
    }
    Ok(())
}

/// Logs the output even if the command broke off, since the log is then all that tells what happened.
fn log_step(job: &mut Job, command: &str, output: Vec<u8>, status: Result<Status>) -> Result<Step> {
    let log = &mut job.logs.output;
    log.extend(format!("+ {command}\n").as_bytes());
    let start = log.len();
    log.extend(output);
    Ok(Step {
        command: command.to_owned(),
        status: status?,
        output: start..log.len(),
    })
}

fn run_script(job: &mut Job, script: &str) -> Result<()> {
    let mut transcript = Transcript::default();
    let status = job.exec_script(SCRIPT_PATH, Scope::Commands, Phase::Build, &mut transcript)?;
    job.snapshots = Snapshots {
        patched: job.snapshots.patched.take(),
        ..std::mem::take(&mut transcript.snapshots)
    };
    job.logs.output = transcript.finish(script, status, job.script.needs_install, &mut job.progress);
    // The script has ended early, or its markers are in a subshell.
    if job.snapshots.tests_end.is_none() {
        job.snapshots.tests_end = job.snapshot()?;
    }
    if job.snapshots.tests_start.is_none() {
        job.snapshots.tests_start = job.snapshots.tests_end.clone();
    }
    Ok(())
}
