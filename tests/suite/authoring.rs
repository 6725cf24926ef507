//! `recipe init`, `check` and `parse`, with real build systems and test frameworks.

mod frameworks;
mod prompts;
mod validated_rows;

use serde_json::{Value, json};

use crate::support::{Place, Ran};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    frameworks::register(suite);
    validated_rows::register(suite);
    prompts::register(suite);
    tests!(suite, Ok(());
        each_adapter_reads_its_real_framework,
        init_finds_the_package_of_a_missing_header,
        init_moves_on_to_a_compiler_that_builds,
        parse_warns_of_duplicates,
    );
}

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn result(ran: Ran) -> Value {
    serde_json::from_str(&ran.expect(0).stdout).unwrap()
}

fn each_adapter_reads_its_real_framework() {
    let place = Place::new();
    place.host(&format!("cp -r '{CHECKOUT}'/tests/frameworks/* ."));
    place
        .run(&["recipe", "check", "--log", "log"])
        .expect(0)
        .saying("1 passed, 1 failed");
    let expected = [
        "Core sums:bad=failed Core sums:crashes=failed Core sums:good=passed Core sums:good:1=passed",
        "bad=failed good=passed unfit=skipped",
        "bad=failed good <T>=passed throws=failed unfit=skipped",
        "calc.bad=failed calc.good=passed",
        r"3=passed bad=failed good \# 1=passed unfit=skipped",
        "bad=failed crashes=failed good.1=passed unfit=skipped",
        "calc / good OK=passed calc / unfit=skipped calc:unit / bad=failed",
        "bad=failed calc.bad=failed calc.good=passed calc.unfit=skipped crashes=failed good.1=passed unfit=skipped",
        "calc.bad=failed calc.good=passed calc.unfit=skipped",
    ];
    let read = |section: &str| {
        let (parser, output) = section.split_once('\n').unwrap();
        place.write("section", output);
        let found = result(place.run(&["recipe", "parse", "section", "--parser", parser, "--json"]));
        assert_eq!(found["duplicates"], json!({}), "{parser}");
        let tests = found["tests"].as_object().unwrap().iter();
        Vec::from_iter(tests.map(|(name, status)| format!("{name}={}", status.as_str().unwrap()))).join(" ")
    };
    assert_eq!(
        Vec::from_iter(place.read("log").split("\n@@ ").skip(1).map(read)),
        expected
    );
}

fn init_finds_the_package_of_a_missing_header() {
    let place = Place::new();
    place.write(
        "calc/a.c",
        "#include <zlib.h>\nint main(void) { return !zlibVersion(); }\n",
    );
    place.write(
        "calc/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(calc C)\noption(CALC_BUILD_TESTS \"\" OFF)\nif(CALC_BUILD_TESTS)\n\
         enable_testing()\nadd_executable(a a.c)\ntarget_link_libraries(a z)\nadd_test(NAME links COMMAND a)\nendif()\n",
    );
    assert_eq!(
        result(place.run(&["recipe", "init", "calc", "--json"]))["tests"],
        json!({"links": "passed"})
    );
    assert!(
        place.read("recipe.toml").contains("\"zlib1g-dev\", # zlib.h")
            && place.read("recipe.lock").contains("zlib1g-dev")
    );
    place.run(&["recipe", "init", "calc"]).expect(2).saying("--force");
    place.host("sed -i /zlib1g/d recipe.toml");
    place
        .run(&["recipe", "check", "recipe.toml", "calc"])
        .expect(1)
        .saying("zlib.h: No such file");
    place
        .run(&["recipe", "check"])
        .expect(2)
        .saying("is not the top of a project");
}

fn init_moves_on_to_a_compiler_that_builds() {
    let place = Place::new();
    place.write(
        "a.c",
        "#if __GNUC__ > 10\n#error too new\n#endif\nint main(void) { return 0; }\n",
    );
    place.write("Makefile", "all: a\ncheck: a\n\t@./a && echo 'ok 1 - runs'\n");
    place.host("git init -q; git add .; git commit -qm a; git remote add origin git@forge.test:acme/calc.git");
    place.run(&["recipe", "init"]).expect(0).saying("passed   runs");
    let recipe = place.read("recipe.toml");
    for line in [
        "rootfs = \"bullseye-gcc10\"",
        "parser = \"tap\"",
        "repos = [\"acme/calc\"]",
    ] {
        assert!(recipe.lines().any(|own| own == line), "{recipe}");
    }
}

fn parse_warns_of_duplicates() {
    let place = Place::new();
    place.write("log", "\u{feff}ok 1 - a\r\nok 2 - \x1b]0;b\r\nnot ok 3 - a\r\n");
    let ran = place
        .run(&["recipe", "parse", "log"])
        .expect(0)
        .saying("2 tests are `a`");
    assert_eq!(
        ran.stdout,
        "passed   \\u{1b}]0;b\nfailed   a\n2 tests, read by the parser tap\n"
    );
    // PowerShell saves a command's output like this.
    let utf16 = place
        .read("log")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<u8>>();
    place.write("utf16-log", utf16);
    assert_eq!(
        place.run(&["recipe", "parse", "utf16-log"]).expect(0).stdout,
        ran.stdout
    );
    place
        .run(&["recipe", "parse", "log", "--parser", "Meson"])
        .expect(1)
        .saying("found no test");
    place
        .run(&["recipe", "parse", "log", "--parser", "nose"])
        .expect(2)
        .saying("one of: automake, tap");
}
