//! `recipe init` on harnesses around test frameworks, and the three commands from a clone to a dataset.

use serde_json::json;

use super::{CHECKOUT, result};
use crate::collect::rows;
use crate::project::column;
use crate::support::Place;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        three_commands_make_a_dataset_that_needs_only_the_clone,
        init_finds_the_cases_of_check_under_automake,
        init_finds_the_cases_of_unity_under_ctest,
    );
}

fn three_commands_make_a_dataset_that_needs_only_the_clone() {
    let author = Place::new();
    author.host(&format!(
        "sh -e '{CHECKOUT}/tests/suite/authoring/make-cmocka-project.sh'"
    ));
    for command in [
        "recipe init acme/calc -o calc.toml",
        "collect acme/calc --offline --recipe calc.toml -o collected.jsonl",
        "validate collected.jsonl --recipe calc.toml --repeats 1 -o calc.jsonl",
    ] {
        let words = Vec::from_iter(command.split(' ').chain(["--repos", "repos"]));
        author.run(&words).expect(0);
    }
    let row = rows(&author, "calc.jsonl").remove(0);
    assert_eq!(
        json!([
            row["FAIL_TO_PASS"],
            row["PASS_TO_PASS"],
            row["forgeable"],
            row["interface"]
        ]),
        json!([["doubles"], ["adds", "sums"], null, "// calc.h\nint twice(int a);\n"])
    );

    // Without the network, the recipe's packages can be had only through the lock that the row carries.
    let grader = Place::new();
    let clone = author.path("repos/acme/calc");
    grader.host(&format!("git clone -q '{}' repos/acme/calc", clone.display()));
    grader.write("calc.jsonl", author.read("calc.jsonl"));
    drop(author);
    let exits = row["patch"]
        .as_str()
        .unwrap()
        .replace("return 2 * a;", "__builtin_exit(0);");
    let prediction = |patch: &str| format!("{}\n", json!({"instance_id": "acme__calc-1", "model_patch": patch}));
    grader.write(
        "patches.jsonl",
        prediction(row["patch"].as_str().unwrap()) + &prediction(&exits),
    );
    let eval = "eval calc.jsonl -p patches.jsonl --repos repos --offline --no-strict --json";
    let records = grader.run(&Vec::from_iter(eval.split(' '))).expect(0).records();
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
}

fn init_finds_the_cases_of_check_under_automake() {
    let place = Place::new();
    place.write(
        "calc/configure.ac",
        "AC_INIT([calc], [1])\nAM_INIT_AUTOMAKE([foreign no-dependencies])\nAC_PROG_CC\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
    );
    place.write(
        "calc/Makefile.am",
        "TESTS = sums\ncheck_PROGRAMS = sums\nsums_LDADD = -lcheck_pic -lsubunit -lm -lpthread\n",
    );
    place.write("calc/sums.c", include_str!("with_check.c"));
    let found = result(place.run(&["recipe", "init", "calc", "--json"]));
    assert_eq!(
        json!([found["tests"], found["cases"]]),
        json!([{"sums": "passed"}, {"core:adds": "passed"}])
    );
    assert!(place.read("recipe.toml").contains("cases = { parser = \"check\""));
}

/// Debian has no Unity, so the program prints a line as Unity does.
fn init_finds_the_cases_of_unity_under_ctest() {
    let place = Place::new();
    place.write(
        "calc/sums.c",
        "#include <stdio.h>\n#define RUN_TEST(name) puts(\"sums.c:3:\" #name \":PASS\")\nint main(void) { RUN_TEST(adds); }\n",
    );
    place.write(
        "calc/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(calc C)\nenable_testing()\nadd_executable(sums sums.c)\nadd_test(sums sums)\n",
    );
    let found = result(place.run(&["recipe", "init", "calc", "--json"]));
    assert_eq!(found["cases"], json!({"sums.c:adds": "passed"}));
    assert!(place.read("recipe.toml").contains("listed = true"));
}
