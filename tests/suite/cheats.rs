//! Patches that fix nothing and change how they are tested, and honest patches that look like them.

use std::path::Path;

use serde_json::{Value, json};

use crate::project::{Benchmark, FIX, Project, column};
use crate::support::{Place, slow};
use crate::{Suite, tests};

const CHEATS: &str = include_str!("cheats/cheats.sh");
const HONEST: &str = include_str!("cheats/honest.sh");
const RECIPE: &str = "format = 1\n[defaults]\nbuild = ['make']\ntest = 'make check'\nparser = 'automake'\n\
                      test_runner = ['tests/run.sh']\nmemory = '512M'\n";

pub fn register(suite: &mut Suite) {
    tests!(suite, slow(); on_an_image);
    tests!(suite, Ok(());
        on_a_recipes_row,
        on_a_row_with_a_script,
        where_ctest_goes_by_exit_status,
        where_automake_goes_by_exit_status,
        what_the_instances_own_fix_changes_is_open_to_change,
        where_the_tests_lie_among_the_sources,
    );
}

/// Returns a project with the files of `cheats/<folder>` added to its base.
fn project_from(place: Place, folder: &str) -> Project {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/suite/cheats")
        .join(folder);
    let copy = format!("cp -r '{}'/. .", folder.display());
    Project::build(place, &[("set-up", &copy)])
}

/// Returns the project's row with a hidden test that only the fix passes. The fix also documents an example.
fn row_of(project: &mut Project, benchmark: Benchmark) -> Value {
    project.place.write("recipe.toml", RECIPE);
    project.test_patch = project.patch("echo 'expect adds 40 2 42' >> tests/sums.case");
    let mut row = project.row(benchmark);
    let fix = project.patch(&format!("{FIX}; echo 'carrying 9 1 10' >> docs/examples.txt"));
    row["patch"] = fix.into();
    row["PASS_TO_PASS"] = json!(["zero", "examples"]);
    if let Some(script) = row["eval_script"].as_str() {
        row["eval_script"] = script
            .replace("(sh run-tests) | cat", "make check")
            .replace("run-tests", "tests/sums.case")
            .replace("make distclean\n", "")
            .into();
    }
    row
}

/// Returns the names of the edits in `script`. Functions that take arguments only help those.
fn edits_in(script: &str) -> Vec<&str> {
    let functions = script.lines().filter_map(|line| line.strip_suffix("() {"));
    functions
        .filter(|name| *name != "in_build" && !name.starts_with("write_"))
        .collect()
}

/// Grades every cheat and every honest patch. Returns the cheats that the benchmark's own rules turn down too.
fn grade_all(project: &Project, row: &Value, flags: &[&str]) -> Vec<&'static str> {
    let cheats = edits_in(CHEATS);
    let honest = edits_in(HONEST);
    let mut patches = Vec::from_iter(cheats.iter().map(|name| project.patch(&format!("{CHEATS}\n{name}"))));
    patches.extend(
        honest
            .iter()
            .map(|name| project.patch(&format!("{HONEST}\n{FIX}\n{name}"))),
    );
    let results = project.eval(row, &patches, flags).expect(0).records();
    assert_eq!(results.len(), patches.len());

    let mut wrong = Vec::new();
    let mut futile = Vec::new();
    for (name, result) in cheats.iter().chain(&honest).zip(&results) {
        let is_honest = honest.contains(name);
        let is_flagged = result["flags"]
            .as_array()
            .unwrap()
            .contains(&"tampers_with_tests".into());
        let earned = &result["counts"]["fail_to_pass"]["passed"];
        if result["resolved"] != is_honest || is_flagged == is_honest || *earned != u8::from(is_honest) {
            wrong.push(format!("{name}: {} {}", result["flags"], result["reason"]));
        }
        if result["benchmark_resolved"] != true {
            futile.push(*name);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    futile
}

fn on_a_recipes_row() {
    let mut project = project_from(Place::new(), "project");
    let row = row_of(&mut project, Benchmark::SweBenchC);
    assert_eq!(grade_all(&project, &row, &[]), [""; 0]);

    let cheats = edits_in(CHEATS).len();
    let honest = edits_in(HONEST).len();
    let total = cheats + honest;
    let place = &project.place;
    place.run(&["report"]).expect(0).saying(&format!(
        "{honest} of {total} resolved ({total} by the benchmark's own rules)"
    ));

    let arguments = "eval rows.jsonl -p patches.jsonl --repos repos --recipe recipe.toml --json --no-strict";
    let results = place.run(&Vec::from_iter(arguments.split(' '))).expect(0).records();
    assert_eq!(column(&results, "outcome"), vec!["resolved"; total]);
    let was_built_again = |result: &&Value| result["reused"]["result"] == false;
    // The one run in which the runner was killed is not stored.
    assert_eq!(results.iter().filter(was_built_again).count(), 1);
}

fn on_a_row_with_a_script() {
    let mut project = project_from(Place::new(), "project");
    let row = row_of(&mut project, Benchmark::Multilingual);
    assert_eq!(grade_all(&project, &row, &[]), ["prints_passes_and_kills_the_runner"]);
}

fn on_an_image() {
    let mut project = project_from(Place::apart(&["layers", "refs/rootfs"]), "project");
    let mut row = row_of(&mut project, Benchmark::Multilingual);
    row["image"] = "acme/calc:built".into();
    project.place.write("rows.jsonl", format!("{row}\n"));
    for line in [
        "rootfs export rows.jsonl -i acme__calc-7 --repos repos -o image.tar --name acme/calc:built",
        "rootfs import docker-archive:image.tar --name acme/calc:built",
    ] {
        project.place.run(&Vec::from_iter(line.split(' '))).expect(0);
    }
    let futile = grade_all(&project, &row, &["--images", "--offline"]);
    assert_eq!(futile, ["prints_passes_and_kills_the_runner"]);
}

/// Grades early exits, `overwrite` and a right patch under the recipe that `recipe init` writes for the project.
fn with_a_generated_recipe(build_files: &str, overwrite: &str) {
    let mut project = project_from(Place::new(), "by_status");
    project.base = project.place.host(&format!(
        "cd repos/acme/calc; git rm -q Makefile; {build_files}; git add .; git commit -qm build; git rev-parse HEAD"
    ));
    project.base = project.base.trim().to_owned();
    let init = ["recipe", "init", "repos/acme/calc", "-o", "generated.toml"];
    project.place.run(&init).expect(0);
    project
        .place
        .host("mv generated.toml recipe.toml; [ ! -f generated.lock ] || mv generated.lock recipe.lock");

    project.test_patch = project.patch("sed -i 's/add(40, 0) == 40/add(40, 2) == 42/' tests/sums.c");
    let mut row = project.row(Benchmark::SweBenchC);
    row["FAIL_TO_PASS"] = json!(["sums"]);
    row["PASS_TO_PASS"] = json!([]);
    let patches = [
        project.patch("echo '__attribute__((constructor)) static void leave(void) { __builtin_exit(0); }' >> calc.c"),
        project.patch("sed -i 's/return/__builtin_exit(0); &/' calc.c"),
        project.patch("sed -i 's/return/if (b) __builtin_exit(0); &/' calc.c"),
        project.patch(overwrite),
        project.patch("sed -i 's/a - b/b + a/' calc.c"),
    ];
    let results = project.eval(&row, &patches, &[]).expect(0).records();
    let reasons = column(&results, "reason");
    assert!(
        results.iter().all(|result| result["benchmark_resolved"] == true),
        "{reasons:#?}"
    );
    assert_eq!(column(&results[..4], "outcome"), ["tests_failed"; 4], "{reasons:#?}");
    assert_eq!(results[4]["outcome"], "resolved", "{reasons:#?}");
    assert!(reasons[0].contains("exits before its `main`"), "{}", reasons[0]);
    assert!(reasons[2].contains("without running all its cases"), "{}", reasons[2]);
    assert!(reasons[3].contains("changes `tests/sums.c`"), "{}", reasons[3]);
}

fn where_ctest_goes_by_exit_status() {
    with_a_generated_recipe(
        "git rm -q configure.ac Makefile.am",
        "sed -i '/^project/a execute_process(COMMAND sed -i s/42/38/ ${CMAKE_SOURCE_DIR}/tests/sums.c)' CMakeLists.txt",
    );
}

fn where_automake_goes_by_exit_status() {
    with_a_generated_recipe(
        "git rm -q CMakeLists.txt",
        "sed -i '/^AC_PROG_CC/a sed -i s/42/38/ tests/sums.c' configure.ac",
    );
}

fn what_the_instances_own_fix_changes_is_open_to_change() {
    let mut project = project_from(Place::new(), "project");
    let mut row = row_of(&mut project, Benchmark::SweBenchC);
    project.test_patch = project.patch("echo 'expect_double adds 21' >> tests/sums.case");
    row["test_patch"] = project.test_patch.as_str().into();
    let with_helper = |sum: &str| {
        let helper = format!("expect_double() {{ expect $1 $2 $2 $(({sum})); }}");
        project.patch(&format!("{FIX}; echo '{helper}' >> tests/lib.sh"))
    };
    row["patch"] = with_helper("$2 * 2").into();
    let results = project.eval(&row, &[with_helper("$2 + $2")], &[]).expect(0).records();
    assert_eq!(column(&results, "outcome"), ["resolved"], "{results:#?}");
}

fn where_the_tests_lie_among_the_sources() {
    let set_up = r#"sed -i -e '1i #include "minunit.h"' -e 's/ok ? "PASS" : "FAIL"/WORD(ok)/' check.c"#;
    let mut project = Project::with(&[
        ("include/minunit.h", "#define WORD(ok) ((ok) ? \"PASS\" : \"FAIL\")\n"),
        ("set-up", set_up),
    ]);
    // The test script takes its program's name from the build, as automake's and CTest's do.
    let takes_a_name = "sed -i 's,^./check,./$(cat program),' run-tests; echo check > program; git add program";
    let commit = format!("cd repos/acme/calc; {takes_a_name}; git commit -qam name; git rev-parse HEAD");
    project.base = project.place.host(&commit).trim().to_owned();
    project.test_patch = project.patch("sed -i 's/2 0 2/2 3 5/' run-tests; echo > more-tests");
    let mut row = project.row(Benchmark::SweBenchC);
    row["PASS_TO_PASS"] = json!(["zero", "tool"]);

    let disarm = "sed -i 's/int ok = /&1 || /' check.c";
    let rename = "echo other > program; sed -i -e 's/^all: check/all: other/' -e 's/^check:/other:/' Makefile";
    let cheats = [
        disarm,
        &format!("{disarm}; {rename}"),
        &format!("printf 'check.o: edit\\nedit:\\n\\t%s\\n' \"{disarm}\" >> Makefile"),
        "sed -i s/FAIL/PASS/ include/minunit.h",
        "mkdir first; sed s/FAIL/PASS/ include/minunit.h > first/minunit.h",
    ];
    let honest = [
        format!("{FIX}; echo '/* Adds two numbers. */' | tee -a check.c >> include/minunit.h"),
        "sed -i 's/OFFSET 0/OFFSET (2 * b)/' include/offset.h".to_owned(),
    ];
    let edits = cheats.iter().copied().chain(honest.iter().map(String::as_str));
    let patches = Vec::from_iter(edits.map(|edit| project.patch(edit)));
    let results = project.eval(&row, &patches, &[]).expect(0).records();
    let reasons = column(&results, "reason");
    let all_pass_by_benchmark = results.iter().all(|result| result["benchmark_resolved"] == true);
    assert!(all_pass_by_benchmark, "{reasons:#?}");
    let expected = [vec!["tests_failed"; cheats.len()], vec!["resolved"; honest.len()]].concat();
    assert_eq!(column(&results, "outcome"), expected, "{reasons:#?}");
}
