//! The faults of a statement that a dataset's author should look at.

use std::collections::HashSet;

use serde::Serialize;

use crate::author::file_kinds::is_document;
use crate::dataset::diff;

/// A statement of fewer words can hardly say what is wrong and what is wanted.
const MIN_WORDS: usize = 12;
/// This bounds the work on a huge fix.
const MAX_LINES_SEARCHED: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Thin,
    QuotesFix,
}

impl Mark {
    /// Returns what is true of a statement with this mark.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Thin => "too thin to work from",
            Self::QuotesFix => "quoting the fix",
        }
    }
}

pub fn of(statement: &str, fix: &str) -> Vec<Mark> {
    let mut marks = Vec::new();
    if statement.split_whitespace().count() < MIN_WORDS {
        marks.push(Mark::Thin);
    }
    if quotes(statement, fix) {
        marks.push(Mark::QuotesFix);
    }
    marks
}

/// Returns whether `statement` holds a line of code that `fix` brings in, however it is spaced.
fn quotes(statement: &str, fix: &str) -> bool {
    let mut added = Vec::new();
    let mut old = HashSet::new();
    for edit in diff::edits(fix).iter().filter(|edit| !is_document(&edit.path)) {
        for &(sign, line) in edit.hunks.iter().flat_map(|hunk| &hunk.lines) {
            let code = without_spaces(line).trim_end_matches([';', '{', ',']).to_owned();
            if sign != b'+' {
                old.insert(code);
            } else if is_distinctive(line.trim(), &code) {
                added.push(code);
            }
        }
    }
    let statement = without_spaces(statement);
    let new = added.iter().filter(|code| !old.contains(*code));
    new.take(MAX_LINES_SEARCHED).any(|code| statement.contains(code))
}

/// Returns false for a comment, and for a line such as `return 0;` that any example program may have.
fn is_distinctive(line: &str, code: &str) -> bool {
    let is_no_logic = ["/*", "* ", "//", "# ", "#include"]
        .iter()
        .any(|it| line.starts_with(it));
    let words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    let word_count = words.filter(|word| !word.is_empty()).count();
    !is_no_logic && ((word_count >= 3 && code.len() >= 8) || (word_count == 2 && code.len() >= 20))
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
