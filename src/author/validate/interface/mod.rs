//! The declarations that a fix adds and its tests use. No candidate could guess their names.

mod declarations;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use declarations::{Declaration, Kind};

use crate::dataset::diff::{self, Edit};
use crate::report::{Tokenizer, is_c};

/// Returns the declarations under the names of their files, or an empty text if the tests need none.
///
/// `read_base_file` returns a file of the base commit. `tests_do_not_build` is true if they do not without the fix.
pub fn of(
    fix: &str,
    test_patch: &str,
    tests_do_not_build: bool,
    read_base_file: impl Fn(&str) -> Option<String>,
) -> String {
    let mut selector = Selector::new(test_patch, tests_do_not_build);
    let mut edits = diff::edits(fix);
    edits.retain(|edit| is_c(&edit.path) && !selector.used.is_empty());
    // A function is shown once, and its header is the better place.
    edits.sort_by_key(|edit| !is_header(&edit.path));
    let mut old = Vec::new();
    let mut new = Vec::new();
    for edit in &edits {
        let before = if edit.is_new {
            Some(String::new())
        } else {
            read_base_file(&edit.path)
        };
        // Hunks alone do not tell a declaration from a statement of the fix, which must not be shown.
        if let Some(before) = before
            && let Some(after) = patched(&before, edit)
        {
            old.extend(declarations::in_file(&before));
            new.push((&edit.path, declarations::in_file(&after)));
        }
    }
    let old = Vec::from_iter(&old);
    let old = by_name(&old);
    let mut sections = Vec::new();
    for (path, mut declared) in new {
        // Tests see what is private to a source file only if they include it, and then they do not build without it.
        if !is_header(path) && !tests_do_not_build {
            declared
                .retain(|it| matches!(it.kind, Kind::Function(_) | Kind::Namespace) && !it.head.starts_with("static "));
        }
        let lines = selector.needed(&declared, &old, Kind::Namespace);
        selector.end_file();
        if !lines.is_empty() {
            sections.push(format!("// {path}\n{}\n", lines.join("\n")));
        }
    }
    sections.join("\n")
}

fn is_header(path: &str) -> bool {
    let extension = path.rsplit('.').next().unwrap_or_default();
    extension.starts_with(['h', 'H', 'i'])
}

/// Returns `base` after `edit`, or `None` if a hunk fits nowhere. As in git, a hunk may have moved.
fn patched(base: &str, edit: &Edit) -> Option<String> {
    let old = Vec::from_iter(base.lines());
    let mut new = Vec::new();
    let mut next = 0;
    for hunk in &edit.hunks {
        let lines_without = |left_out| {
            hunk.lines
                .iter()
                .filter(move |(sign, _)| *sign != left_out)
                .map(|(_, line)| *line)
        };
        let replaced = Vec::from_iter(lines_without(b'+'));
        let fits = |at: &usize| *at >= next && old.get(*at..).is_some_and(|rest| rest.starts_with(&replaced));
        let start = hunk.offset.filter(fits).or_else(|| (next..=old.len()).find(fits))?;
        new.extend(&old[next..start]);
        new.extend(lines_without(b'-'));
        next = start + replaced.len();
    }
    new.extend(&old[next..]);
    Some(new.join("\n"))
}

/// Declarations by each of their names. Those without a name are under the empty one.
type ByName<'d> = HashMap<&'d str, Vec<&'d Declaration>>;

fn keys(declaration: &Declaration) -> Vec<&str> {
    match &declaration.names[..] {
        [] => vec![""],
        names => names.iter().map(String::as_str).collect(),
    }
}

fn by_name<'d>(declarations: &[&'d Declaration]) -> ByName<'d> {
    let mut index = ByName::new();
    for &declaration in declarations {
        for key in keys(declaration) {
            index.entry(key).or_default().push(declaration);
        }
    }
    index
}

struct Selector {
    /// The words in the test patch's new lines of C, less those that an earlier file has declared.
    used: HashSet<String>,
    /// Those that follow `.`, `->` or `::`.
    used_as_members: HashSet<String>,
    shown: Vec<String>,
    tests_do_not_build: bool,
}

impl Selector {
    fn new(test_patch: &str, tests_do_not_build: bool) -> Self {
        let mut used = HashSet::new();
        let mut used_as_members = HashSet::new();
        for edit in diff::edits(test_patch).iter().filter(|edit| is_c(&edit.path)) {
            for hunk in &edit.hunks {
                let mut tokenizer = Tokenizer::default();
                for &(sign, line) in hunk.lines.iter().filter(|(sign, _)| *sign != b'-') {
                    let tokens = tokenizer.tokens(line);
                    if sign == b'+' {
                        let members = tokens.windows(2).filter(|pair| [".", "->", "::"].contains(&pair[0]));
                        used_as_members.extend(members.map(|pair| pair[1].to_owned()));
                        used.extend(tokens.into_iter().map(str::to_owned));
                    }
                }
            }
        }
        used.remove("main");
        Self {
            used,
            used_as_members,
            shown: Vec::new(),
            tests_do_not_build,
        }
    }

    fn end_file(&mut self) {
        for name in self.shown.drain(..) {
            self.used.remove(&name);
        }
    }

    /// Returns the lines of those of `declarations` that the tests use and that are not `old`. They lie in a `scope`.
    fn needed(&mut self, declarations: &[Declaration], old: &ByName, scope: Kind) -> Vec<String> {
        let mut lines = Vec::new();
        let mut seen = HashSet::new();
        for declaration in declarations {
            let twins = Vec::from_iter(
                keys(declaration)
                    .iter()
                    .filter_map(|key| old.get(key))
                    .flatten()
                    .copied(),
            );
            let is_field = scope == Kind::Record && declaration.kind == Kind::Name;
            let used = if is_field { &self.used_as_members } else { &self.used };
            let is_used = |name: &&String| used.contains(*name);
            let is_needed = match declaration.kind {
                Kind::Namespace => false,
                Kind::Function(_) => {
                    let is_same = |twin: &&Declaration| {
                        twin.head == declaration.head || (twin.kind == declaration.kind && !self.tests_do_not_build)
                    };
                    declaration.names.iter().any(|name| is_used(&name)) && !twins.iter().any(is_same)
                }
                _ => declaration
                    .names
                    .iter()
                    .filter(is_used)
                    .any(|name| !old.contains_key(&name[..])),
            };
            // Tests that build cannot be using a new type through another name.
            let is_unseen_type = declaration.kind == Kind::Record && twins.is_empty() && !self.tests_do_not_build;
            if is_needed {
                // A prototype and its definition count once, and so do the branches of an `#if`.
                if !seen.insert((&declaration.names, declaration.kind)) {
                    continue;
                }
                self.shown.extend(declaration.names.iter().cloned());
                lines.extend(whole(declaration));
            } else if !declaration.members.is_empty() && !is_unseen_type {
                let old_members = Vec::from_iter(twins.iter().flat_map(|twin| &twin.members));
                let mut inner = self.needed(&declaration.members, &by_name(&old_members), declaration.kind);
                if !inner.is_empty() {
                    inner.insert(0, "// ...".into());
                    lines.extend(block(declaration, inner));
                }
            }
        }
        lines
    }
}

fn whole(declaration: &Declaration) -> Vec<String> {
    match declaration.kind {
        Kind::Function(_) | Kind::Name => vec![declaration.head.clone()],
        _ => block(declaration, declaration.members.iter().flat_map(whole).collect()),
    }
}

fn block(declaration: &Declaration, inner: Vec<String>) -> Vec<String> {
    let mut lines = vec![format!("{} {{", declaration.head)];
    lines.extend(inner.iter().map(|line| format!("    {line}")));
    lines.push(match (declaration.kind, &declaration.tail[..]) {
        (Kind::Namespace, _) => "}".to_owned(),
        (_, "") => "};".to_owned(),
        (_, tail) => format!("}} {tail};"),
    });
    lines
}
