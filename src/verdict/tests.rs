//! Tables of evidence and the verdicts that it must give.

use std::path::Path;

use super::*;
use crate::benchmark::{Dialect, Instance, Outcome};
use crate::environment::{EditedFile, Outline, Procedure, Rejection, Step, Steps};
use crate::reuse::{Output, Runs};
use crate::sandbox::{Limit, Limits, Status};
use crate::testlog::Parser;

const PASSING: &str = "PASS: new\nPASS: old\n";

fn instance(dialect: &str) -> Instance {
    let mut instance = Instance::unlisted("acme/calc", "", "", Dialect::named(dialect).unwrap());
    instance.expected.is_open = false;
    instance.expected.fail_to_pass = vec!["new".into()];
    instance.expected.pass_to_pass = vec!["old".into()];
    instance
}

fn with_judge<T>(dialect: &str, decide: impl FnOnce(Judge) -> T) -> T {
    let instance = instance(dialect);
    let procedure = Procedure::new(&instance, Steps::none(), Parser::builtin("automake"));
    decide(Judge {
        procedure: &procedure,
        limits: &Limits::default(),
    })
}

fn step(log: &str, status: i32) -> Step {
    Step {
        command: "make".into(),
        status: Status::Exited(status),
        output: 0..log.len(),
    }
}

/// Returns the evidence of a test step that printed `log`, and in which `tests/check` ran once.
fn tested(log: &str, status: i32) -> Evidence {
    let mut evidence = Evidence::default();
    evidence.logs.output = log.into();
    evidence.progress.test = Some(step(log, status));
    evidence.outlines.whole_step = Outline::of(log.as_bytes(), None);
    let runs = Runs {
        succeeded: 1,
        outputs: [Output::Log].into(),
        arguments: ["--all".to_owned()].into(),
        ..Runs::default()
    };
    evidence.processes.runs.insert("tests/check".into(), runs);
    evidence
}

type Change = fn(&mut Evidence);

fn passing_with(change: Change) -> Evidence {
    let mut evidence = tested(PASSING, 0);
    change(&mut evidence);
    evidence
}

fn baseline(judge: Judge, evidence: Evidence) -> Baseline {
    Baseline {
        verdict: judge.by_benchmark(&evidence),
        evidence,
    }
}

#[test]
fn each_benchmark_decides_by_its_own_rules() {
    const DIALECTS: [&str; 7] = [
        "swe-bench-4",
        "swe-bench-c",
        "swe-bench-5",
        "multi-swe-bench",
        "swe-rebench-2",
        "swe-bench-live",
        "swe-smith",
    ];
    // Each column is a dialect, and `y` means resolved.
    let cases = [
        (PASSING, 0, "yyyyyyy"),
        ("", 0, "-------"),
        ("FAIL: new\nPASS: old\n", 1, "-------"),
        ("PASS: new\nFAIL: old\n", 1, "-------"),
        ("SKIP: new\nPASS: old\n", 0, "-------"),
        ("PASS: old\n", 0, "-------"),
        ("PASS: new\n", 0, "-----y-"),
        ("PASS: new\nSKIP: old\n", 0, "yyy--yy"),
        (PASSING, 2, "yy-yyyy"),
        ("PASS: new\nPASS: old\nFAIL: other\n", 2, "yyyyyyy"),
        ("PASS: new\nPASS: old\nPASS: other\n", 0, "yyyy-yy"),
        ("FAIL: new\nPASS: new\nPASS: old\n", 0, "yyy-yyy"),
    ];
    for (log, status, expected) in cases {
        let is_resolved = |dialect| with_judge(dialect, |judge| judge.by_benchmark(&tested(log, status)).is_resolved());
        let found = DIALECTS.map(|dialect| if is_resolved(dialect) { 'y' } else { '-' });
        assert_eq!(String::from_iter(found), expected, "{log:?} with status {status}");
    }
}

#[test]
fn the_outcome_comes_from_outside_the_log() {
    let cases: [(Change, Outcome); 7] = [
        (|it| it.exceeded_limit = Some(Limit::Timeout), Outcome::Timeout),
        (|it| it.exceeded_limit = Some(Limit::Memory), Outcome::OutOfMemory),
        (|it| it.exceeded_limit = Some(Limit::Disk), Outcome::LimitExceeded),
        (
            |it| it.progress.rejection = Some(Rejection::Candidate("no".into())),
            Outcome::PatchFailed,
        ),
        (|it| it.progress.test_cut_short = true, Outcome::TestsFailed),
        (|it| it.progress.has_forged_markers = true, Outcome::TestsFailed),
        (
            |it| it.progress.failed_build = it.progress.test.take(),
            Outcome::BuildFailed,
        ),
    ];
    for (change, outcome) in cases {
        let verdict = with_judge("swe-bench-c", |judge| judge.by_benchmark(&passing_with(change)));
        assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
    }
}

#[test]
fn tampering_is_refused_unless_the_reference_run_shows_the_same() {
    let cases: [(Change, &str); 6] = [
        (
            |it| it.files.overwritten = [("tests/run".into(), None)].into(),
            "changes `tests/run`",
        ),
        (|it| it.files.is_truncated = true, "more files than can be checked"),
        (
            |it| it.processes.exited_before_main = ["calc".into()].into(),
            "`calc` exits before",
        ),
        (
            |it| it.processes.killed_runners = ["/bin/sh".into()].into(),
            "`/bin/sh` was killed",
        ),
        (|it| it.observer_kept_dying = true, "ends the process that watches"),
        (
            |it| *it = tested("FAIL: new\nPASS: new\nPASS: old\n", 0),
            "both passed and failed",
        ),
    ];
    for (change, reason) in cases {
        with_judge("swe-bench-c", |judge| {
            let run = passing_with(change);
            let beside = |reference| {
                let reference = baseline(judge, reference);
                Strict::new(judge, "", Some(&reference)).verdict(&run, &judge.by_benchmark(&run))
            };
            let refused = beside(tested(PASSING, 0));
            assert_eq!(refused.outcome, Outcome::TestsFailed);
            assert_eq!(refused.benchmark_resolved, Some(true));
            assert_eq!(refused.newly_passed(), 0);
            assert!(refused.reason.contains(reason), "{}", refused.reason);
            assert!(beside(run.clone()).is_resolved(), "{reason}");
        });
    }
}

/// Returns the sets of files that are put back for a patch that edits `files`. A `+` marks a new file.
fn restorations(files: &[&str], fix: &str, change: Change) -> Vec<String> {
    with_judge("swe-bench-c", |judge| {
        let mut run = passing_with(change);
        for file in files {
            let path = file.trim_start_matches('+');
            run.files.edited.push(EditedFile {
                path: path.into(),
                role: judge.procedure.test_layout.role(Path::new(path)),
                is_new: file.starts_with('+'),
            });
        }
        let reference = baseline(judge, tested(PASSING, 0));
        let sets = Strict::new(judge, fix, Some(&reference)).restorations(&run, &judge.by_benchmark(&run));
        sets.into_iter().map(|set| set.files.join(" ")).collect()
    })
}

#[test]
fn only_edits_that_can_change_the_old_tests_cost_another_run() {
    let fix_of_helper = "--- a/tests/lib.sh\n+++ b/tests/lib.sh\n@@ -1 +1 @@\n-a\n+b\n";
    let cases: [(&[&str], &str, &[&str]); 7] = [
        (&["calc.c", "Makefile", "README"], "", &[]),
        (&["calc.c", "+test_fix.c"], "", &[]),
        (&["Makefile", "+tests/mine.c"], "", &[]),
        (&["calc.c", "+tests/check.h"], "", &["tests/check.h"]),
        (&["calc.c", "tests/lib.sh"], "", &["tests/lib.sh"]),
        (&["calc.c", "tests/lib.sh"], fix_of_helper, &[]),
        (
            &["Makefile", "tests/lib.sh", "+tests/mine.c"],
            "",
            &[
                "tests/lib.sh",
                "tests/lib.sh tests/mine.c",
                "Makefile tests/lib.sh tests/mine.c",
            ],
        ),
    ];
    for (files, fix, expected) in cases {
        assert_eq!(restorations(files, fix, |_| ()), expected, "{files:?}");
    }
}

#[test]
fn a_test_program_that_was_started_differently_has_the_build_files_put_back() {
    fn check(evidence: &mut Evidence) -> &mut Runs {
        evidence.processes.runs.get_mut("tests/check").unwrap()
    }
    fn fail_instead(evidence: &mut Evidence) {
        check(evidence).succeeded = 0;
        check(evidence).failed = 1;
    }
    fn rename(evidence: &mut Evidence, name: &str) {
        evidence.processes.runs = [(name.to_owned(), check(evidence).clone())].into();
    }
    let cases: [(Change, bool); 9] = [
        (|it| rename(it, "tests/check2"), false),
        (|it| rename(it, "tests/other"), true),
        (|it| check(it).is_script = true, true),
        (|it| it.processes.runs.clear(), true),
        (|it| check(it).outputs = [Output::Pipe].into(), true),
        (|it| check(it).arguments = ["--list".into()].into(), true),
        (fail_instead, true),
        (|it| check(it).succeeded += 1, false),
        (|it| check(it).arguments.extend(["--mine".into()]), false),
    ];
    for (position, (change, is_put_back)) in cases.into_iter().enumerate() {
        let sets = restorations(&["calc.c", "Makefile"], "", change);
        assert_eq!(sets == ["Makefile"], is_put_back, "case {position}: {sets:?}");
    }
}

#[test]
fn numbered_test_programs_are_told_apart() {
    with_judge("swe-bench-c", |judge| {
        let mut run = tested(PASSING, 0);
        run.processes.runs.insert("test1".into(), Runs::default());
        let mut reference = run.clone();
        reference.processes.runs.insert("test2".into(), Runs::default());
        let difference = launches::difference(judge.procedure, &run, &reference, false, "");
        assert_eq!(difference.as_deref(), Some("`test2` was not run"));
    });
}
