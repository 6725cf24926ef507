//! What build systems do is replayed, and no patch gets another result for that than it does from scratch.

use serde_json::json;

use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project, RECIPE, column};
use crate::reuse::compare_with_cold;
use crate::support::{has_program, slow};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        cmake_is_replayed_until_what_it_looked_at_changes,
        cmake_runs_where_a_script_measures_a_source,
        meson_is_replayed_until_what_it_looked_at_changes,
        meson_runs_where_a_script_measures_a_source,
        the_parts_of_autoreconf_are_replayed_where_the_whole_cannot_be,
        a_renamed_folder_is_replayed_with_all_that_it_holds,
        fail_fast_starts_with_the_deciding_tests_of_each_runner,
    );
    tests!(suite, slow(); clang_is_replayed_until_what_it_read_changes);
    tests!(suite, has_program("setarch", "no setarch"); another_kernel_replays_what_did_not_ask_about_it);
}

const CMAKE: &str = "['cmake -S . -B _build', 'cmake --build _build']";
const MESON: &str = "['meson setup _build', 'ninja -C _build', 'cp _build/check _build/tool .']
packages = ['meson', 'ninja-build']";
/// It changes the size and the time of two sources and the time of their folders, and nothing that a test could notice.
const HARMLESS: &str = "echo '/* A comment. */' | tee -a calc.c >> include/offset.h";

/// Returns the project with more `files`, and with another value of the recipe's `build`.
fn project_with(build: &str, files: &[(&str, &str)]) -> Project {
    let usual = [("read.h", "0\n"), ("listed.h", "\n")];
    let project = Project::with(&[&usual, files].concat());
    project.place.write("recipe.toml", RECIPE.replace("['make']", build));
    project
}

fn cmake_project(measure: &str) -> Project {
    let files = [
        ("CMakeLists.txt", include_str!("build_systems/CMakeLists.txt")),
        ("measure.cmake", measure),
        ("probe.c", "#include \"probed.h\"\nint main(void) { return 0; }\n"),
        ("probed.h", "\n"),
        ("template/optional.h", "\n"),
        ("include/optional.h", "\n"),
    ];
    project_with(CMAKE, &files)
}

fn meson_project(measure: &str) -> Project {
    let files = [
        ("meson.build", include_str!("build_systems/meson.build")),
        ("measure/meson.build", measure),
    ];
    project_with(MESON, &files)
}

fn cmake_is_replayed_until_what_it_looked_at_changes() {
    let edits = [
        "echo 1 > read.h",
        "mkdir more; echo > more/new.c",
        "echo oops > probed.h",
        "echo > extra.h",
        "echo 1 > table.txt",
        "printf '#undef OFFSET\\n#define OFFSET 1\\n' > template/optional.h",
        "echo 'set(MEASURED 1)' > measure.cmake",
        "git rm -q listed.h",
    ];
    let compared = compare_with_cold(&cmake_project(""), HARMLESS, &edits);
    compared.assert_replayed("cmake -S");

    let seconds = |line: &str| line.split_once(" s: ")?.0.rsplit(' ').next()?.parse::<f64>().ok();
    let costs: Vec<f64> = compared.explanations[1].lines().filter_map(seconds).collect();
    assert!(costs.len() > 1 && costs[0] > 0.0, "{costs:?}");
    assert!(costs.is_sorted_by(|a, b| a >= b), "-v does not sort by cost: {costs:?}");
}

fn cmake_runs_where_a_script_measures_a_source() {
    for measure in [
        "FILE (SIZE ${CMAKE_SOURCE_DIR}/listed.h SIZE)\nmath(EXPR MEASURED \"${SIZE} - 1\")",
        "if(NOT ${CMAKE_SOURCE_DIR}/read.h IS_NEWER_THAN ${CMAKE_SOURCE_DIR}/listed.h)\nset(MEASURED 1)\nendif()",
    ] {
        compare_with_cold(&cmake_project(measure), "echo >> README", &["echo >> listed.h"]);
    }
    let by_folder =
        "if(NOT ${CMAKE_SOURCE_DIR}/read.h IS_NEWER_THAN ${CMAKE_SOURCE_DIR}/template)\nset(MEASURED 1)\nendif()";
    compare_with_cold(&cmake_project(by_folder), "echo >> README", &["echo > template/new"]);
}

fn meson_is_replayed_until_what_it_looked_at_changes() {
    let edits = ["echo 1 > read.h", "echo > extra.h", "git rm -q listed.h"];
    compare_with_cold(&meson_project(""), HARMLESS, &edits).assert_replayed("meson setup");
}

fn meson_runs_where_a_script_measures_a_source() {
    let project = meson_project("bonus += fs.size('../listed.h') - 1\n");
    compare_with_cold(&project, "echo >> README", &["echo >> listed.h"]);
}

/// autoreconf overwrites `missing`, which git tracks, and so it cannot be known beforehand what `git describe` will say.
fn the_parts_of_autoreconf_are_replayed_where_the_whole_cannot_be() {
    let files = [
        ("configure.ac", include_str!("build_systems/configure.ac")),
        ("Makefile.am", include_str!("build_systems/Makefile.am")),
        ("missing", "\n"),
        ("table.inc", "0\n"),
    ];
    let project = project_with("['autoreconf -fi', './configure', 'make', 'cp checker check']", &files);
    let edits = ["echo 1 > read.h", "echo 'AM_CFLAGS = -UBONUS -DBONUS=1' >> Makefile.am"];
    let compared = compare_with_cold(&project, HARMLESS, &edits);
    assert!(compared.explanations[0].contains("it asks git about /testbed/missing"));
    compared.assert_replayed("/usr/bin/aclocal");
    compared.assert_replayed("/usr/bin/automake");
}

fn clang_is_replayed_until_what_it_read_changes() {
    let project = project_with("['make CC=clang-14']\npackages = ['clang-14']", &[]);
    let edits = [
        "sed -i 's/OFFSET 0/OFFSET 1/' include/offset.h",
        "mkdir first; echo '#define OFFSET 1' > first/offset.h",
        "echo 'export CCC_OVERRIDE_OPTIONS = +-UBONUS +-DBONUS=1' >> Makefile",
    ];
    let compared = compare_with_cold(&project, "echo >> tool.c", &edits);
    compared.assert_replayed("-o calc.o calc.c");
    assert!(
        compared.explanations[0].contains("stamp.c mentions the clock"),
        "{:#?}",
        compared.explanations
    );
}

fn a_renamed_folder_is_replayed_with_all_that_it_holds() {
    let project = Project::with(&[
        ("GNUmakefile", include_str!("build_systems/move-folder.mk")),
        ("move-folder", include_str!("build_systems/move-folder.sh")),
        ("parts/first", "1\n"),
        ("parts/second", "-1\n"),
    ]);
    let edits = ["echo 2 > parts/first", "echo 1 > parts/third", "git rm -q parts/second"];
    compare_with_cold(&project, HARMLESS, &edits).assert_replayed("`bash move-folder`");
}

/// The suite's first test hangs without the fix, so only a run that skips it can fail in time.
fn fail_fast_starts_with_the_deciding_tests_of_each_runner() {
    let files = [
        ("hangs", "#!/bin/sh\ngrep -q 'a + b' /testbed/calc.c || sleep 300\n"),
        ("sums", "#!/bin/sh\ngrep -q 'a + b' /testbed/calc.c\n"),
        ("set-up", "chmod +x hangs sums"),
        (
            "CTestTestfile.cmake",
            "add_test(hangs ./hangs)\nadd_test(sums ./sums)\n",
        ),
        (
            "meson.build",
            "project('calc')\nforeach name : ['hangs', 'sums']\ntest(name, find_program(name), is_parallel: false, timeout: 0)\nendforeach\n",
        ),
        (
            "configure.ac",
            "AC_INIT([calc], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        ),
        ("Makefile.am", "TESTS = hangs sums\n"),
    ];
    let project = Project::with(&files);
    let mut row = project.row(SweBenchC);
    row["FAIL_TO_PASS"] = json!(["sums"]);
    row["PASS_TO_PASS"] = json!(["hangs"]);
    for (parser, settings) in [
        ("ctest", "build = []\ntest = 'cd . && ctest | cat'"),
        (
            "automake",
            "build = ['autoreconf -fi', './configure']\ntest = 'make -k check'",
        ),
        (
            "meson",
            "build = ['meson setup _build']\ntest = 'meson test -C _build'\npackages = ['meson', 'ninja-build']",
        ),
    ] {
        let recipe = format!("format = 1\n[defaults]\nparser = '{parser}'\n{settings}\n");
        project.place.write("recipe.toml", recipe);
        let _ = std::fs::remove_file(project.place.path("recipe.lock"));
        let patches = [project.patch(FIX), project.patch("echo >> calc.c")];
        let records = project
            .eval(&row, &patches, &["--fail-fast", "--timeout", "120"])
            .records();
        assert_eq!(column(&records, "outcome"), ["resolved", "tests_failed"], "{parser}");
        assert_eq!(
            records[1]["tests"],
            json!({"hangs": "not_run", "sums": "failed"}),
            "{parser}"
        );
    }
}

fn another_kernel_replays_what_did_not_ask_about_it() {
    let work = include_str!("reuse/show-state.sh");
    let mut project = project_with(
        "['bash work > state; bash ask; make', 'test $(uname -r) = $(cat release)']",
        &[("work", work), ("ask", &format!("{work}uname -r > release\n"))],
    );
    let row = project.row_of_repository("kernel");
    project.eval(&row, &[project.patch(FIX)], &[]).expect(0);

    project.place.wrapper = ["setarch", "--uname-2.6"].map(String::from).into();
    let ran = project.eval(&row, &[project.patch(&format!("{FIX}; {HARMLESS}"))], &["-v"]);
    assert_eq!(column(&ran.records(), "outcome"), ["resolved"], "{ran:?}");
    let ran = ran.saying("while preparing: replayed");
    for unwanted in ["while preparing: replayed 0 commands", "ran `bash work`"] {
        assert!(!ran.stderr.contains(unwanted), "{}", ran.stderr);
    }
    let has_asked = |line: &str| line.contains("`bash ask`") && line.contains("the kernel or the processor");
    assert!(ran.stderr.lines().any(has_asked), "{}", ran.stderr);
}
