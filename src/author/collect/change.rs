//! Splitting a change's diff into its fix and its tests.

use std::collections::HashSet;

use super::funnel::{Filter, Filtered};
use crate::author::file_kinds::is_document;
use crate::base::text::last_part;
use crate::dataset::diff::{self, head};
use crate::recipe::TestPaths;

pub const MAX_PATCH_SIZE: usize = 8 << 20;
const BUILD_FILE_STEMS: [&str; 5] = ["Makefile", "GNUmakefile", "makefile", "CMakeLists", "meson"];

/// A change as two patches. The counts are of the fix alone.
#[derive(Default)]
pub struct Change {
    pub fix: String,
    pub tests: String,
    pub lines_edited: usize,
    /// As in SWE-bench-C, this includes the files that are added or removed.
    pub files_edited: usize,
    pub files_added: usize,
    pub files_removed: usize,
}

/// The part of a patch that changes one file.
pub struct FileDiff<'p> {
    /// The diff that goes into the row. It is the binary form of `original` if that is not UTF-8.
    pub text: &'p str,
    pub original: &'p [u8],
}

impl FileDiff<'_> {
    fn adds_file(&self) -> bool {
        head(self.text).contains("\nnew file mode ")
    }

    fn removes_file(&self) -> bool {
        head(self.text).contains("\ndeleted file mode ")
    }

    fn lines_edited(&self) -> usize {
        let lines = self.original.split(|&byte| byte == b'\n');
        let hunk_lines = lines.skip_while(|line| !line.starts_with(b"@@ "));
        hunk_lines.filter(|line| matches!(line, [b'+' | b'-', ..])).count()
    }
}

impl Change {
    pub fn split(files: &[FileDiff], test_paths: &TestPaths) -> Filtered<Self> {
        let changes_test = |file: &FileDiff| is_test(file.text, test_paths) == Some(true);
        let new_tests: HashSet<String> = files
            .iter()
            .filter(|file| changes_test(file) && file.adds_file())
            .flat_map(|file| paths(file.text))
            .map(|path| stem(&path).to_owned())
            .collect();
        let mut change = Self::default();
        let mut has_code = false;
        for file in files {
            if changes_test(file) || only_registers_tests(file.text, &new_tests) {
                change.tests += file.text;
            } else {
                has_code |= paths(file.text).any(|path| !is_document(&path));
                change.add_to_fix(file);
            }
        }
        if !has_code {
            return Err(Filter::NoCode);
        }
        if change.fix.len() + change.tests.len() > MAX_PATCH_SIZE {
            return Err(Filter::TooLarge);
        }
        Ok(change)
    }

    fn add_to_fix(&mut self, file: &FileDiff) {
        self.lines_edited += file.lines_edited();
        self.files_edited += 1;
        self.files_added += usize::from(file.adds_file());
        self.files_removed += usize::from(file.removes_file());
        self.fix += file.text;
    }
}

/// Returns the path that one file's diff changes, or both paths for a rename.
fn paths(file_diff: &str) -> impl Iterator<Item = String> {
    diff::touched_files(head(file_diff))
        .into_iter()
        .map(|path| path.to_string_lossy().into_owned())
}

/// Returns whether one file's diff changes a test, or `None` if it renames a file into or out of the tests.
pub fn is_test(file_diff: &str, test_paths: &TestPaths) -> Option<bool> {
    let mut answers = paths(file_diff).map(|path| test_paths.holds(path.as_ref()));
    let first = answers.next()?;
    if answers.all(|answer| answer == first) {
        Some(first)
    } else {
        None
    }
}

/// Returns a file's name without its folder and its extensions.
fn stem(path: &str) -> &str {
    let name = last_part(path);
    name.split('.').next().unwrap_or_default()
}

/// Returns whether a diff changes a build file, and each of its hunks adds the name of a new test.
///
/// No candidate could guess those lines, so they belong with the tests.
fn only_registers_tests(file_diff: &str, new_tests: &HashSet<String>) -> bool {
    let is_build_file = paths(file_diff).any(|path| BUILD_FILE_STEMS.contains(&stem(&path)));
    let names_a_new_test = |hunk: &&str| {
        let added = hunk.lines().filter_map(|line| line.strip_prefix('+'));
        let mut words = added.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-'));
        words.any(|word| !word.is_empty() && new_tests.contains(word))
    };
    let hunks = Vec::from_iter(file_diff.split("\n@@ ").skip(1));
    is_build_file && !hunks.is_empty() && hunks.iter().all(names_a_new_test)
}
