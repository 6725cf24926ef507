//! A dataset of several instances of the small project, each with candidates whose outcomes are known.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::gate::Gate;
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project};
use crate::support::{Background, Place, Ran};

#[derive(Clone, Copy, PartialEq)]
pub enum Patch {
    Right,
    Wrong,
    Broken,
    /// It does not apply.
    Misfit,
    Empty,
    /// It is right, but its build waits at a gate until the test opens that.
    Gated,
}

impl Patch {
    fn outcome(self) -> &'static str {
        match self {
            Self::Right | Self::Gated => "resolved",
            Self::Wrong => "tests_failed",
            Self::Broken => "build_failed",
            Self::Misfit => "patch_failed",
            Self::Empty => "empty_patch",
        }
    }
}

pub struct Several {
    pub place: Place,
    /// The index and outcome of every candidate.
    pub expected: Vec<(u64, String)>,
    gate: Gate,
}

impl Several {
    /// Writes the dataset and the predictions. An instance's first candidate is by `org/model-0`, and so on.
    ///
    /// No two patches are alike, except the empty ones, so no candidate gets another's stored result.
    pub fn new(instances: &[&[Patch]]) -> Self {
        let project = Project::new();
        let gate = Gate::new();
        // MARK is replaced by each candidate's own number.
        let marked_patch = |edit: &str| project.patch(&format!("{edit}; echo MARK > mark"));
        let right = marked_patch(FIX);
        let wrong = marked_patch("echo >> calc.c");
        let broken = marked_patch("echo broken >> calc.c");
        let misfit = right.replace("calc.c", "absent.c");
        let gated = project.fix_that_runs(&format!("{} MARK", gate.script()));

        let mut row = project.row(SweBenchC);
        let mut rows = String::new();
        let mut predictions = String::new();
        let mut expected = Vec::new();
        for (number, patches) in instances.iter().enumerate() {
            row["instance_id"] = format!("calc-{number}").into();
            rows += &format!("{row}\n");
            for (model, patch) in patches.iter().enumerate() {
                let text = match patch {
                    Patch::Right => &right,
                    Patch::Wrong => &wrong,
                    Patch::Broken => &broken,
                    Patch::Misfit => &misfit,
                    Patch::Empty => "",
                    Patch::Gated => &gated,
                };
                let index = expected.len() as u64;
                let prediction = json!({
                    "instance_id": row["instance_id"],
                    "model_name_or_path": format!("org/model-{model}"),
                    "model_patch": text.replace("MARK", &format!("candidate-{index}.")),
                });
                predictions += &format!("{prediction}\n");
                expected.push((index, patch.outcome().to_owned()));
            }
        }
        project.place.write("rows.jsonl", rows);
        project.place.write("patches.jsonl", predictions);
        Self {
            place: project.place,
            expected,
            gate,
        }
    }

    pub fn command(&self, command: &str, flags: &[&str]) -> Command {
        let inputs = [
            command,
            "rows.jsonl",
            "-p",
            "patches.jsonl",
            "--repos",
            "repos",
            "--recipe",
            "recipe.toml",
        ];
        self.place.command(&[&inputs, flags].concat())
    }

    pub fn run(&self, command: &str, flags: &[&str]) -> Ran {
        Ran::of(&mut self.command(command, flags))
    }

    /// Returns the processes that wait at a gate.
    pub fn waiting(&self) -> BTreeSet<i32> {
        self.gate.waiting().into_iter().collect()
    }

    /// Opens every gate that a job comes to, until the condition `holds`.
    pub fn let_through_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        in_time(what, || {
            self.gate.open();
            holds()
        });
    }

    /// Runs `eval`, and lets it through every gate.
    pub fn eval_to_the_end(&self, flags: &[&str]) -> Ran {
        std::thread::scope(|scope| {
            let running = scope.spawn(|| self.run("eval", flags));
            self.let_through_until("eval ends", || running.is_finished());
            running.join().unwrap().expect(0)
        })
    }

    /// Starts `eval` with one worker. Returns once it has printed this many `results` and come to a gate.
    pub fn eval_to_a_gate(&self, flags: &[&str], results: usize) -> Background {
        in_time("an earlier run is gone", || self.waiting().is_empty());
        let mut running = Background::start(&mut self.command("eval", &[flags, &["-j", "1"]].concat()));
        for _ in 0..results {
            assert_ne!(running.line(), "");
        }
        in_time("it comes to a gate", || !self.waiting().is_empty());
        running
    }

    /// Returns every complete result in the journal under `out`, repeated ones included, sorted by index.
    pub fn journal(&self, out: &str) -> Vec<Value> {
        let folder = self.place.path(out).join("logs/run_evaluation/run/journal");
        let mut results: Vec<Value> = Vec::new();
        for file in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let text = std::fs::read(file.path()).unwrap_or_default();
            results.extend(text.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice));
        }
        results.sort_by_key(|result| result["index"].as_u64());
        results
    }

    /// Returns the name and text of each final report under `out`.
    pub fn reports(&self, out: &str) -> BTreeSet<(String, String)> {
        let names = std::fs::read_dir(self.place.path(out)).into_iter().flatten();
        let names = names.map(|file| file.unwrap().file_name().into_string().unwrap());
        let read = |name: String| (name.clone(), self.place.read(&format!("{out}/{name}")));
        names.filter(|name| name.ends_with(".json")).map(read).collect()
    }
}

/// Waits until the condition `holds`. Unlike `eventually`, it asks seldom and allows for long work on a busy machine.
#[track_caller]
pub fn in_time(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(150));
    }
}

/// Returns the index and outcome of each result, to compare with [`Several::expected`].
pub fn outcomes(results: &[Value]) -> Vec<(u64, String)> {
    let index_and_outcome = |result: &Value| {
        let index = result["index"].as_u64().unwrap();
        (index, result["outcome"].as_str().unwrap().to_owned())
    };
    results.iter().map(index_and_outcome).collect()
}
