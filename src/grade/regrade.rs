//! Deciding again from a saved log, ours or the benchmark's own, with no sandbox.

use std::ops::Range;
use std::path::Path;

use memchr::memmem::{find, rfind};

use super::job::{Progress, Step};
use super::judge::Case;
use super::record::{Flag, Outcome, TestStep, Verdict};
use super::script::{END, START};
use super::{Plan, runner};
use crate::dataset::{Dialect, diff};
use crate::sandbox::Status;

/// For a log that proofbox wrote, whose record says where the test step was and how it ended.
pub fn again(plan: &Plan, earlier: Verdict, output: &[u8]) -> Verdict {
    // Without a whole test step the log had no say in the outcome.
    let Some(step) = earlier
        .test_step
        .filter(|step| step.start <= step.end && step.end <= output.len())
    else {
        return earlier;
    };
    let (edited_runner, binary_files) = (earlier.edited_runner.clone(), earlier.binary_files.clone());
    let progress = Progress {
        test: Some(step_of(step)),
        cases: Some(earlier.cases.clone()),
        edited_runner,
        binary_files,
        ..Progress::default()
    };
    let Verdict {
        outcome,
        resolved,
        reason,
        tests,
        flags,
        contradicted,
        ..
    } = Case {
        plan,
        progress: &progress,
        output,
        breach: None,
    }
    .verdict();
    let mut verdict = Verdict {
        tests,
        contradicted,
        is_strict: plan.is_strict,
        dialect: Some(plan.instance.dialect),
        ..earlier
    };
    verdict.raise(Flag::ContradictoryResults, flags.contains(&Flag::ContradictoryResults));
    // A failed build still explains tests that fail.
    if verdict.outcome == Outcome::BuildFailed && outcome != Outcome::Resolved {
        verdict
    } else {
        Verdict {
            outcome,
            resolved,
            reason,
            ..verdict
        }
    }
}

/// For a log of the benchmark's own harness, in which only the text tells what happened; or none, if nothing ran.
/// Gives `None` where an exit status or cases decide, and the log does not hold them.
pub fn from_text(plan: &Plan, patch: &str, output: Option<&[u8]>) -> Option<Verdict> {
    let unrun = |outcome, reason| Verdict::without_tests(plan.instance, outcome, reason);
    let verdict = match output {
        _ if patch.trim().is_empty() => unrun(Outcome::EmptyPatch, "the patch is empty"),
        None => unrun(
            Outcome::PatchFailed,
            "there is no test output, as after a patch that does not apply",
        ),
        Some(output) if output.trim_ascii_end().ends_with(b" seconds exceeded.") => {
            unrun(Outcome::Timeout, "the log ends with a timeout")
        }
        Some(_) if plan.instance.expected.is_by_case && plan.cases.as_ref()?.command.is_some() => return None,
        Some(output) => {
            let touched = diff::touched_files(patch);
            let edited = touched.iter().map(Path::new).find(|file| runner::is_runner(plan, file));
            let mut progress = Progress {
                edited_runner: edited.map(|file| file.to_string_lossy().into_owned()),
                ..Progress::default()
            };
            if let Some(Range { start, end }) = test_output(plan, output) {
                progress.test = Some(step_of(TestStep {
                    start,
                    end,
                    exit_status: exit_status(plan, output, end)?,
                }));
            }
            Case {
                plan,
                progress: &progress,
                output,
                breach: None,
            }
            .verdict()
        }
    };
    Some(verdict.under(plan))
}

fn step_of(
    TestStep {
        start,
        end,
        exit_status,
    }: TestStep,
) -> Step {
    Step {
        command: String::new(),
        status: Status::Exited(exit_status),
        output: start..end,
    }
}

fn test_output(plan: &Plan, log: &[u8]) -> Option<Range<usize>> {
    match plan.instance.dialect {
        _ if find(log, START.as_bytes()).is_some() => between_markers(log),
        // These harnesses mark nothing. SWE-bench-C's prints the candidate's diff before it applies the test patch.
        Dialect::SweBenchC => Some(rfind(log, b"\n+ git apply ").unwrap_or(0)..log.len()),
        Dialect::MultiSweBench => Some(0..log.len()),
        _ => None,
    }
}

pub fn between_markers(log: &[u8]) -> Option<Range<usize>> {
    // Bash's trace of the command, before the same words in a diff that the script printed.
    let traced = |marker: &str, from: usize| {
        let found = find(&log[from..], format!("\n+ : '{marker}'").as_bytes());
        found
            .or_else(|| find(&log[from..], marker.as_bytes()))
            .map(|at| from + at)
    };
    let at = traced(START, 0)?;
    let start = at + 1 + memchr::memchr(b'\n', &log[at + 1..])?;
    Some(start..traced(END, start)?)
}

/// Of the test step that ends at `end`. Where it is only a cross-check, one that is not told counts as success.
fn exit_status(plan: &Plan, log: &[u8], end: usize) -> Option<i32> {
    let word_after = |words: &str, text: &[u8]| {
        let rest = &text[rfind(text, words.as_bytes())? + words.len()..];
        Some(
            String::from_utf8_lossy(&rest[..rest.len().min(16)])
                .split_whitespace()
                .next()?
                .to_owned(),
        )
    };
    let marked = word_after(">>>>> Test Exit Code:", &log[end..]).and_then(|code| code.parse().ok());
    // SWE-bench-C's own commands print this.
    let echoed =
        || word_after(&format!("\n{} result =>", plan.suite), &log[..end]).map(|word| i32::from(word != "pass"));
    marked.or_else(|| {
        if plan.parser.is_exit_status() {
            echoed()
        } else {
            Some(0)
        }
    })
}
