//! What runs when, and beside what.

use serde_json::{Value, json};

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE, column};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(()); long_jobs_start_first, a_timing_sensitive_suite_has_a_core_to_itself);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tests!(suite, if cores > 1 { Ok(()) } else { Err("it needs two cores") }; idle_workers_help_to_prepare_once);
}

fn fixes(project: &Project, numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers
        .map(|number| project.patch(&format!("{FIX}; echo {number} >> README")))
        .collect()
}

fn long_jobs_start_first() {
    // Another test of the same commands would leave its duration in a shared store.
    let project = Project::at(crate::store::with_toolchain(&[]));
    let slow = "[[variant]]\nwhen = { versions = ['slow'] }\ntest = 'sleep 8; sh run-tests'\n";
    project.place.write("recipe.toml", format!("{RECIPE}{slow}"));
    let order = |patch: &str| {
        let arguments = project.arguments(&Value::Null, &[]);
        let mut rows = String::new();
        let mut predictions = String::new();
        for name in ["quick", "slow"] {
            let mut row = project.row(SweBenchC);
            row["instance_id"] = name.into();
            row["version"] = name.into();
            rows += &format!("{row}\n");
            predictions += &format!(
                "{}\n",
                json!({"instance_id": name, "model_name_or_path": "m", "model_patch": patch})
            );
        }
        project.place.write("rows.jsonl", rows);
        project.place.write("patches.jsonl", predictions);
        let ran = project.place.run(&[&arguments[..], &["-j", "1"]].concat()).expect(0);
        ran.stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["instance_id"].clone())
            .collect::<Vec<_>>()
    };
    let patches = fixes(&project, 0..2);
    assert_eq!(order(&patches[0]), ["quick", "slow"]);
    assert_eq!(order(&patches[1]), ["slow", "quick"]);
}

fn a_timing_sensitive_suite_has_a_core_to_itself() {
    let mut project = Project::new();
    project.place.pin_to_one_core();
    let test = "'echo PASS: began-$(date +%s%N); sleep 1; echo PASS: ended-$(date +%s%N); sh run-tests'\ntiming_sensitive = true";
    project
        .place
        .write("recipe.toml", RECIPE.replace("'sh run-tests'", test));
    let ran = project
        .eval(&project.row(SweBenchC), &fixes(&project, 0..3), &["-j", "3"])
        .expect(0);
    let records = ran.saying("while a timing-sensitive suite runs").records();
    let names = records
        .iter()
        .flat_map(|record| record["tests"].as_object().unwrap().keys());
    let mut moments: Vec<_> = names.filter_map(|name| name.split_once('-')).collect();
    moments.sort_by_key(|(_, time)| *time);
    assert_eq!(
        moments.iter().map(|(what, _)| *what).collect::<Vec<_>>(),
        ["began", "ended"].repeat(3)
    );
}

fn idle_workers_help_to_prepare_once() {
    let project = Project::new();
    project.place.write("recipe.toml", RECIPE.replace("512M", "2G"));
    // With no similar build to draw on, whatever is replayed while preparing comes from the parallel build.
    let row = project.row_of_repository("lone");
    let ran = project.eval(&row, &fixes(&project, 0..4), &["-j", "2", "-v"]).expect(0);
    assert_eq!(column(&ran.records(), "outcome"), ["resolved"; 4]);
    assert_eq!(ran.stderr.matches("preparing acme__calc-7").count(), 1);
    assert!(ran.compiler_runs_while_preparing() > 0, "{}", ran.stderr);
}
