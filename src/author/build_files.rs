//! The names of the files that mark the top of a C project.

pub const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
pub const AUTOCONF: [&str; 2] = ["configure.ac", "configure.in"];

/// Returns whether `exists` is true for the main file of any known build system.
pub fn has_a_build_file(exists: impl Fn(&str) -> bool) -> bool {
    ["meson.build", "CMakeLists.txt", "configure"]
        .into_iter()
        .chain(MAKEFILES)
        .chain(AUTOCONF)
        .any(exists)
}
