//! The official harnesses' command lines, and Multi-SWE-bench's files.

use serde_json::{Value, json};

use crate::project::Benchmark::{self, MultiSweBench, Multilingual};
use crate::project::{FIX, Project};
use crate::support::Place;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        swe_benchs_command_lines_work,
        multi_swe_benchs_config_gives_its_files,
        a_bad_config_is_refused_by_line,
        a_dry_run_plans_and_does_nothing,
    );
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Returns `count` rows of the project as JSON Lines, numbered from 1.
fn rows(project: &Project, benchmark: Benchmark, count: u32) -> String {
    let mut row = project.row(benchmark);
    let numbered = |number: u32| {
        match benchmark {
            MultiSweBench => row["number"] = number.into(),
            _ => row["instance_id"] = format!("calc-{number}").into(),
        }
        format!("{row}\n")
    };
    (1..=count).map(numbered).collect()
}

fn swe_benchs_command_lines_work() {
    let project = Project::new();
    let place = &project.place;
    place.write("rows.jsonl", rows(&project, Multilingual, 3));
    for (line, report) in [
        (
            "--dataset_name rows.jsonl --predictions_path gold --max_workers 2 --run_id a --instance_ids calc-1 calc-3",
            "gold.a.json",
        ),
        (
            "-i calc-1 calc-3 -d rows.jsonl -s test -p gold -id b -t 1800 --report_dir reports",
            "reports/gold.b.json",
        ),
        (
            "--data=rows.jsonl --pred gold --time 1800 --spl test --run=c --instance_ids calc-1 calc-3 --rewrite_reports False",
            "gold.c.json",
        ),
        (
            "rows.jsonl --gold --run-id d -i calc-1 -i calc-3 --workers 1",
            "gold.d.json",
        ),
        ("-i calc-1 --gold -i calc-3 rows.jsonl", "gold.run.json"),
    ] {
        let ran = place.run(&words(&format!("eval {line} --repos repos"))).expect(0);
        assert!(!ran.stderr.contains("ignored"), "{line}");
        assert_eq!(
            place.json(report)["resolved_ids"],
            json!(["calc-1", "calc-3"]),
            "{line}"
        );
    }
    assert_eq!(place.json("logs/run_evaluation/a/run.json")["split"], "test");
    let docker = "--cache_level env --clean True -n none --force_rebuild n --modal --open_file_limit 4096";
    let ran = place
        .run(&words(&format!(
            "eval -d rows.jsonl -p gold -id a {docker} --repos repos"
        )))
        .expect(0);
    let notice = "ignored: --cache_level, --clean, --force_rebuild, --modal, --open_file_limit\n";
    assert_eq!(ran.saying(notice).stderr.matches("Docker").count(), 1);

    // With no repositories to build from, only the logs can tell.
    place.write(
        "rows.jsonl",
        place
            .read("rows.jsonl")
            .replacen(r#"["adds"]"#, r#"["adds","more"]"#, 1),
    );
    place
        .run(&words(
            "eval -d rows.jsonl -p gold -id a --max_workers 4 --no-reference --rewrite_reports true",
        ))
        .expect(0);
    assert_eq!(place.json("gold.a.json")["unresolved_ids"], json!(["calc-1"]));
    assert_eq!(
        place.json("logs/run_evaluation/a/gold/calc-1/report.json")["calc-1"]["resolved"],
        false
    );
    place
        .run(&words("eval -d rows.jsonl -p gold --rewrite_reports maybe"))
        .expect(2)
        .saying("true or false");
    place
        .run(&words("eval rows.jsonl -id a --rewrite_reports y --dry-run"))
        .expect(2)
        .saying("--dry-run does not go");
    place
        .run(&words(
            "eval rows.jsonl -id a -j4 --rewrite_reports y --output_dir absent",
        ))
        .expect(2)
        .saying("absent");
    place
        .run(&words("report"))
        .expect(2)
        .saying("--run-id: a, b, c, d, run");
}

fn multi_swe_benchs_config_gives_its_files() {
    let project = Project::new();
    let place = &project.place;
    place.write("data/calc_dataset.jsonl", rows(&project, MultiSweBench, 6));
    let fuzzy = project.patch(FIX).replace(" int add(int a", " int plus(int a");
    let patches = [
        project.patch(FIX),
        project.patch(&format!("{FIX}; sed -i 's/return 0/return 1/' warns.c")),
        fuzzy,
        String::new(),
        String::new(),
    ];
    let prediction = |number: u32, patch: &str| {
        let prediction = json!({"org": "acme", "repo": "calc", "number": number, "fix_patch": patch});
        format!("{prediction}\n")
    };
    let mut predictions: String = (1..)
        .zip(&patches)
        .map(|(number, patch)| prediction(number, patch))
        .collect();
    // The dataset has no row 99.
    predictions += &prediction(99, &patches[0]);
    place.write("patches.jsonl", predictions);
    let mut config = json!({
        "mode": "evaluation", "workdir": "w", "patch_files": ["patches.jsonl"], "dataset_files": ["data/*.jsonl"],
        "force_build": false, "output_dir": "o", "specifics": [], "skips": ["pr-5"], "repo_dir": "repos", "need_clone": false,
        "global_env": [], "clear_env": true, "max_workers": 8, "max_workers_run_instance": 2, "log_dir": "l", "fix_patch_run_cmd": "",
    });
    place.write("config.json", format!("{config:#}"));
    place
        .run(&words("eval --config config.json --recipe recipe.toml"))
        .expect(0)
        .saying("ignored: --force_build, --log_dir\n");
    let ids = |numbers: &[u32]| -> Value { numbers.iter().map(|number| format!("acme/calc:pr-{number}")).collect() };
    let expected = json!({
        "total_instances": 4, "submitted_instances": 4, "completed_instances": 4, "incomplete_instances": 0, "resolved_instances": 1,
        "unresolved_instances": 3, "empty_patch_instances": 0, "error_instances": 0, "submitted_ids": ids(&[1, 2, 3, 4]),
        "completed_ids": ids(&[1, 2, 3, 4]), "incomplete_ids": [], "resolved_ids": ids(&[1]), "unresolved_ids": ids(&[2, 3, 4]),
        "empty_patch_ids": [], "error_ids": [],
    });
    assert_eq!(place.json("o/final_report.json").to_string(), expected.to_string());
    assert_eq!(
        place.host("ls w/acme/calc/evals/pr-3 | xargs"),
        "fix-patch-run.log fix.patch report.json\n"
    );
    let report = |number: u32| place.json(&format!("w/acme/calc/evals/pr-{number}/report.json"));
    let keys: Vec<String> = report(1).as_object().unwrap().keys().cloned().collect();
    assert_eq!(
        keys.join(" "),
        "org repo number valid error_msg fixed_tests p2p_tests f2p_tests s2p_tests n2p_tests run_result test_patch_result fix_patch_result"
    );
    assert_eq!(
        report(1)["f2p_tests"],
        json!({"adds": {"run": "PASS", "test": "FAIL", "fix": "PASS"}})
    );
    assert_eq!(report(1)["p2p_tests"]["five"]["run"], "NONE");
    assert_eq!(
        [1, 2, 3].map(|number| report(number)["valid"].clone()),
        [true, false, false]
    );
    assert_eq!(report(2)["fix_patch_result"]["failed_tests"], json!(["tool"]));

    place.host("rm -r o w/acme/calc/evals/*/report.json");
    place
        .run(&words(
            "report --regrade --workdir w -d data/calc_dataset.jsonl --recipe recipe.toml",
        ))
        .expect(0);
    assert_eq!(place.json("final_report.json"), expected);
    assert_eq!(report(1)["valid"], true);

    config["fix_patch_run_cmd"] =
        "bash -c \"sed -i 's@git apply.*@patch --batch --fuzz=5 -p1@' fix-run.sh; ./fix-run.sh\"".into();
    place.write("config.toml", toml::to_string(&config).unwrap());
    place
        .run(&words(
            "eval --config config.toml --recipe recipe.toml -j 1 --out o2 --specifics pr-2 pr-3",
        ))
        .expect(0);
    assert_eq!(place.json("o2/final_report.json")["resolved_ids"], ids(&[3]));
}

fn a_bad_config_is_refused_by_line() {
    let place = Place::new();
    for (text, message) in [
        ("mode: evaluation\nwork_dir: w", "c.yaml:2: unknown key `work_dir`"),
        ("dataset_files: [nothing/*]", "nothing/*: no file matches"),
        ("fix_patch_run_cmd: make", "put its commands in a --recipe"),
        ("mode: [", "c.yaml:2:"),
        ("human_mode: true\nmode: []", "c.yaml:2: `mode` should be"),
    ] {
        place.write("c.yaml", text);
        place.run(&words("eval --config c.yaml")).expect(2).saying(message);
    }
}

fn a_dry_run_plans_and_does_nothing() {
    let project = Project::new();
    let place = &project.place;
    place.write(
        "rows.jsonl",
        format!(
            "{}{}",
            rows(&project, Multilingual, 1),
            rows(&project, MultiSweBench, 1)
        ),
    );
    let ran = place
        .run(&words("eval rows.jsonl --dry-run"))
        .expect(1)
        .saying("1 of 2 instances can be graded");
    ran.saying("its eval_script")
        .saying("rows.jsonl:2: acme__calc-1 cannot be graded: there is no recipe for acme/calc");
    let plans = place
        .run(&words("eval rows.jsonl --dry-run --gold --json --recipe recipe.toml"))
        .expect(0)
        .records();
    assert_eq!(plans[1]["dialect"], "multi-swe-bench");
    assert_eq!(plans[1]["plan"]["directory"], "/home/calc");
    assert!(!place.path("logs").exists());
}
