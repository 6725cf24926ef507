//! The functions that one hunk changes: by its place in the base's file, or else by its own context.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use super::outline::{Function, Owner, is_word, name_in, outline};
use crate::dataset::diff::Hunk;

/// As many lines of context may be wrong at each end as `git diff` gives.
const FUZZ: usize = 3;

/// A file as the base commit has it.
pub struct Source {
    /// Trimmed.
    lines: Vec<String>,
    owners: Vec<Owner>,
}

impl Source {
    pub fn new(text: &str) -> Self {
        let lines = Vec::from_iter(text.lines());
        Self {
            owners: outline(&lines, true),
            lines: lines.iter().map(|line| line.trim().to_owned()).collect(),
        }
    }

    /// Where `wanted` stands, nearest to where it says.
    fn find(&self, wanted: &[&str], claimed: usize) -> Option<usize> {
        let last = self.lines.len().checked_sub(wanted.len())?;
        let claimed = claimed.min(last);
        let places = (0..=last).flat_map(|distance| [Some(claimed + distance), claimed.checked_sub(distance)]);
        places
            .flatten()
            .find(|&at| at <= last && self.lines[at..at + wanted.len()] == *wanted)
    }
}

/// Old lines that are removed, and the lines that take their place.
struct Change<'p> {
    removed: Range<usize>,
    added: Vec<&'p str>,
}

/// A function with no name stands for one that cannot be told.
pub fn changed_functions(hunk: &Hunk, source: Option<&Source>) -> BTreeSet<Rc<Function>> {
    let (mut old, mut changes) = (Vec::new(), Vec::new());
    for lines in hunk.lines.chunk_by(|a, b| (a.0 == b' ') == (b.0 == b' ')) {
        let start = old.len();
        old.extend(lines.iter().filter(|(sign, _)| *sign != b'+').map(|(_, text)| *text));
        if lines[0].0 != b' ' {
            let added = lines
                .iter()
                .filter(|(sign, _)| *sign == b'+')
                .map(|(_, text)| text.trim())
                .collect();
            changes.push(Change {
                removed: start..old.len(),
                added,
            });
        }
    }
    let (Some(first), Some(last)) = (changes.first(), changes.last()) else {
        return BTreeSet::new();
    };
    let trimmed = Vec::from_iter(old.iter().map(|line| line.trim()));
    for (source, fuzz) in source
        .into_iter()
        .flat_map(|source| (0..=FUZZ).map(move |fuzz| (source, fuzz)))
    {
        let kept = fuzz.min(first.removed.start)..old.len().saturating_sub(fuzz).max(last.removed.end);
        // Braces and blank lines would be found anywhere.
        if fuzz > 0
            && !trimmed[kept.clone()]
                .iter()
                .any(|line| line.contains(char::is_alphabetic))
        {
            break;
        }
        if let Some(at) = source.find(
            &trimmed[kept.clone()],
            hunk.offset.unwrap_or(0).saturating_add(kept.start),
        ) {
            let owners = |Change { removed, added }: &Change| {
                let removed = at + removed.start - kept.start..at + removed.end - kept.start;
                owners_of(removed, added, &source.lines, &source.owners)
            };
            return changes.iter().flat_map(owners).collect();
        }
    }
    // With a line more at each end, so that what is added there has neighbours.
    let padded = [&["?"], &trimmed[..], &["?"]].concat();
    let owners = owners_by_context(hunk, &old);
    let owners_in_hunk =
        |Change { removed, added }: &Change| owners_of(removed.start + 1..removed.end + 1, added, &padded, &owners);
    changes.iter().flat_map(owners_in_hunk).collect()
}

/// A diff may draw a whole added or removed function a few lines off, where its first or last lines equal a
/// neighbour's. Of the places that give the same text, the one that touches the fewest functions counts.
fn owners_of(
    removed: Range<usize>,
    added: &[&str],
    lines: &[impl AsRef<str>],
    owners: &[Owner],
) -> BTreeSet<Rc<Function>> {
    let line = |at: usize| lines[at].as_ref();
    let block = match (removed.is_empty(), added.is_empty()) {
        (true, _) => added.to_vec(),
        (_, true) => removed.clone().map(line).collect(),
        _ => Vec::new(),
    };
    let equal = |(at, own): &(usize, &&str)| line(*at) == **own;
    let up = (0..removed.start)
        .rev()
        .zip(block.iter().rev())
        .take_while(equal)
        .count();
    let down = (removed.end..lines.len()).zip(&block).take_while(equal).count();
    let touched = |start: usize| -> BTreeSet<_> {
        if !removed.is_empty() {
            return owners[start..start + removed.len()].iter().flatten().cloned().collect();
        }
        let before = start.checked_sub(1).and_then(|before| owners[before].clone());
        before
            .filter(|before| owners.get(start).is_some_and(|after| after.as_ref() == Some(before)))
            .into_iter()
            .collect()
    };
    let places = std::iter::once(removed.start).chain(removed.start - up..=removed.start + down);
    places.map(touched).min_by_key(BTreeSet::len).unwrap_or_default()
}

/// For the line before the hunk, each of its old lines, and the line after. Git's heading is only the last unindented
/// line above the hunk, so it counts until the context shows a function's end or another's beginning.
fn owners_by_context(hunk: &Hunk, old: &[&str]) -> Vec<Owner> {
    let old = &without_begun_prose(old)[..];
    let named = |name: String| Some(Rc::new(Function { name, line: None }));
    let declares = |line: &str| is_word(line) && !line.split("/*").next().unwrap_or(line).trim_end().ends_with(':');
    let is_code = |line: &&str| line.starts_with(['\t', '{']) || (line.starts_with("  ") && !line.trim().is_empty());
    let boundary = old.iter().position(|line| line.starts_with('}') || declares(line));
    // How many lines are in whatever the heading began.
    let (begun_inside, inside) = match boundary {
        _ if hunk.offset == Some(0) && hunk.heading.is_empty() && !old.first().is_some_and(is_code) => (false, 0),
        Some(at) if old[at].starts_with('}') => (true, at + 1),
        None if old.is_empty() || old.iter().any(is_code) => (true, old.len()),
        _ => (false, 0),
    };
    let is_data = ["struct", "typedef", "enum", "union"]
        .iter()
        .any(|word| hunk.heading.starts_with(word))
        || hunk.heading.contains('=')
        || hunk.heading.ends_with(';');
    let heading = match name_in(hunk.heading) {
        _ if !begun_inside => None,
        Some(name) => named(name),
        None if is_data => None,
        // A label, a class or nothing.
        None => named(String::new()),
    };
    let mut owners = vec![heading.clone(); inside + 1];
    if ["class", "struct", "template", "namespace"]
        .iter()
        .any(|word| hunk.heading.starts_with(word))
    {
        let members = owners[1..].iter_mut().zip(outline(&old[..inside], false));
        members.for_each(|(owner, member)| *owner = member.or(owner.take()));
    }
    let outside = boundary.filter(|_| !begun_inside).unwrap_or(inside);
    owners.resize(outside + 1, None);
    owners.extend(outline(&old[outside..], false));
    let has_ended = old.last().is_some_and(|line| line.starts_with('}'));
    owners.push(owners[old.len()].clone().filter(|_| !has_ended));
    owners
}

/// A hunk may begin inside a comment or a macro, whose words would read as declarations. Only the indentation of a
/// comment is left of it, and nothing of a macro.
fn without_begun_prose<'p>(old: &[&'p str]) -> Vec<&'p str> {
    let closed = old.iter().position(|line| line.contains("/*") || line.contains("*/"));
    let closed = closed.filter(|&at| !old[at].contains("/*")).map(|at| at + 1);
    let is_starred = |line: &&&str| line.split_whitespace().next() == Some("*");
    let comment = closed.unwrap_or_else(|| old.iter().take_while(is_starred).count());
    let continued = old.iter().take_while(|line| line.ends_with('\\')).count();
    let is_indented = old[..comment]
        .iter()
        .all(|line| line.starts_with("   ") || line.starts_with('\t'));
    let line = |(at, line): (usize, &&'p str)| match at {
        _ if at < comment && is_indented => "  ;",
        _ if at < comment || (continued > 1 && at <= continued) => "",
        _ => *line,
    };
    old.iter().enumerate().map(line).collect()
}
