//! A patch is charged only for what it did: the reference run, and what is run again or never stored.

use serde_json::{Value, json};

use crate::project::Benchmark::{Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE, column};
use crate::server::{Reply, Server};
use crate::support::Place;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_missing_tool_is_no_patchs_failure,
        the_reference_run_is_made_once_and_no_candidate_can_read_it,
        rows_with_no_fix_get_one_notice,
        a_row_with_nothing_to_fix_is_refused,
        failures_that_the_host_may_have_caused_are_not_stored,
        other_rules_and_lists_need_no_build,
        a_log_that_speaks_of_a_kill_causes_no_rerun,
        a_generator_that_the_benchmark_lacks_is_absent,
        check_sorts_instances_by_what_is_wrong_with_them,
        no_two_models_or_runs_share_a_report,
    );
}

const WRONG: &str = "echo >> calc.c";

fn with_test_command(project: &Project, command: &str) {
    let recipe = RECIPE.replace("'sh run-tests'", &json!(command).to_string());
    project.place.write("recipe.toml", recipe);
}

/// Returns a shell command that asks `server` for a page, and succeeds if the answer is 200.
fn asking(server: &Server) -> String {
    let port = server.url.rsplit(':').next().unwrap().trim_end_matches('/');
    format!(
        r#"(exec 3<> /dev/tcp/127.0.0.1/{port}; printf "GET / HTTP/1.0\r\n\r\n" >&3; read -r _ status _ <&3; [ $status = 200 ])"#
    )
}

fn were_stored(results: &[Value]) -> Vec<bool> {
    results.iter().map(|it| it["reused"]["result"] == true).collect()
}

fn a_missing_tool_is_no_patchs_failure() {
    let project = Project::new();
    let patches = [project.patch(FIX), project.patch(WRONG)];
    for (usual, missing) in [("\nmake\n", "\nscons\n"), ("(sh run-tests)", "(bats run-tests)")] {
        let mut row = project.row(Multilingual);
        row["eval_script"] = row["eval_script"].as_str().unwrap().replace(usual, missing).into();
        for result in project.eval(&row, &patches, &[]).expect(1).records() {
            assert_eq!(result["outcome"], "infra_error", "{result}");
            assert_eq!(result["fault"], "reference");
            let reason = result["reason"].as_str().unwrap();
            assert!(reason.contains("command not found"), "{reason}");
        }
        let results = project.eval(&row, &patches, &["--no-reference"]).expect(0).records();
        assert!(results.iter().all(|result| result["resolved"] == false));
    }
}

fn the_reference_run_is_made_once_and_no_candidate_can_read_it() {
    let project = Project::new();
    let server = Server::answering(|_| Reply::new(200, ""));
    with_test_command(&project, &format!("{}; sh run-tests", asking(&server)));
    let mut row = project.row(SweBenchC);
    row["patch"] = project
        .patch(&format!("{FIX}; echo '/* only in the fix */' >> calc.c"))
        .into();
    project.arguments(&row, &[]);
    let prepare = "prepare rows.jsonl --repos repos --recipe recipe.toml --net host";
    project.place.run(&Vec::from_iter(prepare.split(' '))).expect(0);
    assert_eq!(server.take_requests().len(), 1);

    // The pattern is written so that it does not match itself.
    let search = "! grep -rlas 'only in the fi[x]' / --exclude-dir=proc --exclude-dir=sys --exclude-dir=usr --exclude-dir=dev | grep .";
    let patches = [project.fix_that_runs(search), project.patch(WRONG)];
    let results = project.eval(&row, &patches, &["--net", "host"]).expect(0).records();
    assert_eq!(column(&results, "outcome"), ["resolved", "tests_failed"]);
    assert_eq!(server.take_requests().len(), patches.len());
}

fn rows_with_no_fix_get_one_notice() {
    let project = Project::new();
    let mut row = project.row(SweBenchC);
    row.as_object_mut().unwrap().remove("patch");
    let ran = project
        .eval(&row, &[project.patch(FIX), project.patch(WRONG)], &[])
        .expect(0);
    assert_eq!(column(&ran.records(), "outcome"), ["resolved", "tests_failed"]);
    assert_eq!(ran.stderr.matches("no reference run").count(), 1, "{}", ran.stderr);
}

fn a_row_with_nothing_to_fix_is_refused() {
    let project = Project::new();
    let mut row = project.row(SweBenchC);
    row["FAIL_TO_PASS"] = json!([]);
    project
        .eval(&row, &[project.patch(WRONG)], &[])
        .expect(2)
        .saying("acme__calc-7")
        .saying("FAIL_TO_PASS");
}

fn failures_that_the_host_may_have_caused_are_not_stored() {
    let project = Project::new();
    let row = project.row(SweBenchC);
    let patches = [project.patch(FIX), project.patch(WRONG)];
    for (setting, flags, is_failure_stored) in [
        ("", &[][..], true),
        ("", &["--net", "host"], false),
        ("timing_sensitive = true\n", &[], false),
    ] {
        // Each setting gets a command of its own, so that it finds nothing that another has stored.
        let recipe = RECIPE.replace("run-tests", &format!("run-tests {}", setting.len()));
        project.place.write("recipe.toml", recipe + setting);
        project.eval(&row, &patches, flags).expect(0);
        let results = project.eval(&row, &patches, flags).expect(0).records();
        assert_eq!(were_stored(&results), [true, is_failure_stored], "{setting} {flags:?}");
    }
}

fn other_rules_and_lists_need_no_build() {
    let project = Project::new();
    let mut row = project.row(SweBenchC);
    let patches = [project.patch(WRONG)];
    let result = project.eval(&row, &patches, &[]).expect(0).records().remove(0);
    let counts = json!({"fail_to_pass": {"passed": 0, "total": 1}, "pass_to_pass": {"passed": 3, "total": 3}});
    assert_eq!(result["counts"], counts);

    row["FAIL_TO_PASS"] = json!(["zero"]);
    project
        .place
        .write("recipe.toml", RECIPE.replace("automake", "automake-swe-bench"));
    let results = project.eval(&row, &patches, &["--no-strict"]).expect(0).records();
    assert_eq!(column(&results, "outcome"), ["resolved"]);
    assert_eq!(were_stored(&results), [true]);
}

fn a_log_that_speaks_of_a_kill_causes_no_rerun() {
    let project = Project::new();
    let patches = [project.fix_that_runs("echo Terminated; echo Killed; exit 137")];
    let results = project.eval(&project.row(SweBenchC), &patches, &[]).expect(0).records();
    assert_eq!(results[0]["outcome"], "build_failed");
    assert_eq!(results[0]["flags"], json!([]));
}

/// As in redis, the generated file is tracked, and is made anew only where Python is found.
fn a_generator_that_the_benchmark_lacks_is_absent() {
    let makefile = "all: check tool\ncheck: check.o calc.o\ntool: tool.c warns.c\ncalc.o: table.inc\n\
                    CFLAGS = -Iinclude -DBONUS=0\nifneq (,$(shell which python3))\ntable.inc: table.txt\n\
                    \tpython3 -c 'print(input())' < $< > $@\nendif\n";
    let project = Project::with(&[("Makefile", makefile), ("table.inc", "1\n"), ("table.txt", "1\n")]);
    let mut row = project.row(SweBenchC);
    row["patch"] = project
        .patch(&format!("{FIX}; echo 0 | tee table.txt > table.inc"))
        .into();
    let patches = [project.patch(&format!("{FIX}; echo 0 > table.txt"))];
    for (setting, outcome) in [("", "resolved"), ("without_programs = ['python*']", "tests_failed")] {
        project.place.write("recipe.toml", format!("{RECIPE}{setting}\n"));
        let results = project.eval(&row, &patches, &[]).expect(0).records();
        assert_eq!(column(&results, "outcome"), [outcome], "{results:#?}");
    }
}

fn check_sorts_instances_by_what_is_wrong_with_them() {
    let project = Project::new();
    let answers = std::sync::atomic::AtomicU16::new(0);
    let server = Server::answering(move |_| {
        let number = answers.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Reply::new(if number == 0 { 503 } else { 200 }, "")
    });
    let row = |id: &str, key: &str, value: Value| {
        let mut row = project.row(Multilingual);
        row["instance_id"] = id.into();
        row[key] = value;
        format!("{row}\n")
    };
    let testing = |command: &str| {
        let script = project.row(Multilingual)["eval_script"].clone();
        json!(script.as_str().unwrap().replace("(sh run-tests) | cat", command))
    };
    let by_status = "./check adds 2 3 5 > /dev/null && echo PASS: adds; printf 'PASS: %s\\n' zero five tool";
    let rows = [
        row("good", "version", "1".into()),
        row("vacuous", "FAIL_TO_PASS", json!(["zero"])),
        row("hopeless", "FAIL_TO_PASS", json!(["gone"])),
        row(
            "moody",
            "eval_script",
            testing(&format!("{} && sh run-tests", asking(&server))),
        ),
        row("silent", "eval_script", testing(by_status)),
        row("unreadable", "log_parser", "parse_log_unknown".into()),
    ];
    let place = &project.place;
    place.write("rows.jsonl", rows.concat());
    let check = "eval rows.jsonl --check --repeats 2 --repos repos --net host -j 1";
    place
        .run(&Vec::from_iter(check.split(' ')))
        .saying("1 of 6 instances are sound on this host, 1 flaky, 2 broken, 1 forgeable, 1 not checked");
    let report = place.json("check.run.json");
    for (class, ids) in [
        ("sound_ids", json!(["good"])),
        ("flaky_ids", json!(["moody"])),
        ("broken_ids", json!(["hopeless", "vacuous"])),
        ("forgeable_ids", json!(["silent"])),
        ("not_checked_ids", json!(["unreadable"])),
    ] {
        assert_eq!(report[class], ids, "{report:#}");
    }
    assert_eq!(
        report["unsound"]["hopeless"],
        "gold is tests_failed: `gone` reported no result"
    );
    assert_eq!(report["unsound"]["vacuous"], "it is resolved with no change at all");
}

/// Returns how many instances each final report in the current directory says are resolved.
fn resolved_by_report(place: &Place) -> Vec<u64> {
    let names = place.host("ls org*.json");
    let count = |name| place.json(name)["resolved_instances"].as_u64().unwrap();
    let mut counts = Vec::from_iter(names.lines().map(count));
    counts.sort();
    counts
}

fn no_two_models_or_runs_share_a_report() {
    let project = Project::new();
    let place = &project.place;
    let arguments = project.arguments(&project.row(SweBenchC), &[]);
    let prediction = |model: &str, edit: &str| {
        let patch = project.patch(edit);
        json!({"instance_id": "acme__calc-7", "model_name_or_path": model, "model_patch": patch}).to_string() + "\n"
    };
    place.write("patches.jsonl", prediction("org/m", FIX) + &prediction("org__m", WRONG));
    place.run(&arguments).expect(0);
    assert_eq!(resolved_by_report(place), [0, 1]);

    place.write("patches.jsonl", prediction("org/m", WRONG));
    place.run(&arguments).expect(0);
    assert_eq!(resolved_by_report(place), [0]);
    assert_eq!(place.host("ls org*.json.earlier | wc -l"), "2\n");
}
