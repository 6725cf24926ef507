//! The guide to frameworks, and NeMo Gym's Slurm example, with the real packages.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Cluster, LOCAL_DATASET, PATH, has_slurm};
use crate::project::{Benchmark, FIX, Project};
use crate::support::{BINARY, HOME, Place, Ran};
use crate::{Need, Suite, guides};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub fn register(suite: &mut Suite) {
    suite.add_skippable("slurm::frameworks::harbor_runs_as_the_guide_says", harbor);
    suite.add_skippable("slurm::frameworks::nemo_gym_is_rewarded_by_serve", nemo_gym);
}

/// Returns the `bin` folder of the Python environment that `variable` names.
fn programs_of(variable: &str, otherwise: &'static str) -> Result<PathBuf, &'static str> {
    has_slurm()?;
    let environment = std::env::var_os(variable).ok_or(otherwise)?;
    Ok(Path::new(&environment).join("bin"))
}

/// Submits an example, waits for it to succeed, and returns what it printed.
fn submit(cluster: &Cluster, place: &Place, programs: &Path, example: &str, arguments: &[&str]) -> String {
    let binaries = BINARY.parent().unwrap().display();
    let ran = Ran::of(
        Command::new(&cluster.login[0])
            .args(&cluster.login[1..])
            .arg(format!("PATH={}:{binaries}:{PATH}", programs.display()))
            .args(["sbatch", "--wait", "--cpus-per-task=2", "--output=job.log"])
            .arg(format!("{PROJECT}/examples/{example}"))
            .args(arguments)
            .current_dir(place.path(""))
            .env("HOME", place.path(""))
            .env("PYTHONPATH", format!("{PROJECT}/python"))
            .env("PROOFBOX_BINARY", &*BINARY)
            .env("PROOFBOX_STORE", &place.store)
            .env_remove("PROOFBOX_SCRATCH")
            .env("LITELLM_LOCAL_MODEL_COST_MAP", "True")
            .env("NEMO_GYM_OTEL_ENABLED", "0"),
    );
    let log = place.read("job.log");
    assert_eq!(ran.status, Some(0), "{ran:?}\n{log}");
    log
}

/// Writes the project's row, and does on the login node what needs a network. Returns the flags of the dataset.
fn fetch(project: &Project) -> [&'static str; 5] {
    let flags = ["rows.jsonl", "--repos", "repos", "--recipe", "recipe.toml"];
    let row = project.row(Benchmark::MultiSweBench);
    project.place.write("rows.jsonl", row.to_string());
    project.place.run(&[&["fetch"], &flags[..]].concat()).expect(0);
    flags
}

fn harbor() -> Need {
    let programs = programs_of("PROOFBOX_TEST_HARBOR", "PROOFBOX_TEST_HARBOR is not set")?;
    let mut project = Project::new();
    let row = project.row(Benchmark::MultiSweBench);
    project.place.write("rows.jsonl", row.to_string());
    let _cluster = Cluster::start(&mut project.place);
    project.place.scratch = HOME.join("scratch");
    let set_up = format!(
        "export PATH=$PATH:'{}' HARBOR_TELEMETRY=0 LITELLM_LOCAL_MODEL_COST_MAP=True\n\
         cp \"$checkout/examples/harbor/harbor.sbatch\" .",
        programs.display()
    );
    let replacements = [LOCAL_DATASET, ("--cpus-per-task=16", "--cpus-per-task=2")];
    guides::follow(&project.place, &["frameworks"], &set_up, &replacements);
    Ok(())
}

fn nemo_gym() -> Need {
    let programs = programs_of("PROOFBOX_TEST_NEMO_GYM", "PROOFBOX_TEST_NEMO_GYM is not set")?;
    let mut project = Project::new();
    let dataset = fetch(&project);
    let answer = |edit: &str| format!("Here it is:\n```diff\n{}```\n", project.patch(edit));
    let answers = json!([
        ["acme__calc-7", answer(FIX)],
        ["acme__calc-7", answer("sed -i 's/a - b/a * b/' calc.c")],
        ["acme__calc-7", "I do not know."],
        ["unknown", answer(FIX)],
    ]);
    project.place.write("answers.json", answers.to_string());
    let cluster = Cluster::start(&mut project.place);
    let place = &project.place;
    let trainer = format!("{PROJECT}/tests/suite/slurm/ask-for-rewards.py");
    let example = format!("{PROJECT}/examples/nemo-gym");
    let arguments = [&dataset[..], &["--", "python", &trainer, &example]].concat();
    let log = submit(&cluster, place, &programs, "nemo-gym/reward.sbatch", &arguments);
    let rewards: Value = place.json("rewards.json");
    let expected = json!([
        [1.0, "resolved", false],
        [0.0, "tests_failed", false],
        [0.0, "empty_patch", false],
        [0.0, "infra_error", true],
    ]);
    assert_eq!(rewards, expected, "{log}");
    Ok(())
}
