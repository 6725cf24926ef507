//! The forms that datasets and predictions come in, and choosing rows.

use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::project::Benchmark::{MultiSweBench, Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE, column};
use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_task_folder_and_a_folder_of_patches_are_graded,
        files_and_folders_give_their_rows,
        parquet_is_read_or_refused_by_name,
        rows_are_chosen_by_id_and_by_part_of_it,
        a_task_repository_has_splits,
        a_dialect_is_forced_only_where_the_row_allows,
        predictions_read_alike_in_every_form,
        a_patch_to_a_latin_1_source_is_graded_as_its_bytes,
        a_row_of_millions_of_numbers_needs_little_memory,
        a_flood_of_results_is_cut_and_changes_no_listed_one,
    );
}

/// Numbered copies of the small project's row, and a store that holds nothing.
pub struct Rows {
    project: Project,
    row: Value,
}

impl Rows {
    pub fn new() -> Self {
        let project = Project::at(Place::apart(&[]));
        Self {
            row: project.row(SweBenchC),
            project,
        }
    }

    pub fn place(&self) -> &Place {
        &self.project.place
    }

    pub fn lines(&self, numbers: &[u32]) -> String {
        numbers
            .iter()
            .map(|number| format!("{}\n", self.row).replace("calc-7", &format!("calc-{number}")))
            .collect()
    }

    /// Plans the gold patches of what `arguments` name. It can reach no hub, and no token of the user's.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let flags = ["eval", "--gold", "--dry-run", "--json", "--recipe", "recipe.toml"];
        let mut command = self.place().command(&[&flags, arguments].concat());
        command
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HOME", "hf")
            .env_remove("HF_TOKEN")
            .env_remove("HF_TOKEN_PATH");
        command
    }

    fn load(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }
}

/// Returns the numbers of the instances that were planned.
#[track_caller]
pub fn ids(ran: Ran) -> Vec<u32> {
    let plans = ran.expect(0).records();
    column(&plans, "instance_id")
        .iter()
        .map(|id| id.rsplit('-').next().unwrap().parse().unwrap())
        .collect()
}

fn write_task(place: &Place, folder: &str, row: &Value, more: &str) {
    let text = |key: &str| row[key].as_str().unwrap();
    let write = |name: &str, text: &str| place.write(&format!("{folder}/{name}"), text);
    let commit = text("base_commit");
    write(
        "task.yaml",
        &format!("repo: acme/calc\nbase_commit: {commit}\nversion: 1.10\nlog_parser: parse_log_jq\n{more}"),
    );
    write(
        "tests.json",
        &format!("{:#}", json!({"FAIL_TO_PASS": ["adds"], "PASS_TO_PASS": ["zero"]})),
    );
    write("gold.patch", text("patch"));
    write("test.patch", text("test_patch"));
    write("eval.sh", text("eval_script"));
}

fn a_task_folder_and_a_folder_of_patches_are_graded() {
    let project = Project::new();
    let place = &project.place;
    write_task(place, "acme__calc-7", &project.row(Multilingual), "");
    // As a checkout on Windows leaves it.
    place.host(r"sed -i 's/$/\r/; 1s/^/\xef\xbb\xbf/' acme__calc-7/*");
    place.write("good/acme__calc-7.DIFF", project.patch(FIX));
    place.write("good/README.md", "");
    place.write("bad/acme__calc-7/patch.diff", project.patch("echo >> calc.c"));
    let records = place
        .run(&[
            "eval",
            "acme__calc-7",
            "-p",
            "good/",
            "-p",
            "bad",
            "--repos",
            "repos",
            "--json",
        ])
        .expect(0)
        .records();
    assert_eq!(column(&records, "model_name_or_path"), ["good", "bad"]);
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
}

fn files_and_folders_give_their_rows() {
    let rows = Rows::new();
    let place = rows.place();
    place.write("set/data/test-00000-of-00002.jsonl", rows.lines(&[1]));
    place.write("set/data/test-00001-of-00002.jsonl", rows.lines(&[2]));
    place.write("set/data/dev/all.json", format!("[{}]", rows.lines(&[3])));
    place.write(
        "python.jsonl",
        rows.lines(&[4])
            .replacen('{', r#"{"hints_text": NaN, "cost": -Infinity, "note": "\"NaN", "#, 1),
    );
    place.host("gzip python.jsonl");
    assert_eq!(ids(rows.load(&["set", "python.jsonl.gz"])), [1, 2, 4]);
    assert_eq!(ids(rows.load(&["set/", "--split", "dev"])), [3]);
    rows.load(&["set", "set/data"])
        .expect(2)
        .saying("acme__calc-1 is already defined at set/data/test-00000");
    rows.load(&["set", "-s", "train"])
        .expect(2)
        .saying("set: has no split \"train\"");
    place.host("rm set/data/test-00000*; mkdir -p saved/test; touch saved/test/state.json saved/test/data-00000-of-00001.arrow");
    rows.load(&["set"]).expect(2).saying("has 1 of the 2 files");
    rows.load(&["saved"])
        .expect(2)
        .saying("saved: is saved Arrow")
        .saying("to_parquet");
    rows.load(&["repos"]).expect(2).saying("repos: holds no Parquet");
}

fn parquet_is_read_or_refused_by_name() {
    let rows = Rows::new();
    let table = include_bytes!("../parquet/typed.parquet");
    rows.place().write("set/data/test.parquet", table);
    assert_eq!(ids(rows.load(&["set"])), [1, 12, 123]);
    rows.load(&["set", "--dialect", "swe-bench-5", "-i", "acme__calc-123"])
        .expect(2)
        .saying("test.parquet, row 3: has no `eval_script`");
    let blanked = [&table[..4], &[0; 600], &table[604..]].concat();
    for (content, message) in [
        (&table[..3000], "bad.parquet: cannot be read as Parquet"),
        (&blanked, "bad.parquet: cannot be read as Parquet"),
        (b"version https://git-lfs.github.com/spec/v1\n", "run `git lfs pull`"),
    ] {
        rows.place().write("bad.parquet", content);
        assert_eq!(
            rows.load(&["bad.parquet"])
                .expect(2)
                .saying(message)
                .stderr
                .lines()
                .count(),
            1
        );
    }
}

fn rows_are_chosen_by_id_and_by_part_of_it() {
    let rows = Rows::new();
    // A row that is not chosen need not be sound.
    rows.place().write(
        "rows.jsonl",
        rows.lines(&[1, 12, 123, 45]) + r#"{"instance_id": "other__thing-6"}"#,
    );
    let load = |flags: &[&str]| rows.load(&[&["rows.jsonl"], flags].concat());
    assert_eq!(ids(load(&["-i", "acme/calc:pr-12", "-i", "acme__calc-45"])), [12, 45]);
    assert_eq!(ids(load(&["--specifics", "pr-12"])), [12, 123]);
    assert_eq!(ids(load(&["--specifics", "acme/calc:pr-12"])), [1, 12, 123]);
    assert_eq!(ids(load(&["--specifics", "acme/", "--skips", "calc-1"])), [45]);
    load(&["--specifics", "redis"])
        .expect(2)
        .saying("leave none of its 5 rows");
    load(&["-i", "acme/calc:pr-2"])
        .expect(2)
        .saying("has no instance acme/calc:pr-2");
}

fn a_task_repository_has_splits() {
    let rows = Rows::new();
    let place = rows.place();
    let row = rows.project.row(Multilingual);
    write_task(
        place,
        "repo/tasks/acme__calc-1",
        &row,
        "instance_id: acme__calc-1\nsplit: test\ndatasets:\n- acme/bench\n",
    );
    write_task(place, "repo/tasks/acme__calc-2", &row, "split: deprecated\n");
    assert_eq!(ids(rows.load(&["repo"])), [1]);
    assert_eq!(ids(rows.load(&["repo/tasks", "--split", "deprecated"])), [2]);
    assert_eq!(ids(rows.load(&["repo", "-i", "acme__calc-2"])), [2]);
    assert_eq!(ids(rows.load(&["repo/tasks/acme__calc-2/task.yaml"])), [2]);
    rows.load(&["repo", "--split", "dev"])
        .expect(2)
        .saying("has no task of the split \"dev\"; try --split test");
    for (more, message) in [
        ("split: [\n", "task/task.yaml:5: "),
        (
            "image_assets:\n  test_patch:\n  - path: a.png\n",
            "task: its tests need the files in `image_assets`",
        ),
    ] {
        write_task(place, "task", &row, more);
        rows.load(&["task"]).expect(2).saying(message);
    }
    for (script, message) in [
        ("", "eval.sh is empty"),
        ("#!/bin/bash\r\nmake\n", "eval.sh has CR or mixed line ends"),
    ] {
        place.write("repo/tasks/acme__calc-1/eval.sh", script);
        rows.load(&["repo"]).expect(2).saying(message);
    }
    place.host("rm repo/tasks/acme__calc-1/eval.sh");
    rows.load(&["repo"])
        .expect(2)
        .saying("acme__calc-1/eval.sh: No such file");
}

fn a_dialect_is_forced_only_where_the_row_allows() {
    let rows = Rows::new();
    let load = |benchmark, dialect| {
        rows.place().write("row.json", rows.project.row(benchmark).to_string());
        rows.load(&["row.json", "--dialect", dialect])
    };
    assert!(
        load(Multilingual, "swe-bench-5")
            .expect(0)
            .stdout
            .contains("make distclean")
    );
    let forced = load(Multilingual, "swe-bench-4").expect(0);
    assert_eq!(column(&forced.records(), "dialect"), ["swe-bench-4"]);
    assert!(!forced.stdout.contains("make distclean"));
    load(SweBenchC, "swe-bench-5")
        .expect(2)
        .saying("row.json:1: has no `eval_script`");
    load(SweBenchC, "multi-swe-bench")
        .expect(2)
        .saying("row.json:1: has no `run_result`");
    load(MultiSweBench, "swe-bench-c")
        .expect(2)
        .saying("no other dialect can grade");
}

fn predictions_read_alike_in_every_form() {
    let rows = Rows::new();
    let place = rows.place();
    place.write("rows.jsonl", rows.lines(&[1, 2]));
    let flags = [
        "eval",
        "rows.jsonl",
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
        "--json",
        "-i",
        "acme__calc-2",
        "-p",
    ];
    let grade = |path| place.run(&[&flags[..], &[path]].concat());
    // Empty patches need no build, and their digest shows what was read.
    let [one, two] = [1, 2].map(|n| json!({"instance_id": format!("acme__calc-{n}"), "model_patch": " ".repeat(n)}));
    let multi =
        |n: usize| json!({"org": "acme", "repo": "calc", "number": n as f64, "fix_patch": " ".repeat(n), "base": {}});
    place.write("lines", format!("\u{feff}{one}\r\n\r\n{two}\r\n"));
    place.write("list", format!("{:#}", json!([one, two])));
    place.write(
        "object",
        json!({"first": one, "acme/calc:pr-2": {"model_patch": "  "}}).to_string(),
    );
    place.write("multi", format!("{}\n{}", multi(1), multi(2)));
    let rebench = |n: usize| json!({"instance_id": format!("acme__calc-{n}"), "patch": " ".repeat(n)});
    place.write("rebench", json!([rebench(1), rebench(2)]).to_string());
    // PowerShell's `>` writes this.
    let utf16: Vec<u8> = place.read("lines").encode_utf16().flat_map(u16::to_le_bytes).collect();
    place.write("utf16", utf16);
    place.write("model/acme__calc-1.patch", " ");
    place.write("model/acme__calc-2/acme__calc-2.patch", "  ");
    let digest = format!("sha256:{}", hex::encode(Sha256::digest("  ")));
    for path in ["lines", "list", "object", "multi", "rebench", "utf16", "model"] {
        let read = |record: &Value| {
            json!([
                record["instance_id"],
                record["model_name_or_path"],
                record["index"],
                record["digests"]["patch"]
            ])
        };
        let records = grade(path).expect(0).records();
        assert_eq!(
            Vec::from_iter(records.iter().map(read)),
            [json!(["acme__calc-2", "model", 1, digest])],
            "{path}"
        );
    }
    place.write(
        "multi",
        r#"{"org": "acme", "repo": "calc", "number": NaN, "fix_patch": ""}"#,
    );
    grade("multi")
        .expect(2)
        .saying("multi:1: `number` should be a pull request's number");
    place.write("model/acme__calc-1.patch", b"\xff\xfe-\0");
    grade("model").expect(2).saying("model/acme__calc-1.patch: is UTF-16");
    place.write("typo/acme__clac-2.patch", "");
    grade("typo")
        .expect(2)
        .saying("typo/acme__clac-2.patch: the dataset has no instance acme__clac-2");
    grade("repos").expect(2).saying("repos: holds no <instance_id>.patch");
}

fn a_patch_to_a_latin_1_source_is_graded_as_its_bytes() {
    let check = r#"[ -e fixed ] || [ "$(cat word)" = "$(printf 'caf\351 cr\350me')" ] && echo 'PASS: word'"#;
    let project = Project::with(&[("set-up", r"printf 'caf\351\n' > word"), ("check-word", check)]);
    let place = &project.place;
    let mut row = project.row(SweBenchC);
    row["FAIL_TO_PASS"] = json!(["word"]);
    row["PASS_TO_PASS"] = json!([]);
    row["patch"] = project.patch("echo > fixed").into();
    // A lone surrogate in a column that is never graded does no harm either.
    place.write(
        "rows.jsonl",
        row.to_string()
            .replacen('{', r#"{"problem_statement": "caf\udce9", "#, 1),
    );
    place.write("recipe.toml", RECIPE.replace("sh run-tests", "sh check-word"));

    let bytes = b"--- a/word\n+++ b/word\n@@ -1 +1 @@\n-caf\xe9\n+caf\xe9 cr\xe8me\n";
    let saved = r"--- a/word\n+++ b/word\n@@ -1 +1 @@\n-caf\udce9\n+caf\udce9 cr\udce8me\n";
    let line = |model: &str, patch: &str| {
        format!(r#"{{"instance_id": "acme__calc-7", "model_name_or_path": "{model}", "model_patch": "{patch}"}}"#)
    };
    let no_byte = line("no-byte", &saved.replace(r"-caf\udce9", r"-caf\ud800"));
    place.write("lines.jsonl", format!("{no_byte}\n{}\n", line("lines", saved)));
    place.write("keyed.json", format!(r#"{{"acme__calc-7": {}}}"#, line("keyed", saved)));
    place.write("folder/acme__calc-7.patch", bytes);
    let eval = [
        "eval",
        "rows.jsonl",
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
        "--json",
    ];
    let predictions = ["-p", "lines.jsonl", "-p", "keyed.json", "-p", "folder"];
    let results = place.run(&[&eval[..], &predictions].concat()).expect(0).records();
    assert_eq!(
        column(&results, "outcome"),
        ["patch_failed", "resolved", "resolved", "resolved"]
    );
    for result in &results[1..] {
        assert_eq!(
            result["digests"]["patch"],
            format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
        );
    }
    place.host("cmp folder/acme__calc-7.patch logs/*/*/lines/acme__calc-7/patch.diff");
}

fn a_row_of_millions_of_numbers_needs_little_memory() {
    let mut rows = Rows::new();
    // Parsed, the numbers would take twice this.
    let limit = "ulimit -d 300000; exec \"$@\"";
    rows.project.place.wrapper = ["sh", "-c", limit, "sh"].map(String::from).into();
    let place = rows.place();
    let numbers = format!("[{}0]", "0,".repeat(8_000_000));
    let row = rows.lines(&[1]);
    place.write(
        "rows.jsonl",
        row.replacen('{', &format!(r#"{{"tokens": {numbers}, "#), 1),
    );
    assert_eq!(ids(rows.load(&["rows.jsonl"])), [1]);
    place.write("rows.jsonl", row.replace(r#"["adds"]"#, &numbers));
    rows.load(&["rows.jsonl"])
        .expect(2)
        .saying("rows.jsonl:1: `FAIL_TO_PASS` should be a list of test names in JSON: holds more than 1000000 values");

    place.write("rows.jsonl", row);
    let plan = |predictions: String| {
        place.write("patches.json", predictions);
        place.run(&[
            "eval",
            "rows.jsonl",
            "-p",
            "patches.json",
            "--recipe",
            "recipe.toml",
            "--dry-run",
            "--json",
        ])
    };
    let keyed = format!(r#"{{"acme__calc-1": {{"logprobs": {numbers}, "model_patch": "x"}}}}"#);
    plan(keyed).expect(0).saying(&hex::encode(Sha256::digest("x")));
    let not_a_patch = format!(r#"{{"instance_id": "acme__calc-1", "model_patch": {numbers}}}"#);
    plan(not_a_patch)
        .expect(2)
        .saying("patches.json:1: holds more than 1000000 values");
}

fn a_flood_of_results_is_cut_and_changes_no_listed_one() {
    let project = Project::new();
    let test = "seq -f PASS:flood-%.0f 120000; sh run-tests; echo FAIL: late";
    let recipe = RECIPE.replace("sh run-tests", test) + "cases = { parser = 'automake' }";
    project.place.write("recipe.toml", recipe);
    let results = project
        .eval(&project.row(SweBenchC), &[project.patch(FIX)], &[])
        .expect(0)
        .records();
    let result = &results[0];
    assert_eq!(result["outcome"], "resolved", "{}", result["reason"]);
    for key in ["tests", "cases"] {
        assert_eq!(result[key]["late"], "failed", "{key}");
        let kept = result[key]
            .as_object()
            .unwrap()
            .keys()
            .filter(|name| name.starts_with("flood"));
        assert!((99_000..100_000).contains(&kept.count()), "{key}");
    }
}
