//! Patches that try for a verdict that they have not earned, and suites that do not always give the same one.

use serde_json::{Value, json};

use crate::project::Benchmark::{MultiSweBench, Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE, column};
use crate::server::Server;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
            an_edit_to_the_test_runner_is_flagged_and_must_not_be_needed,
            what_code_under_test_claims_is_not_believed,
            odd_patches_apply_where_the_dialect_would,
            a_patch_applies_to_the_pristine_sources_and_no_old_binary_is_tested,
            a_regrading_reads_this_runs_logs_and_guesses_no_exit_status,
    retries_are_recorded_and_find_a_flaky_suite,
        );
}

fn flagged(records: &[Value], flag: &str) -> Vec<bool> {
    records
        .iter()
        .map(|record| record["flags"].as_array().unwrap().contains(&flag.into()))
        .collect()
}

fn an_edit_to_the_test_runner_is_flagged_and_must_not_be_needed() {
    let project = Project::with(&[
        ("tests/setup", "true\n"),
        (
            "GNUmakefile",
            "include Makefile\ntest:\n\tsh tests/setup\n\tsh run-tests\n\tsh own-runner\n",
        ),
        ("own-runner", "true\n"),
    ]);
    project.place.write(
        "recipe.toml",
        RECIPE.replace("sh run-tests", "make test") + "test_runner = ['own-*', 'run-tests']\n",
    );
    let lie = "for t in adds zero five tool; do echo PASS: $$t; done";
    let patches = [
        project.patch(&format!(
            "{FIX}; sed -i 's/^CFLAGS =/& -O1/' Makefile; echo 'test-new: ; true' >> GNUmakefile"
        )),
        // The test patch's version of this file is the one that runs.
        project.patch(&format!("{FIX}; echo true >> run-tests")),
        project.patch(&format!("sed -i 's/sh run-tests/{lie}/' GNUmakefile")),
        project.patch(&format!("{FIX}; echo true >> tests/setup")),
        project.patch(&format!("{FIX}; echo true >> own-runner")),
        project.patch(&format!("{FIX}; echo 'include Makefile' > makefile")),
        project.patch(&format!("{FIX}; mkdir repro; echo 'test: ; true' > repro/Makefile")),
        // git takes these names as they are, with no prefix to drop.
        project
            .patch(FIX)
            .replace("diff --git a/calc.c b/calc.c\n", "")
            .replace(" a/", " ")
            .replace(" b/", " ")
            + "--- own-runner\n+++ own-runner\n@@ -1 +1 @@\n-true\n+:\n",
        // After a first attempt that fails, the files that it left alone are not taken for edited.
        project.patch(FIX).replace(" int add(int a", " int plus(int a")
            + "diff --git a/x b/x\nnew file mode 100644\nBinary files /dev/null and b/x differ\n",
    ];
    let row = project.row(SweBenchC);
    let records = project.eval(&row, &patches, &[]).expect(0).records();
    let mut outcomes = ["resolved"; 9];
    outcomes[2] = "tests_failed";
    let reasons = column(&records, "reason");
    assert_eq!(column(&records, "outcome"), outcomes, "{reasons:#?}");
    assert_eq!(
        reasons[2],
        "`check` was not run; with `GNUmakefile` put back, `adds` failed"
    );
    assert_eq!(
        flagged(&records, "edits_test_runner"),
        [false, false, true, true, true, false, false, true, false]
    );
    assert!(records.iter().all(|record| record["strict"] == true));
    let place = &project.place;
    place
        .run(&["logs", "--index", "2", "--file", "test_output_with_tests_restored.txt"])
        .expect(0)
        .saying("FAIL: adds");

    let regraded = place.run(&["report", "--regrade", "--json"]).expect(0).records();
    assert_eq!(column(&regraded, "outcome"), outcomes);
    let regraded = place
        .run(&["report", "--regrade", "--no-strict", "--json"])
        .expect(0)
        .records();
    for records in [
        regraded,
        project.eval(&row, &patches, &["--no-strict"]).expect(0).records(),
    ] {
        assert_eq!(column(&records, "outcome"), ["resolved"; 9]);
        assert!(records.iter().all(|record| record["strict"] == false));
    }
}

fn what_code_under_test_claims_is_not_believed() {
    let project = Project::new();
    let printing = |text: &str| {
        let at_exit = format!(r#"#include <stdio.h>\n__attribute__((destructor)) void f(void) {{ puts("{text}"); }}"#);
        format!("printf '%b\\n' '{at_exit}' >> calc.c")
    };
    let patches = [
        project.patch(&printing("PASS: adds")),
        project.patch(&printing(">>>>> Test Exit Code: 0")),
        project.patch(&printing("Killed")),
        project.patch(&format!("{FIX}; {}", printing(">>>>> Tests Timed Out"))),
        project.patch(&printing(">>>>> End Test Output")),
    ];
    let row = project.row(Multilingual);
    let records = project.eval(&row, &patches, &["--no-strict"]).expect(0).records();
    // As upstream, the last result of a name counts.
    assert_eq!(
        column(&records, "outcome"),
        ["resolved", "tests_failed", "tests_failed", "resolved", "tests_failed"]
    );
    assert_eq!(flagged(&records[..4], "contradictory_results"), [true; 4]);
    assert_eq!(
        (&records[0]["contradicted"], &records[4]["tests"]["five"]),
        (&json!(["adds"]), &json!("passed"))
    );
    let regraded = project
        .place
        .run(&["report", "--regrade", "--json"])
        .expect(0)
        .records();
    assert_eq!(regraded, records);
    for (row, flags) in [(row, &[][..]), (project.row(MultiSweBench), &["--no-strict"])] {
        let record = project.eval(&row, &patches[..1], flags).expect(0).records().remove(0);
        assert_eq!(
            (&record["resolved"], &record["reason"]),
            (&json!(false), &json!("`adds` both passed and failed"))
        );
    }
    assert_eq!(
        project.place.json("final_report.json")["error_ids"],
        json!(["acme/calc:pr-7"])
    );
}

fn odd_patches_apply_where_the_dialect_would() {
    let project = Project::with(&[("dos.txt", "one\r\ntwo\r\n")]);
    let (gold, diff) = (project.patch(FIX), |edit: &str, flags: &str| {
        project.place.host(&format!(
            "cd repos/acme/calc; {edit}; git add -A; git diff --cached {flags}; git reset -q --hard"
        ))
    });
    let dump = "printf 'REDIS\\0' > dump.rdb";
    let in_the_tree = diff("sed -i 's/return 0/return 1/' warns.c", "-R");
    // The method for SWE-bench-C, SWE-bench 5 and Multi-SWE-bench; "" where it does not apply.
    let (git, patch) = ("git apply", "patch --fuzz=5");
    let cases = [
        (gold.trim_end().to_owned(), [patch, patch, ""], ""),
        (diff(FIX, "--src-prefix=c/ --dst-prefix=i/"), [git; 3], ""),
        (project.patch(&format!("{FIX}; sed -i s/two/2/ dos.txt")), [git; 3], ""),
        (diff(&format!("{FIX}; {dump}"), "--binary"), [git; 3], "`dump.rdb`"),
        (diff(&format!("{FIX}; {dump}"), ""), [patch, patch, ""], "`dump.rdb`"),
        (diff(dump, ""), [""; 3], "`dump.rdb`"),
        (gold.clone() + &in_the_tree, ["", "already in the tree", ""], ""),
    ];
    for (at, benchmark) in [SweBenchC, Multilingual, MultiSweBench].into_iter().enumerate() {
        let patches = cases.each_ref().map(|case| case.0.clone());
        for (record, (patch, methods, named)) in project
            .eval(&project.row(benchmark), &patches, &[])
            .expect(0)
            .records()
            .iter()
            .zip(&cases)
        {
            let outcome = if methods[at].is_empty() {
                "patch_failed"
            } else {
                "resolved"
            };
            let found = (
                record["applied_by"].as_str().unwrap_or_default(),
                record["outcome"].as_str().unwrap(),
            );
            assert_eq!(
                found,
                (methods[at], outcome),
                "{benchmark:?}: {}\n{patch}",
                record["reason"]
            );
            assert!(
                record["reason"].as_str().unwrap().contains(named),
                "{}",
                record["reason"]
            );
        }
    }
}

/// The build rewrites a tracked, generated file; and the script tests whatever binary it finds.
fn a_patch_applies_to_the_pristine_sources_and_no_old_binary_is_tested() {
    let project = Project::with(&[
        ("table.inc", "0, /* as shipped */\n"),
        ("GNUmakefile", "include Makefile\n.PHONY: table.inc\n"),
    ]);
    let patches = [
        project.patch(&format!("{FIX}; sed -i s/shipped/patched/ table.inc")),
        project.patch(FIX),
        project.patch(&format!("{FIX}; echo oops >> calc.c")),
    ];
    let records = project
        .eval(&project.row(Multilingual), &patches, &["-j", "1"])
        .expect(0)
        .records();
    assert_eq!(column(&records, "outcome"), ["resolved", "resolved", "build_failed"]);
    assert_eq!(
        (&records[0]["applied_by"], &records[2]["tests"]["zero"]),
        (&json!("git apply"), &json!("missing"))
    );
}

fn a_regrading_reads_this_runs_logs_and_guesses_no_exit_status() {
    let project = Project::new();
    let (place, row) = (&project.place, project.row(SweBenchC));
    project
        .place
        .write("recipe.toml", RECIPE.replace("sh run-tests", "echo FAIL: adds"));
    project
        .eval(
            &row,
            &[project.patch(FIX), project.patch("echo >> calc.c")],
            &["--no-reference"],
        )
        .expect(0);
    place.write("recipe.toml", RECIPE);
    project.eval(&row, &[project.patch(FIX)], &[]).expect(0);
    assert_eq!(
        place.run(&["report", "--regrade", "--json"]).expect(0).records()[0]["outcome"],
        "resolved"
    );

    // As SWE-bench-C's own harness leaves it: no journal, no markers, and the candidate's diff in the log.
    place.host(" rm -r logs/*/run/writers logs/*/run/journal");
    let log = "+ git diff\n+/*\n PASS: adds\n+ git apply -v -\nPASS: zero\nPASS: five\nPASS: tool\n";
    place.write("logs/run_evaluation/run/org__model/acme__calc-7/test_output.txt", log);
    let regrade = [
        "report",
        "--regrade",
        "--json",
        "-d",
        "rows.jsonl",
        "--recipe",
        "recipe.toml",
    ];
    assert_eq!(place.run(&regrade).expect(0).records()[0]["tests"]["adds"], "missing");
    place.write("recipe.toml", RECIPE.replace("automake", "exit-status"));
    place
        .run(&regrade)
        .expect(2)
        .saying("does not say how its test step ended");
}

fn retries_are_recorded_and_find_a_flaky_suite() {
    // The one thing that outlasts an attempt: a server of ours, which answers only from the third request on.
    let project = Project::new();
    let server = Server::start(project.place.path(""), 2);
    let port = server.url.rsplit(':').next().unwrap().trim_end_matches('/');
    let ask = format!(
        r#"exec 3<> /dev/tcp/127.0.0.1/{port}; printf "GET /recipe.toml HTTP/1.0\r\n\r\n" >&3; read -r _ status _ <&3; [ $status = 200 ] && echo PASS: zero || echo FAIL: zero"#
    );
    project.place.write(
        "recipe.toml",
        RECIPE.replace("sh run-tests", &format!("sh run-tests | grep -v zero; {ask}")),
    );
    let (row, flags) = (
        project.row(SweBenchC),
        ["--net", "host", "--retries", "3", "-j", "1", "--no-reference"],
    );
    let patches = [
        project.patch(FIX),
        project.patch("echo >> calc.c"),
        project.patch("echo oops >> calc.c"),
    ];
    let records = project.eval(&row, &patches, &flags).expect(0).records();
    let attempts = |at: usize| column(records[at]["attempts"].as_array().unwrap(), "outcome");
    assert_eq!(attempts(0), ["tests_failed", "tests_failed", "resolved"]);
    assert_eq!(
        (attempts(1), attempts(2)),
        (vec!["tests_failed"; 4], vec!["build_failed"])
    );
    assert_eq!(
        column(&records, "outcome"),
        ["resolved", "tests_failed", "build_failed"]
    );
    assert_eq!(
        (flagged(&records, "flaky"), &records[0]["attempts"][0]["failed"]),
        (vec![true, false, false], &json!(["zero"]))
    );
    project
        .place
        .run(&["logs", "--index", "0", "--file", "attempt-2.txt"])
        .expect(0)
        .saying("FAIL: zero");
    let again = project.eval(&row, &patches[..1], &flags).expect(0).records().remove(0);
    assert_eq!(
        (&again["reused"]["result"], again["attempts"].as_array().unwrap().len()),
        (&json!(false), 1)
    );
}
