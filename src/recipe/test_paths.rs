//! Which of a project's files are its tests.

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

#[derive(Clone)]
pub struct TestPaths(pub(super) Vec<Pattern>);

impl Default for TestPaths {
    fn default() -> Self {
        let globs = FOLDERS
            .map(|name| format!("**/{name}/**"))
            .into_iter()
            .chain(FILES.map(|it| format!("**/{it}")));
        Self(globs.map(|glob| Pattern::new(&glob).unwrap()).collect())
    }
}

impl TestPaths {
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
        assert!(
            [
                "tests/a/b.tcl",
                "lib/Test/a.c",
                "src/jq_test.c",
                "test.c",
                "src/test_x.c"
            ]
            .into_iter()
            .all(holds)
        );
        assert!(
            !["src/latest.c", "attest/a.c", "src/testament.c", "src/t.c"]
                .into_iter()
                .any(holds)
        );
    }
}
