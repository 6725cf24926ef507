//! The scripts that a Multi-SWE-bench image carries. Each applies its patches, builds and tests, and marks nothing.

use anyhow::{Result, ensure};

use super::checkout;
use crate::dataset::Instance;
use crate::grade::apply;
use crate::grade::job::Job;
use crate::grade::plan::Steps;
use crate::grade::script::{self, Transcript, Until};
use crate::testlog::{Parser, TestStatus};
use crate::tree;

pub const WITH_THE_FIX: &str = "/home/fix-run.sh";
const WITH_THE_TESTS: &str = "/home/test-run.sh";
const AT_THE_BASE: &str = "/home/run.sh";
/// The image's own is the instance's fix.
const FIX: &str = "/home/fix.patch";
pub const TRY_TEST_PATCH: &str = "git apply --check --whitespace=nowarn /home/test.patch";

pub fn steps() -> Steps {
    Steps::Commands {
        build: Vec::new(),
        test: format!("bash {WITH_THE_FIX}"),
    }
}

/// Where no shipped recipe has the benchmark's parser. A row that has a `number_interval` goes by other rules.
pub fn parser(instance: &Instance) -> Option<Parser> {
    let once = |words: &str| Some(Parser::printed_once(words));
    match (&*instance.repo.to_lowercase(), instance.pull_number?) {
        _ if !instance.version.is_empty() => None,
        ("ponylang/ponyc", _) => Some(Parser::builtin("ponyc")),
        ("valkey-io/valkey", _) => Some(Parser::builtin("redis-multi-swe-bench")),
        ("facebook/zstd", 1230..=1748) => once("PASS: all POOL tests"),
        ("facebook/zstd", 1831..=2703) => once("make[1]: Leaving directory '/home/zstd/doc/educational_decoder'"),
        _ => None,
    }
}

/// Takes back the candidate, which was applied only to be examined, and leaves it where the script will look for it.
/// One that the script could not apply `as_written` is rewritten as the change that it made.
pub fn hand_over(job: &mut Job, patch: &str, as_written: bool) -> Result<()> {
    let is_empty = patch.trim().is_empty();
    job.housekeep(&format!("rm -f {FIX}"))?;
    let text = if is_empty { "" } else { patch };
    job.sandbox
        .import(|out| Ok(tree::one_file(out, &FIX[1..], text.as_bytes())?))?;
    let undo = match as_written {
        _ if is_empty => return Ok(()),
        true => checkout::RESTORE.to_owned(),
        false => format!("{{ {}; }} > {FIX}", checkout::restore_and_print_the_change()),
    };
    // A patch that wrecks the repository is the candidate's doing.
    job.progress.rejection = apply::attempt(job, &undo, "")?.map(|why| format!("the patch does not apply: {why}"));
    Ok(())
}

/// Git refuses an empty patch, and for that case the image has another script.
pub fn build_and_test(job: &mut Job) -> Result<()> {
    let has_a_fix = !job.ask(&format!("head -c 1 {FIX}"))?.is_empty();
    run(job, if has_a_fix { WITH_THE_FIX } else { WITH_THE_TESTS }, false)
}

/// With no patch at all, and without the last command.
pub fn build_base(job: &mut Job) -> Result<()> {
    run(job, AT_THE_BASE, true)
}

fn run(job: &mut Job, path: &str, only_builds: bool) -> Result<()> {
    let text = String::from_utf8_lossy(&job.ask(&format!("cat {path} && rm {path}"))?).into_owned();
    ensure!(!text.is_empty(), "the image {} has no {path}", job.plan.rootfs.name);
    let is_a_command = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let last_line = (1..)
        .zip(text.lines())
        .filter(|(_, line)| is_a_command(line))
        .last()
        .map_or(0, |(at, _)| at);
    let traced = script::instrumented(
        &text,
        if only_builds {
            Until::Line(last_line)
        } else {
            Until::End
        },
        false,
    );
    job.sandbox
        .import(|out| Ok(tree::one_file(out, &path[1..], traced.as_bytes())?))?;
    let mut transcript = Transcript::unmarked();
    let status = job.exec_script(path, &mut transcript)?;
    job.logs.output = transcript.finish_unmarked(last_line, status, &mut job.progress);
    // A command before the last may be a test's too.
    let results = || job.plan.parser.parse(&job.logs.output, false, &job.plan.suite).tests;
    let has_tested = || job.progress.stopped_at.is_some() || results().values().any(|it| *it == TestStatus::Passed);
    if job.progress.failed_build.is_some() && has_tested() {
        job.progress.failed_build = None;
    }
    Ok(())
}
