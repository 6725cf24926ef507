//! A script's `pip install` where there is no network.
//!
//! pip wants to download the tools that a project names for its build, and fails before it has changed anything. The
//! image's own editable install stands, which is all that a change to Python code needs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::test_layout::has_extension;
use crate::dataset::diff;

const NATIVE_SOURCE_EXTENSIONS: [&str; 14] = [
    "c", "cc", "cpp", "cxx", "h", "hpp", "pyx", "pxd", "pxi", "tp", "f", "f90", "m", "rs",
];
const BUILD_FILES: [&str; 4] = ["setup.py", "setup_package.py", "meson.build", "pyproject.toml"];

pub fn is_install(command: &str) -> bool {
    let mut words = command.split_whitespace();
    let is_pip = |word: &str| matches!(word.rsplit('/').next(), Some("pip" | "pip3"));
    words.any(is_pip) && words.any(|word| word == "install")
}

/// Tells whether `patch` has no effect on the tests unless the script's pip succeeds.
pub fn is_needed(script: &str, patch: &str) -> bool {
    let mut files = diff::touched_files(patch);
    let is_build_file = |file: &OsString| BUILD_FILES.iter().any(|name| Path::new(file).ends_with(name));
    // A new file, such as an agent's scratch program, is compiled only if the build is told of it.
    if !files.iter().any(is_build_file) {
        files = &files - &added_files(patch);
    }
    let changes_native_code = files
        .iter()
        .any(|file| has_extension(Path::new(file), &NATIVE_SOURCE_EXTENSIONS));
    changes_native_code || script.lines().any(installs_a_copy)
}

fn added_files(patch: &str) -> BTreeSet<OsString> {
    let mut added = BTreeSet::new();
    for section in diff::sections(patch.as_bytes()) {
        let section = String::from_utf8_lossy(section);
        let head = diff::head(&section);
        if head.contains("\nnew file mode ") {
            added.extend(diff::touched_files(head));
        }
    }
    added
}

fn installs_a_copy(line: &str) -> bool {
    let is_of_a_patch_or_comment = line.starts_with(['+', '-', ' ', '@', '#']);
    !is_of_a_patch_or_comment && line.split(['&', '|', ';']).any(is_install_of_a_copy)
}

/// Tells `pip install .` from `pip install -e .`.
fn is_install_of_a_copy(command: &str) -> bool {
    let words = || {
        command
            .split_whitespace()
            .map(|word| word.trim_matches(['"', '\'', ')']))
    };
    is_install(command)
        && words().any(|word| word == "." || word.starts_with(".["))
        && !words().any(|word| matches!(word, "-e" | "-ve" | "--editable"))
}

/// Returns the variables that make pip fail quickly, or, if it `is_needed`, build with the tools that the image has.
///
/// Those tools may be the wrong ones, so they are a last resort.
pub fn offline_variables(is_needed: bool) -> Vec<(&'static str, &'static str)> {
    let mut variables = vec![("PIP_RETRIES", "0")];
    if is_needed {
        // pip inverts this variable: "0" turns build isolation off.
        variables.push(("PIP_NO_BUILD_ISOLATION", "0"));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installed_copy_must_be_installed_again() {
        for (line, is_a_copy) in [
            ("python -m pip install .[test]", true),
            ("cd /testbed && pip install .", true),
            ("(cd /testbed; pip install .)", true),
            ("CFLAGS=-O0 pip install .", true),
            ("uv pip install .", true),
            ("pip install -e ../plugin && pip install .", true),
            ("pip install -e .", false),
            (". venv/bin/activate && pip install -r requirements.txt", false),
            ("+pip install .", false),
            ("# pip install .", false),
        ] {
            assert_eq!(is_needed(line, ""), is_a_copy, "{line}");
        }
    }
}
