//! The functions that one hunk changes, found from its place in the base commit's file, or else from its own context.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use super::declarator::function_begun_by;
use super::outline::{Function, Owner, outline};
use super::tokens::is_word;
use crate::dataset::diff::Hunk;

/// This many lines of context may be wrong at each end of a hunk. It is all the context that `git diff` gives.
const MAX_FUZZ: usize = 3;

type Functions = BTreeSet<Rc<Function>>;

/// Lines of C, each with the function that it is in.
pub struct Source {
    /// The lines without leading and trailing white space.
    lines: Vec<String>,
    owners: Vec<Owner>,
}

/// A run of removed lines, and the lines that take their place.
struct Change<'p> {
    /// The positions of the removed lines among the hunk's old lines. If it is empty, it says where lines are added.
    removed: Range<usize>,
    added: Vec<&'p str>,
}

/// Returns the functions that `hunk` changes. `source` is the file that it changes, as the base commit has it.
pub fn changed_functions(hunk: &Hunk, source: Option<&Source>) -> Functions {
    let (old_lines, changes) = split_into_changes(hunk);
    let (Some(first), Some(last)) = (changes.first(), changes.last()) else {
        return Functions::new();
    };
    let changed = first.removed.start..last.removed.end;
    let from_context;
    let (source, shift) = match source.and_then(|source| Some((source, source.locate(hunk, &old_lines, changed)?))) {
        Some(found) => found,
        None => {
            from_context = Source::from_context(hunk, &old_lines);
            (&from_context, 1)
        }
    };
    let mut functions = Functions::new();
    for Change { removed, added } in changes {
        let start = removed.start.saturating_add_signed(shift);
        functions.extend(source.changed_by(start..start + removed.len(), &added));
    }
    functions
}

/// Returns the lines that the old file has in `hunk`, and the changes to them.
fn split_into_changes<'p>(hunk: &Hunk<'p>) -> (Vec<&'p str>, Vec<Change<'p>>) {
    let is_context = |(sign, _): &(u8, &str)| *sign == b' ';
    let mut old_lines = Vec::new();
    let mut changes = Vec::new();
    for run in hunk.lines.chunk_by(|a, b| is_context(a) == is_context(b)) {
        let start = old_lines.len();
        let mut added = Vec::new();
        for &(sign, text) in run {
            if sign == b'+' {
                added.push(text.trim());
            } else {
                old_lines.push(text);
            }
        }
        if !is_context(&run[0]) {
            let removed = start..old_lines.len();
            changes.push(Change { removed, added });
        }
    }
    (old_lines, changes)
}

impl Source {
    pub fn new(text: &str) -> Self {
        let lines = Vec::from_iter(text.lines());
        Self {
            owners: outline(&lines, true),
            lines: lines.iter().map(|line| line.trim().to_owned()).collect(),
        }
    }

    /// Returns a stand-in for a file that is not available: the hunk's old lines, with one unknown line at each end.
    ///
    /// The extra lines give neighbours to whatever is added at the hunk's edges.
    fn from_context(hunk: &Hunk, old_lines: &[&str]) -> Self {
        let lines = [&["?"], old_lines, &["?"]].concat();
        Self {
            owners: owners_from_context(hunk, old_lines),
            lines: lines.iter().map(|line| line.trim().to_owned()).collect(),
        }
    }

    /// Finds the hunk's old lines in this file, and returns what to add to their positions to get lines of the file.
    ///
    /// Context is dropped from both ends until the rest is found, but the `changed` lines never are.
    fn locate(&self, hunk: &Hunk, old_lines: &[&str], changed: Range<usize>) -> Option<isize> {
        for fuzz in 0..=MAX_FUZZ {
            let start = fuzz.min(changed.start);
            let end = old_lines.len().saturating_sub(fuzz).max(changed.end);
            let wanted = Vec::from_iter(old_lines[start..end].iter().map(|line| line.trim()));
            // Braces and blank lines alone would be found anywhere.
            if fuzz > 0 && !wanted.iter().any(|line| line.contains(char::is_alphabetic)) {
                break;
            }
            let claimed = hunk.offset.unwrap_or(0).saturating_add(start);
            if let Some(found) = self.find_nearest(&wanted, claimed) {
                return Some(found as isize - start as isize);
            }
        }
        None
    }

    /// Returns the position of the occurrence of `wanted` that is nearest to line `claimed`.
    fn find_nearest(&self, wanted: &[&str], claimed: usize) -> Option<usize> {
        let last = self.lines.len().checked_sub(wanted.len())?;
        let claimed = claimed.min(last);
        (0..=last)
            .flat_map(|distance| [Some(claimed + distance), claimed.checked_sub(distance)])
            .flatten()
            .find(|&start| start <= last && self.lines[start..start + wanted.len()] == *wanted)
    }

    /// Returns the functions that are changed when `added` replaces the lines in `removed`.
    ///
    /// If a whole function is added or removed, and its first or last lines equal a neighbour's, a diff may draw the
    /// change a few lines off. So of all positions that give the same text, the one in the fewest functions counts.
    fn changed_by(&self, removed: Range<usize>, added: &[&str]) -> Functions {
        let sliding_block = if removed.is_empty() {
            added.to_vec()
        } else if added.is_empty() {
            self.lines[removed.clone()].iter().map(String::as_str).collect()
        } else {
            Vec::new()
        };
        let is_equal = |(line, in_block): &(&String, &&str)| line == *in_block;
        let above = self.lines[..removed.start].iter().rev();
        let slide_up = above.zip(sliding_block.iter().rev()).take_while(is_equal).count();
        let below = self.lines[removed.end..].iter();
        let slide_down = below.zip(&sliding_block).take_while(is_equal).count();
        // The position as drawn comes first, so that it wins a tie.
        std::iter::once(removed.start)
            .chain(removed.start - slide_up..=removed.start + slide_down)
            .map(|start| self.functions_at(start..start + removed.len()))
            .min_by_key(Functions::len)
            .unwrap_or_default()
    }

    /// Returns the functions that `lines` are in. An empty range is in a function only if both its neighbours are.
    fn functions_at(&self, lines: Range<usize>) -> Functions {
        if !lines.is_empty() {
            return self.owners[lines].iter().flatten().cloned().collect();
        }
        match (self.owners[..lines.start].last(), self.owners.get(lines.start)) {
            (Some(Some(before)), Some(Some(after))) if before == after => Functions::from([before.clone()]),
            _ => Functions::new(),
        }
    }
}

/// Guesses the owners of the line before the hunk, of each of its old lines, and of the line after it.
///
/// Git's heading is merely the last unindented line above the hunk. So it counts only until the context shows the end
/// of a function or the beginning of another.
fn owners_from_context(hunk: &Hunk, old_lines: &[&str]) -> Vec<Owner> {
    let lines = mask_leading_comment_or_macro(old_lines);
    let boundary = lines
        .iter()
        .position(|line| ends_block(line) || begins_declaration(line));
    let mut owners;
    let top_level_start;
    if begins_inside_block(hunk, &lines, boundary) {
        top_level_start = boundary.map_or(lines.len(), |closing_brace| closing_brace + 1);
        owners = owners_under_heading(hunk.heading, &lines[..top_level_start]);
    } else {
        top_level_start = boundary.unwrap_or(0);
        owners = vec![None; 1 + top_level_start];
    }
    owners.extend(outline(&lines[top_level_start..], false));

    let has_ended = lines.last().is_some_and(|line| ends_block(line));
    let owner_after = if has_ended { None } else { owners[lines.len()].clone() };
    owners.push(owner_after);
    owners
}

fn ends_block(line: &str) -> bool {
    line.starts_with('}')
}

/// Returns whether `line` begins with an unindented word and is not a label.
fn begins_declaration(line: &str) -> bool {
    let code = line.split("/*").next().unwrap_or(line);
    is_word(line) && !code.trim_end().ends_with(':')
}

/// Returns whether the hunk begins inside the block that its heading opened.
///
/// `boundary` is the first of its lines that ends a block or begins a declaration.
fn begins_inside_block(hunk: &Hunk, lines: &[&str], boundary: Option<usize>) -> bool {
    let is_body = |line: &&str| line.starts_with(['\t', '{']) || (line.starts_with("  ") && !line.trim().is_empty());
    let is_top_of_file = hunk.offset == Some(0) && hunk.heading.is_empty() && !lines.first().is_some_and(is_body);
    match boundary {
        _ if is_top_of_file => false,
        Some(boundary) => ends_block(lines[boundary]),
        None => lines.is_empty() || lines.iter().any(is_body),
    }
}

/// Returns the owners of the line before `lines` and of each of them, given that all are in the block of `heading`.
fn owners_under_heading(heading: &str, lines: &[&str]) -> Vec<Owner> {
    let begins_with = |words: &[&str]| words.iter().any(|word| heading.starts_with(word));
    let is_data =
        begins_with(&["struct", "typedef", "enum", "union"]) || heading.contains('=') || heading.ends_with(';');
    let owner = match function_begun_by(heading) {
        None if is_data => None,
        // Below a label or a class, or with no heading, the hunk is in a function whose name is unknown.
        name => Some(Rc::new(Function { name, line: None })),
    };
    let mut owners = vec![owner; 1 + lines.len()];
    if begins_with(&["class", "struct", "template", "namespace"]) {
        for (owner, member_function) in owners[1..].iter_mut().zip(outline(lines, false)) {
            if member_function.is_some() {
                *owner = member_function;
            }
        }
    }
    owners
}

/// Blanks the rest of a comment or a macro that the hunk begins in, whose words would read as declarations.
///
/// An indented comment becomes an indented empty statement, since its indentation shows that it is in a body.
fn mask_leading_comment_or_macro<'p>(old_lines: &[&'p str]) -> Vec<&'p str> {
    let mut lines = old_lines.to_vec();
    let continued_lines = lines.iter().take_while(|line| line.ends_with('\\')).count();
    if continued_lines > 1 {
        let macro_length = lines.len().min(continued_lines + 1);
        lines[..macro_length].fill("");
    }

    let first_delimiter = old_lines
        .iter()
        .position(|line| line.contains("/*") || line.contains("*/"));
    let is_starred = |line: &&&str| line.split_whitespace().next() == Some("*");
    let comment_length = match first_delimiter {
        Some(index) if !old_lines[index].contains("/*") => index + 1,
        _ => old_lines.iter().take_while(is_starred).count(),
    };
    let is_indented = |line: &&str| line.starts_with("   ") || line.starts_with('\t');
    let mask = if old_lines[..comment_length].iter().all(is_indented) {
        "  ;"
    } else {
        ""
    };
    lines[..comment_length].fill(mask);
    lines
}
