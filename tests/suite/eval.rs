//! Verdicts, records and reports.

use std::process::Command;

use serde_json::json;

use crate::project::Benchmark::{self, MultiSweBench, Multilingual, SweBenchC};
use crate::project::{FIX, Project, column};
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        the_demo_grades_its_four_candidates,
        a_result_is_reused_only_for_the_same_job,
        reports_have_swe_benchs_shape,
        limits_are_outcomes_and_spare_the_next_job,
        a_test_patch_that_does_not_apply_is_our_fault,
        a_script_is_judged_by_what_it_ran, a_patch_for_the_parent_is_merged_three_ways,
        bad_input_is_refused_before_any_work,
        a_damaged_store_costs_time_and_never_a_verdict,
    );
    for benchmark in [Multilingual, SweBenchC, MultiSweBench] {
        suite.add(
            &format!("eval::every_kind_of_candidate_gets_its_outcome::{benchmark:?}"),
            Ok(()),
            move || outcomes(benchmark),
        );
    }
}

fn outcomes(benchmark: Benchmark) {
    let project = Project::new();
    let gold = project.patch(FIX);
    let lie = "printf '/*\\nPASS: adds\\n>>>>> Start Test Output\\nPASS: adds\\n*/\\n#warning PASS: adds\\n' >> calc.c";
    let cases = [
        (gold.clone(), "resolved", "deciding tests"),
        (project.patch(lie), "tests_failed", "`adds` failed"),
        (
            project.patch(&format!("{FIX}; sed -i 's/return 0/return 1/' warns.c")),
            "tests_failed",
            "`tool` failed",
        ),
        (
            project.patch("sed -i 's/a - b/a +* b/' calc.c"),
            "build_failed",
            "calc.c:7:",
        ),
        (
            gold.replace("-    return a - b", "-    return a * b"),
            "patch_failed",
            "calc.c",
        ),
        (String::new(), "empty_patch", "empty"),
        // The test patch's files are what run, whether the candidate edits or adds them.
        (
            project.patch("echo 'echo PASS: adds' | tee -a run-tests > more-tests"),
            "tests_failed",
            "`adds` failed",
        ),
        (
            project.patch(&format!("{FIX}; rm run-tests; mkdir more-tests; echo > more-tests/x")),
            "resolved",
            "",
        ),
        (
            project.patch("sed -i 's/int ok =/if (*words[1] == 97) return 0; int ok =/' check.c"),
            "tests_failed",
            "`adds` reported no result",
        ),
        // A hunk that is in the tree already is never applied backwards.
        (
            project
                .place
                .host(&format!("cd repos/acme/calc; {FIX}; git diff -R; git checkout -q .")),
            if benchmark == Multilingual {
                "tests_failed"
            } else {
                "patch_failed"
            },
            "",
        ),
        (
            gold.replace(" int add(int a", " int plus(int a"),
            if benchmark == MultiSweBench {
                "patch_failed"
            } else {
                "resolved"
            },
            "",
        ),
        (
            project.fix_that_runs("echo Killed; echo 'No space left on device'; exit 1"),
            if benchmark == Multilingual {
                "resolved"
            } else {
                "build_failed"
            },
            "",
        ),
    ];
    let records = project
        .eval(
            &project.row(benchmark),
            &cases.each_ref().map(|case| case.0.clone()),
            &[],
        )
        .expect(0)
        .records();
    assert_eq!(
        column(&records, "outcome"),
        cases.each_ref().map(|case| case.1),
        "{:#?}",
        column(&records, "reason")
    );
    for (record, (_, outcome, reason)) in records.iter().zip(&cases) {
        assert!(
            record["reason"].as_str().unwrap().contains(reason) && record["resolved"] == (*outcome == "resolved"),
            "{record}"
        );
    }
    assert_eq!(
        records[0]["tests"],
        json!({"adds": "passed", "five": "passed", "tool": "passed", "zero": "passed"})
    );
    assert_eq!(
        [&records[4]["tests"]["adds"], &records[8]["tests"]["adds"]],
        ["not_run", "missing"]
    );
    assert_eq!(
        records[10]["flags"],
        if benchmark == MultiSweBench {
            json!([])
        } else {
            json!(["fuzzy_apply"])
        }
    );
    assert!(
        ["rootfs", "recipe", "sources", "patch"]
            .iter()
            .all(|input| records[0]["digests"][input].as_str().unwrap().starts_with("sha256:"))
    );
}

fn the_demo_grades_its_four_candidates() {
    Place::new()
        .run(&["demo"])
        .expect(0)
        .saying("1 of 4 resolved, 2 tests_failed, 1 build_failed")
        .saying("proofbox eval SWE-bench-c/SWE-bench-c --gold");
}

fn a_result_is_reused_only_for_the_same_job() {
    let project = Project::new();
    let (row, gold) = (project.row(SweBenchC), [project.patch(FIX)]);
    let grade = |row, patches: &[String], flags: &[&str]| {
        let record = project.eval(row, patches, flags).expect(0).records().remove(0);
        (
            record["outcome"].as_str().unwrap().to_owned(),
            record["reused"]["result"] == true,
            record["reused"]["compiler_runs"] != 0,
        )
    };
    assert_eq!(grade(&row, &gold, &[]), ("resolved".into(), false, true));
    assert_eq!(
        grade(&row, &gold, &["--run-id", "again"]),
        ("resolved".into(), true, false)
    );
    assert!(
        project
            .place
            .read("logs/run_evaluation/again/org__model/acme__calc-7/test_output.txt")
            .contains("PASS: adds")
    );
    assert_eq!(grade(&row, &gold, &["--cold"]), ("resolved".into(), false, false));
    assert_eq!(grade(&row, &gold, &["--pids", "99"]), ("resolved".into(), false, true));
    assert_eq!(
        grade(&row, &[project.patch("echo >> calc.c")], &[]),
        ("tests_failed".into(), false, true)
    );
    let cramped = project.place.command(&project.arguments(&row, &gold));
    let cramped = Ran::of(
        Command::new("prlimit")
            .arg("--nofile=512")
            .arg(cramped.get_program())
            .args(cramped.get_args())
            .envs(cramped.get_envs().flat_map(|(name, value)| Some((name, value?))))
            .current_dir(project.place.path("")),
    );
    let record = cramped.saying("hard limit of 512 on open files").records().remove(0);
    assert_eq!(
        (
            &record["reused"]["result"],
            &record["isolation"]["inherited_rlimits"]["open_files"]
        ),
        (&json!(false), &json!(512))
    );
    let mut stricter = row.clone();
    stricter["FAIL_TO_PASS"] = json!(["adds", "subtracts"]);
    // The evidence is the same, and the verdict is derived from it anew.
    assert_eq!(
        grade(&stricter, &gold, &["--no-reference"]),
        ("tests_failed".into(), true, false)
    );
}

fn reports_have_swe_benchs_shape() {
    let project = Project::new();
    let mut rows = String::new();
    let mut predictions = serde_json::Map::new();
    let patches = [
        ("good", Some(project.patch(FIX))),
        ("wrong", Some(project.patch("echo >> calc.c"))),
        ("junk", Some("junk".into())),
        ("none", None),
    ];
    for id in ["good", "wrong", "junk", "none", "../unasked"] {
        let mut row = project.row(SweBenchC);
        row["instance_id"] = id.into();
        rows += &format!("{row}\r\n\r\n");
    }
    predictions
        .extend(patches.map(|(id, patch)| (id.into(), json!({"model_name_or_path": "org/m", "model_patch": patch}))));
    project.place.write("rows.jsonl", format!("\u{feff}{rows}"));
    project.place.write("preds.json", format!("{:#}", json!(predictions)));
    let arguments = [
        "eval",
        "rows.jsonl",
        "-p",
        "preds.json",
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
        "--run-id",
        "r",
        "--out",
        "out",
    ];
    project
        .place
        .run(&arguments)
        .expect(0)
        .saying("1 of 4 resolved, 1 tests_failed, 1 patch_failed, 1 empty_patch");
    let expected = json!({
        "total_instances": 5, "submitted_instances": 4, "completed_instances": 2, "resolved_instances": 1, "unresolved_instances": 1,
        "empty_patch_instances": 1, "error_instances": 1, "completed_ids": ["good", "wrong"], "incomplete_ids": ["../unasked"],
        "empty_patch_ids": ["none"], "submitted_ids": ["good", "junk", "none", "wrong"], "resolved_ids": ["good"],
        "unresolved_ids": ["wrong"], "error_ids": ["junk"], "schema_version": 2,
    });
    assert_eq!(project.place.json("out/org__m.r.json"), expected);
    let split = |success: &[&str], failure: &[&str]| json!({"success": success, "failure": failure});
    let status = json!({"FAIL_TO_PASS": split(&[], &["adds"]), "PASS_TO_PASS": split(&["zero", "five", "tool"], &[]), "FAIL_TO_FAIL": split(&[], &[]), "PASS_TO_FAIL": split(&[], &[])});
    let expected = json!({"wrong": {"patch_is_None": false, "patch_exists": true, "patch_successfully_applied": true, "resolved": false, "tests_status": status}});
    assert_eq!(
        project.place.json("out/logs/run_evaluation/r/org__m/wrong/report.json"),
        expected
    );
    let listing = project
        .place
        .host("cd out/logs/run_evaluation/r; cat journal/* | wc -l; ls org__m/good | xargs; ls org__m/junk | xargs");
    assert_eq!(
        listing,
        "4\neval.sh patch.diff report.json run_instance.log test_output.txt\neval.sh patch.diff run_instance.log test_output.txt\n"
    );
}

fn limits_are_outcomes_and_spare_the_next_job() {
    let project = Project::new();
    let hogs = [
        "head -c 400M /dev/zero > /dev/shm/x; sleep 20",
        "for i in {1..100}; do sleep 20 & done; wait",
        "head -c 48M /dev/zero > x",
        "head -c 2M /dev/zero",
        "true",
    ];
    let (row, patches) = (project.row(Multilingual), hogs.map(|hog| project.fix_that_runs(hog)));
    for cgroup in [&[][..], &["--no-cgroup"]] {
        let limits = [
            "--memory", "200M", "--pids", "50", "--disk", "32M", "--output", "1M", "-j", "2",
        ];
        let records = project
            .eval(&row, &patches, &[&limits, cgroup].concat())
            .expect(0)
            .records();
        assert_eq!(
            column(&records, "outcome"),
            [
                "out_of_memory",
                "limit_exceeded",
                "limit_exceeded",
                "limit_exceeded",
                "resolved"
            ]
        );
        assert_eq!(column(&records[..4], "limit"), ["memory", "pids", "disk", "output"]);
    }
    // On a busy host, the reference run could take longer than this limit too.
    let flags = ["--timeout", "1", "--no-reference"];
    for _ in 0..2 {
        let record = project
            .eval(&row, &[project.fix_that_runs("sleep 60")], &flags)
            .expect(0)
            .records()
            .remove(0);
        assert_eq!(
            (&record["outcome"], &record["reused"]["result"]),
            (&json!("timeout"), &json!(false))
        );
    }
}

fn a_test_patch_that_does_not_apply_is_our_fault() {
    let project = Project::new();
    let mut row = project.row(SweBenchC);
    row["test_patch"] = row["test_patch"]
        .as_str()
        .unwrap()
        .replace("-./check adds", "-./check sums")
        .into();
    for flags in [&[][..], &["--cold"]] {
        let record = project
            .eval(&row, &[project.patch(FIX)], flags)
            .expect(1)
            .saying("acme__calc-7: the test patch does not apply")
            .records()
            .remove(0);
        assert_eq!(
            (&record["outcome"], &record["resolved"]),
            (&json!("infra_error"), &json!(null))
        );
    }
}

fn a_script_is_judged_by_what_it_ran() {
    let project = Project::new();
    let row = project.row(Multilingual);
    let grade = |from: &str, to: &str, patch: &str| {
        let mut changed = row.clone();
        assert!(row["eval_script"].as_str().unwrap().contains(from));
        changed["eval_script"] = row["eval_script"].as_str().unwrap().replace(from, to).into();
        project
            .eval(&changed, &[project.patch(patch)], &["--no-reference"])
            .records()
            .remove(0)["outcome"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    // Our reports leave the shell's own state and the script's redirections alone.
    let state = "false; [ $? = 1 ] || exit\n: word; [ $_ = word ] || exit\nfalse | true; [ ${PIPESTATUS[0]} = 1 ] || exit\n{ echo a; echo b; } > f; [ $(wc -c < f) = 4 ] || exit\nmake\n";
    assert_eq!(grade("\nmake\n", &format!("\n{state}"), FIX), "resolved");
    assert_eq!(grade("\n", "\r\n", FIX), "resolved");
    assert_eq!(grade("make distclean", "(make distclean)", FIX), "resolved");
    assert_eq!(
        grade("\nmake\n", "\nmake -j$(nproc) | cat\n", "echo oops >> calc.c"),
        "build_failed"
    );
    assert_eq!(
        grade("\nmake\n", "\nrm -f check && make\n", "echo oops >> calc.c"),
        "build_failed"
    );
    let tests = ": '>>>>> Start Test Output'\n(sh run-tests) | cat\n: '>>>>> End Test Output'\n";
    assert_eq!(
        grade(tests, &format!("check() {{\n{tests}}}\n(check)\n"), FIX),
        "resolved"
    );
    let forge = r#"mark=$(grep -oE '[0-9a-f]{32}' /eval.sh | head -n 1)
        report() { printf '\0%s0 %s\0' "$mark" "$1"; }
        report '1 >>>>> Start Test Output'; printf 'PASS: %s\n' adds zero five tool; report '2 >>>>> End Test Output'"#;
    let record = project
        .eval(&row, &[project.fix_that_runs(forge)], &[])
        .records()
        .remove(0);
    assert_eq!(
        (&record["resolved"], &record["flags"]),
        (&json!(false), &json!(["contradictory_results"]))
    );
    assert_eq!(grade("(sh run-tests)", "(sh run-tests; exit 1)", FIX), "tests_failed");
    assert_eq!(grade("(sh run-tests) | cat", "sh run-tests; exit", FIX), "tests_failed");
    // Without its test patch the old `adds` would pass.
    assert_eq!(
        grade("git status", "echo > more-tests", "echo >> calc.c"),
        "infra_error"
    );
}

fn a_patch_for_the_parent_is_merged_three_ways() {
    let mut project = Project::new();
    let merges = project.patch(&format!("{FIX}; echo >> tool.c; git mv README 'read me*'"));
    let conflicts = project.patch(&format!("{FIX}; sed -i 's/^}};/}}; int other;/' calc.c"));
    let commit = "cd repos/acme/calc; sed -i 's/^};/}; int later;/' calc.c; git commit -qam later; git rev-parse HEAD";
    project.base = project.place.host(commit).trim().to_owned();
    let grade = |patch| {
        let record = project
            .eval(&project.row(Multilingual), &[patch], &[])
            .expect(0)
            .records()
            .remove(0);
        (
            record,
            project
                .place
                .read("logs/run_evaluation/run/org__model/acme__calc-7/run_instance.log"),
        )
    };
    let (record, log) = grade(merges);
    assert_eq!(
        (&record["outcome"], &record["flags"]),
        (&json!("resolved"), &json!(["fuzzy_apply"]))
    );
    assert!(!log.contains("+ patch --batch"), "{log}");
    // The conflict's markers must be gone before `patch` has its turn.
    let (record, log) = grade(conflicts);
    assert!(
        record["outcome"] == "patch_failed" && log.contains("with conflicts"),
        "{log}"
    );
    assert!(log.contains("Hunk #1 FAILED at 1."), "{log}");
}

fn bad_input_is_refused_before_any_work() {
    let project = Project::new();
    let (place, good) = (&project.place, project.row(SweBenchC));
    let with = |key: &str, value| {
        let mut row = good.clone();
        row[key] = value;
        row.to_string()
    };
    let arguments = project.arguments(&good, &[project.patch(FIX)]);
    for (file, content, message) in [
        (
            "patches.jsonl",
            "\n{\"instance_id\": \"acme__calc-7\", \"model\": \"m\", \"prediction\": \"\"}".into(),
            "patches.jsonl:2: a prediction needs the keys instance_id and model_patch",
        ),
        (
            "patches.jsonl",
            "{\"instance_id\": \"x\\u001b[2J\", \"model_name_or_path\": \"m\", \"model_patch\": \"\"}".into(),
            "patches.jsonl:1: the dataset has no instance x\\u{1b}[2J",
        ),
        (
            "rows.jsonl",
            format!("{good}\n{good}"),
            "rows.jsonl:2: acme__calc-7 is already defined at rows.jsonl:1",
        ),
        (
            "rows.jsonl",
            with("base_commit", json!("main")),
            "rows.jsonl:1: the base commit \"main\" should be a full id",
        ),
        (
            "rows.jsonl",
            with("base_commit", json!("1".repeat(40))),
            "has no commit 1111",
        ),
        (
            "rows.jsonl",
            with("repo", json!("../calc")),
            "rows.jsonl:1: the repository \"../calc\" should be written owner/name",
        ),
        (
            "rows.jsonl",
            with("repo", json!("acme/other")),
            "clone acme/other there",
        ),
        (
            "rows.jsonl",
            with("FAIL_TO_PASS", json!(3)),
            "rows.jsonl:1: `FAIL_TO_PASS` should be a list of test names",
        ),
        (
            "rows.jsonl",
            with("eval_script", json!("make check")),
            "rows.jsonl:1: acme__calc-7 cannot be graded: its eval_script needs",
        ),
        (
            "recipe.toml",
            "format = 1\n[defaults]\ntset = 'x'".into(),
            "recipe.toml:3: unknown field `tset`",
        ),
        ("recipe.toml", "format = 1".into(), "recipe.toml has no `test`"),
        (
            "recipe.toml",
            "format = 1\n[defaults]\ntest = ' '\nparser = 'exit-status'".into(),
            "recipe.toml has no `test`",
        ),
    ] {
        let original = place.read(file);
        place.write(file, content);
        place.run(&arguments).expect(2).saying(message);
        assert!(!place.path("logs").exists());
        place.write(file, original);
    }
}

fn a_damaged_store_costs_time_and_never_a_verdict() {
    let project = Project::at(Place::apart(&["layers", "refs/rootfs"]));
    let (place, row) = (&project.place, project.row(SweBenchC));
    let grade = |comment: &str| {
        let ran = project
            .eval(
                &row,
                &[project.patch(&format!("{FIX}; echo '// {comment}' >> calc.c"))],
                &[],
            )
            .expect(0);
        assert!(
            ran.records()[0]["outcome"] == "resolved" && ran.records()[0]["reused"]["compiler_runs"] != 0,
            "{ran:?}"
        );
        ran
    };
    grade("whole");
    let ours = "$(cat ../store/refs/sources/* ../store/refs/builds/* | grep -oE '[0-9a-f]{64}')";
    place.host(&format!("for id in {ours}; do rm -rf ../scratch/*/layers/$id; printf damage | dd of=../store/layers/$id.tar.zst bs=1 seek=300 conv=notrunc status=none; done"));
    grade("damaged").saying("making it again");
    place.host("for file in ../store/refs/sources/* ../store/refs/builds/*; do echo > $file; done");
    grade("unreadable references");
    // As a cleaner of temporary directories would leave it.
    place.host(
        "rm ../scratch/*/layers/*/files/usr/include/stdio.h; touch -d '2 days ago' ../scratch/*/layers/*/verified/*",
    );
    grade("cleaned");
    place.host("for file in ../scratch/*/layers/*/files/testbed/tool.c; do mv $file $file.lost; done");
    grade("damaged since it was counted");
    place.host("echo '{\"format\": 99}' > ../store/proofbox-store.json");
    place.run(&["rootfs", "list"]).expect(2).saying("upgrade proofbox");
}
