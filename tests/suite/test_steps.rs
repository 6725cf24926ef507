//! What a test step compiles is replayed, and its tests never are.

use serde_json::json;

use crate::project::Benchmark::{MultiSweBench, Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE, column};
use crate::reuse::compare_with_cold;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        what_the_tests_compile_is_replayed_until_it_changes,
        what_the_tests_of_a_script_compile_is_replayed,
        a_dry_run_goes_past_a_failing_test_and_does_not_wait_for_ever,
        a_test_that_compiles_nothing_is_not_replayed,
        what_an_images_own_script_compiles_is_replayed,
        a_script_inside_a_command_that_compiles_is_seen_for_every_patch,
    );
}

fn project_with(test: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::with(files);
    project.place.write("recipe.toml", RECIPE.replace("sh run-tests", test));
    project
}

/// Returns what `-v` says had to run for the fix, once the instance is prepared.
fn misses_of_the_fix(project: &Project, row: &serde_json::Value) -> String {
    let ran = project.eval(row, &[project.patch(FIX)], &["-v", "--timeout", "100"]);
    assert_eq!(column(&ran.records(), "outcome"), ["resolved"], "{ran:?}");
    ran.stderr.split_once("#0: replayed").unwrap().1.to_owned()
}

fn what_the_tests_compile_is_replayed_until_it_changes() {
    let project = project_with("make && sh run-tests", &[]);
    let recipe = project.place.read("recipe.toml").replace("['make']", "[]");
    project.place.write("recipe.toml", recipe);
    let edits = [
        "sed -i 's/OFFSET 0/OFFSET 1/' include/offset.h",
        "sed -i 's/BONUS=0/BONUS=1/' Makefile",
        "echo 1 > table.txt",
        "mkdir first; echo '#define OFFSET 1' > first/offset.h",
    ];
    compare_with_cold(&project, "echo >> README", &edits).assert_replayed("-o calc.o calc.c");
}

fn what_the_tests_of_a_script_compile_is_replayed() {
    let project = Project::with(&[("late.c", "int late;\n")]);
    let mut row = project.row(Multilingual);
    let script = row["eval_script"].as_str().unwrap();
    row["eval_script"] = json!(script.replace("(sh run-tests)", "(make late.o) | cat\n(sh run-tests)"));
    let misses = misses_of_the_fix(&project, &row);
    assert!(!misses.contains("late.o"), "{misses}");
    let patch = project.patch(&format!("{FIX}; echo >> late.c"));
    project.eval(&row, &[patch], &["-v"]).saying("late.c has changed");
}

/// In the dry run `check` prints nothing, so the first rule fails and the last never ends.
fn a_dry_run_goes_past_a_failing_test_and_does_not_wait_for_ever() {
    let rules = "all: first late.o last\nfirst:\n\t./check a 0 0 0 | grep -q PASS\n\
                 last:\n\tuntil ./check a 0 0 0 | grep -q PASS; do sleep 0.2; done\n";
    let files = [("tests.mk", rules), ("late.c", "int late;\n")];
    let project = project_with("make -f tests.mk && sh run-tests", &files);
    let misses = misses_of_the_fix(&project, &project.row(SweBenchC));
    assert!(!misses.contains("-o late.o"), "{misses}");
}

/// The row poses as one of jq's, whose parser reads the same lines. The image's name is in a namespace of the test's own.
fn what_an_images_own_script_compiles_is_replayed() {
    let project = Project::new();
    let place = &project.place;
    for (script, patches) in [("test-run.sh", ""), ("fix-run.sh", " /home/fix.patch")] {
        let apply = format!("git apply --whitespace=nowarn /home/test.patch{patches}");
        let text = format!("#!/bin/bash\nset -e\ncd /home/jq\n{apply}\nmake -B\nsh run-tests\n");
        place.write(&format!("image/{script}"), text);
    }
    place.write("image/test.patch", &project.test_patch);
    place.write(
        "image/Dockerfile",
        "FROM bookworm-gcc12\nCOPY . /home\nRUN make -C /home/jq\n",
    );
    place.host("cp -a repos/acme/calc image/jq");
    let name = "test-steps/jqlang_m_jq:pr-7";
    place.run(&["rootfs", "build", "image", "--name", name]).expect(0);

    let mut row = project.row(MultiSweBench);
    row["instance_id"] = json!("acme__calc-7");
    row["org"] = json!("jqlang");
    row["repo"] = json!("jq");
    let stale = format!("{FIX}; sed -i 's/OFFSET 0/OFFSET 1/' include/offset.h");
    project.arguments(
        &row,
        &[project.patch(&format!("{FIX}; echo >> README")), project.patch(&stale)],
    );
    let line = "--offline eval rows.jsonl -p patches.jsonl --json --images --namespace test-steps --audit 1";
    let records = place.run(&Vec::from_iter(line.split(' '))).expect(0).records();
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
    assert_eq!(column(&records, "audit"), ["agrees"; 2]);
    assert!(records[0]["reused"]["compiler_runs"].as_u64() >= Some(2), "{records:?}");
}

fn a_test_that_compiles_nothing_is_not_replayed() {
    let busy = "bash -c \"for n in {1..50000}; do :; done; echo drew \\$SRANDOM\"";
    let project = project_with(&format!("{busy}; sh run-tests"), &[]);
    let row = project.row(SweBenchC);
    let draws = ["calc.c", "tool.c"].map(|file| {
        let patch = project.patch(&format!("echo >> {file}"));
        project.eval(&row, &[patch], &["--run-id", file]).expect(0);
        let log = format!("logs/run_evaluation/{file}/org__model/acme__calc-7/test_output.txt");
        let log = project.place.read(&log);
        log.lines().find(|line| line.starts_with("drew ")).unwrap().to_owned()
    });
    assert_ne!(draws[0], draws[1]);
}

/// The instance's fix changes `late.c`, and this other fix does not. Replaying the whole make would hide its script.
fn a_script_inside_a_command_that_compiles_is_seen_for_every_patch() {
    let files = [
        ("tests.mk", "all: late.o\n\tbash tests/test-size\n"),
        // The loop makes the whole command worth recording.
        ("tests/test-size", "for n in {1..50000}; do :; done; test -s late.o\n"),
        ("late.c", "int late;\n"),
    ];
    let project = project_with("make -f tests.mk && sh run-tests", &files);
    let mut row = project.row(SweBenchC);
    row["patch"] = json!(project.patch(&format!("{FIX}; echo 'int later;' >> late.c")));
    let ran = project.eval(&row, &[project.patch(FIX)], &["-v"]);
    let ran = ran.saying("it runs a program of the project in the test step");
    assert_eq!(ran.records()[0]["flags"], json!([]), "{ran:?}");
    assert_eq!(column(&ran.records(), "outcome"), ["resolved"]);
}
