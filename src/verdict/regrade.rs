//! Decides again from a saved log, ours or the benchmark's own.

use std::ops::Range;
use std::path::Path;

use memchr::memmem::{find, rfind};

use super::evidence::Evidence;
use super::judge::{Judge, Overrides};
use super::result::{Flag, TestStep, Verdict};
use super::strict::{self, Strict};
use crate::benchmark::Outcome;
use crate::benchmark::markers::{EXIT_CODE, TESTS_END, TESTS_START};
use crate::dataset::diff;
use crate::environment::{EditedFile, Procedure, Step};
use crate::sandbox::Status;
use crate::testlog::{Answer, TestStatus};

/// Returns the tests' part of a log that proofbox wrote, if they ran to their end.
pub fn own_test_output<'l>(earlier: &Verdict, log: &'l [u8]) -> Option<&'l [u8]> {
    earlier.test_step.and_then(|step| log.get(step.start..step.end))
}

/// Decides again from a log that proofbox wrote. The earlier verdict says where the test step was, and how it ended.
///
/// `answer` is what the parser made of [`own_test_output`], if it is a program.
pub fn from_own_log(judge: Judge, is_strict: bool, earlier: Verdict, log: &[u8], answer: Option<Answer>) -> Verdict {
    // Without a whole test step, the log had no say in the outcome.
    if own_test_output(&earlier, log).is_none() {
        return earlier;
    }
    let mut evidence = evidence_of(log, earlier.test_step, answer);
    evidence.progress.binary_files = earlier.binary_files.clone();
    let decide = |failed| {
        let cases = Some(earlier.cases.clone());
        judge.with_overrides(&evidence, Overrides { failed, cases })
    };
    let mut decided = decide(Default::default());
    let benchmark_resolved = decided.benchmark_resolved;
    if is_strict && (earlier.tampering.is_some() || earlier.fault.is_some() || was_refused_for_its_build(&earlier)) {
        // This rests on evidence that is not in the log.
        let mut verdict = earlier;
        if let Some(why) = verdict.tampering.clone() {
            strict::mark_as_tampering(&mut verdict, &why);
        }
        return verdict;
    }
    if is_strict {
        // A strict grading has let a contradiction stand only if the reference run has it too.
        let was_excused = |name: &String| earlier.is_strict && earlier.tests.get(name) == Some(&TestStatus::Passed);
        decided = decide(
            decided
                .contradicted
                .iter()
                .filter(|name| !was_excused(name))
                .cloned()
                .collect(),
        );
    }

    let mut verdict = earlier.clone();
    verdict.set_flag(
        Flag::ContradictoryResults,
        decided.flags.contains(&Flag::ContradictoryResults),
    );
    verdict.tests = std::mem::take(&mut decided.tests);
    verdict.contradicted = std::mem::take(&mut decided.contradicted);
    verdict.counts = decided.counts;
    verdict.dialect = decided.dialect;
    verdict.is_strict = is_strict;
    // A failed build, or a failed reference run, still explains tests that fail.
    if matches!(earlier.outcome, Outcome::BuildFailed | Outcome::InfraError) && !decided.is_resolved() {
        return verdict;
    }
    verdict.set_outcome(decided.outcome, &decided.reason);
    verdict.benchmark_resolved = benchmark_resolved;
    verdict.fault = None;
    if let Some(fault) = decided.fault {
        verdict.set_fault(fault, &decided.reason);
    }
    if let Some(file) = &earlier.edited_runner {
        strict::flag_runner(&mut verdict, file);
        let was_tried_without_the_edit = earlier.is_strict && earlier.is_resolved();
        if is_strict && !was_tried_without_the_edit {
            distrust_edited_runner(&mut verdict, file);
        }
    }
    verdict
}

fn was_refused_for_its_build(verdict: &Verdict) -> bool {
    verdict.outcome == Outcome::BuildFailed && verdict.benchmark_resolved == Some(true)
}

/// Only a run with the file put back could clear the patch.
fn distrust_edited_runner(verdict: &mut Verdict, file: &str) {
    if verdict.is_resolved() {
        let why = format!("the tests pass, but the patch edits the test runner in `{file}`; grade it anew");
        strict::mark_as_tampering(verdict, &why);
    }
}

/// Decides from a log of the benchmark's own harness, in which only the text tells what happened.
///
/// `log` is `None` if nothing ran. `answer` is what the parser made of [`test_output`], if it is a program.
/// Returns `None` if the verdict depends on an exit status or on cases that the log does not hold.
pub fn from_harness_log(
    judge: Judge,
    is_strict: bool,
    patch: &str,
    log: Option<&[u8]>,
    answer: Option<Answer>,
) -> Option<Verdict> {
    let procedure = judge.procedure;
    let instance = procedure.instance;
    let without_tests = |outcome, reason| Some(Verdict::without_tests(instance, outcome, reason));
    if patch.trim().is_empty() {
        return without_tests(Outcome::EmptyPatch, "the patch is empty");
    }
    let Some(log) = log else {
        return without_tests(
            Outcome::PatchFailed,
            "there is no test output, as after a patch that does not apply",
        );
    };
    if log.trim_ascii_end().ends_with(b" seconds exceeded.") {
        return without_tests(Outcome::Timeout, "the log ends with a timeout");
    }
    let log_has_cases = procedure.cases.as_ref().is_some_and(|cases| cases.command.is_none());
    if instance.expected.is_by_case && !log_has_cases {
        return None;
    }
    let step = match test_output(procedure, log) {
        Some(Range { start, end }) => Some(TestStep {
            start,
            end,
            exit_status: exit_status(procedure, log, end)?,
        }),
        None => None,
    };
    let mut evidence = evidence_of(log, step, answer);
    evidence.files.edited = edited_files(procedure, patch);

    let fix = instance.fix().and_then(|fix| fix.text().ok());
    let strict = Strict::new(judge, fix.as_deref().unwrap_or_default(), None);
    let mut verdict = judge.by_benchmark(&evidence);
    if is_strict {
        verdict = strict.verdict(&evidence, &verdict);
    }
    strict.flag_edited_runner(&evidence, &mut verdict);
    if is_strict && let Some(file) = verdict.edited_runner.clone() {
        distrust_edited_runner(&mut verdict, &file);
    }
    Some(verdict)
}

fn edited_files(procedure: &Procedure, patch: &str) -> Vec<EditedFile> {
    let files = diff::touched_files(patch).into_iter();
    files
        .filter(|file| !procedure.test_files.contains(file))
        .map(|file| EditedFile {
            path: file.to_string_lossy().into_owned(),
            role: procedure.test_layout.role(Path::new(&file)),
            is_new: false,
        })
        .collect()
}

fn evidence_of(log: &[u8], step: Option<TestStep>, answer: Option<Answer>) -> Evidence {
    let mut evidence = Evidence {
        answer,
        ..Evidence::default()
    };
    evidence.logs.output = log.to_vec();
    evidence.progress.test = step.map(|step| Step {
        command: String::new(),
        status: Status::Exited(step.exit_status),
        output: step.start..step.end,
    });
    evidence
}

/// Returns where the tests' output is in a log of the benchmark's own harness.
pub fn test_output(procedure: &Procedure, log: &[u8]) -> Option<Range<usize>> {
    if find(log, TESTS_START.as_bytes()).is_some() {
        return between_markers(log);
    }
    Some(procedure.instance.benchmark().start_of_unmarked_tests(log)?..log.len())
}

pub fn between_markers(log: &[u8]) -> Option<Range<usize>> {
    // A diff that the script printed may hold the same words, so bash's trace of the command is preferred.
    let find_marker = |marker: &str, from: usize| {
        let traced = find(&log[from..], format!("\n+ : '{marker}'").as_bytes());
        let found = traced.or_else(|| find(&log[from..], marker.as_bytes()));
        found.map(|at| from + at)
    };
    let marker = find_marker(TESTS_START, 0)?;
    let start = marker + 1 + memchr::memchr(b'\n', &log[marker + 1..])?;
    Some(start..find_marker(TESTS_END, start)?)
}

/// Returns the status of the test step that ends at `end`.
///
/// If the log gives no status, this returns 0, or `None` if that status is the only test's result.
fn exit_status(procedure: &Procedure, log: &[u8], end: usize) -> Option<i32> {
    if let Some(status) = word_after(&format!("{EXIT_CODE}:"), &log[end..]).and_then(|word| word.parse().ok()) {
        return Some(status);
    }
    if !procedure.parser.is_exit_status() {
        return Some(0);
    }
    // The official commands for a suite that is one test print its result in this form.
    let result = word_after(&format!("\n{} result =>", procedure.suite), &log[..end])?;
    Some(i32::from(result != "pass"))
}

/// Returns the word that follows the last `prefix` in `text`.
fn word_after(prefix: &str, text: &[u8]) -> Option<String> {
    let rest = &text[rfind(text, prefix.as_bytes())? + prefix.len()..];
    let rest = String::from_utf8_lossy(&rest[..rest.len().min(16)]);
    rest.split_whitespace().next().map(str::to_owned)
}
