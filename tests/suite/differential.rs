//! Our statuses, verdicts and report files against those of the `swebench` package. The scripts in
//! tests/differential compare them, and list the departures.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use libtest_mimic::{Completion, Trial};
use serde_json::{Value, json};

use crate::project::{Benchmark, FIX, Project, column};
use crate::support::{BINARY, HOME, Ran, slow};
use crate::{Need, Suite};

const VERSIONS: [&str; 2] = ["4.1.0", "5.0.2"];

/// What the slow tests need besides, by the folder that each is installed in.
const RUNNERS: (&str, &str) = ("runners", "pytest==8.4.2 django==5.2.7 sympy==1.14.0");
const MULTI_SWE_BENCH: (&str, &str) = ("multi-swe-bench", "--no-deps multi-swe-bench==1.1.2");

/// The folder `name`, with what pip's `arguments` install; or why there is none.
fn installed((name, arguments): (&str, &str)) -> Result<PathBuf, &'static str> {
    static PIP: LazyLock<Mutex<Option<PathBuf>>> = LazyLock::new(|| {
        let venv = HOME.join("swebench/venv");
        let is_recent = works(Command::new("python3").args(["-c", "import sys; assert sys.version_info >= (3, 10)"]));
        let has_pip =
            || venv.join("bin/pip").exists() || works(Command::new("python3").args(["-m", "venv"]).arg(&venv));
        Mutex::new((is_recent && has_pip()).then(|| venv.join("bin/pip")))
    });
    let folder = HOME.join("swebench").join(name);
    let pip = PIP.lock().unwrap();
    let mut pip = Command::new(pip.as_ref().ok_or("Python 3.10 with venv is not installed")?);
    if !folder.exists() {
        let draft = tempfile::tempdir_in(&*HOME).unwrap();
        pip.args(["install", "--no-compile", "--retries=2"])
            .args(arguments.split(' '));
        if !works(pip.arg("--target").arg(draft.path().join(name))) {
            return Err("pip cannot fetch what it needs");
        }
        std::fs::rename(draft.path().join(name), &folder).unwrap();
    }
    Ok(folder)
}

fn works(command: &mut Command) -> bool {
    command.output().is_ok_and(|ran| ran.status.success())
}

/// Grading needs just one of the package's dependencies.
fn swebench(version: &str) -> Result<PathBuf, &'static str> {
    installed((version, &format!("--no-deps unidiff swebench=={version}")))
}

pub fn register(suite: &mut Suite) {
    // Whether a package can be had is only found out if its test is to run.
    let mut add = |name: String, test: Box<dyn FnOnce() -> Need + Send>| {
        let not_run = |why| Completion::ignored_with(format!("not run: {why}"));
        let run = move || Ok(test().map_or_else(not_run, |()| Completion::Completed));
        suite
            .0
            .push(Trial::ignorable_test(format!("differential::{name}"), run));
    };
    let tests = [
        ("generated_logs", generated_logs as fn(&str) -> Need),
        ("logs_that_eval_wrote", logs_that_eval_wrote),
        ("logs_of_pythons_runners", logs_of_pythons_runners),
    ];
    for version in VERSIONS {
        for (name, test) in tests {
            add(format!("{name}::swebench-{version}"), Box::new(move || test(version)));
        }
    }
    add("scripts_of_python_rows".into(), Box::new(scripts_of_python_rows));
    add("ponycs_logs".into(), Box::new(ponycs_logs));
}

fn script(name: &str, packages: PathBuf) -> Command {
    let mut command = Command::new("python3");
    command
        .arg(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("tests/differential")
                .join(name),
        )
        .arg(&*BINARY);
    command.env("PYTHONPATH", packages).env("PYTHONUTF8", "1");
    command
        .env("PYTHONPYCACHEPREFIX", HOME.join("swebench/compiled"))
        .env("PROOFBOX_STORE", HOME.join("store"));
    command
}

fn logs_of_pythons_runners(version: &str) -> Need {
    slow()?;
    let ran = Ran::of(
        script("compare.py", swebench(version)?)
            .arg("--runners")
            .arg(installed(RUNNERS)?),
    );
    ran.expect(0).saying("\"resolved\"").saying("\"tests_failed\"");
    Ok(())
}

fn scripts_of_python_rows() -> Need {
    Ran::of(&mut script("scripts.py", swebench(VERSIONS[0])?)).expect(0);
    Ok(())
}

fn ponycs_logs() -> Need {
    slow()?;
    Ran::of(&mut script("ponyc.py", installed(MULTI_SWE_BENCH)?)).expect(0);
    Ok(())
}

fn generated_logs(version: &str) -> Need {
    let count = if slow().is_ok() { "10000" } else { "600" };
    let mut command = script("compare.py", swebench(version)?);
    if let Some(shared) = std::env::var_os("PROOFBOX_SHARED") {
        command
            .arg("--rows")
            .arg(Path::new(&shared).join("data/swe-bench-multilingual/test.c-cpp.jsonl"));
    }
    Ran::of(command.args(["--generate", count]))
        .expect(0)
        .saying("\"resolved\"")
        .saying("\"tests_failed\"");
    Ok(())
}

fn logs_that_eval_wrote(version: &str) -> Need {
    let mut command = script("compare.py", swebench(version)?);
    let project = Project::new();
    let mut row = project.row(Benchmark::Multilingual);
    let is_v5 = version.starts_with('5');
    let all_pass_and_exit_1 = project.patch(&format!("{FIX}; sed -i 's/return !ok/return 1/' check.c"));
    let candidates = [
        (project.patch(FIX), "resolved"),
        (project.patch("echo >> README"), "tests_failed"),
        (project.patch("echo broken >> calc.c"), "build_failed"),
        (project.patch(FIX).replace("a - b", "no such line"), "patch_failed"),
        (String::new(), "empty_patch"),
        (all_pass_and_exit_1, if is_v5 { "tests_failed" } else { "resolved" }),
    ];
    let (mut rows, mut patches) = (String::new(), String::new());
    // The last row has no prediction.
    for at in 0..=candidates.len() {
        row["instance_id"] = Value::from(format!("acme__calc-{at}"));
        rows += &format!("{row}\n");
        if let Some((patch, _)) = candidates.get(at) {
            let prediction =
                json!({"instance_id": row["instance_id"], "model_name_or_path": "org/model", "model_patch": patch});
            patches += &format!("{prediction}\n");
        }
    }
    let place = &project.place;
    place.write("rows.jsonl", rows);
    place.write("patches.jsonl", patches);
    let dialect: &[&str] = if is_v5 {
        &[]
    } else {
        &["--dialect", "swe-bench-4", "--recipe", "recipe.toml"]
    };
    let inputs = ["eval", "rows.jsonl", "-p", "patches.jsonl", "--repos", "repos"];
    let ran = place
        .run(&[&inputs[..], &["--json", "--run-id", "run"], dialect].concat())
        .expect(0);
    assert_eq!(
        column(&ran.records(), "outcome"),
        candidates.map(|(_, outcome)| outcome)
    );
    place.write("records.jsonl", ran.stdout);
    Ran::of(
        command
            .arg("--rows")
            .arg(place.path("rows.jsonl"))
            .arg("--records")
            .arg(place.path("records.jsonl")),
    )
    .expect(0);
    Ok(())
}
