//! Where projects in languages other than C and C++ keep their sources, tests and build files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::dataset::diff;

/// Each list but the extensions holds globs, separated by spaces.
#[derive(Debug)]
pub struct Language {
    pub extensions: &'static str,
    /// These are tests, besides the files that are so in any project.
    pub tests: &'static str,
    /// A new file of these is compiled into one program with the old tests.
    pub joins_old_tests: &'static str,
    pub runners: &'static str,
    pub build_files: &'static str,
    /// The language's tools rewrite these files outside the checkout, as a patch or the date demands.
    pub tool_state: &'static str,
}

const NOTHING: Language = Language {
    extensions: "",
    tests: "",
    joins_old_tests: "",
    runners: "",
    build_files: "",
    tool_state: "",
};

static LANGUAGES: [Language; 8] = [
    Language {
        extensions: "go",
        joins_old_tests: "**/*_test.go",
        build_files: "**/go.mod **/go.sum go.work",
        tool_state: "**/.config/go/**",
        ..NOTHING
    },
    Language {
        extensions: "rs",
        runners: "**/.cargo/config **/.cargo/config.toml",
        build_files: "**/Cargo.toml **/Cargo.lock **/build.rs",
        tool_state: "**/.global-cache* **/.package-cache* **/registry/index/**",
        ..NOTHING
    },
    Language {
        extensions: "js jsx mjs cjs ts tsx mts cts vue svelte",
        tests: "**/__tests__/** **/__mocks__/** **/__snapshots__/** **/*.spec.*",
        runners: "**/node_modules/** **/jest.config.* **/jest.setup.* **/vitest.config.* **/.mocharc* **/karma.conf.*",
        build_files: "**/package.json **/tsconfig*.json",
        tool_state: "**/.npm/** **/.yarn/** **/pnpm/** **/.config/configstore/**",
        ..NOTHING
    },
    Language {
        extensions: "java kt scala groovy clj",
        runners: "gradlew mvnw .mvn/**",
        build_files: "**/pom.xml **/*.gradle **/*.gradle.kts **/build.xml **/build.sbt",
        tool_state: "**/.gradle/** **/.m2/** **/.ivy2/** **/.sbt/**",
        ..NOTHING
    },
    Language {
        extensions: "rb",
        tests: "**/spec/**",
        runners: ".rspec",
        build_files: "**/Rakefile **/Gemfile **/*.gemspec",
        tool_state: "**/.bundle/**",
        ..NOTHING
    },
    Language {
        extensions: "php",
        runners: "phpunit.xml* vendor/**",
        build_files: "composer.json",
        tool_state: "**/.composer/**",
        ..NOTHING
    },
    Language {
        extensions: "py pyi pyx",
        runners: "**/conftest.py **/pytest.ini",
        ..NOTHING
    },
    Language {
        extensions: "cs swift dart ex erl jl lua ml mli R r",
        tool_state: "**/.dotnet/** **/.nuget/** **/.pub-cache/** **/.julia/**",
        ..NOTHING
    },
];

impl Language {
    /// Returns the languages that `files` are written in.
    pub fn all_of(files: &BTreeSet<OsString>) -> Vec<&'static Self> {
        let is_used = |language: &&Self| files.iter().any(|file| language.holds(Path::new(file)));
        LANGUAGES.iter().filter(is_used).collect()
    }

    pub fn holds(&self, file: &Path) -> bool {
        let extension = file.extension().unwrap_or_default();
        self.extensions.split(' ').any(|known| extension == known)
    }
}

/// Returns each `package.json` in which `patch` changes how the tests are run. The rest of that file is the product's.
pub fn edited_test_scripts(patch: &str) -> Vec<String> {
    static TEST_SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(pre|post)?test[^"]*"\s*:|"(jest|mocha)"\s*:\s*\{"#).expect("the pattern is valid")
    });
    // The name of a dependency may begin with "test" too.
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^\s*"[^"]*"\s*:\s*"[\^~<>=]*\d[\w.-]*",?\s*$"#).expect("the pattern is valid"));
    let mut files = Vec::new();
    for edit in diff::edits(patch) {
        let mut lines = edit.hunks.iter().flat_map(|hunk| &hunk.lines);
        let is_test_setting =
            |(sign, line): &(u8, &str)| *sign != b' ' && TEST_SETTING.is_match(line) && !VERSION.is_match(line);
        if Path::new(&edit.path).ends_with("package.json") && lines.any(is_test_setting) {
            files.push(edit.path.to_string());
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_is_not_a_test_setting() {
        for (line, is_a_setting) in [
            (r#""test": "true","#, true),
            (r#""testPathIgnorePatterns": ["new"],"#, true),
            (r#""test": "true", "a": "1.0""#, true),
            (r#""testcontainers": "^10.2.0","#, false),
        ] {
            let patch = format!("--- a/package.json\n+++ b/package.json\n@@ -1 +1,2 @@\n {{\n+  {line}\n");
            assert_eq!(!edited_test_scripts(&patch).is_empty(), is_a_setting, "{line}");
        }
    }
}
