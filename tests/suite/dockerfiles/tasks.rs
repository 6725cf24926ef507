//! Grading on what a Dockerfile builds.

use serde_json::{Value, json};

use crate::project::{Benchmark, FIX, Project, RECIPE, column};
use crate::support::{Place, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_task_folder_is_graded_on_its_own_dockerfile,
        a_recipe_rests_on_a_dockerfile_or_on_commands,
    );
    tests!(suite, slow(); the_dockerfile_that_validate_writes_builds_and_grades);
}

/// The project, with tests that fail unless the root filesystem has the file /from-a-step.
fn project() -> Project {
    Project::with(&[("set-up", "sed -i '1i test -e /from-a-step || exit' run-tests")])
}

fn a_task_folder_is_graded_on_its_own_dockerfile() {
    let project = project();
    let place = &project.place;
    let row = project.row(Benchmark::Multilingual);
    let write = |name: &str, text: &str| place.write(&format!("tasks/acme__calc-7/{name}"), text);
    let settings = json!({
        "repo": "acme/calc", "base_commit": project.base, "version": "1", "log_parser": "parse_log_jq",
        "image": "registry.invalid/calc:7",
    });
    write("task.yaml", &settings.to_string());
    write("tests.json", r#"{"FAIL_TO_PASS": ["adds"], "PASS_TO_PASS": ["zero"]}"#);
    for (name, key) in [
        ("gold.patch", "patch"),
        ("test.patch", "test_patch"),
        ("eval.sh", "eval_script"),
    ] {
        write(name, row[key].as_str().unwrap());
    }
    place.host("cp -a repos/acme/calc tasks/acme__calc-7/calc");
    let start = "FROM bookworm-gcc12\nCOPY calc /testbed\nWORKDIR /testbed\n";
    write("Dockerfile", &format!("{start}RUN make && touch /from-a-step\n"));
    let outcomes = |flags: &[&str], status| {
        let ran = place.run(&[&["eval", "tasks", "--json"], flags].concat());
        column(&ran.expect(status).records(), "outcome").join(" ")
    };

    place.run(&["fetch", "tasks"]).expect(0).saying("to build: 1 ");
    assert_eq!(outcomes(&["--check", "--offline"], 0), "resolved tests_failed");
    let plan = place.run(&["eval", "tasks", "--gold", "--dry-run", "--json", "--repos", "repos"]);
    assert_eq!(plan.expect(0).records()[0]["plan"]["rootfs"], "bookworm-gcc12");

    write("Dockerfile", &format!("{start}RUN echo no luck; false\n"));
    let ran = place.run(&["eval", "tasks", "--gold", "--json"]).expect(1);
    let ran = ran.saying("Dockerfile:4").saying("no luck");
    assert_eq!(column(&ran.records(), "outcome"), ["infra_error"]);
}

fn a_recipe_rests_on_a_dockerfile_or_on_commands() {
    let project = project();
    let place = &project.place;
    let row = project.row(Benchmark::SweBenchC);
    let outcomes = |records: Vec<Value>| column(&records, "outcome").join(" ");
    let patches = [project.patch(FIX), project.patch("echo >> calc.c")];
    place.write("env/Dockerfile", "FROM bookworm-gcc12\nRUN touch /from-a-step\n");
    place.write(
        "own.toml",
        "format = 1\nbase = 'bookworm-gcc12'\nrun = ['true', 'touch /from-a-step']",
    );
    let bundle = [
        "bundle",
        "create",
        "rows.jsonl",
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
        "-o",
        "b",
    ];
    for (rootfs, bundle_status) in [("env", 2), ("own.toml", 0)] {
        place.write("recipe.toml", format!("{RECIPE}rootfs = '{rootfs}'\n"));
        assert_eq!(
            outcomes(project.eval(&row, &patches, &[]).expect(0).records()),
            "resolved tests_failed"
        );
        place.run(&bundle).expect(bundle_status);
    }

    let elsewhere = Place::apart(&[]);
    elsewhere
        .run(&["bundle", "load", place.path("b").to_str().unwrap()])
        .expect(0);
    let definition = place.path("own.toml");
    let build = ["rootfs", "build", "--offline", definition.to_str().unwrap()];
    let built = elsewhere.run(&build).expect(0);
    assert_eq!(built.stderr, "");
    assert_eq!(built.stdout, place.run(&build).expect(0).stdout);
}

fn the_dockerfile_that_validate_writes_builds_and_grades() {
    let project = Project::new();
    let place = &project.place;
    place.write("rows.jsonl", format!("{}\n", project.row(Benchmark::SweBenchC)));
    let flags = [
        "--repos",
        "repos",
        "--recipe",
        "recipe.toml",
        "--repeats",
        "1",
        "--format",
        "swe-bench-5",
    ];
    place
        .run(&[&["validate", "rows.jsonl", "-o", "out"][..], &flags].concat())
        .expect(0);

    // The image has the repository, and has git look for it there.
    let local = "COPY repos /repos\nRUN git config --system url.file:///repos/.insteadOf https://github.com/ \
                 && ln -s calc /repos/acme/calc.git\n";
    place.write("Dockerfile", format!("{}{local}", include_str!("debian.dockerfile")));
    place
        .run(&["rootfs", "build", ".", "--name", "debian:bookworm"])
        .expect(0);
    let ran = place.run(&["eval", "out", "--check", "--images", "--json"]);
    place.run(&["rootfs", "remove", "debian:bookworm"]).expect(0);
    let records = ran.expect(0).saying("RUN git init").records();
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
}
