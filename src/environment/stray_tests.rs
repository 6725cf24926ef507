//! Recognises the C sources of tests that lie outside a project's test paths.
//!
//! Names alone could mistake the project's own code for a test. The instance's fix shows where that would happen.

use std::path::Path;

use crate::base::text::last_part;

/// Projects copy these test frameworks into their trees. Each is the name of a folder, or of a file less its extension.
const FRAMEWORKS: [&str; 19] = [
    "acutest",
    "catch2",
    "catch_amalgamated",
    "clar",
    "cmocka",
    "cmockery",
    "cpputest",
    "ctest",
    "cunit",
    "cutest",
    "doctest",
    "gmock",
    "googletest",
    "greatest",
    "gtest",
    "minunit",
    "munit",
    "tinytest",
    "utest",
];
/// These frameworks have names that other code has too, so only their headers tell them apart.
const FRAMEWORK_HEADERS: [&str; 3] = ["catch.hpp", "unity.h", "unity_internals.h"];

#[derive(Clone, Debug)]
pub struct StrayTests {
    /// The project is a test framework itself, so files with such names are its own code.
    is_a_framework: bool,
    /// The instance has a fix, and none of the sources that it changes has a test's name.
    names_mean_tests: bool,
}

impl StrayTests {
    /// `fixed_sources` are the compiled files that the instance's own fix changes, but for those in the test paths.
    pub fn new(repository: &str, fixed_sources: &[&Path]) -> Self {
        let is_named_as_framework = is_framework_name(last_part(repository));
        Self {
            is_a_framework: is_named_as_framework || fixed_sources.iter().any(|file| is_in_framework(file)),
            names_mean_tests: !fixed_sources.is_empty() && !fixed_sources.iter().any(|file| has_a_tests_name(file)),
        }
    }

    /// Tells whether a compiled file belongs to a test framework that the project has copied.
    pub fn is_of_framework(&self, source: &Path) -> bool {
        !self.is_a_framework && is_in_framework(source)
    }

    /// Tells whether `program`, which the tests ran, is a test that is named after the compiled file `source`.
    pub fn is_source_of(&self, source: &Path, program: &str) -> bool {
        // libtool runs a program under this prefix until it is installed.
        let name = last_part(program).trim_start_matches("lt-");
        self.names_mean_tests && has_a_tests_name(source) && source.file_stem().is_some_and(|stem| stem == name)
    }
}

fn is_framework_name(name: &str) -> bool {
    FRAMEWORKS.iter().any(|known| name.eq_ignore_ascii_case(known))
}

fn is_in_framework(file: &Path) -> bool {
    let is_header = FRAMEWORK_HEADERS.iter().any(|header| file.ends_with(header));
    let is_unity = file.ends_with("unity.c") && file.iter().any(|part| part.eq_ignore_ascii_case("unity"));
    let without_extension = file.with_extension("");
    let mut parts = without_extension.iter().map(|part| part.to_string_lossy());
    is_header || is_unity || parts.any(|part| is_framework_name(&part))
}

fn has_a_tests_name(source: &Path) -> bool {
    let stem = source.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let first_word = stem.split(|c: char| !c.is_alphabetic()).next();
    stem.starts_with("test") || stem.ends_with("test") || stem.ends_with("tests") || first_word == Some("check")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_fix_of(repository: &str, file: &str) -> StrayTests {
        StrayTests::new(repository, &[Path::new(file)])
    }

    #[test]
    fn a_copied_framework_is_told_from_the_projects_own_code() {
        let cases = [
            ("acme/calc", "calc.c", "deps/greatest.h", true),
            ("acme/calc", "calc.c", "third_party/googletest/src/gtest-port.cc", true),
            ("acme/calc", "calc.c", "vendor/Unity/src/unity.c", true),
            ("acme/calc", "calc.c", "include/catch.hpp", true),
            ("acme/calc", "calc.c", "src/unity.c", false),
            ("acme/calc", "calc.c", "src/catch.c", false),
            ("acme/calc", "calc.c", "src/declare.c", false),
            (
                "catchorg/Catch2",
                "include/internal/run.hpp",
                "include/catch.hpp",
                false,
            ),
            ("acme/calc", "src/ctest/run.c", "src/ctest/report.c", false),
        ];
        for (repository, fixed, file, expected) in cases {
            let found = with_fix_of(repository, fixed).is_of_framework(Path::new(file));
            assert_eq!(found, expected, "{file}");
        }
    }

    #[test]
    fn a_source_is_a_test_if_its_program_ran_under_a_tests_name() {
        let cases = [
            ("calc.c", "check.c", "check", true),
            ("calc.c", "src/check_sums.c", "src/.libs/lt-check_sums", true),
            ("calc.c", "testSAX.c", "build/testSAX", true),
            ("calc.c", "runtests.cpp", "runtests", true),
            ("calc.c", "check.c", "calc", false),
            ("calc.c", "main.c", "main", false),
            ("calc.c", "checksum.c", "checksum", false),
            (
                "plugins/check_disk.c",
                "plugins/check_http.c",
                "plugins/check_http",
                false,
            ),
        ];
        for (fixed, source, program, expected) in cases {
            let found = with_fix_of("acme/calc", fixed).is_source_of(Path::new(source), program);
            assert_eq!(found, expected, "{source}");
        }
        assert!(!StrayTests::new("acme/calc", &[]).is_source_of(Path::new("check.c"), "check"));
    }
}
