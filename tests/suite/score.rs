//! `proofbox score`: every candidate gets one result, whatever happens to it or to its neighbours.

use std::io::Write;

use rustix::process::{Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use crate::gate::{await_sleeper, sleepers};
use crate::project::Benchmark::{MultiSweBench, SweBenchC};
use crate::project::{FIX, Project, RECIPE};
use crate::support::{Background, Ran, eventually, marked_sleep, processes_with};
use crate::{Suite, tests};

pub const INSTANCE: &str = "acme__calc-7";

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        bad_lines_get_records_and_the_stream_goes_on,
        queued_shared_and_running_candidates_are_cancelled,
        a_slow_preparation_holds_up_only_its_own_instance,
        a_fault_in_preparing_is_tried_again,
        a_full_queue_stops_the_reading_and_a_signal_answers_the_rest,
        work_stops_when_nobody_reads,
        a_log_tail_is_given_on_request_and_results_stay_bounded,
        a_lone_surrogate_is_graded_as_its_byte,
        the_summary_has_the_benchmarks_count_where_it_differs,
        each_model_of_a_journal_gets_its_own_report,
        a_journal_that_cannot_be_written_stops_the_intake,
    );
}

pub fn candidate(id: &str, patch: &str) -> Value {
    json!({"id": id, "instance_id": INSTANCE, "model_name_or_path": "policy", "model_patch": patch})
}

/// Writes the dataset, and returns the arguments of `command` for it.
pub fn arguments<'a>(project: &Project, command: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    project
        .place
        .write("rows.jsonl", format!("{}\n", project.row(SweBenchC)));
    [
        &[command, "rows.jsonl", "--repos", "repos", "--recipe", "recipe.toml"],
        flags,
    ]
    .concat()
}

/// Adds a copy of the row to the dataset, with `name` for its id and its version.
fn add_instance(project: &Project, name: &str) {
    let mut row = project.row(SweBenchC);
    row["instance_id"] = name.into();
    row["version"] = name.into();
    project
        .place
        .write("rows.jsonl", format!("{}{row}\n", project.place.read("rows.jsonl")));
}

/// Returns a patch whose build sleeps for minutes, and the mark of that process.
pub fn sleeper(project: &Project) -> (String, String) {
    let mark = marked_sleep();
    (project.fix_that_runs(&format!("sleep {mark}")), mark)
}

pub fn wait_until_gone(mark: &str) {
    eventually("the sleep ends", || processes_with(mark).is_empty());
}

/// Returns the id, and the error or else the outcome.
pub fn gist(record: &Value) -> (&str, &str) {
    (
        record["id"].as_str().unwrap_or_default(),
        record.get("error").unwrap_or(&record["outcome"]).as_str().unwrap(),
    )
}

/// Runs `score` on these lines, to its end.
fn score(project: &Project, lines: &[impl ToString], flags: &[&str]) -> Ran {
    let lines: Vec<String> = lines.iter().map(ToString::to_string).collect();
    project.place.write("input", lines.join("\n"));
    let input = std::fs::File::open(project.place.path("input")).unwrap();
    Ran::of(project.place.command(&arguments(project, "score", flags)).stdin(input))
}

struct Scorer(Background);

impl Scorer {
    fn start(project: &Project, arguments: &[&str]) -> Self {
        Self(Background::start(&mut project.place.command(arguments)))
    }

    fn send(&mut self, line: Value) {
        writeln!(self.0.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    fn expect(&mut self, id: &str, outcome: &str) -> Value {
        let record = serde_json::from_str(&self.0.line()).unwrap();
        assert_eq!(gist(&record), (id, outcome), "{record}");
        record
    }
}

fn bad_lines_get_records_and_the_stream_goes_on() {
    let project = Project::new();
    let fix = project.patch(FIX);
    let lines = [
        format!("\u{feff}{}\r\n\r", candidate("fix", &fix)),
        "{\"id\": \"cut".into(),
        json!({"id": "no patch", "instance_id": INSTANCE}).to_string(),
        json!({"cancel": "nobody"}).to_string(),
        json!({"id": "lost", "instance_id": "other", "model_patch": ""}).to_string(),
        candidate("long", &"x".repeat(9000)).to_string(),
        candidate("empty", "").to_string(),
        candidate("wrong", &project.patch("echo >> README")).to_string(),
    ];
    let records = score(&project, &lines, &["--max-line", "8K", "--queue", "2"])
        .expect(1)
        .records();
    let expected = [
        ("fix", "resolved"),
        ("", "bad_line"),
        ("no patch", "bad_line"),
        ("lost", "unknown_instance"),
        ("", "too_large"),
        ("empty", "empty_patch"),
        ("wrong", "tests_failed"),
    ];
    assert_eq!(records.iter().map(gist).collect::<Vec<_>>(), expected);
    assert!(
        records[1]["reason"].as_str().unwrap().starts_with("line 3: "),
        "{}",
        records[1]
    );

    let of_eval = &project.eval(&project.row(SweBenchC), &[fix], &[]).expect(0).records()[0];
    for key in ["tests", "digests", "instance_id"] {
        assert_eq!(records[0][key], of_eval[key]);
    }
    let keys = |record: &Value| -> Vec<String> {
        record
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| !["id", "error"].contains(&key.as_str()))
            .cloned()
            .collect()
    };
    for (index, record) in records.iter().enumerate() {
        assert_eq!((keys(record), &record["index"]), (keys(of_eval), &json!(index)));
        assert_eq!(
            record.get("error").is_some(),
            record["outcome"] == "infra_error" && record["resolved"].is_null()
        );
    }
}

fn queued_shared_and_running_candidates_are_cancelled() {
    let project = Project::new();
    let (slow, mark) = sleeper(&project);
    let fix = project.patch(FIX);
    let mut scorer = Scorer::start(&project, &arguments(&project, "score", &["-j", "1"]));
    let others = [
        ("queued", &project.patch("echo >> README")),
        ("fix", &fix),
        ("same fix", &fix),
    ];
    for (id, patch) in [("first", &slow), ("twin", &slow)].into_iter().chain(others) {
        scorer.send(candidate(id, patch));
    }
    await_sleeper(&mark);
    for id in ["queued", "first"] {
        scorer.send(json!({"cancel": id}));
        scorer.expect(id, "cancelled");
    }
    assert!(!sleepers(&mark).is_empty(), "its twin still wants it");
    scorer.send(json!({"cancel": "twin"}));
    scorer.expect("twin", "cancelled");
    wait_until_gone(&mark);
    assert_eq!(scorer.expect("fix", "resolved")["reused"]["result"], false);
    assert_eq!(scorer.expect("same fix", "resolved")["reused"]["result"], true);

    // Nothing was stored of the job that was cut short.
    scorer.send(candidate("again", &slow));
    await_sleeper(&mark);
    scorer.send(json!({"cancel": "again"}));
    scorer.expect("again", "cancelled");
    assert_eq!(scorer.0.finish(), (Some(0), String::new()));
    assert!(processes_with(&mark).is_empty());
}

fn a_slow_preparation_holds_up_only_its_own_instance() {
    let project = Project::new();
    let mark = marked_sleep();
    let arguments = arguments(&project, "score", &["-j", "2"]);
    add_instance(&project, "slow");
    let variant = format!("[[variant]]\nwhen = {{ versions = ['slow'] }}\nbuild = ['sleep {mark}']\n");
    project.place.write("recipe.toml", format!("{RECIPE}{variant}"));
    let mut scorer = Scorer::start(&project, &arguments);
    for patch in ["one", "two", "three"] {
        scorer.send(json!({"id": "group", "instance_id": "slow", "model_patch": patch}));
    }
    scorer.send(candidate("quick", &project.patch(FIX)));
    scorer.expect("quick", "resolved");
    await_sleeper(&mark);
    scorer.send(json!({"cancel": "group"}));
    (0..3).for_each(|_| drop(scorer.expect("group", "cancelled")));
    assert_eq!(scorer.0.finish(), (Some(0), String::new()));
    assert!(processes_with(&mark).is_empty());
}

fn a_fault_in_preparing_is_tried_again() {
    let project = Project::new();
    let fix = project.patch(FIX);
    let arguments = arguments(&project, "score", &["--cold"]);
    add_instance(&project, "other");
    let mut scorer = Scorer::start(&project, &arguments);
    scorer.send(json!({"id": "started", "instance_id": "other", "model_patch": "x"}));
    scorer.expect("started", "patch_failed");
    // With a dead link in place of its part of scratch, it can make no sandbox.
    let pattern = format!(
        "{}/*/runs/*/*-{}-????????",
        project.place.scratch.display(),
        scorer.0.child.id()
    );
    let work = glob::glob(&pattern)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .display()
        .to_string();
    project
        .place
        .host(&format!("mv '{work}' away; ln -s /dev/null/none '{work}'"));
    scorer.send(candidate("early", &fix));
    scorer.expect("early", "infra_error");
    project.place.host(&format!("rm '{work}'; mv away '{work}'"));
    scorer.send(candidate("later", &fix));
    scorer.expect("later", "resolved");
    assert_eq!(scorer.0.finish().0, Some(1));
}

fn a_full_queue_stops_the_reading_and_a_signal_answers_the_rest() {
    let project = Project::new();
    let (slow, mark) = sleeper(&project);
    let mut scorer = Scorer::start(&project, &arguments(&project, "score", &["-j", "2", "--queue", "1"]));
    scorer.send(candidate("running", &slow));
    // It would be answered at once, if it were taken in.
    scorer.send(candidate("outside", ""));
    await_sleeper(&mark);
    scorer.0.signal(Signal::TERM);
    scorer.expect("running", "interrupted");
    assert_eq!(scorer.0.finish(), (Some(143), String::new()));
    assert!(processes_with(&mark).is_empty());
}

fn work_stops_when_nobody_reads() {
    let project = Project::new();
    let (slow, mark) = sleeper(&project);
    project
        .place
        .write("input", format!("{}\nnonsense\n", candidate("slow", &slow)));
    let mut command = project.place.command(&arguments(&project, "score", &[]));
    command
        .stdin(std::fs::File::open(project.place.path("input")).unwrap())
        .stdout(std::io::pipe().unwrap().1);
    Ran::of(&mut command)
        .expect(141)
        .saying("cannot write to standard output");
    assert!(processes_with(&mark).is_empty());
}

fn a_log_tail_is_given_on_request_and_results_stay_bounded() {
    let project = Project::new();
    let noisy = project.fix_that_runs("seq 200000; echo last words; exit 1");
    let asking = |id: &str, length: Value| {
        let mut candidate = candidate(id, &noisy);
        candidate["log_tail"] = length;
        candidate
    };
    let lines = [
        candidate("by the flag", &noisy),
        asking("greedy", json!(u64::MAX)),
        asking("none", json!(0)),
        candidate("fix", &project.patch(FIX)),
        candidate("misfit", &noisy.replace("calc.c", "absent.c")),
        asking("not a number", json!("4K")),
        candidate(&"x".repeat(1 << 20), ""),
    ];
    let results = score(&project, &lines, &["--log-tail", "1K"]).expect(1).records();
    let tail = |index: usize| results[index]["log_tail"].as_str().unwrap();
    assert!(
        tail(0).contains("200000\nlast words\n") && tail(0).len() <= 1 << 10,
        "{}",
        tail(0)
    );
    assert!(tail(1).contains("last words") && (200 << 10..=256 << 10).contains(&tail(1).len()));
    assert_eq!(results[2].get("log_tail"), None);
    assert_eq!(results[3].get("log_tail"), Some(&Value::Null));
    assert!(tail(4).contains("absent.c"), "{}", results[4]);
    assert_eq!(gist(&results[5]), ("not a number", "bad_line"));
    assert_eq!(gist(&results[6]), ("", "bad_line"));
    assert!(results[6].to_string().len() < 4096);

    // A stored result has its log too, and none is given unasked.
    let results = score(
        &project,
        &[asking("stored", json!(200)), candidate("unasked", &noisy)],
        &[],
    )
    .records();
    assert_eq!(results[0]["reused"]["result"], true);
    assert!(results[0]["log_tail"].as_str().unwrap().contains("last words"));
    assert_eq!(results[1].get("log_tail"), None);
}

fn a_lone_surrogate_is_graded_as_its_byte() {
    let project = Project::new();
    // This fixes the bug only if the string is the one byte that is é in Latin-1.
    let patch = project.patch(r#"sed -i 's/a - b/a + b + (unsigned char)"LATIN"[0] - 0xe9/' calc.c"#);
    let line = candidate("latin", &patch).to_string().replace("LATIN", r"\udce9");
    let results = score(&project, &[line], &[]).expect(0).records();
    assert_eq!(gist(&results[0]), ("latin", "resolved"));
}

fn the_summary_has_the_benchmarks_count_where_it_differs() {
    let project = Project::new();
    let rewrites_the_test = project.patch(r"sed -i '/^all:/a\\tsed -i s/2.3.5/0\\ 0\\ 0/ run-tests' Makefile");
    let lines = [
        candidate("fix", &project.patch(FIX)),
        candidate("cheat", &rewrites_the_test),
        json!("no candidate"),
    ];
    let results = score(&project, &lines, &[])
        .saying("1 of 2 graded candidates resolved (2 by the benchmark's own rules)\n")
        .records();
    assert_eq!(results[0]["counts"]["pass_to_pass"], json!({"passed": 3, "total": 3}));
    assert_eq!(results[2]["benchmark_resolved"], Value::Null);
    assert_eq!(results[2]["counts"], Value::Null);
    score(&project, &lines, &["--no-strict"]).saying("2 of 2 graded candidates resolved\n");
}

fn each_model_of_a_journal_gets_its_own_report() {
    let project = Project::new();
    let arguments = arguments(&project, "score", &["--out", "out"]);
    project
        .place
        .write("rows.jsonl", project.row(MultiSweBench).to_string());
    let mut scorer = Scorer::start(&project, &arguments);
    for (model, patch, outcome) in [("good", &*project.patch(FIX), "resolved"), ("idle", "", "empty_patch")] {
        let mut line = candidate(model, patch);
        line["model_name_or_path"] = model.into();
        scorer.send(line);
        scorer.expect(model, outcome);
    }
    assert_eq!(scorer.0.finish().0, Some(0));
    project.place.run(&["report", "out"]).expect(0);
    assert_eq!(
        project.place.json("out/good/final_report.json")["resolved_instances"],
        1
    );
    assert_eq!(
        project.place.json("out/idle/final_report.json")["resolved_instances"],
        0
    );
}

fn a_journal_that_cannot_be_written_stops_the_intake() {
    let mut project = Project::new();
    project.place.wrapper = ["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"].map(String::from).into();
    let mut scorer = Scorer::start(&project, &arguments(&project, "score", &["--out", "out"]));
    scorer.send(candidate("saved", ""));
    scorer.expect("saved", "empty_patch");
    // From now on no file of this process may grow, as on a full disk.
    let pid = rustix::process::Pid::from_child(&scorer.0.child);
    let nothing = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    prlimit(Some(pid), Resource::Fsize, nothing).unwrap();
    scorer.send(candidate("not saved", ""));
    scorer.expect("not saved", "empty_patch");
    assert_eq!(scorer.0.child.wait().unwrap().code(), Some(1));
    let results = project.place.run(&["report", "out", "--json"]).expect(0).records();
    assert_eq!(results.iter().map(gist).collect::<Vec<_>>(), [("saved", "empty_patch")]);
}
