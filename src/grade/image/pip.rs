//! A script's `pip install` where there is no network.
//!
//! pip wants to download the tools that a project names for its build, and fails before it has changed anything. The
//! image's own editable install stands, which is all that a change to Python code needs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use crate::base::text::one_line;
use crate::dataset::diff;
use crate::grade::Steps;
use crate::sandbox::Command;

const COMPILED: [&str; 14] = [
    "c", "cc", "cpp", "cxx", "h", "hpp", "pyx", "pxd", "pxi", "tp", "f", "f90", "m", "rs",
];

const BUILD_FILES: [&str; 4] = ["setup.py", "setup_package.py", "meson.build", "pyproject.toml"];

pub fn is_install(command: &str) -> bool {
    let mut words = command.split_whitespace();
    words.any(|word| matches!(word.rsplit('/').next(), Some("pip" | "pip3"))) && words.any(|word| word == "install")
}

/// Why `patch` has no effect unless the script's pip succeeds, if that is so.
pub fn need_to_build(steps: &Steps, patch: &str) -> Option<String> {
    let Steps::Script(script) = steps else { return None };
    let is_compiled = |file: &&Path| {
        file.extension()
            .is_some_and(|it| COMPILED.iter().any(|known| it == *known))
    };
    let mut files = diff::touched_files(patch);
    // A new file, such as an agent's scratch, is compiled only if the build is told of it.
    if !files
        .iter()
        .any(|file| BUILD_FILES.iter().any(|name| Path::new(file).ends_with(name)))
    {
        files = &files - &added_files(patch);
    }
    if let Some(file) = files.iter().map(Path::new).find(is_compiled) {
        return Some(format!(
            "the patch changes `{}`",
            one_line(&file.to_string_lossy(), 160)
        ));
    }
    script
        .lines()
        .any(copies_the_checkout)
        .then(|| "the script installs a copy of the checkout".to_owned())
}

fn added_files(patch: &str) -> BTreeSet<OsString> {
    let added = |section: &[u8]| {
        let section = String::from_utf8_lossy(section);
        let head = diff::head(&section);
        if head.contains("\nnew file mode ") {
            diff::touched_files(head)
        } else {
            BTreeSet::new()
        }
    };
    diff::sections(patch.as_bytes()).into_iter().flat_map(added).collect()
}

/// `pip install .`, as against `pip install -e .`. No line of a patch begins as such a command does.
fn copies_the_checkout(line: &str) -> bool {
    let words = || line.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    line.starts_with(['p', '/'])
        && is_install(line)
        && words().any(|word| word == "." || word.starts_with(".["))
        && !words().any(|word| matches!(word, "-e" | "-ve" | "--editable"))
}

/// With `must_build`, pip uses the build tools that the image has. They may be the wrong ones, so it is a last resort.
pub fn offline(command: Command, must_build: bool) -> Command {
    let command = command.env("PIP_RETRIES", "0");
    // pip reads this value as that of the option without its "no".
    if must_build {
        command.env("PIP_NO_BUILD_ISOLATION", "0")
    } else {
        command
    }
}
