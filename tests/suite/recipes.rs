//! What a recipe adds to a root filesystem, and whether the shipped ones cover the published rows.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::project::{Benchmark, FIX, Project, RECIPE};
use crate::server::Server;
use crate::support::{Place, Ran, shared};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_compiler_takes_the_usual_names,
        downloads_are_fetched_once,
        a_download_must_match_its_pin,
        submodules_left_out_are_not_needed,
    );
    tests!(suite, shared().map(drop);
        every_published_row_has_a_plan,
        a_row_without_its_script_gets_the_same_commands,
    );
}

/// Grades the fix with these settings, and with `more_tests` run after the project's own.
fn grade(project: &Project, settings: &str, more_tests: &str, flags: &[&str]) -> Ran {
    let test = format!("'''sh run-tests; {more_tests} '''");
    project
        .place
        .write("recipe.toml", RECIPE.replace("'sh run-tests'", &test) + settings);
    project.eval(&project.row(Benchmark::SweBenchC), &[project.patch(FIX)], flags)
}

fn resolved(ran: Ran) -> Value {
    let record = ran.expect(0).records().remove(0);
    assert_eq!(record["outcome"], "resolved", "{record}");
    record
}

fn a_compiler_takes_the_usual_names() {
    const NAMES: [&str; 8] = [
        "cc",
        "c++",
        "gcc",
        "g++",
        "cpp",
        "gcov",
        "x86_64-linux-gnu-gcc",
        "x86_64-linux-gnu-g++",
    ];
    let project = Project::new();
    project
        .place
        .write("recipe.lock", include_str!("../../recipes/valkey.lock"));
    let ask = format!(
        r#"for name in {}; do echo "PASS: $name=$($name --version | grep -oPm1 '\) \K\d+')"; done
        cc -flto -c stamp.c -o lto.o; echo "PASS: lto=$(grep -q gnu.lto lto.o && echo on || echo off)""#,
        NAMES.join(" ")
    );
    for (flags, version, lto) in [
        (&[][..], 11, "on"),
        (&["--no-lto"], 11, "off"),
        (&["--rootfs", "bookworm-gcc12"], 12, "on"),
    ] {
        let record = resolved(grade(&project, "compiler = 'gcc-11'", &ask, flags));
        for name in NAMES
            .map(|name| format!("{name}={version}"))
            .into_iter()
            .chain([format!("lto={lto}")])
        {
            assert_eq!(record["tests"][&name], "passed", "{name} with {flags:?}: {record}");
        }
        assert_ne!(record["reused"]["compiler_runs"], 0, "{record}");
    }
}

/// Serves `/data.txt`, whose one word no other test has stored. Returns that word and its SHA-256 too.
fn serve_data(project: &Project) -> (Server, String, String) {
    let word = project.place.path("").display().to_string();
    project.place.write("served/data.txt", &word);
    let sha256 = hex::encode(Sha256::digest(&word));
    (Server::start(project.place.path("served"), 0), word, sha256)
}

fn downloads_are_fetched_once() {
    let project = Project::new();
    let (server, word, sha256) = serve_data(&project);
    let url = format!("{}/data.txt", server.url);
    let settings =
        format!("downloads = [{{ url = '{url}', sha256 = '{sha256}' }}, {{ url = '{url}?{word}', name = 'free' }}]");
    let read = "echo PASS: $(cat /downloads/data.txt /downloads/free)";
    let first = resolved(grade(&project, &settings, read, &["--cold"]).saying(&format!("sha256 = \"{sha256}\"")));
    assert_eq!(first["tests"][word.repeat(2)], "passed", "{first}");
    assert_eq!(server.take_requests(), ["/data.txt", "/data.txt"]);

    project.place.write("served/data.txt", "changed");
    let second = resolved(grade(&project, &settings, read, &["--cold"]));
    assert_eq!(
        (&second["tests"], &second["digests"]["rootfs"]),
        (&first["tests"], &first["digests"]["rootfs"])
    );
    assert_eq!(server.take_requests(), [""; 0]);
}

fn a_download_must_match_its_pin() {
    let project = Project::new();
    let (server, _, sha256) = serve_data(&project);
    project.place.write("served/data.txt", "changed");
    for (file, why) in [("data.txt", "and the recipe pins"), ("gone.txt", "HTTP 404")] {
        let settings = format!("downloads = [{{ url = '{}/{file}', sha256 = '{sha256}' }}]", server.url);
        let record = grade(&project, &settings, ":", &[]).expect(1).records().remove(0);
        let reason = record["reason"].as_str().unwrap();
        assert!(
            record["outcome"] == "infra_error" && reason.contains(file) && reason.contains(why),
            "{record}"
        );
    }
}

fn submodules_left_out_are_not_needed() {
    let mut project = Project::new();
    let base = project.place.host(
        r#"mkdir repos/acme/lib; cd repos/acme/lib; git init -q; echo here > file; git add .; git commit -qm lib
        lib=$(git rev-parse HEAD); cd ../calc
        for name in lib absent; do
            printf '[submodule "%s"]\npath = deps/%s\nurl = ../%s.git\n' $name $name $name >> .gitmodules
            mkdir -p deps/$name; git update-index --add --cacheinfo 160000,$lib,deps/$name
        done
        git add .gitmodules; git commit -qm submodules; git rev-parse HEAD"#,
    );
    project.base = base.trim().to_owned();
    let look = "git submodule sync deps/lib && git submodule update --init deps/lib && echo PASS: deps/*/*";
    let record = resolved(grade(&project, "submodules = ['deps/l*']", look, &["--cold"]));
    assert_eq!(record["tests"]["deps/lib/file"], "passed", "{record}");
    project
        .place
        .run(&["fetch", "rows.jsonl", "--repos", "repos", "--recipe", "recipe.toml"])
        .expect(0);
    let whole = grade(&project, "", look, &["--cold"]).expect(1).records().remove(0);
    assert!(
        whole["reason"].as_str().unwrap().contains("submodule deps/absent"),
        "{whole}"
    );
}

const MULTILINGUAL: &str = "swe-bench-multilingual/test.c-cpp.jsonl";

fn published(file: &str) -> (PathBuf, Vec<Value>) {
    let path = shared().unwrap().join("data").join(file);
    let text = std::fs::read_to_string(&path).unwrap();
    (
        path,
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
    )
}

fn plans(place: &Place, dataset: &Path) -> Vec<Value> {
    let tasks = Ran::of(place.command(&["eval", "--dry-run", "--json"]).arg(dataset))
        .expect(0)
        .records();
    tasks.into_iter().map(|mut task| task["plan"].take()).collect()
}

fn every_published_row_has_a_plan() {
    let place = Place::new();
    for (file, compiler) in [
        (MULTILINGUAL, "gcc-11"),
        ("multi-swe-bench/jqlang__jq_dataset.jsonl", "gcc-11"),
        ("multi-swe-bench/facebook__zstd_dataset.jsonl", "gcc-9"),
        ("multi-swe-bench/fmtlib__fmt_dataset.jsonl", "gcc-14"),
    ] {
        let (path, rows) = published(file);
        let plans = plans(&place, &path);
        assert_eq!(plans.len(), rows.len(), "{file}");
        for (plan, row) in plans.iter().zip(rows) {
            assert!(plan["recipe"].is_string(), "{plan}");
            assert_eq!(
                [&plan["compiler"]["used"], &plan["compiler"]["benchmark"]],
                [compiler; 2],
                "{plan}"
            );
            let has_one_test = row["fixed_tests"].get("all tests").is_some();
            assert_eq!(plan["parser"] == "exit-status", has_one_test, "{plan}");
        }
    }
}

fn a_row_without_its_script_gets_the_same_commands() {
    let place = Place::new();
    let (path, mut rows) = published(MULTILINGUAL);
    for row in &mut rows {
        row.as_object_mut()
            .unwrap()
            .retain(|key, _| !["eval_script", "log_parser"].contains(&key.as_str()));
    }
    place.write("rows.json", Value::from(rows).to_string());
    let with_scripts = plans(&place, &path);
    let without = plans(&place, &place.path("rows.json"));
    assert_eq!(with_scripts.len(), without.len());
    for (theirs, ours) in with_scripts.iter().zip(&without) {
        assert_eq!(
            [&ours["parser"], &ours["rootfs"]],
            [&theirs["parser"], &theirs["rootfs"]]
        );
        let [script, commands] = [theirs, ours].map(|plan| plan["script"].as_str().unwrap());
        let (before, after) = script.split_once(": '>>>>> Start Test Output'\n(").unwrap();
        let test = after.split_once(") | cat\n").unwrap().0;
        assert!(commands.contains(&format!("\n{test}\n")), "{test} is not in {commands}");
        // The test patch comes in a here-document, and the build after it.
        let build = before.rsplit_once("\nEOF_").unwrap().1.lines().skip(1);
        for command in build.filter(|command| !["mkdir -p build", "cd .."].contains(command)) {
            assert!(commands.contains(command), "{command} is not in {commands}");
        }
    }
}
