//! Reduces a test's output to the kinds of line that it holds, so that two runs of the test can be compared.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::test_layout::is_compiled;
use crate::dataset::diff;

const MAX_LINES: usize = 2000;
const MAX_LINE_LENGTH: usize = 400;
/// A shorter text would match lines that have nothing to do with it.
const MIN_PHRASE_LENGTH: usize = 5;
const MIN_WORD_LENGTH: usize = 3;
const MAX_PATTERNS: usize = 2000;

/// Matches what make, the compiler and automake's driver print around a test. It says nothing of what the test ran.
static BUILD_NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"^g?make(\[\d+\])?[: ]",
        r"^\s*(\S*/)?(cc|c\+\+|gcc|g\+\+|clang|ld|ar|ranlib|libtool:?|CC|CXX|CCLD|CXXLD|LD|AR|GEN|LINK)\s",
        r": (warning|note):|: In |^In file included |^\s+(inlined )?from |^\s*\d*\s+\|",
        r"^\[\s*\d+%\]|^\[\d+/\d+\] (Building|Compiling|Linking)",
        r"\(exit status: \d+\)$",
    ];
    Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("the patterns are valid")
});

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// A checksum of each kind of line, in the order in which the kinds first appear.
    lines: Vec<u32>,
    is_truncated: bool,
}

impl Outline {
    /// Lines that `ignored` matches are left out.
    pub fn of(output: &[u8], ignored: Option<&Regex>) -> Self {
        let mut outline = Self::default();
        let mut seen = HashSet::new();
        for line in output.split(|&byte| byte == b'\n' || byte == b'\r') {
            let line = &line[..line.len().min(MAX_LINE_LENGTH)];
            let is_blank = !line.iter().any(u8::is_ascii_alphanumeric);
            if is_blank || BUILD_NOISE.is_match(line) || ignored.is_some_and(|ignored| ignored.is_match(line)) {
                continue;
            }
            let kind = kind_of(line);
            if seen.insert(kind) {
                outline.lines.push(kind);
            }
            if outline.lines.len() == MAX_LINES {
                outline.is_truncated = true;
                break;
            }
        }
        outline
    }

    /// Returns how many kinds of line the output has.
    pub fn size(&self) -> usize {
        self.lines.len()
    }

    pub fn is_less_than_half_of(&self, reference: &Self) -> bool {
        self.size() * 2 < reference.size()
    }

    /// Tells whether this output is the beginning of the reference's, and then breaks off.
    pub fn breaks_off_before(&self, reference: &Self) -> bool {
        !self.is_truncated && self.size() < reference.size() && reference.lines.starts_with(&self.lines)
    }
}

/// Leaves out words with digits or temporary paths, since times, counts, seeds and addresses differ between runs.
fn kind_of(line: &[u8]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    for word in line.split(u8::is_ascii_whitespace) {
        let varies = word.iter().any(u8::is_ascii_digit) || memchr::memmem::find(word, b"tmp").is_some();
        if !varies {
            checksum.update(word);
        }
    }
    checksum.finalize()
}

/// Returns a pattern for output that may come from text that `fix` adds, such as a new message or a documented example.
///
/// Another right fix need not print those lines.
pub fn text_added_by(fix: &str) -> Option<Regex> {
    static SEPARATOR: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r#"["']|\\[a-z]|%[-+#0-9.*lzh]*[a-zA-Z]|\{\}"#).expect("the pattern is valid")
    });
    let mut patterns = Vec::new();
    for edit in diff::edits(fix) {
        let lines = edit.hunks.iter().flat_map(|hunk| &hunk.lines);
        let added_lines = lines.filter(|(sign, _)| *sign == b'+').map(|(_, line)| *line);
        if is_compiled(Path::new(&edit.path)) {
            // Code prints its string literals, piece by piece.
            let phrases = added_lines.flat_map(|line| SEPARATOR.split(line)).map(str::trim);
            let phrases = phrases.filter(|phrase| (MIN_PHRASE_LENGTH..MAX_LINE_LENGTH).contains(&phrase.len()));
            patterns.extend(phrases.map(regex::escape));
        } else {
            // Any word of an example, or of a list of tests, may be all that a line of output repeats of it.
            let words = added_lines.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric()));
            let words = words.filter(|word| word.len() >= MIN_WORD_LENGTH);
            patterns.extend(words.map(|word| format!(r"(?-u:\b{word}\b)")));
        }
    }
    patterns.sort();
    patterns.dedup();
    patterns.truncate(MAX_PATTERNS);
    if patterns.is_empty() {
        return None;
    }
    Regex::new(&patterns.join("|")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_output_that_is_missing_counts() {
        let fix = text_added_by(
            "diff --git a/a.c b/a.c\n--- a/a.c\n+++ b/a.c\n@@ -1,0 +1 @@\n+  printf(\"now also %d ways\\n\", n);\n\
             diff --git a/doc b/doc\n--- a/doc\n+++ b/doc\n@@ -1,0 +1 @@\n+  - program: pick(.a)\n",
        );
        let reference = "make[1]: Entering\na.c:1:2: warning: odd\nseed 0xab12\nfirst ok\nsecond ok\nthird ok\n\
                         Testing 'pick(.a)' at line 9\n4 of 4 passed\nnow also 3 ways\nPASS t (exit status: 0)\n";
        let reference = Outline::of(reference.as_bytes(), fix.as_ref());
        for (output, is_less_than_half, breaks_off) in [
            ("seed 77\nfirst ok\nsecond ok\nthird ok\n3 of 3 passed\n", false, false),
            ("seed 77\nthird ok\nfirst ok\nsecond ok\nall good\n", false, false),
            ("seed 77\nfirst ok\nsecond ok\nPASS t (exit status: 0)\n", false, true),
            ("a banner\n", true, false),
            ("", true, true),
        ] {
            let outline = Outline::of(output.as_bytes(), None);
            assert_eq!(outline.is_less_than_half_of(&reference), is_less_than_half, "{output}");
            assert_eq!(outline.breaks_off_before(&reference), breaks_off, "{output}");
        }
    }
}
