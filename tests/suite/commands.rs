//! Replaying a build command leaves the same files as running it.
//!
//! The projects here report a checksum of each file in their tree as a test's name, so any difference shows in a result.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::project::Benchmark::SweBenchC;
use crate::project::{Project, RECIPE};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        a_command_runs_when_what_it_learnt_has_changed,
        what_cannot_be_replayed_always_runs,
        mutated_projects_build_as_from_scratch,
        instances_share_their_builds_and_nothing_else,
        tests_are_never_replayed,
        a_shell_killed_as_it_forks_leaves_nothing_stopped,
    );
}

/// A loop that makes a script slow enough to be worth a trace.
const BUSY: &str = "i=0; while [ $i -lt 60000 ]; do i=$((i + 1)); done\n";
/// A test command that passes one test for each file, named after the file's path, type, mode and checksum.
const EVERY_FILE: &str = r#"echo 'PASS: adds'; find . -name .git -prune -o -printf '%p:%y:%m:%l\n' | while read -r entry; do
    echo "PASS: $entry:$(cksum 2> /dev/null < "${entry%%:*}" | tr ' ' -)"; done"#;

/// Writes a recipe that runs `build` and then [`EVERY_FILE`], and returns a row for it.
fn with_build(project: &Project, build: &str) -> Value {
    let recipe = RECIPE.replace("['make']", &json!([build]).to_string());
    project.place.write(
        "recipe.toml",
        recipe.replace("'sh run-tests'", &json!(EVERY_FILE).to_string()),
    );
    let mut row = project.row(SweBenchC);
    row["PASS_TO_PASS"] = json!([]);
    row
}

/// Returns a project and its row. Its build runs each of the named `scripts`, with its output sent to `out/<name>`.
fn with_scripts(scripts: &[(&str, &str)], set_up: &str) -> (Project, Value) {
    let texts: Vec<_> = scripts
        .iter()
        .map(|(name, text)| (format!("steps/{name}"), format!("{BUSY}{text}")))
        .collect();
    let mut files: Vec<(&str, &str)> = texts
        .iter()
        .map(|(name, text)| (name.as_str(), text.as_str()))
        .collect();
    files.push(("set-up", set_up));
    let project = Project::with(&files);
    let each =
        r#"mkdir out; export LEVEL=$(cat data/level); for step in steps/*; do sh $step > out/${step#*/} 2>&1; done"#;
    let row = with_build(&project, each);
    (project, row)
}

/// Returns the lines in which `-v` says what was replayed for the candidate at `index`, and why the rest ran.
fn explanation(stderr: &str, index: usize) -> String {
    let (_, rest) = stderr.split_once(&format!("#{index}: replayed ")).unwrap();
    let (summary, rest) = rest.split_once('\n').unwrap();
    let reasons: Vec<&str> = rest.lines().take_while(|line| line.starts_with("  ran")).collect();
    format!("{summary}\n{}", reasons.join("\n"))
}

/// Checks that the `explanation` gives `reason` for running the script `name`.
#[track_caller]
fn assert_ran_because(explanation: &str, name: &str, reason: &str) {
    let command = format!("`sh steps/{name}`");
    let says_so = |line: &str| line.contains(&command) && line.contains(reason);
    assert!(explanation.lines().any(says_so), "{name}: {explanation}");
}

fn a_command_runs_when_what_it_learnt_has_changed() {
    // Each case has a name, a script, an edit that must make the script run again, and the reason that `-v` gives.
    let cases = [
        (
            "absent",
            "test -e data/absent && echo found; :",
            "touch data/absent",
            "data/absent is new",
        ),
        (
            "append",
            "echo more >> data/log",
            "echo other > data/log",
            "data/log has changed",
        ),
        (
            "content",
            "sed 1q data/text; echo warning >&2",
            "echo other > data/text",
            "data/text has changed",
        ),
        (
            "copy-time",
            "cp -p data/stamp copy; find copy -newer README",
            "echo 1 > data/stamp",
            "data/stamp has",
        ),
        (
            "empty",
            "test -s data/empty && echo full; :",
            "echo 1 > data/empty",
            "data/empty has changed",
        ),
        (
            "environment",
            "echo $LEVEL",
            "echo 2 > data/level",
            "its environment differs",
        ),
        (
            "failed-move",
            "mv data/none data/kept 2> /dev/null; sed -i s/$/!/ data/kept",
            "echo 1 > data/kept",
            "data/kept has changed",
        ),
        (
            "folder-time",
            "make -s -f data/rules",
            "echo 1 > watched/file",
            "watched has another time",
        ),
        (
            "git",
            "git diff --shortstat -- data/asked",
            "echo 1 > data/asked",
            "says something else",
        ),
        (
            "link",
            "sed 1q data/link/../name",
            "ln -sfn two/deep data/link",
            "data/link has changed",
        ),
        (
            "listing",
            "touch listed/own; echo listed/*",
            "touch listed/new",
            "listed has other entries",
        ),
        (
            "lent-time",
            "touch -r lender lent",
            "echo 1 > lender/x",
            "lender has another time",
        ),
        (
            "mode",
            "test -x data/tool && echo runs; :",
            "chmod +x data/tool",
            "data/tool has changed",
        ),
        (
            "move",
            "mv data/from data/to; ln -s to data/alias",
            "echo other > data/from",
            "data/from has changed",
        ),
        (
            "newer",
            "[ data/a -nt data/b ] && echo newer; :",
            "echo 1 > data/a",
            "data/a has another time",
        ),
        (
            "remove",
            "rm -r doomed; mkdir -p doomed/new/er",
            "touch doomed/old/more",
            "doomed/old has other entries",
        ),
        (
            "size",
            "stat -c %s data/sized",
            "echo longer > data/sized",
            "data/sized has changed",
        ),
    ];
    let set_up = "mkdir -p data/one/deep data/two/deep listed watched lender doomed/old; cd data; touch empty
        for file in kept ../lender/x log text stamp level asked tool from a b sized one/deep/x two/deep/x ../listed/x ../watched/file ../doomed/old/x; do echo 0 > $file; done
        echo one > one/name; echo two > two/name; ln -s one/deep link; printf 'README: watched\n\t@echo stale\n' > rules";
    let (project, row) = with_scripts(&cases.map(|(name, script, ..)| (name, script)), set_up);
    let edits = ["echo >> tool.c"].into_iter().chain(cases.map(|(_, _, edit, _)| edit));
    let ran = project
        .eval(
            &row,
            &edits.map(|edit| project.patch(edit)).collect::<Vec<_>>(),
            &["--audit", "1", "-v"],
        )
        .expect(0);
    let results = ran.records();
    assert!(
        results
            .iter()
            .all(|result| result["audit"] == "agrees" && result["resolved"] == true),
        "{}",
        ran.stderr
    );
    // The first candidate touches nothing that a script reads.
    let untouched = explanation(&ran.stderr, 0);
    assert!(
        results[0]["reused"]["commands"].as_u64() >= Some(cases.len() as u64),
        "{untouched}"
    );
    assert!(!untouched.contains("steps/"), "{untouched}");
    for ((name, _, _, reason), index) in cases.into_iter().zip(1..) {
        assert_ran_because(&explanation(&ran.stderr, index), name, reason);
    }
}

fn what_cannot_be_replayed_always_runs() {
    // Each case has a name, a script, and the reason that `-v` gives for running it.
    let cases = [
        ("background", "sleep 60 &", "leaves a process running"),
        ("clock", "date +%N > /dev/null", "says something else"),
        ("failure", "exit 1", "it failed"),
        ("folder", "mv data/folder data/moved", "renames the directory"),
        ("hard-link", "echo 1 > one; ln one two", "not a plain file"),
        ("kernel", "cat /proc/uptime > /dev/null", "/proc/uptime"),
        ("nap", "perl -e 'select undef, undef, undef, 0.01'", "it sleeps"),
        (
            "order",
            "echo early; sh steps/failure; touch late",
            "after the file that it prints to",
        ),
        ("other-git", "git update-index -q --refresh; :", "it runs git"),
        (
            "own-git",
            "echo 1 >> data/level; git diff --shortstat -- data/level",
            "which it also writes",
        ),
        (
            "seek",
            "perl -e 'syswrite STDOUT, q(abc); sysseek STDOUT, 0, 0; syswrite STDOUT, q(x)'",
            "rewrites a file",
        ),
        ("sleep", "sleep 0.01", "it sleeps"),
    ];
    let set_up = "mkdir -p data/folder; echo 0 | tee data/level > data/folder/x";
    let (project, row) = with_scripts(&cases.map(|(name, script, _)| (name, script)), set_up);
    let ran = project
        .eval(&row, &[project.patch("echo >> tool.c")], &["--audit", "1", "-v"])
        .expect(0);
    for (name, _, reason) in cases {
        assert_ran_because(&explanation(&ran.stderr, 0), name, reason);
    }
    let piped = Project::with(&[(
        "filter",
        &format!("{BUSY}exec 5<&0; perl -e 'open F, q(<&=5); print <F>'"),
    )]);
    let row = with_build(&piped, "cat table.txt | sh filter > out; sh filter < table.txt >> out");
    piped
        .eval(&row, &[piped.patch("echo 1 > table.txt")], &["--audit", "1", "-v"])
        .expect(0)
        .saying("given input to read");
}

const CONFIGURE: &str = r##"echo 'int main(void) { return 0; }' > probe.c
for flag in $(cat flags); do cc $flag probe.c -o probe && ./probe && echo "CFLAGS += $flag"; done > config.mk
for option in options/*; do [ -f $option ] && echo "#define HAVE_${option#*/} $(cat $option)"; done > config.h
[ -x generate ] && echo '#define IS_EXECUTABLE 1' >> config.h
rm -f probe probe.c
"##;
const TOP_MAKEFILE: &str = "include config.mk
CFLAGS += -Ifirst -Iinclude
app: app.c table.h library
\t$(CC) $(CFLAGS) -o $@ app.c lib/libparts.a && ./app > said
table.h: table.txt
\tsh generate < $< > $@
library:
\t$(MAKE) -C lib
";
const LIBRARY_MAKEFILE: &str = "CFLAGS = -I../first -I../include -DLEVEL=0
libparts.a: $(patsubst %.c,%.o,$(wildcard *.c))
\trm -f $@; ar rc $@ $(sort $^)
shipped.c: shipped.in
\tcp $< $@
";

/// Returns a strategy for one random change to the project below, as a shell command that cannot fail.
fn mutation() -> impl Strategy<Value = String> {
    let file = || {
        let files = [
            "app.c",
            "lib/one.c",
            "lib/two.c",
            "lib/shipped.in",
            "lib/Makefile",
            "include/value.h",
            "table.txt",
            "flags",
            "options/A",
        ];
        prop::sample::select(files.to_vec())
    };
    let place = prop::sample::select(vec!["first", "lib", ".", "include"]);
    prop_oneof![
        4 => (file(), 1..9u8).prop_map(|(file, n)| format!("sed -i 's/\\b0\\b/{n}/' {file}")),
        2 => (place, 1..9u8).prop_map(|(place, n)| format!("mkdir -p {place}; echo '#define VALUE {n}' > {place}/value.h")),
        1 => (1..9u8).prop_map(|n| format!("echo 'int extra{n} = {n};' > lib/extra{n}.c")),
        1 => (1..9u8).prop_map(|n| format!("echo {n} > options/B")),
        1 => (1..9u8).prop_map(|n| format!("mkdir -p other; echo '#define VALUE {n}' > other/value.h; ln -s other first")),
        1 => file().prop_map(|file| format!("rm {file}")),
        1 => Just("mv lib/two.c lib/three.c".to_owned()),
        1 => Just("chmod +x generate".to_owned()),
    ]
    .prop_map(|edit| format!("({edit}) || :\n"))
}

fn mutated_projects_build_as_from_scratch() {
    let app = "#include \"config.h\"\n#include \"value.h\"\nint one(void), two(void), printf(const char *, ...);\n\
        int table[] = {\n#include \"table.h\"\n};\nint main(void) { printf(\"%d\", one() + two() + table[0] + VALUE + HAVE_A + FLAG); }\n";
    let project = Project::with(&[
        ("configure", CONFIGURE),
        ("flags", "-DFLAG=0 -O1\n"),
        ("options/A", "0\n"),
        ("Makefile", TOP_MAKEFILE),
        ("generate", "sed 's/$/,/'\n"),
        ("app.c", &app.replace("table[0]", "*table + 0")),
        ("include/value.h", "#define VALUE 0\n"),
        ("lib/Makefile", LIBRARY_MAKEFILE),
        (
            "lib/one.c",
            "#include \"value.h\"\nint one(void) { return VALUE + 0; }\n",
        ),
        ("lib/two.c", "int two(void) { return LEVEL + 0; }\n"),
        ("lib/shipped.in", "int shipped = 0;\n"),
        ("lib/shipped.c", "int shipped = 100;\n"),
    ]);
    // The second make must find the same things stale, and so checks the times that replayed files are given.
    let row = with_build(&project, "sh configure; make -j2 -k; make -n 2>&1 | sort > again; :");
    let mut runner = TestRunner::deterministic();
    let edits = prop::collection::vec(mutation(), 1..4);
    let edits: Vec<String> = (0..24)
        .map(|_| edits.new_tree(&mut runner).unwrap().current().concat())
        .collect();
    let patches: Vec<String> = edits
        .iter()
        .map(|edit| project.patch(&format!("{edit}echo >> README")))
        .collect();
    let warm = project.eval(&row, &patches, &[]).expect(0).records();
    let cold = project.eval(&row, &patches, &["--cold"]).expect(0).records();
    for ((warm, cold), edit) in warm.iter().zip(&cold).zip(&edits) {
        assert_eq!(warm["outcome"], "resolved", "{edit}");
        assert_eq!(warm["tests"], cold["tests"], "{edit}");
    }
    let replaying = warm.iter().filter(|result| result["reused"]["commands"] != 0).count();
    let said = |result: &Value| {
        result["tests"]
            .as_object()
            .unwrap()
            .keys()
            .find(|name| name.starts_with("./said"))
            .cloned()
    };
    let outputs: std::collections::HashSet<_> = cold.iter().map(said).collect();
    assert!(
        replaying >= 12 && outputs.len() >= 6,
        "the mutations prove little: {replaying}, {outputs:?}"
    );
}

fn instances_share_their_builds_and_nothing_else() {
    let mut project = Project::with(&[
        ("stamp.c", "\n"),
        (
            "tool.c",
            "int main(void) { return 0; }\nchar *fix = \"the-later-fix\";\n",
        ),
    ]);
    let later = project.row_of_repository("kin");
    project
        .eval(&later, &[project.patch(crate::project::FIX)], &["-j", "1"])
        .expect(0);
    let commit = "cd repos/acme/calc; sed -i /the-later-fix/d tool.c; git commit -qam earlier; git rev-parse HEAD";
    project.base = project.place.host(commit).trim().to_owned();
    let look =
        "test ! -e /run/proofbox-similar && test -s /.proofbox/products && ! grep -q 'the-later-fi[x]' /.proofbox/*";
    let ran = project
        .eval(
            &project.row_of_repository("kin"),
            &[project.fix_that_runs(look)],
            &["-v"],
        )
        .expect(0);
    assert!(
        ran.compiler_runs_while_preparing() > 0 && ran.stderr.contains("tool.c has changed"),
        "{}",
        ran.stderr
    );
    let result = ran.records().remove(0);
    assert!(
        result["resolved"] == true && result["reused"]["compiler_runs"].as_u64() >= Some(3),
        "{result}"
    );
}

/// The build and the test step run the very same command, which prints something new each time.
fn tests_are_never_replayed() {
    let project = Project::with(&[(
        "chance",
        &format!("{BUSY}echo \"PASS: $(od -An -N8 -tx8 /dev/urandom | tr -d ' ')\""),
    )]);
    let mut scripted = project.row(crate::project::Benchmark::Multilingual);
    let script = scripted["eval_script"]
        .as_str()
        .unwrap()
        .replace("\nmake\n", "\n(sh run-tests) | cat\n");
    scripted["eval_script"] = script.replace("sh run-tests", "sh chance").into();
    let recipe = RECIPE
        .replace("'make'", "'sh chance; :'")
        .replace("'sh run-tests'", "'sh chance; :'\ntest_build = ['true']");
    project.place.write("recipe.toml", recipe);
    let patches = ["echo >> tool.c", "echo >> calc.c"].map(|edit| project.patch(edit));
    for (row, flags) in [
        (project.row(SweBenchC), &["--no-reference"][..]),
        (scripted, &["--no-reference", "--recipe", "recipe.toml"]),
    ] {
        let results = project.eval(&row, &patches, flags).expect(0).records();
        assert_ne!(results[0]["reused"]["commands"], 0);
        assert_ne!(results[0]["tests"], results[1]["tests"]);
    }
}

fn a_shell_killed_as_it_forks_leaves_nothing_stopped() {
    let project = Project::new();
    let kills =
        "for i in $(seq 150); do x=$( (for j in $(seq 500); do (:) & done) & sleep 0.005; kill -9 $! ); done; make";
    let row = with_build(&project, kills);
    let ran = project
        .eval(&row, &[project.patch("echo >> calc.c")], &["--timeout", "200"])
        .expect(0);
    assert!(
        ran.records()[0]["resolved"] == true && !ran.stderr.contains("from scratch"),
        "{}",
        ran.stderr
    );
}
