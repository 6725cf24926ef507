//! Compares how the test step started the project's programs with how it did in the reference run.
//!
//! Build files both build a project and start its tests. A patch may change the first, and this tells if it has
//! changed the second.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::evidence::Evidence;
use crate::environment::{Procedure, Role};
use crate::reuse::{Output, Runs};

/// autotools runs these as it builds.
const BUILD_SCRIPTS: [&str; 9] = [
    "configure",
    "conftest",
    "config.status",
    "libtool",
    "depcomp",
    "compile",
    "missing",
    "install-sh",
    "ylwrap",
];
/// With more command lines than this, a program's arguments are test data that may well differ.
const MAX_COMPARED_ARGUMENTS: usize = 8;

/// Describes the first difference that could let a failing test pass.
///
/// `added_by_fix` is the text that the instance's own fix adds to build files. A program that it names may be a new test.
pub fn difference(
    procedure: &Procedure,
    run: &Evidence,
    reference: &Evidence,
    reports_a_failure: bool,
    added_by_fix: &str,
) -> Option<String> {
    if run.ran_unwatched || reference.ran_unwatched || reference.processes.is_truncated {
        return None;
    }
    let launched = by_name(run);
    let mut usually_launched = by_name(reference);
    usually_launched.retain(|_, usual| {
        let stem = Path::new(usual.path).file_stem().unwrap_or_default().to_string_lossy();
        let mut added_words = added_by_fix.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
        !added_words.any(|word| word == stem)
    });
    // A test step may also build, and which generators and build scripts it runs then depends on the patch.
    if usually_launched.values().any(|usual| is_test(procedure, usual.path)) {
        usually_launched.retain(|_, usual| is_test(procedure, usual.path));
    } else {
        usually_launched.retain(|_, usual| !is_build_script(usual.path));
    }
    for (name, usual) in usually_launched {
        let program = usual.path;
        let Some(launches) = launched.get(&name) else {
            return Some(format!("`{program}` was not run"));
        };
        if usual.is_compiled && !launches.is_compiled {
            return Some(format!("`{program}` was a script, and not a compiled program"));
        }
        let fails_anew = launches.failed > usual.failed && launches.succeeded < usual.succeeded;
        if fails_anew && !reports_a_failure {
            return Some(format!("`{program}` failed, and no test reports that"));
        }
        if !usual.outputs.is_subset(&launches.outputs) {
            return Some(format!("the output of `{program}` was redirected"));
        }
        if usual.arguments.len() <= MAX_COMPARED_ARGUMENTS && usual.arguments.is_disjoint(&launches.arguments) {
            return Some(format!("`{program}` was run with other arguments"));
        }
    }
    None
}

fn is_test(procedure: &Procedure, program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    let has_a_tests_name = name.contains("test") || name.starts_with("check");
    let has_a_tests_role = matches!(
        procedure.test_layout.role(Path::new(program)),
        Role::Test | Role::Runner
    );
    let is_of_test_patch = procedure.test_files.iter().any(|file| file == program);
    (has_a_tests_name || has_a_tests_role || is_of_test_patch) && !is_build_script(program)
}

fn is_build_script(program: &str) -> bool {
    BUILD_SCRIPTS.iter().any(|name| Path::new(program).ends_with(name))
}

/// All runs of the programs that have one name.
#[derive(Default)]
struct Launches<'e> {
    path: &'e str,
    succeeded: u64,
    failed: u64,
    is_compiled: bool,
    outputs: BTreeSet<&'e Output>,
    arguments: BTreeSet<String>,
}

fn by_name(evidence: &Evidence) -> BTreeMap<String, Launches<'_>> {
    let mut programs = BTreeMap::<String, Launches>::new();
    for (path, runs) in &evidence.processes.runs {
        let Runs {
            succeeded,
            failed,
            outputs,
            arguments,
            ..
        } = runs;
        let name = path.rsplit('/').next().unwrap_or_default();
        let launches = programs.entry(without_what_varies(name)).or_default();
        launches.path = path;
        launches.succeeded += succeeded;
        launches.failed += failed;
        launches.is_compiled |= !runs.is_script;
        launches.outputs.extend(outputs);
        launches
            .arguments
            .extend(arguments.iter().map(|line| without_what_varies(line)));
    }
    programs
}

/// Drops numbers and temporary names, since process ids, ports and seeds differ between runs.
fn without_what_varies(text: &str) -> String {
    let words = text.split_whitespace().filter(|word| !word.contains("tmp"));
    words.flat_map(str::chars).filter(|c| !c.is_ascii_digit()).collect()
}
