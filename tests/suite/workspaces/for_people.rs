//! What an instance's workspace offers beside the checkout: the statement, compile commands and more packages.

use serde_json::{Value, json};

use super::{Workspace, dataset};
use crate::project::Benchmark::SweBenchC;
use crate::project::{FIX, Project};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Ok(());
        the_shell_shows_the_statement,
        the_compile_commands_are_those_of_the_build,
        gdb_is_added_and_driven,
        a_build_that_stopped_does_not_serve_one_that_goes_on,
    );
}

fn the_shell_shows_the_statement() {
    let project = Project::new();
    let words = [&["shell"], &dataset(&project, SweBenchC)[..]].concat();
    let statement = "add() subtracts; it's $(wrong)";
    assert!(project.place.run(&words).expect(0).stderr.contains(statement));
    let with_a_command = [&words[..], &["--", "cat", "/.proofbox/statement.md"]].concat();
    let ran = project.place.run(&with_a_command).expect(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), (statement, ""));
}

fn the_compile_commands_are_those_of_the_build() {
    let probe =
        "all: probe\nprobe:\n\techo 'int x;' > conftest.c; $(CC) -c conftest.c; rm conftest.*\ninclude Makefile\n";
    let project = Project::with(&[("GNUmakefile", probe)]);
    let workspace = Workspace::start(&project, &dataset(&project, SweBenchC));
    let entries: Vec<Value> = serde_json::from_str(&workspace.sh("cat compile_commands.json")).unwrap();
    let directory = workspace.sh("printf $PWD");
    let files = Vec::from_iter(entries.iter().map(|entry| entry["file"].as_str().unwrap()));
    let expected = ["calc.c", "check.c", "stamp.c", "tool.c", "warns.c"];
    assert_eq!(files, expected.map(|name| format!("{directory}/{name}")));
    let arguments = Vec::from_iter("cc -Ifirst -Iinclude -DBONUS=0 -pipe -o tool warns.c".split(' '));
    assert_eq!(entries[4]["arguments"], json!(arguments));
    assert_eq!(entries[4]["directory"], directory);
    assert_eq!(workspace.sh("git status --short"), "");
    assert_eq!(workspace.ask("diff", &[]).expect(0).stdout, "");
}

fn gdb_is_added_and_driven() {
    let project = Project::new();
    let packages = ["--package", "gdb-minimal", "--package", "valgrind"];
    let workspace = Workspace::start(&project, &[&dataset(&project, SweBenchC)[..], &packages].concat());
    workspace.sh(&format!("make -q; {FIX}; make -s CC='cc -g'"));
    let gdb = [
        "--name", "main", "--", "gdb", "-q", "--args", "./check", "sum", "20", "22", "42",
    ];
    workspace.session("start", &gdb).expect(0);
    workspace.converse("break add", "Breakpoint 1 at");
    workspace.converse("run", r"add \(a=20, b=22\)");
    workspace.converse("print a * b", "= 440");
    workspace.converse("continue", "PASS: sum");
}

/// SWE-bench 4 goes on after a failed command, and a user's copy of the same recipe does not.
fn a_build_that_stopped_does_not_serve_one_that_goes_on() {
    let project = Project::with(&[("src/README", "\n")]);
    let place = &project.place;
    place.host("mkdir repos/jqlang; ln -s ../acme/calc repos/jqlang/jq");
    place.write("copy.toml", include_str!("../../../recipes/jq.toml"));
    let mut row = project.row(SweBenchC);
    row["repo"] = "jqlang/jq".into();
    place.write("rows.jsonl", format!("{row}\n"));
    let sources_after = |flags: &str| {
        let line =
            format!("shell rows.jsonl --repos repos --dialect swe-bench-4 --rootfs bookworm-gcc12 {flags} -- ls src");
        place.run(&Vec::from_iter(line.split_whitespace())).expect(0).stdout
    };
    assert_eq!(sources_after("--recipe copy.toml"), "README\n");
    assert_eq!(sources_after(""), "README\nlexer.l\nparser.y\n");
}
