//! `--audit`, `--fail-fast` and `--no-lto`.

use serde_json::json;

use crate::project::Benchmark::{Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE, column};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); an_audit_samples_and_reports_a_difference, fail_fast_stops_at_a_deciding_failure,
        fail_fast_starts_with_the_test_patch, tests_run_first_only_where_the_fix_resolves_that_way,
        no_lto_overrides_the_builds_own_flags);
}

fn an_audit_samples_and_reports_a_difference() {
    let project = Project::new();
    let row = project.row(SweBenchC);
    let patches: Vec<String> = (0..5)
        .map(|number| project.patch(&format!("{FIX}; echo {number} >> README")))
        .collect();
    // The second time every result is stored, and those audited are graded all the same.
    for stored in [0, 3] {
        let records = project
            .eval(&row, &patches, &["--audit", "0.3"])
            .expect(0)
            .saying("all 2 results")
            .records();
        assert_eq!(records.iter().filter(|record| record["audit"] == "agrees").count(), 2);
        assert_eq!(
            records
                .iter()
                .filter(|record| record["reused"]["result"] == true)
                .count(),
            stored
        );
    }
    let only_warm = [project.fix_that_runs("test -d /.proofbox")];
    assert_eq!(project.eval(&row, &only_warm, &[]).records()[0]["outcome"], "resolved");
    let ran = project.eval(&row, &only_warm, &["--audit", "0.05"]).expect(1);
    let record = ran
        .saying("AUDIT FAILED for acme__calc-7 #0: it is resolved with reuse and build_failed")
        .records()
        .remove(0);
    assert_eq!(
        [&record["outcome"], &record["audit"], &record["flags"]],
        [&json!("build_failed"), &json!("differs"), &json!(["audit_mismatch"])]
    );
    let again = project.eval(&row, &only_warm, &[]).records().remove(0);
    assert_eq!(
        (&again["outcome"], &again["reused"]["result"]),
        (&json!("build_failed"), &json!(true))
    );
    for share in ["5", "-0.1", "NaN", "5%"] {
        project
            .eval(&row, &only_warm, &[&format!("--audit={share}")])
            .expect(2)
            .saying("from 0 to 1");
    }
}

fn fail_fast_stops_at_a_deciding_failure() {
    // With the bug, the suite hangs after `adds`.
    let suite = "echo 'FAIL: unlisted'\n./check adds 2 0 2 || sleep 300\n./check zero 0 0 0\necho 'PASS: tool'\n. ./more-tests\n";
    let project = Project::with(&[("run-tests", suite)]);
    let patches = [
        project.patch(FIX),
        project.patch("echo >> calc.c; sed -i \"/^all:/a\\\\\techo 'FAIL: zero'\" Makefile"),
    ];
    for benchmark in [SweBenchC, Multilingual] {
        let row = project.row(benchmark);
        let records = project
            .eval(&row, &patches, &["--fail-fast", "--timeout", "120"])
            .expect(0)
            .records();
        assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
        let tests =
            json!({"adds": "failed", "five": "not_run", "tool": "not_run", "unlisted": "failed", "zero": "not_run"});
        assert_eq!((&records[1]["tests"], &records[1]["flags"]), (&tests, &json!([])));
        assert_eq!(records[1]["trades"], json!({"fail_fast": true, "no_lto": false}));
        let plain = project
            .eval(&row, &patches[..1], &["--timeout", "120"])
            .records()
            .remove(0);
        assert_eq!(
            (&plain["reused"]["result"], &plain["trades"]["fail_fast"]),
            (&json!(false), &json!(false))
        );
    }
}

fn tests_run_first_only_where_the_fix_resolves_that_way() {
    let project = Project::with(&[
        ("first", "touch fixture\n"),
        ("second", "test -e fixture && grep -q 'a + b' calc.c\n"),
        (
            "CTestTestfile.cmake",
            "add_test(first sh first)\nadd_test(second sh second)\n",
        ),
    ]);
    let mut row = project.row(SweBenchC);
    row["FAIL_TO_PASS"] = json!(["second"]);
    row["PASS_TO_PASS"] = json!(["first"]);
    let mut without_a_fix = row.clone();
    without_a_fix["patch"] = json!("");
    let patches = [&format!("{FIX}; echo >> README"), "echo >> calc.c", FIX].map(|edit| project.patch(edit));
    let recipe = "format = 1\n[defaults]\nbuild = []\ntest = 'ctest'\nparser = 'ctest'\n";
    // The first finds `second` by itself. The other passes, and then makes the suite fail.
    for setting in ["", "test_first = 'echo false > first'"] {
        project.place.write("recipe.toml", format!("{recipe}{setting}"));
        for (row, flags) in [
            (&row, &["--fail-fast", "--no-reference"][..]),
            (&row, &["--fail-fast"]),
            (&without_a_fix, &["--fail-fast"]),
        ] {
            let ran = project.eval(row, &patches, flags);
            let outcomes = ["resolved", "tests_failed", "resolved"];
            assert_eq!(
                column(&ran.records(), "outcome"),
                outcomes,
                "{setting} {flags:?}: {ran:?}"
            );
        }
    }
}

fn fail_fast_starts_with_the_test_patch() {
    let project = Project::new();
    project.place.write(
        "recipe.toml",
        format!("{RECIPE}test_first = 'echo \"PASS: early\"; sh $1'\n"),
    );
    let patches = [
        project.patch(FIX),
        project.patch("sed -i 's/BONUS=0/BONUS=1/' Makefile"),
    ];
    let records = project
        .eval(&project.row(SweBenchC), &patches, &["--fail-fast"])
        .expect(0)
        .records();
    assert_eq!(
        records[0]["tests"],
        json!({"adds": "passed", "five": "passed", "tool": "passed", "zero": "passed"})
    );
    assert_eq!(
        [&records[1]["tests"]["five"], &records[1]["tests"]["adds"]],
        ["failed", "not_run"]
    );
}

fn no_lto_overrides_the_builds_own_flags() {
    let project = Project::new();
    let build = r#"["make CC='cc -flto=auto'", "gcc-12 -flto -c warns.c", "! grep -q gnu.lto_ calc.o warns.o"]"#;
    project.place.write("recipe.toml", RECIPE.replace("['make']", build));
    let grade = |flags| {
        project
            .eval(&project.row(SweBenchC), &[project.patch(FIX)], flags)
            .expect(0)
            .records()
            .remove(0)
    };
    let (with, without) = (grade(&["--no-reference"]), grade(&["--no-lto"]));
    assert_eq!([&with["outcome"], &without["outcome"]], ["build_failed", "resolved"]);
    assert!(
        without["trades"]["no_lto"] == true && without["reused"]["compiler_runs"] != 0,
        "{without}"
    );
}
