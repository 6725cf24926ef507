//! Our statuses, verdicts and report files against those of the `swebench` package. The scripts in
//! tests/differential compare them, and list the departures.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};

use crate::project::{Benchmark, FIX, Project, column};
use crate::support::{BINARY, HOME, Place, Ran, shared, slow};
use crate::{Need, Suite};

const VERSIONS: [&str; 2] = ["4.1.0", "5.0.2"];

/// Installs what pip's `arguments` name into a folder called `name`. Returns that folder, or why there is none.
pub fn install(name: &str, arguments: &[&str]) -> Result<PathBuf, &'static str> {
    static PIP: LazyLock<Mutex<Option<PathBuf>>> = LazyLock::new(|| Mutex::new(find_pip()));
    let folder = HOME.join("swebench").join(name);
    let pip = PIP.lock().unwrap();
    let mut pip = Command::new(pip.as_ref().ok_or("Python 3.10 with venv is not installed")?);
    if !folder.exists() {
        let draft = tempfile::tempdir_in(&*HOME).unwrap();
        pip.args(["install", "--no-compile", "--retries=2"]).args(arguments);
        if !works(pip.arg("--target").arg(draft.path().join(name))) {
            return Err("pip cannot fetch what it needs");
        }
        std::fs::rename(draft.path().join(name), &folder).unwrap();
    }
    Ok(folder)
}

/// Returns the pip of the tests' own virtual environment, which is made if need be.
fn find_pip() -> Option<PathBuf> {
    let venv = HOME.join("swebench/venv");
    let pip = venv.join("bin/pip");
    if !works(Command::new("python3").args(["-c", "import sys; assert sys.version_info >= (3, 10)"])) {
        return None;
    }
    if !pip.exists() && !works(Command::new("python3").args(["-m", "venv"]).arg(&venv)) {
        return None;
    }
    Some(pip)
}

fn works(command: &mut Command) -> bool {
    command.output().is_ok_and(|ran| ran.status.success())
}

/// Installs `swebench` with the one dependency that its grading needs.
fn swebench(version: &str) -> Result<PathBuf, &'static str> {
    install(version, &["--no-deps", "unidiff", &format!("swebench=={version}")])
}

pub fn register(suite: &mut Suite) {
    let tests = [
        ("generated_logs", generated_logs as fn(&str) -> Need),
        ("logs_that_eval_wrote", logs_that_eval_wrote),
        ("logs_of_pythons_runners", logs_of_pythons_runners),
    ];
    for version in VERSIONS {
        for (name, test) in tests {
            suite.add_skippable(&format!("differential::{name}::swebench-{version}"), move || {
                test(version)
            });
        }
    }
    suite.add_skippable("differential::scripts_of_python_rows", scripts_of_python_rows);
    suite.add_skippable("differential::ponycs_logs", ponycs_logs);
    for project in ["go", "rust", "javascript", "swe-smith"] {
        suite.add_skippable(&format!("differential::other_graders::{project}"), move || {
            other_graders(project)
        });
    }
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
    let runners = install("runners", &["pytest==8.4.2", "django==5.2.7", "sympy==1.14.0"])?;
    let ran = Ran::of(script("compare.py", swebench(version)?).arg("--runners").arg(runners));
    ran.expect(0).saying("\"resolved\"").saying("\"tests_failed\"");
    Ok(())
}

fn scripts_of_python_rows() -> Need {
    Ran::of(&mut script("scripts.py", swebench(VERSIONS[0])?)).expect(0);
    Ok(())
}

fn ponycs_logs() -> Need {
    slow()?;
    let harness = install("multi-swe-bench", &["--no-deps", "multi-swe-bench==1.1.2"])?;
    Ran::of(&mut script("ponyc.py", harness)).expect(0);
    Ok(())
}

/// Installs Go, Rust and Node.js, and grades real projects in them.
fn other_graders(project: &str) -> Need {
    slow()?;
    let packages = match project {
        "swe-smith" => install(
            "swesmith",
            &["--no-deps", "swesmith==0.0.9", "swebench==4.1.0", "unidiff"],
        )?,
        _ => {
            let package = install("multi-swe-bench", &["--no-deps", "multi-swe-bench==1.1.2"])?;
            let dependencies = install("for-multi-swe-bench", &["dataclasses-json==0.6.7", "unidiff"])?;
            std::env::join_paths([package, dependencies]).unwrap().into()
        }
    };
    let place = Place::new();
    let mut command = script("graders.py", packages);
    command
        .arg(project)
        .current_dir(place.path(""))
        .env("PROOFBOX_SCRATCH", &place.scratch);
    eprint!("{}", Ran::of(&mut command).expect(0).saying("verdicts agree").stdout);
    Ok(())
}

fn generated_logs(version: &str) -> Need {
    let count = if slow().is_ok() { "3000" } else { "600" };
    let mut command = script("compare.py", swebench(version)?);
    if let Ok(shared) = shared() {
        command
            .arg("--rows")
            .arg(shared.join("data/swe-bench-multilingual/test.c-cpp.jsonl"));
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
    let mut rows = String::new();
    let mut patches = String::new();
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
