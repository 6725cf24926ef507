//! `proofbox convert`. The tests in `python/tests/test_harbor.py` run its tasks with Harbor.

use serde_json::{Value, json};

use crate::project::{Benchmark, Project, column};
use crate::support::Ran;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_task_grades_without_the_files_that_it_was_made_from,
        rows_that_cannot_be_tasks_are_named_and_nothing_is_overwritten,
    );
}

fn convert(project: &Project, rows: &[Value], out: &str) -> Ran {
    let lines: String = rows.iter().map(|row| format!("{row}\r\n\r\n")).collect();
    project.place.write("rows.jsonl", format!("\u{feff}{lines}"));
    let line = "convert rows.jsonl --format harbor --repos repos --recipe recipe.toml -o";
    project.place.run(&Vec::from_iter(line.split(' ').chain([out])))
}

fn a_task_grades_without_the_files_that_it_was_made_from() {
    let project = Project::new();
    let place = &project.place;
    let mut row = project.row(Benchmark::MultiSweBench);
    row["resolved_issues"] = json!([{"number": 1, "title": "Sums are wrong", "body": "2 + 3 is \"-1\""}]);
    row["hints"] = "use a plus".into();
    convert(&project, std::slice::from_ref(&row), "tasks").expect(0);
    place.host("rm rows.jsonl recipe.toml; mv tasks/acme__calc-7 task");

    let instruction = place.read("task/instruction.md");
    for part in ["/home/calc", "Sums are wrong", "2 + 3 is \"-1\""] {
        assert!(instruction.contains(part), "{instruction}");
    }
    assert!(!instruction.contains("use a plus"));
    assert_eq!(place.read("task/solution/fix.patch"), row["fix_patch"]);
    assert_eq!(place.host("ls task/environment"), "proofbox.json\n");

    let flags = &place.json("task/environment/proofbox.json")["environment"];
    let recipe = format!("task/tests/{}", flags["recipe"].as_str().unwrap());
    let repos = flags["repos"].as_str().unwrap();
    let eval = ["eval", "task/tests/row.jsonl", "--gold", "--json"];
    let ran = place.run(&[&eval[..], &["--recipe", &recipe, "--repos", repos]].concat());
    assert_eq!(column(&ran.expect(0).records(), "outcome"), ["resolved"]);
}

fn rows_that_cannot_be_tasks_are_named_and_nothing_is_overwritten() {
    let project = Project::new();
    let place = &project.place;
    let sound = project.row(Benchmark::SweBenchC);
    let changed = |changes: Value| {
        let mut row = sound.clone();
        for (key, value) in changes.as_object().unwrap() {
            row[key] = value.clone();
        }
        row
    };
    let rows = [
        changed(json!({"instance_id": "no-tests", "FAIL_TO_PASS": []})),
        changed(json!({"instance_id": "../no-fix", "patch": null, "problem_statement": "Its own statement"})),
        sound.clone(),
    ];
    convert(&project, &rows, "tasks")
        .expect(1)
        .saying("no-tests cannot be graded")
        .saying("rows.jsonl:5: has no `problem_statement`");
    assert_eq!(place.host("LC_ALL=C ls -A tasks"), "..__no-fix\nacme__calc-7\n");
    assert!(
        place
            .read("tasks/..__no-fix/instruction.md")
            .contains("Its own statement")
    );
    assert_eq!(place.json("tasks/..__no-fix/tests/row.jsonl"), rows[1]);
    assert!(!place.path("tasks/..__no-fix/solution").exists());

    convert(&project, &rows, "tasks")
        .expect(2)
        .saying("not an empty folder");
    let twins = ["a/b", "a__b"].map(|id| changed(json!({"instance_id": id})));
    convert(&project, &twins, "deep/twins")
        .expect(2)
        .saying("is called a__b too");
    assert_eq!(place.host("ls -A deep"), "");

    place.write("image/Dockerfile", "FROM bookworm-gcc12\n");
    let line = "convert rows.jsonl --format harbor --repos repos --recipe recipe.toml --rootfs ./image -o other";
    let ran = place.run(&Vec::from_iter(line.split(' ')));
    ran.expect(2).saying("a task cannot carry it");
}
