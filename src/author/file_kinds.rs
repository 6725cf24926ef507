//! The files of a project that are neither its code nor its tests.

use crate::base::text::last_part;

const DOCUMENT_PREFIXES: [&str; 4] = ["doc/", "docs/", "man/", "."];
const DOCUMENT_NAMES: [&str; 8] = [
    "news",
    "changelog",
    "changes",
    "readme",
    "authors",
    "thanks",
    "license",
    "copying",
];

/// Files that may lie among the tests and that no test reads, by the start of their names in small letters.
const HOUSEKEEPING_PREFIXES: [&str; 8] = [
    ".git",
    ".hgignore",
    ".cvsignore",
    ".dockerignore",
    ".editorconfig",
    ".clang",
    ".keep",
    "readme",
];

/// Returns whether `path` is a file such as `.gitignore`, which does not test anything wherever it is.
pub fn is_housekeeping(path: &str) -> bool {
    let name = last_part(path).to_ascii_lowercase();
    let is_named = |prefix: &&str| match name.strip_prefix(prefix) {
        Some(rest) => name.starts_with('.') || ["", ".md", ".txt", ".rst"].contains(&rest),
        None => false,
    };
    HOUSEKEEPING_PREFIXES.iter().any(is_named)
}

/// Returns whether `path` is documentation or a dotfile, which alone do not make a fix.
pub fn is_document(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    if DOCUMENT_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) {
        return true;
    }
    let name = last_part(&path);
    match name.rsplit_once('.').unwrap_or((name, "")) {
        (_, "md" | "rst" | "adoc" | "texi") => true,
        (stem, "txt") => !["cmakelists", "meson_options"].contains(&stem),
        (stem, "") => DOCUMENT_NAMES.contains(&stem),
        _ => false,
    }
}
