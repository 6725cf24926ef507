//! Tells which of a project's files are its tests.

use std::path::Path;

use glob::{MatchOptions, Pattern};

const FOLDERS: [&str; 9] = [
    "test",
    "tests",
    "t",
    "testing",
    "testsuite",
    "testdata",
    "unittest",
    "unittests",
    "regress",
];
const FILES: [&str; 5] = ["test[._-]*", "tests[._-]*", "*[._-]test.*", "*[._-]tests.*", "*.test"];

#[derive(Clone, Debug)]
pub struct TestPaths(pub(super) Vec<Pattern>);

impl Default for TestPaths {
    fn default() -> Self {
        let in_folders = FOLDERS.map(|name| format!("**/{name}/**"));
        let files = FILES.map(|name| format!("**/{name}"));
        let globs = in_folders.into_iter().chain(files);
        Self(globs.map(|glob| Pattern::new(&glob).unwrap()).collect())
    }
}

impl TestPaths {
    /// Tells whether `file`, a path from the top of the checkout, is a test.
    pub fn holds(&self, file: &Path) -> bool {
        let options = MatchOptions {
            case_sensitive: false,
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let name = file.to_string_lossy();
        self.0.iter().any(|glob| glob.matches_with(&name, options))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_only_holds_the_word_is_no_test() {
        let holds = |file: &str| super::TestPaths::default().holds(file.as_ref());
        for file in [
            "tests/a/b.tcl",
            "lib/Test/a.c",
            "src/jq_test.c",
            "test.c",
            "src/test_x.c",
        ] {
            assert!(holds(file), "{file}");
        }
        for file in ["src/latest.c", "attest/a.c", "src/testament.c", "src/t.c"] {
            assert!(!holds(file), "{file}");
        }
    }
}
