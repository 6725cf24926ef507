//! `proofbox report`'s figures and files, for runs whose every outcome is known.

mod browser;
mod figures;
mod navigation;
mod one_result;
mod page;

use std::collections::HashMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project};
use crate::support::{Place, Ran, has_program};
use crate::{Need, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        figures_count_instances_and_set_faults_apart,
        runs_are_compared_and_shards_are_not,
        what_is_gone_is_said_and_no_input_is_replaced,
        a_cost_reaches_the_result,
    );
    tests!(suite, has_program("python3", "Python is not installed"); users_text_stays_text);
    page::register(suite);
    navigation::register(suite);
    one_result::register(suite);
    figures::register(suite);
}

fn has_chromium() -> Need {
    has_program("chromium", "Chromium is not installed")
}

/// Git heads a hunk in `add` with `unused`, and one in `last` with a label.
const CALC: &str = "int unused(void) {\n    return 1;\n}\n\nint add(int a, int b) {\n    return a - b;\n}\n\n\
    int last(int n) {\n    goto out;\nout:\n    n++;\n    n++;\n    n++;\n    n++;\n    return n;\n}\n";
const HOSTILE: &str = "</script><script>window.hit=1</script><img/src=x/onerror=window.hit=1><!--";

struct Bench {
    project: Project,
    patches: HashMap<&'static str, String>,
}

impl Bench {
    /// `calc-0` to `calc-3` are sound. The test patch of `calc-4` does not apply, which is no candidate's fault.
    fn new() -> Self {
        let project = Project::with(&[("calc.c", CALC)]);
        let mut row = project.row(SweBenchC);
        let rows = (0..5).map(|number| {
            row["instance_id"] = format!("calc-{number}").into();
            row["difficulty"] = ["hard", "easy"][number % 2].into();
            row["problem_statement"] = "word ".repeat(99 + number).into();
            row["labels"] = json!(["bug", format!("own-{number}")]);
            if number == 4 {
                row["test_patch"] = row["test_patch"].as_str().unwrap().replace("zero", "other").into();
            }
            format!("{row}\n")
        });
        project.place.write("rows.jsonl", rows.collect::<String>());
        let edits = [
            ("wrong", "sed -i 's/a - b/a * b/' calc.c".to_owned()),
            ("broken", "sed -i 's/return n/return m/' calc.c".to_owned()),
            ("elsewhere", "echo >> tool.c".to_owned()),
            ("right", format!("{FIX}; echo >> tool.c")),
            // Names a test that fails, and colours the log.
            (
                "hostile",
                format!(r#"sed -i 's|^    int ok|    puts("FAIL: {HOSTILE}\\n\\033[31m\\001");\n&|' check.c"#),
            ),
        ];
        let mut patches = HashMap::from(edits.map(|(name, edit)| (name, project.patch(&edit))));
        patches.extend([
            ("misfit", patches["wrong"].replace("a - b", "a / b")),
            ("empty", String::new()),
        ]);
        Self { project, patches }
    }

    fn place(&self) -> &Place {
        &self.project.place
    }

    /// Each candidate is a model, an instance's number and a patch. It costs a dollar for each letter of the patch's name.
    fn eval(&self, candidates: &[(&str, usize, &str)], flags: &str) -> Ran {
        let line = |(model, number, patch): &(&str, usize, &str)| {
            let id = format!("calc-{number}");
            let cost = patch.len();
            let patch = &self.patches[patch];
            format!(
                "{}\n",
                json!({"instance_id": id, "model_name_or_path": model, "model_patch": patch, "cost": cost})
            )
        };
        self.place()
            .write("patches.jsonl", candidates.iter().map(line).collect::<String>());
        self.run(&format!(
            "eval rows.jsonl -p patches.jsonl --repos repos --recipe recipe.toml {flags}"
        ))
    }

    fn run(&self, words: &str) -> Ran {
        self.place().run(&Vec::from_iter(words.split_whitespace()))
    }

    fn analysis(&self, flags: &str, status: i32) -> Value {
        serde_json::from_str(&self.run(&format!("report {flags} --analysis -")).expect(status).stdout).unwrap()
    }
}

/// Returns what `pointer` leads to in each item of a list.
fn each(list: &Value, pointer: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

fn breakdown<'a>(analysis: &'a Value, by: &str) -> &'a Value {
    let found = analysis["breakdowns"]
        .as_array()
        .unwrap()
        .iter()
        .find(|breakdown| breakdown["by"] == by);
    found.map_or(&Value::Null, |breakdown| &breakdown["groups"])
}

fn figures_count_instances_and_set_faults_apart() {
    let bench = Bench::new();
    let many = [
        (0, "right"),
        (0, "wrong"),
        (0, "broken"),
        (0, "elsewhere"),
        (1, "misfit"),
        (1, "empty"),
        (4, "right"),
    ];
    let one = [0, 1, 2].map(|number| ("one", number, "right"));
    bench
        .eval(
            &[&many.map(|(number, patch)| ("many", number, patch))[..], &one].concat(),
            "",
        )
        .expect(1);
    let analysis = bench.analysis("--by labels", 1);
    assert_eq!(analysis["format"], 1);
    assert_eq!(analysis["notes"], json!([]));
    let many = &analysis["entries"][0];
    let stage = |pointer| each(&many["candidates"], pointer);
    assert_eq!(
        stage("/localised/file"),
        json!([true, true, true, false, true, false, true])
    );
    assert_eq!(
        stage("/localised/function"),
        json!([true, true, false, false, true, false, true])
    );
    assert_eq!(stage("/functions/0")[2], "calc.c:last");
    assert_eq!(stage("/applied"), json!([true, true, true, true, false, false, null]));
    assert_eq!(stage("/compiled"), json!([true, true, false, true, false, false, null]));

    // A quarter of one instance and none of another, and not one in six or seven.
    assert_eq!(many["resolved"]["value"], 0.125);
    assert_eq!(many["resolved"]["instances"], 2);
    assert_eq!(
        many["official"],
        json!({"resolved": 0, "resolved_as_graded": 0, "instances": 5, "not_submitted": 2})
    );
    let funnel =
        ["localised_file", "localised_function", "applied", "compiled"].map(|key| &many["funnel"][key]["value"]);
    assert_eq!(funnel, [0.625, 0.5, 0.5, 0.375]);
    let pass_at = |key| ["1", "2", "4"].map(|k| many["pass_at"][k][key].as_f64().unwrap());
    assert_eq!(pass_at("value"), [0.125, 0.25, 1.0]);
    assert_eq!(pass_at("instances"), [2.0, 2.0, 1.0]);
    assert_eq!(many["faults"], 1);
    assert_eq!(many["cost"]["total"], 41.0);
    assert_eq!(many["cost"]["per_resolved"], 36.0);

    assert_eq!(
        each(breakdown(&analysis, "difficulty"), "/name"),
        json!(["easy", "hard"])
    );
    assert_eq!(
        each(breakdown(&analysis, "difficulty"), "/resolved/many/value"),
        json!([0.0, 0.25])
    );
    assert_eq!(
        each(breakdown(&analysis, "statement_words"), "/resolved/one/instances"),
        json!([1, 2])
    );
    assert_eq!(
        each(breakdown(&analysis, "labels"), "/resolved/one/instances"),
        json!([3, 1, 1, 1])
    );
    assert_eq!(
        each(breakdown(&analysis, "patch_files"), "/resolved/many/candidates"),
        json!([1, 4, 1])
    );
    assert!(breakdown(&analysis, "issue_type").is_null());
    let pair = &analysis["comparisons"][0];
    assert_eq!(pair["second"], "one");
    assert_eq!(each(&pair["differences"], "/instance_id"), json!(["calc-0", "calc-1"]));
    assert_eq!(pair["difference"]["value"], 0.875);
    assert_eq!(pair["p"], 0.5);

    let ran = bench
        .run("report -k 3,9 --figures figures.csv")
        .expect(1)
        .saying("4 of 10 resolved")
        .saying("no pass@9");
    let table = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        "many 12.5% 0.7 to 73.6 2 1/6 1 2 0/5",
        "pass@3 75.0%",
        "or proofbox model instance",
    ] {
        assert!(table.contains(words), "{words} is not in {}", ran.stdout);
    }
    assert!(
        bench
            .place()
            .read("figures.csv")
            .contains("\n1,many,funnel,compiled,0.375,")
    );
    bench
        .run("report --by nothing")
        .expect(2)
        .saying("--by nothing: no row has");
    bench
        .run("report --baseline nobody")
        .expect(2)
        .saying("choose one of: many, one");
}

fn runs_are_compared_and_shards_are_not() {
    let bench = Bench::new();
    let all = |patch| [0, 1, 2, 3].map(|number| ("m", number, patch));
    for (patch, flags) in [
        ("empty", "--out a1 --shard 1/2"),
        ("empty", "--out a2 --shard 2/2"),
        ("right", "--out b"),
        ("empty", "--out both --run-id x"),
        ("right", "--out both --run-id y"),
        ("right", "--out other --run-id z"),
    ] {
        bench.eval(&all(patch), flags).expect(0);
    }
    for (flags, names) in [
        ("a1 b a2", json!(["a1/m", "b/m"])),
        ("both --run-id x --run-id y", json!(["x/m", "y/m"])),
        ("a2 a1 other", json!(["run/m", "z/m"])),
    ] {
        let analysis = bench.analysis(flags, 0);
        assert_eq!(each(&analysis["entries"], "/name"), names);
        assert_eq!(each(&analysis["entries"], "/resolved/hits"), json!([0, 4]));
        let pair = &analysis["comparisons"][0];
        assert_eq!(pair["test"], "mcnemar_exact");
        assert_eq!(pair["second_better"], 4);
        assert_eq!(pair["p"], 0.125);
    }
    assert!(!bench.place().path("a1/m.run.json").exists());
    assert_eq!(bench.run("report a1 a2 b --json").expect(0).records().len(), 8);
    assert_eq!(
        bench.analysis("a1 a2 b --baseline b/m", 0)["comparisons"][0]["difference"]["value"],
        -1.0
    );
    assert_eq!(
        each(&bench.analysis("a1 a2", 0)["entries"], "/resolved/instances"),
        json!([4])
    );
    assert_eq!(bench.place().json("a1/m.run.json")["empty_patch_instances"], 4);
    bench
        .run("report a1 b")
        .expect(0)
        .saying("has no part of a whole run")
        .saying("shard 2/2 is missing");
    assert_eq!(bench.place().json("a1/m.run.json")["resolved_instances"], 0);
    bench.run("report both b").expect(2).saying("--run-id: x, y");
    bench
        .run("report b other --regrade")
        .expect(2)
        .saying("these are 2 runs");
}

fn what_is_gone_is_said_and_no_input_is_replaced() {
    let bench = Bench::new();
    let place = bench.place();
    for policy in ["files", "packed", "unresolved"] {
        let candidates = [("m", 0, "right"), ("m", 0, "broken")];
        bench
            .eval(&candidates, &format!("--out {policy} --logs {policy}"))
            .expect(0);
    }
    let shows = |flags: &str, function: Value, note: &str| {
        let analysis = bench.analysis(flags, 0);
        let entry = &analysis["entries"][0];
        assert_eq!(entry["resolved"]["value"], 0.5);
        assert_eq!(entry["funnel"]["localised_function"]["value"], function);
        let notes = analysis["notes"].to_string();
        assert!(notes.contains(note), "{notes}");
    };
    shows("packed", json!(0.5), "[]");
    shows("packed --regrade", json!(0.5), "[]");
    shows("unresolved", Value::Null, "Patches that the logs do not hold: 1");
    place.host("mv repos clones");
    // The broken patch's function cannot be told from its hunk.
    shows("packed", json!(1.0), "told from the hunks alone");
    shows("packed --repos clones", json!(0.5), "[]");

    let before = place.host("cat rows.jsonl patches.jsonl files/m.run.json files/logs/*/*/journal/*");
    place.host("ln -s rows.jsonl link.csv; ln -s files/logs/*/*/journal/* journal.xml");
    for (flags, words) in [
        ("--html rows.jsonl", "among the run's rows or logs"),
        ("--csv link.csv", "among the run's rows or logs"),
        ("--junit journal.xml", "among the run's rows or logs"),
        ("--analysis patches.jsonl", "holds something other"),
        ("--analysis files/m.run.json", "holds something other"),
        ("--html new --csv ./new", "another flag writes there"),
        ("--json --csv -", "another flag writes there"),
        ("--html absent/page.html", "its folder does not exist"),
        ("--html files", "is a folder"),
    ] {
        assert_eq!(
            bench
                .run(&format!("report files {flags}"))
                .expect(2)
                .saying(words)
                .stdout,
            ""
        );
    }
    assert_eq!(
        place.host("cat rows.jsonl patches.jsonl files/m.run.json files/logs/*/*/journal/*"),
        before
    );
    for _ in 0..2 {
        let ran = bench.run("report files --json --html h --markdown m --analysis a --csv c --figures f --junit j");
        assert_eq!(ran.expect(0).records().len(), 2);
    }

    place.host("mv rows.jsonl moved.jsonl");
    shows("packed", Value::Null, "name them with --dataset");
    shows("packed --dataset moved.jsonl --repos clones", json!(0.5), "[]");
    bench.run("report packed --dataset ./absent.jsonl").expect(2);

    // As the benchmark's own harness leaves a run: only the last candidate, and no journal.
    place.host("rm -r files/logs/*/run/writers files/logs/*/run/journal");
    let analysis = bench.analysis("files --regrade -d moved.jsonl --recipe recipe.toml --repos clones", 0);
    let candidate = &analysis["entries"][0]["candidates"][0];
    assert_eq!(candidate["localised"]["file"], true);
    assert_eq!(candidate["compiled"], false);
}

fn a_cost_reaches_the_result() {
    let bench = Bench::new();
    let place = bench.place();
    let prediction = |cost: Value| json!({"model_name_or_path": "m", "model_patch": "", "cost": cost});
    let predictions = [json!(0.25), Value::Null, Value::Null, json!({"usd": 1})]
        .map(prediction)
        .into_iter()
        .enumerate();
    place.write(
        "mini/preds.json",
        Value::from_iter(predictions.map(|(at, it)| (format!("calc-{at}"), it))).to_string(),
    );
    for (id, submission) in [("calc-0", ""), ("calc-1", ""), ("calc-2", "another patch")] {
        let info = json!({"model_stats": {"instance_cost": 1.5}, "submission": submission});
        place.write(
            &format!("mini/{id}/{id}.traj.json"),
            json!({"info": info, "messages": []}).to_string(),
        );
    }
    let ran = bench
        .run("eval rows.jsonl -p mini/preds.json --repos repos --recipe recipe.toml --json")
        .expect(0);
    let records = ran.saying("under \"calc-3\": a cost should be a number").records();
    assert_eq!(
        Vec::from_iter(records.iter().map(|it| it.get("cost"))),
        [Some(&json!(0.25)), Some(&json!(1.5)), None, None]
    );
    let trajectory = place.path("mini/calc-1/calc-1.traj.json").canonicalize().unwrap();
    assert_eq!(records[1]["transcript"], json!(trajectory));
    assert_eq!(records[2].get("transcript"), None);

    place.write("lines", r#"{"instance_id": "calc-0", "model_patch": "", "cost": 2.5}"#);
    let mut score = place.command(&["score", "rows.jsonl", "--repos", "repos", "--recipe", "recipe.toml"]);
    assert_eq!(
        Ran::of(score.stdin(std::fs::File::open(place.path("lines")).unwrap()))
            .expect(0)
            .records()[0]["cost"],
        2.5
    );
}

fn users_text_stays_text() {
    let bench = Bench::new();
    let model = "=1+1|<b>\"&\x1b[2J\u{ffff}\n]]>";
    let shown = r#"=1+1|<b>"&\u{1b}[2J"#;
    bench
        .eval(&[(model, 0, "hostile"), (model, 0, "right"), (model, 4, "right")], "")
        .expect(1);
    let ran = bench
        .run("report --csv c.csv --figures f.csv --markdown m.md --junit j.xml")
        .expect(1)
        .saying(shown);
    assert!(!(ran.stdout + &ran.stderr).contains('\x1b'));

    for (file, columns) in [("c.csv", 33), ("f.csv", 9)] {
        let mut reader = csv::Reader::from_path(bench.place().path(file)).unwrap();
        let rows = Vec::from_iter(reader.records().map(Result::unwrap));
        assert!(
            rows.len() >= 3
                && rows
                    .iter()
                    .all(|row| row.len() == columns && row[1].starts_with(&format!("'{shown}")))
        );
    }
    let markdown = bench.place().read("m.md");
    let (_, tables) = markdown.split_once('\n').unwrap();
    assert!(
        tables.contains("| =1+1&#124;&#60;b&#62;") && !tables.contains(['<', '\x1b']),
        "{markdown}"
    );

    let script = "import json, sys, xml.etree.ElementTree as tree\n\
        root = tree.parse(sys.argv[1]).getroot()\n\
        cases = [[case.get('name')] + [[it.tag, it.text] for it in case] for case in root.iter('testcase')]\n\
        print(json.dumps([root.attrib, root[0].get('name'), cases]))";
    let parsed = Ran::of(
        Command::new("python3")
            .args(["-c", script])
            .arg(bench.place().path("j.xml")),
    )
    .expect(0);
    let [totals, suite, cases]: [Value; 3] = serde_json::from_str(&parsed.stdout).unwrap();
    assert_eq!(["tests", "failures", "errors"].map(|key| &totals[key]), ["3", "1", "1"]);
    assert_eq!(suite, format!("{shown}\\u{{ffff}}\n]]>"));
    assert_eq!(each(&cases, "/0"), json!(["calc-0 [1]", "calc-0 [2]", "calc-4"]));
    assert_eq!(each(&cases, "/1/0"), json!(["failure", null, "error"]));
    assert!(cases[0][1][1].as_str().unwrap().contains(HOSTILE), "{cases}");
}
