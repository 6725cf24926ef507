//! Telling by their names which tests a test patch is about.

use std::collections::HashSet;
use std::path::Path;

use crate::dataset::diff;

/// A test's name and its file's name often differ by such a word.
const FILLERS: [&str; 5] = ["test", "tests", "check", "unit", "t"];

/// Returns those of `names` that the patch's changes name or lie in, or else those that are named after its files.
pub fn among(names: &[String], test_patch: &str) -> Vec<String> {
    let mut words = HashSet::new();
    let mut stems = HashSet::new();
    for edit in diff::edits(test_patch) {
        stems.insert(essence(&edit.path));
        for hunk in &edit.hunks {
            // In C, the last unindented line with a parenthesis begins the function that a change is in.
            let mut function = hunk.heading;
            for &(sign, line) in &hunk.lines {
                if line.starts_with(char::is_alphabetic) && line.contains('(') {
                    function = line;
                }
                if sign != b' ' {
                    words.extend(identifiers(function).chain(identifiers(line).filter(|_| !line.contains('('))));
                }
            }
        }
    }
    stems.remove(&Vec::new());
    let is_named = |name: &&String| {
        identifiers(name)
            .last()
            .is_some_and(|word| word.len() > 2 && words.contains(word))
    };
    let has_file = |name: &&String| name.split([':', ' ']).any(|part| stems.contains(&essence(part)));
    let named = Vec::from_iter(names.iter().filter(is_named).cloned());
    if named.is_empty() {
        names.iter().filter(has_file).cloned().collect()
    } else {
        named
    }
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty())
}

/// Returns the words that tell a file's name from others: `sums` for `tests/test_sums.c`.
fn essence(path: &str) -> Vec<String> {
    let stem = Path::new(path).file_stem().unwrap_or_default();
    let stem = stem.to_string_lossy().to_lowercase();
    let words = stem.split(|c: char| !c.is_alphanumeric());
    let telling = words.filter(|word| !word.is_empty() && !FILLERS.contains(word));
    telling.map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_function_that_changed_goes_before_its_file() {
        let patch = "--- a/tests/test_sums.c\n+++ b/tests/test_sums.c\n\
            @@ -3,1 +3,2 @@ void test_add(void)\n     check(1);\n+    check(twice(1));\n";
        let among = |names: &str| {
            let names = Vec::from_iter(names.split(' ').map(str::to_owned));
            super::among(&names, patch).join(" ")
        };
        assert_eq!(
            among("test_sums.c:test_add test_sums.c:test_zero"),
            "test_sums.c:test_add"
        );
        assert_eq!(among("tests/sums-test tests/signs twice"), "tests/sums-test");
        assert_eq!(among("one two"), "");
    }
}
