//! The small project as several instances, each with candidates whose outcomes are known.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project};
use crate::support::{Background, Place, Ran, marked_sleep, processes_with};

#[derive(Clone, Copy, PartialEq)]
pub enum Patch {
    Right,
    Wrong,
    Broken,
    Misfit,
    Empty,
    /// Right, but its build waits until the test lets it through.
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
    sleep: String,
}

impl Several {
    /// An instance's first candidate is by `org/model-0`, and so on. No two patches are alike, bar the empty ones.
    pub fn new(instances: &[&[Patch]]) -> Self {
        let (project, sleep) = (Project::new(), marked_sleep());
        let edit = |edit: &str| project.patch(&format!("{edit}; echo MARK > mark"));
        let gate = project.fix_that_runs(&format!("sleep {sleep} 2>/dev/null; true MARK"));
        let (right, wrong, broken) = (edit(FIX), edit("echo >> calc.c"), edit("echo broken >> calc.c"));
        let misfit = right.replace("calc.c", "absent.c");
        let (mut row, mut rows, mut predictions, mut expected) = (project.row(SweBenchC), vec![], vec![], vec![]);
        for (number, patches) in instances.iter().enumerate() {
            row["instance_id"] = format!("calc-{number}").into();
            rows.push(format!("{row}\n"));
            for (model, patch) in patches.iter().enumerate() {
                let text = match patch {
                    Patch::Right => &right,
                    Patch::Wrong => &wrong,
                    Patch::Broken => &broken,
                    Patch::Misfit => &misfit,
                    Patch::Empty => "",
                    Patch::Gated => &gate,
                };
                let prediction = json!({
                    "instance_id": row["instance_id"], "model_name_or_path": format!("org/model-{model}"),
                    "model_patch": text.replace("MARK", &format!("candidate-{}.", expected.len())),
                });
                predictions.push(format!("{prediction}\n"));
                expected.push((expected.len() as u64, patch.outcome().to_owned()));
            }
        }
        project.place.write("rows.jsonl", rows.concat());
        project.place.write("patches.jsonl", predictions.concat());
        Self {
            place: project.place,
            expected,
            sleep,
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

    /// The processes that wait at a gate.
    pub fn waiting(&self) -> BTreeSet<i32> {
        processes_with(&self.sleep).into_iter().collect()
    }

    pub fn let_through_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        in_time(what, || {
            for pid in self.waiting() {
                let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
            }
            holds()
        });
    }

    /// An eval that is let through every gate.
    pub fn eval_to_the_end(&self, flags: &[&str]) -> Ran {
        std::thread::scope(|scope| {
            let running = scope.spawn(|| self.run("eval", flags));
            self.let_through_until("eval ends", || running.is_finished());
            running.join().unwrap().expect(0)
        })
    }

    /// An `eval --json` with one worker, once it has printed `records` and come to a gate.
    pub fn eval_to_a_gate(&self, flags: &[&str], records: usize) -> Background {
        in_time("an earlier run is gone", || self.waiting().is_empty());
        let mut running = Background::start(&mut self.command("eval", &[flags, &["-j", "1"]].concat()));
        (0..records).for_each(|_| assert_ne!(running.line(), ""));
        in_time("it comes to a gate", || !self.waiting().is_empty());
        running
    }

    /// Every whole record in the journal under `out`, repeated ones included, by index.
    pub fn journal(&self, out: &str) -> Vec<Value> {
        let files = std::fs::read_dir(self.place.path(out).join("logs/run_evaluation/run/journal"));
        let texts: Vec<_> = files
            .into_iter()
            .flatten()
            .flat_map(|file| std::fs::read(file?.path()))
            .collect();
        let lines = texts.iter().flat_map(|text| text.split(|&byte| byte == b'\n'));
        let mut records: Vec<Value> = lines.flat_map(serde_json::from_slice).collect();
        records.sort_by_key(|record| record["index"].as_u64());
        records
    }

    /// The name and text of each final report under `out`.
    pub fn reports(&self, out: &str) -> BTreeSet<(String, String)> {
        let names = std::fs::read_dir(self.place.path(out)).into_iter().flatten();
        let names = names.map(|file| file.unwrap().file_name().into_string().unwrap());
        let read = |name: String| (name.clone(), self.place.read(&format!("{out}/{name}")));
        names.filter(|name| name.ends_with(".json")).map(read).collect()
    }
}

/// For a question that is dear to ask, about work that takes long on a busy machine.
#[track_caller]
pub fn in_time(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(150));
    }
}

pub fn outcomes(records: &[Value]) -> Vec<(u64, String)> {
    let outcome = |record: &Value| {
        (
            record["index"].as_u64().unwrap(),
            record["outcome"].as_str().unwrap().to_owned(),
        )
    };
    records.iter().map(outcome).collect()
}
