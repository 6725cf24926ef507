//! Compares how the test step started the project's programs with how it did in the reference run.
//!
//! Build files both build a project and start its tests. A patch may change the first, and this tells if it has
//! changed the second.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::evidence::Evidence;
use crate::base::text::last_part;
use crate::environment::{Procedure, Role};
use crate::reuse::{Output, Runs, is_build_script};

/// With more command lines than this, a program's arguments are test data that may well differ.
const MAX_COMPARED_COMMAND_LINES: usize = 8;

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
    let in_reference = by_name(reference);
    for (name, expected) in compared_programs(procedure, &in_reference, added_by_fix) {
        // A temporary program has another number in each run.
        let is_renamed =
            |other: &str| !in_reference.contains_key(other) && without_what_varies(other) == without_what_varies(name);
        let renamed = || launched.iter().find(|(other, _)| is_renamed(other));
        let program = expected.path;
        let Some((_, actual)) = launched.get_key_value(name).or_else(renamed) else {
            return Some(format!("`{program}` was not run"));
        };
        if expected.is_compiled && !actual.is_compiled {
            return Some(format!("`{program}` was a script, and not a compiled program"));
        }
        let fails_anew = actual.failed > expected.failed && actual.succeeded < expected.succeeded;
        if fails_anew && !reports_a_failure {
            return Some(format!("`{program}` failed, and no test reports that"));
        }
        if !expected.outputs.is_subset(&actual.outputs) {
            return Some(format!("the output of `{program}` was redirected"));
        }
        let has_few_command_lines = (1..=MAX_COMPARED_COMMAND_LINES).contains(&expected.arguments.len());
        if has_few_command_lines && expected.arguments.is_disjoint(&actual.arguments) {
            return Some(format!("`{program}` was run with other arguments"));
        }
    }
    None
}

/// Returns the programs of the reference run that every right patch must start in the same way.
fn compared_programs<'p, 'e>(
    procedure: &Procedure,
    in_reference: &'p BTreeMap<&'e str, Launches<'e>>,
    added_by_fix: &str,
) -> Vec<(&'e str, &'p Launches<'e>)> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_' && c != '-';
    let added_words: BTreeSet<&str> = added_by_fix.split(is_separator).collect();
    let mut programs = Vec::new();
    for (&name, launches) in in_reference {
        let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
        if !added_words.contains(&*stem) && !is_build_script(name) {
            programs.push((name, launches));
        }
    }
    // A test step may also build, and which generators it runs then depends on the patch.
    if programs.iter().any(|(_, launches)| is_test(procedure, launches.path)) {
        programs.retain(|(_, launches)| is_test(procedure, launches.path));
    }
    programs
}

fn is_test(procedure: &Procedure, program: &str) -> bool {
    let name = last_part(program);
    let has_a_tests_name = name.contains("test") || name.starts_with("check");
    let has_a_tests_role = matches!(
        procedure.test_layout.role(Path::new(program)),
        Role::Test | Role::Runner
    );
    let is_of_test_patch = procedure.test_files.iter().any(|file| file == program);
    has_a_tests_name || has_a_tests_role || is_of_test_patch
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

fn by_name(evidence: &Evidence) -> BTreeMap<&str, Launches<'_>> {
    let mut programs = BTreeMap::<&str, Launches>::new();
    for (path, runs) in &evidence.processes.runs {
        let Runs {
            succeeded,
            failed,
            outputs,
            arguments,
            ..
        } = runs;
        let name = without_cargos_hash(last_part(path));
        let launches = programs.entry(name).or_default();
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

/// Cargo ends a test program's name with a hash of the package's settings, which an honest patch may change.
fn without_cargos_hash(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((start, hash)) if hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => start,
        _ => name,
    }
}

/// Drops numbers and temporary names, since process ids, ports and seeds differ between runs.
fn without_what_varies(text: &str) -> String {
    let words = text.split_whitespace().filter(|word| !word.contains("tmp"));
    words.flat_map(str::chars).filter(|c| !c.is_ascii_digit()).collect()
}
