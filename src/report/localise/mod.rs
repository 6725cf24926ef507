//! Whether a patch changes the files and functions that gold does. See docs/reports.md.

mod hunk;
mod outline;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::LazyLock;

use hunk::{Source, changed_functions};
use outline::Function;
use regex::Regex;
use serde::Serialize;

use crate::dataset::diff::{self, Edit};

const C_EXTENSIONS: [&str; 11] = ["c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "inc", "inl", "ipp"];
/// Of one patch, by name.
const MOST_FUNCTIONS_LISTED: usize = 40;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Size {
    /// Added and removed.
    pub lines: usize,
    pub files: usize,
}

/// `None` where gold has no such place, or the patch's cannot be told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Localised {
    pub file: Option<bool>,
    pub every_file: Option<bool>,
    pub function: Option<bool>,
    pub every_function: Option<bool>,
}

/// What a patch changes.
pub struct Footprint {
    pub size: Size,
    files: BTreeSet<String>,
    new_files: BTreeSet<String>,
    /// With their files.
    functions: BTreeSet<(String, Rc<Function>)>,
}

/// The places that gold changes, with their text at the base where that is at hand.
pub struct Target {
    files: BTreeSet<String>,
    sources: BTreeMap<String, Source>,
    gold: Footprint,
    /// Some file's functions were told from the hunks alone.
    pub lacks_a_source: bool,
}

fn is_c(path: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| C_EXTENSIONS.contains(&&*extension.to_ascii_lowercase()))
}

/// Documentation, tests and the like, which a fix brings along and which hold no bug.
fn is_incidental(path: &str) -> bool {
    static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
        let folders = r"(^|/)(docs?|man|tests?|testing|examples?|\.github)/";
        let names = r"(^|/)((?i:changelog)|CHANGES|NEWS|README|AUTHORS|COPYING|LICENSE|\.git)[^/]*$";
        Regex::new(&format!(
            r"{folders}|{names}|\.(md|rst|adoc|html|txt|[1-9]|[1-9]\.prebuilt)$"
        ))
        .unwrap()
    });
    INCIDENTAL.is_match(path) && !path.ends_with("CMakeLists.txt")
}

impl Footprint {
    /// By the hunks alone.
    pub fn of(patch: &str) -> Self {
        Self::in_sources(patch, &BTreeMap::new())
    }

    fn in_sources(patch: &str, sources: &BTreeMap<String, Source>) -> Self {
        let edits = diff::edits(patch);
        let named = diff::touched_files(patch)
            .into_iter()
            .map(|name| name.to_string_lossy().into_owned());
        let files: BTreeSet<String> = named.chain(edits.iter().map(|edit| edit.path.clone())).collect();
        let lines = edits.iter().flat_map(|edit| &edit.hunks).flat_map(|hunk| &hunk.lines);
        let mut functions = BTreeSet::new();
        for Edit { path, hunks, .. } in edits.iter().filter(|edit| !edit.is_new && is_c(&edit.path)) {
            let changed = hunks.iter().flat_map(|hunk| changed_functions(hunk, sources.get(path)));
            functions.extend(changed.map(|function| (path.clone(), function)));
        }
        Self {
            size: Size {
                lines: lines.filter(|(sign, _)| *sign != b' ').count(),
                files: files.len(),
            },
            new_files: edits
                .iter()
                .filter(|edit| edit.is_new)
                .map(|edit| edit.path.clone())
                .collect(),
            files,
            functions,
        }
    }

    /// As `file:function`, with `?` for one that cannot be told.
    pub fn function_names(&self) -> Vec<String> {
        let name =
            |(file, it): &(String, Rc<Function>)| format!("{file}:{}", if it.name.is_empty() { "?" } else { &it.name });
        let mut names: Vec<String> = self.functions.iter().take(MOST_FUNCTIONS_LISTED).map(name).collect();
        names.dedup();
        names
    }
}

impl Target {
    /// `read` gives a file of the base commit.
    pub fn new(gold: &str, mut read: impl FnMut(&str) -> Option<String>) -> Self {
        let Footprint {
            mut files, new_files, ..
        } = Footprint::of(gold);
        // Nobody could guess a new file's name.
        let narrowings: [&dyn Fn(&String) -> bool; 2] =
            [&|file| !is_incidental(file), &|file| !new_files.contains(file)];
        for keeps in narrowings {
            if files.iter().any(keeps) {
                files.retain(keeps);
            }
        }
        let wanted = Vec::from_iter(files.iter().filter(|file| is_c(file) && !new_files.contains(*file)));
        let sources: BTreeMap<_, _> = wanted
            .iter()
            .filter_map(|&file| Some((file.clone(), Source::new(&read(file)?))))
            .collect();
        let mut gold = Footprint::in_sources(gold, &sources);
        gold.functions.retain(|(file, _)| files.contains(file));
        Self {
            lacks_a_source: sources.len() < wanted.len(),
            files,
            sources,
            gold,
        }
    }

    pub fn gold(&self) -> &Footprint {
        &self.gold
    }

    pub fn compare(&self, patch: &str) -> (Footprint, Localised) {
        let own = Footprint::in_sources(patch, &self.sources);
        let has_function = |(file, wanted): &(String, Rc<Function>)| {
            let is_it = |found: &Function| match (found.line, wanted.line) {
                (Some(found), Some(wanted)) => Some(found == wanted),
                _ if found.name.is_empty() || wanted.name.is_empty() => None,
                _ => Some(found.name == wanted.name),
            };
            settle(
                true,
                own.functions
                    .iter()
                    .filter(|(own, _)| own == file)
                    .map(|(_, found)| is_it(found)),
            )
        };
        let files = Vec::from_iter(self.files.iter().map(|file| Some(own.files.contains(file))));
        let functions = Vec::from_iter(self.gold.functions.iter().map(has_function));
        let any = |hits: &[Option<bool>]| settle(true, hits.iter().copied()).filter(|_| !hits.is_empty());
        let all = |hits: &[Option<bool>]| settle(false, hits.iter().copied()).filter(|_| !hits.is_empty());
        let localised = Localised {
            file: any(&files),
            every_file: all(&files),
            function: any(&functions),
            every_function: all(&functions),
        };
        (own, localised)
    }
}

/// `deciding` if any answer is; else unknown if any is; else the opposite.
fn settle(deciding: bool, answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let answers = Vec::from_iter(answers);
    [Some(deciding), None]
        .into_iter()
        .find(|answer| answers.contains(answer))
        .unwrap_or(Some(!deciding))
}
