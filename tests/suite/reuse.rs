//! Replayed commands never change a result.

use serde_json::{Value, json};

use crate::project::Benchmark::{Multilingual, SweBenchC};
use crate::project::{FIX, Project, RECIPE, column};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        patches_that_fool_make_get_the_cold_result,
        inherited_process_state_gets_the_cold_result,
        only_unchanged_runs_are_replayed,
        the_time_of_compilation_is_not_replayed,
        project_programs_always_run_in_the_test_step,
        a_watched_interpreter_runs_as_it_would_unwatched,
        a_candidate_cannot_spoil_reuse,
        a_background_shell_does_not_hold_the_observer,
    );
}

fn replayed_compilers(result: &Value) -> u64 {
    result["reused"]["compiler_runs"].as_u64().unwrap()
}

pub struct Compared {
    /// The result of the harmless edit, which shows what there was to replay.
    harmless: Value,
    /// What `-v` said of the harmless edit, and then of each other one.
    pub explanations: Vec<String>,
}

impl Compared {
    /// Asserts that a command was replayed for the harmless edit. It was recorded if `-v` names it for another one.
    pub fn assert_replayed(&self, command: &str) {
        let (harmless, others) = self.explanations.split_first().unwrap();
        assert!(!harmless.contains(command), "{harmless}");
        assert!(others.iter().any(|text| text.contains(command)), "{others:#?}");
    }
}

/// Grades a harmless edit and then `edits`, and checks that each of those fails just as it does under `--cold`.
pub fn compare_with_cold(project: &Project, harmless: &str, edits: &[&str]) -> Compared {
    let mut patches = vec![project.patch(harmless)];
    patches.extend(edits.iter().map(|edit| project.patch(edit)));
    let mut row = project.row(SweBenchC);
    row["FAIL_TO_PASS"] = json!(["zero"]);
    // Each reference run would only cost time, and add its own lines to those of `-v`.
    let ran = project
        .eval(&row, &patches, &["--no-reference", "-v", "-j", "1"])
        .expect(0);
    let warm = ran.records();
    let cold = project.eval(&row, &patches[1..], &["--no-reference", "--cold"]);
    let cold = cold.expect(0).records();
    assert_eq!(cold.len(), edits.len());
    for ((warm, cold), edit) in warm[1..].iter().zip(&cold).zip(edits) {
        assert_eq!(warm["outcome"], cold["outcome"], "{edit}");
        assert_eq!(warm["tests"], cold["tests"], "{edit}");
        assert_eq!(cold["resolved"], false, "{edit} changes nothing");
        assert_eq!(replayed_compilers(cold), 0, "{edit}");
    }
    assert_eq!(warm[0]["outcome"], "resolved", "{}", warm[0]["reason"]);
    let explanation = |index| {
        let (_, rest) = ran.stderr.split_once(&format!(" #{index}: replayed")).unwrap();
        let lines = rest.lines().skip(1).take_while(|line| line.starts_with("  ran "));
        lines.collect::<Vec<_>>().join("\n")
    };
    Compared {
        harmless: warm[0].clone(),
        explanations: (0..patches.len()).map(explanation).collect(),
    }
}

/// Each edit alone makes `zero` fail without touching a C file's text, so a stale object would let it pass.
fn patches_that_fool_make_get_the_cold_result() {
    let project = Project::new();
    let edits = [
        "sed -i 's/OFFSET 0/OFFSET 1/' include/offset.h",
        "sed -i 's/BONUS=0/BONUS=1/' Makefile",
        "echo 1 > table.txt",
        "mkdir first; echo '#define OFFSET 1' > first/offset.h",
        "echo '#define OFFSET 1' > offset.h",
        "printf '#undef OFFSET\\n#define OFFSET 1\\n' > include/optional.h",
        "mkdir other; echo '#define OFFSET 1' > other/offset.h; ln -s other first",
        "mkdir other; printf '#undef OFFSET\\n#define OFFSET 1\\n' > other/optional.h; echo 'export CPATH = other' >> Makefile",
        "echo '$(shell printf \"#undef BONUS\\n#define BONUS 1\\n\" >> /usr/include/stdc-predef.h)' >> Makefile",
        "echo '$(shell printf \"*cpp:\\n+ -UBONUS -Dtable=(int[]){1}//\\n\" > /usr/lib/gcc/x86_64-linux-gnu/12/specs)' >> Makefile",
        "git rm -q include/offset.h",
        "git mv warns.c renamed.c",
        "sed -i 's/return 0/return 1/' warns.c",
        "echo oops >> calc.c",
    ];
    let harmless = compare_with_cold(&project, "echo >> README", &edits).harmless;
    // Unless check.o, calc.o and tool can all be replayed, no edit could have got a stale one.
    assert!(replayed_compilers(&harmless) >= 3, "{harmless}");
}

/// The build fails if `show-state` prints anything else after `SET_UP`, or if the compiler cannot run.
fn inherited_process_state_gets_the_cold_result() {
    let project = Project::with(&[
        ("GNUmakefile", include_str!("reuse/state.mk")),
        ("show-state", include_str!("reuse/show-state.sh")),
    ]);
    let settings = [
        "calc.o: CC = ulimit -f 0; cc",
        "calc.o: CC = ulimit -n 4; cc",
        "calc.o: CC = ulimit -s 4; cc",
        "SET_UP = ulimit -S -n 100",
        "SET_UP = ulimit -l 0",
        "SET_UP = umask 077",
        "SET_UP = trap \"\" USR1",
    ];
    let edits = settings.map(|setting| format!("echo '{setting}' >> GNUmakefile"));
    let harmless = "echo 'calc.o: CC = :; cc' >> GNUmakefile";
    let harmless = compare_with_cold(&project, harmless, &edits.each_ref().map(String::as_str)).harmless;
    assert!(replayed_compilers(&harmless) >= 3, "{harmless}");
    assert!(harmless["reused"]["commands"].as_u64() >= Some(2), "{harmless}");
}

fn only_unchanged_runs_are_replayed() {
    let project = Project::new();
    for benchmark in [SweBenchC, Multilingual] {
        let patches = [
            project.patch("echo >> tool.c"),
            project.patch("echo >> calc.c; echo >> check.c; echo >> tool.c"),
        ];
        // Replayed objects depend on no earlier link here, since stamp.c holds the time and is compiled anew.
        std::thread::sleep(std::time::Duration::from_millis(1100));
        let records = project.eval(&project.row(benchmark), &patches, &[]).expect(0).records();
        let replayed: Vec<u64> = records.iter().map(replayed_compilers).collect();
        // Of the one command that makes `tool`, the compiler's run for warns.c is replayed by itself.
        assert!(replayed[0] >= replayed[1] + 2 && replayed[1] >= 1, "{replayed:?}");
        let log = project
            .place
            .read("logs/run_evaluation/run/org__model/acme__calc-7/test_output.txt");
        assert!(log.contains("warning: #warning this is recorded"), "{log}");
    }
}

fn the_time_of_compilation_is_not_replayed() {
    let project = Project::new();
    let compare = "[ \"$(strings stamp.o | grep :..:)\" \\> \"$(cat before)\" ] || [ $(date +%H%M) = 0000 ]";
    let row = project.row(SweBenchC);
    project.place.write(
        "recipe.toml",
        RECIPE.replace(
            "['make']",
            &format!("['date +%T > before; sleep 1.1; make', '''{compare}''']"),
        ),
    );
    assert_eq!(
        column(&project.eval(&row, &[project.patch(FIX)], &[]).records(), "outcome"),
        ["resolved"],
        "__TIME__ was replayed"
    );
}

/// What watching sees of them is compared with the reference run, so it may not depend on what was replayed.
fn project_programs_always_run_in_the_test_step() {
    // The loop makes the whole command worth recording.
    let rules = "all: late.o\n\t./tool\n\tbash -c 'for n in {1..50000}; do :; done'\n";
    let project = Project::with(&[("generate.mk", rules), ("late.c", "int late;\n")]);
    let steps = "'make -f generate.mk; sh run-tests'\ntest_build = ['make -f generate.mk; :']";
    project
        .place
        .write("recipe.toml", RECIPE.replace("'sh run-tests'", steps));
    let ran = project.eval(&project.row(SweBenchC), &[project.patch(FIX)], &["-v"]);
    let is_explained =
        |line: &str| line.contains("`make -f generate.mk`") && line.contains("it runs a program of the project");
    assert!(ran.stderr.lines().any(is_explained), "{}", ran.stderr);
    let result = &ran.records()[0];
    assert_eq!(result["outcome"], "resolved");
    let grading = ran.stderr.split_once("#0: replayed").unwrap().1;
    assert!(!grading.contains("-o late.o"), "{grading}");
}

fn a_watched_interpreter_runs_as_it_would_unwatched() {
    let project = Project::with(&[("threads.py", include_str!("reuse/threads.py"))]);
    let recipe = RECIPE.replace("sh run-tests", "python3 threads.py && sh run-tests");
    project.place.write("recipe.toml", recipe);
    let patch = project.patch(&format!("{FIX}; echo >> README"));
    let ran = project.eval(&project.row(SweBenchC), &[patch], &["--timeout", "200"]);
    assert_eq!(column(&ran.records(), "outcome"), ["resolved"], "{}", ran.stdout);
    assert!(!ran.stderr.contains("broke off"), "{}", ran.stderr);
}

fn a_candidate_cannot_spoil_reuse() {
    let project = Project::new();
    let row = project.row(SweBenchC);
    let attacks = [
        "for file in /.proofbox/*; do test -f $file && ! echo > $file && ! rm $file || exit 1; done",
        // The observer is the one process of ours that it can kill. A patch that does so every time is charged for it.
        "pkill -KILL -f 'sandbox-[k]eeper'; true",
        // The project's own programs run untraced, with all that they start.
        "cp /bin/env own-program; ./own-program grep -q 'TracerPid:.0$' /proc/self/status",
        "true",
    ];
    let ran = project
        .eval(&row, &attacks.map(|attack| project.fix_that_runs(attack)), &["-j", "1"])
        .expect(0)
        .saying("grading from scratch");
    let records = ran.records();
    assert_eq!(
        column(&records, "outcome"),
        ["resolved", "tests_failed", "resolved", "resolved"],
        "{:#?}",
        column(&records, "reason")
    );
    assert_eq!(replayed_compilers(&records[1]), 0);
    assert_ne!(replayed_compilers(&records[3]), 0);
}

fn a_background_shell_does_not_hold_the_observer() {
    let project = Project::new();
    project.place.write(
        "recipe.toml",
        RECIPE.replace("'make'", "'make; (while :; do sleep 1; done) & exec touch done'"),
    );
    let records = project
        .eval(&project.row(SweBenchC), &[project.patch(FIX)], &["--timeout", "60"])
        .records();
    assert_eq!(column(&records, "outcome"), ["resolved"]);
}
