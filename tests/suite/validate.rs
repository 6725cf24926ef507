//! `validate`, and `eval` on what it writes.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::collect::rows;
use crate::project::{FIX, Project, column};
use crate::server::{Reply, Server};
use crate::support::{Background, Ran, eventually};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        each_kind_of_row_is_kept_or_rejected_with_its_reason,
        a_test_that_fails_one_run_in_three_is_left_out,
        every_format_grades_as_it_was_validated,
        a_killed_validation_resumes,
        cases_are_detail_unless_they_are_the_unit,
    );
}

pub const NEW_TESTS: &str = "sed -i 's/2 0 2/2 3 5/' run-tests";

/// Each pair of edits is a row's fix and its tests. The rows are numbered from 1.
pub fn write_rows(project: &Project, edits: &[(&str, &str)]) {
    let row = |(at, (fix, tests)): (usize, &(&str, &str))| {
        let (id, patch, test_patch) = (
            format!("acme__calc-{}", at + 1),
            project.patch(fix),
            project.patch(tests),
        );
        let row = json!({
            "instance_id": id, "repo": "acme/calc", "pull_number": at + 1, "base_commit": project.base, "version": "1.10",
            "patch": patch, "test_patch": test_patch, "problem_statement": "Sums\nThey are wrong.", "validated": false,
        });
        format!("{row}\n")
    };
    project
        .place
        .write("rows.jsonl", edits.iter().enumerate().map(row).collect::<String>());
}

const VALIDATE: [&str; 6] = ["validate", "rows.jsonl", "--repos", "repos", "--recipe", "recipe.toml"];

pub fn validate(project: &Project, output: &str, flags: &[&str]) -> Ran {
    project
        .place
        .run(&[&VALIDATE[..], &["--json", "-o", output], flags].concat())
}

fn eval(project: &Project, dataset: &str, flags: &[&str]) -> Vec<Value> {
    let common = ["eval", dataset, "--repos", "repos", "--json"];
    project.place.run(&[&common[..], flags].concat()).expect(0).records()
}

fn each_kind_of_row_is_kept_or_rejected_with_its_reason() {
    let project = Project::with(&[("more-tests", "./check hopeless 0 0 1\n")]);
    let calls_twice = "sed -i 's/^    int ok = /int twice(int); twice(1);\\n&/' check.c";
    let twice = "echo 'int twice(int a) { return 2 * a; }' >> calc.c";
    write_rows(
        &project,
        &[
            (FIX, NEW_TESTS),
            (&format!("{FIX}; sed -i 's/return 0/return 1/' warns.c"), NEW_TESTS),
            ("echo >> calc.c", NEW_TESTS),
            ("echo oops >> calc.c", NEW_TESTS),
            (
                twice,
                &format!("{calls_twice}; echo './check twice 1 0 1' >> more-tests"),
            ),
            (twice, calls_twice),
            ("true", NEW_TESTS),
            (FIX, "echo x >> table.txt"),
            (&format!("{twice}; sed -i '/zero/i exit 139' run-tests"), calls_twice),
        ],
    );
    project.place.host("sed -i '8s/ 0\\\\n+x/ 1\\\\n+x/' rows.jsonl");
    let findings = validate(&project, "out.jsonl", &["--repeats", "2"]).expect(0).records();
    let grounds = Vec::from_iter(findings.iter().map(|it| it["ground"].as_str().unwrap_or("kept")));
    assert_eq!(
        grounds,
        [
            "kept",
            "regression",
            "nothing_fixed",
            "does_not_build",
            "kept",
            "kept",
            "unfit",
            "does_not_apply",
            "regression"
        ]
    );
    let reasons = column(&findings, "reason");
    assert_eq!(reasons[1], "`tool` passes without the fix and fails with it");
    assert!(reasons[3].contains("calc.c:") && reasons[4].ends_with("the tests do not build without the fix"));
    let lists = |row: &Value| json!([row["FAIL_TO_PASS"], row["PASS_TO_PASS"], row["FAIL_TO_FAIL"]]);
    assert_eq!(
        Value::from_iter(rows(&project.place, "out.jsonl").iter().map(lists)),
        json!([
            [["adds"], ["tool", "zero"], ["hopeless"]],
            [["twice"], ["adds", "tool", "zero"], ["hopeless"]],
            [["adds", "tool", "zero"], [], ["hopeless"]],
        ])
    );
    // A row that the first round settles gets no second.
    let logs = project
        .place
        .host("cd logs/validation/out.jsonl/rows; ls acme__calc-3 | wc -l; ls acme__calc-2 | wc -l");
    assert_eq!(logs, "3\n6\n");
    validate(&project, "rows.jsonl", &[])
        .expect(2)
        .saying("is an input, and would be lost");
}

/// Only a server outside can count runs, since a sandbox keeps nothing.
fn a_test_that_fails_one_run_in_three_is_left_out() {
    let mut runs = 0;
    let counter = Server::answering(move |_| {
        runs += 1;
        Reply::new(
            200,
            if runs % 3 == 0 {
                "FAIL: moody\n"
            } else {
                "PASS: moody\n"
            },
        )
    });
    let address = counter.url.trim_start_matches("http://").replace(':', "/");
    let ask =
        format!("bash -c 'exec 3<> /dev/tcp/{address}; printf \"GET / HTTP/1.0\\r\\n\\r\\n\" >&3; tail -n 1 <&3'\n");
    let project = Project::with(&[("more-tests", &ask)]);
    write_rows(&project, &[(FIX, NEW_TESTS)]);
    validate(&project, "out.jsonl", &["--net", "host", "--format", "multi-swe-bench"]).expect(0);
    // The sixteenth run is the probe for an early exit.
    assert_eq!(project.place.host("ls logs/validation/*/rows/* | wc -l"), "16\n");
    let mut row = rows(&project.place, "out.jsonl").remove(0);
    assert_eq!(
        (row["flaky_tests"].take(), row["test_patch"].take().is_string()),
        (json!(["moody"]), true)
    );
    assert!(!row.to_string().contains("moody") && row["f2p_tests"]["adds"]["test"] == "FAIL");
}

fn every_format_grades_as_it_was_validated() {
    let project = Project::with(&[("more-tests", "")]);
    write_rows(
        &project,
        &[(FIX, &format!("{NEW_TESTS}; printf 'a\\r\\n' > \"it's.txt\""))],
    );
    for (dialect, output) in [
        ("swe-bench-4", "a.json"),
        ("multi-swe-bench", "b.parquet"),
        ("swe-bench-5", "tasks"),
    ] {
        validate(&project, output, &["--repeats", "1", "--format", dialect]).expect(0);
        let records = eval(&project, output, &["--check"]);
        assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"], "{dialect}");
        assert_eq!(column(&records, "dialect"), [dialect; 2]);
    }
    let files = "Dockerfile eval.sh gold.patch problem_statement.md task.yaml test.patch tests.json\n";
    assert_eq!(
        project.place.host("cd tasks/tasks/acme__calc-1; LC_ALL=C; echo *"),
        files
    );
    validate(&project, "tasks", &["--format", "swe-bench-5"])
        .expect(2)
        .saying("new or empty folder");
    // What another format wrote can be validated again.
    let again = [
        "validate",
        "b.parquet",
        "--format",
        "swe-bench-c",
        "--repeats",
        "1",
        "-o",
        "c.jsonl",
    ];
    project.place.run(&[&again[..], &VALIDATE[2..]].concat()).expect(0);
    let row = rows(&project.place, "c.jsonl").remove(0);
    assert_eq!(
        json!([row["FAIL_TO_PASS"], row["version"], row["pull_number"]]),
        json!([["adds"], "1.10", 1])
    );
}

fn a_killed_validation_resumes() {
    let project = Project::with(&[("more-tests", "sleep 0.2\n")]);
    write_rows(&project, &[(FIX, NEW_TESTS)]);
    let flags = ["--repeats", "3", "-j", "1"];
    let killed = Background::start(
        &mut project
            .place
            .command(&[&VALIDATE[..], &["-o", "out.jsonl"], &flags].concat()),
    );
    let done = || {
        project
            .place
            .host("cat logs/validation/*/journal/* 2> /dev/null | wc -l")
            .trim()
            .parse::<usize>()
            .unwrap()
    };
    eventually("two runs are done", || done() >= 2);
    killed.signal(Signal::KILL);
    killed.finish();
    validate(&project, "out.jsonl", &flags).expect(0).saying("resuming:");
    assert_eq!(
        (done(), &rows(&project.place, "out.jsonl")[0]["FAIL_TO_PASS"]),
        (10, &json!(["adds"]))
    );
}

fn cases_are_detail_unless_they_are_the_unit() {
    let project = Project::with(&[("more-tests", "")]);
    let recipe = |command: &str| {
        let cases = format!(
            "cases = {{ parser = {{ passed = '^PASS: (.+)', failed = '^FAIL: (.+)' }}, command = '{command}' }}"
        );
        let test = "test = 'sh run-tests > log; ! grep FAIL log'\nparser = 'exit-status'\ntest_name = 'all'";
        project.place.write(
            "recipe.toml",
            format!("format = 1\n[defaults]\nbuild = ['make']\n{test}\n{cases}\n"),
        );
    };
    recipe("cat log");
    write_rows(&project, &[(FIX, NEW_TESTS)]);
    for (unit, fixed) in [("case", json!(["adds", "all"])), ("test", json!(["all"]))] {
        validate(&project, "out.jsonl", &["--repeats", "1", "--unit", unit]).expect(0);
        assert_eq!(rows(&project.place, "out.jsonl")[0]["FAIL_TO_PASS"], fixed);
        let records = eval(&project, "out.jsonl", &["--check"]);
        assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
        assert_eq!(
            records[1]["cases"],
            json!({"adds": "failed", "tool": "passed", "zero": "passed"})
        );
        assert_eq!(records[1]["tests"].get("adds").is_some(), unit == "case");
    }
    let mut row = rows(&project.place, "out.jsonl").remove(0);
    row["proofbox_recipe"].take();
    project.place.write("out.jsonl", row.to_string());
    for command in ["echo FAIL: all", "yes"] {
        recipe(command);
        let flags = ["--gold", "--output", "1M", "--recipe", "recipe.toml"];
        assert_eq!(column(&eval(&project, "out.jsonl", &flags), "outcome"), ["resolved"]);
    }
}
