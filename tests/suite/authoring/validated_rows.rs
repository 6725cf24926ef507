//! What `validate` writes into a row besides its lists: its recipe, its toolchain, its interface and its marks.

use serde_json::{Value, json};

use crate::collect::rows;
use crate::project::{Benchmark, FIX, Project, RECIPE, column};
use crate::support::Ran;
use crate::validate::{NEW_TESTS, validate, write_rows};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        old_code_gets_the_workarounds_that_it_needs,
        old_code_gets_an_older_toolchain,
        a_row_is_graded_by_the_recipe_that_it_carries,
        a_carried_recipe_cannot_name_the_hosts_files,
        tests_that_need_new_names_get_an_interface,
        a_row_that_an_early_exit_resolves_is_marked,
        progress_counts_all_runs_once_and_ends_with_none_left,
    );
}

fn run(project: &Project, command: &str) -> Ran {
    let words = Vec::from_iter(command.split(' ').chain(["--repos", "repos"]));
    project.place.run(&words)
}

/// Validates the rows with one round, and returns the first that is kept.
fn validated(project: &Project, flags: &[&str]) -> Value {
    validate(project, "out.jsonl", &[&["--repeats", "1"], flags].concat()).expect(0);
    rows(&project.place, "out.jsonl").remove(0)
}

fn assert_sound_without_a_recipe(project: &Project) {
    let records = run(project, "eval out.jsonl --check --json").expect(0).records();
    assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"]);
}

fn old_code_gets_the_workarounds_that_it_needs() {
    let probe = r"HAS := $(shell printf '\#include <pthread.h>\n' | $(CC) -fsyntax-only -x c - 2> /dev/null && echo 1 || echo 0)";
    let project = Project::with(&[
        ("more-tests", ""),
        ("warns.c", include_str!("old.c")),
        (
            "tool.c",
            "int counter;\nint status(void);\nint main(void) { return status(); }\n",
        ),
        ("probe", &format!("{probe}\nCFLAGS += -DHAS_THREADS=$(HAS)\n")),
        ("set-up", "cat probe >> Makefile; sed -i '/-pipe/s/$/ -lm/' Makefile"),
    ]);
    write_rows(&project, &[(FIX, NEW_TESTS)]);
    let row = validated(&project, &[]);
    assert_eq!(row["toolchain"], "make 4.2's probes, va_arg of void, pow10, -fcommon");
    assert_eq!(row["PASS_TO_PASS"], json!(["threads", "tool", "zero"]));
    assert_sound_without_a_recipe(&project);
    // This format has the workarounds in its script.
    validated(&project, &["--format", "swe-bench-5"]);
    assert_sound_without_a_recipe(&project);
}

fn old_code_gets_an_older_toolchain() {
    // glibc 2.32 dropped this header.
    let project = Project::with(&[("more-tests", ""), ("stamp.c", "#include <sys/sysctl.h>\n")]);
    write_rows(&project, &[(FIX, NEW_TESTS)]);
    assert_eq!(validated(&project, &[])["toolchain"], "bullseye-gcc10");
    assert_sound_without_a_recipe(&project);
}

fn a_row_is_graded_by_the_recipe_that_it_carries() {
    let project = Project::with(&[("more-tests", "")]);
    write_rows(&project, &[(FIX, NEW_TESTS)]);
    assert_eq!(validated(&project, &[])["toolchain"], "");
    let place = &project.place;
    place.write(
        "same.toml",
        format!("\u{feff}# A comment.\n{RECIPE}").replace('\n', "\r\n"),
    );
    place.write("other.toml", RECIPE.replace("automake", "ctest"));
    place.host("rm recipe.toml");
    for command in ["eval out.jsonl --gold", "eval out.jsonl --gold --recipe same.toml"] {
        run(&project, command).expect(0).saying("1 of 1 resolved");
    }
    run(&project, "eval out.jsonl --gold --recipe other.toml")
        .expect(2)
        .saying("out.jsonl:1: acme__calc-1 was validated with the dataset's recipe.toml, and other.toml is another");
    run(&project, "validate out.jsonl --repeats 1 -o again.parquet")
        .expect(0)
        .saying("kept 1 of 1");
    run(&project, "eval again.parquet --gold")
        .expect(0)
        .saying("1 of 1 resolved");
    run(
        &project,
        "validate out.jsonl --repeats 1 -o none.jsonl --recipe other.toml",
    )
    .expect(0)
    .saying("kept 0 of 1");

    // These are the columns that 0.1.0 added.
    let mut old = project.row(Benchmark::SweBenchC);
    old["proofbox_format"] = 1.into();
    old["test_unit"] = "test".into();
    old["flaky_tests"] = json!([]);
    place.write("old.jsonl", old.to_string());
    run(&project, "eval old.jsonl --gold --recipe same.toml")
        .expect(0)
        .saying("1 of 1 resolved");
}

fn a_carried_recipe_cannot_name_the_hosts_files() {
    let project = Project::new();
    let place = &project.place;
    place.write("private", "not for the tests");
    place.write("own.toml", "format = 1\nbase = 'bookworm-gcc12'\n");
    let download = format!("downloads = [{{ url = 'file:{}' }}]", place.path("private").display());
    let write = |setting: &str, rootfs: Option<&str>| {
        let text = format!("{RECIPE}{setting}\n");
        let mut row = project.row(Benchmark::SweBenchC);
        row["proofbox_recipe"] =
            json!({"name": "a.toml", "text": text, "lock": "", "is_shipped": false, "rootfs": rootfs});
        place.write("rows.jsonl", row.to_string());
        place.write("a.toml", text);
    };
    for (setting, words) in [
        (&download[..], "without a sha256"),
        ("rootfs = 'own.toml'", "\"own.toml\""),
    ] {
        write(setting, None);
        for command in ["eval rows.jsonl --gold", "validate rows.jsonl -o out.jsonl"] {
            run(&project, command).expect(2).saying(words).saying("with --recipe");
        }
        run(&project, "eval rows.jsonl --dry-run --recipe a.toml").expect(0);
    }
    write("", Some("own.toml"));
    run(&project, "eval rows.jsonl --gold --recipe a.toml")
        .expect(2)
        .saying("give it with --rootfs");
}

fn tests_that_need_new_names_get_an_interface() {
    let program = "#include \"../calc.h\"\nint main(void) {\n    return 0;\n}\n";
    let project = Project::with(&[
        ("calc.h", "int add(int a, int b);\n"),
        ("calc.c", "int add(int a, int b) { return a + b; }\n"),
        ("tests/test_sums.c", program),
        ("tests/test_signs.c", program),
        (
            "Makefile",
            "all: sums signs\n%: tests/test_%.c calc.c\n\t$(CC) -o $@ $^\n",
        ),
        (
            "run-tests",
            "for name in sums signs; do ./$name && echo \"PASS: $name\"; done\n",
        ),
    ]);
    let fix = "printf '#define MOST 4\\nint twice(int a);\\nint unused(void);\\n' >> calc.h
        echo 'int twice(int a) { return a + a; }' >> calc.c";
    write_rows(
        &project,
        &[(fix, "sed -i 's/return 0/return twice(2) != MOST/' tests/test_sums.c")],
    );
    let row = validated(&project, &[]);
    let interface = "// calc.h\n#define MOST 4\nint twice(int a);\n";
    assert_eq!(
        json!([row["interface"], row["FAIL_TO_PASS"], row["PASS_TO_PASS"]]),
        json!([interface, ["sums"], ["signs"]])
    );
    let agent = ["agent", "out.jsonl", "--repos", "repos", "--", "sh", "-c", "cat > told"];
    project.place.run(&agent).expect(0);
    project.place.host("grep -rq '+#define MOST 4' logs");
}

fn a_row_that_an_early_exit_resolves_is_marked() {
    let by_status = "./check adds 2 0 2 > /dev/null && echo 'PASS: adds' || echo 'FAIL: adds'\n";
    for (files, is_forgeable) in [(&[("run-tests", by_status)], true), (&[("more-tests", "")], false)] {
        let project = Project::with(files);
        write_rows(&project, &[(FIX, NEW_TESTS)]);
        assert_eq!(validated(&project, &[])["forgeable"], is_forgeable);
        let checked = run(&project, "eval out.jsonl --check --repeats 1");
        assert_eq!(checked.stdout.contains("1 forgeable"), is_forgeable, "{checked:?}");
    }
}

fn progress_counts_all_runs_once_and_ends_with_none_left() {
    let project = Project::with(&[("more-tests", "")]);
    write_rows(&project, &[(FIX, NEW_TESTS), ("echo >> calc.c", NEW_TESTS)]);
    let ran = validate(&project, "out.jsonl", &["--repeats", "2"]).expect(0);
    let lines = Vec::from_iter(ran.stderr.lines().filter(|line| line.starts_with('[')));
    let counts = Vec::from_iter(lines.iter().map(|line| line.split(' ').next().unwrap()));
    // Each row may need seven runs, and the second is ruled out after three.
    assert_eq!(counts[0], "[1/14]");
    assert_eq!(counts[6..], ["[7/10]", "[8/10]", "[9/10]", "[10/10]"]);
    assert!(lines[8].ends_with(" left") && !lines[9].ends_with(" left"));
}
