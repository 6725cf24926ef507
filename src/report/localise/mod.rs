//! Whether a patch changes the files and functions that the gold patch changes. See docs/reference/reports.md.

mod declarator;
mod hunk;
mod outline;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::LazyLock;

pub use declarator::declared_name;
use hunk::{Source, changed_functions};
use outline::Function;
use regex::Regex;
use serde::Serialize;
pub use tokens::{Tokenizer, is_word};

use crate::dataset::diff;

const C_EXTENSIONS: [&str; 11] = ["c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "inc", "inl", "ipp"];
/// At most this many of one patch's functions are listed by name.
const MAX_FUNCTIONS_LISTED: usize = 40;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Size {
    /// The number of lines added, plus the number removed.
    pub lines: usize,
    pub files: usize,
}

/// Whether a patch changes one, or all, of the gold patch's files and functions.
///
/// A value is `None` if the gold patch changes no such place, or if the patch's own function cannot be determined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Localised {
    pub file: Option<bool>,
    pub every_file: Option<bool>,
    pub function: Option<bool>,
    pub every_function: Option<bool>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChangedFunction {
    file: String,
    function: Rc<Function>,
}

/// What a patch changes.
pub struct Footprint {
    pub size: Size,
    files: BTreeSet<String>,
    new_files: BTreeSet<String>,
    functions: BTreeSet<ChangedFunction>,
}

/// The places that the gold patch changes, and which a candidate is expected to find.
pub struct Target {
    files: BTreeSet<String>,
    /// The C files among `files` as the base commit has them, as far as they could be read.
    sources: BTreeMap<String, Source>,
    gold: Footprint,
    /// Whether some file could not be read, so that its functions were guessed from the hunks alone.
    pub lacks_a_source: bool,
}

/// Returns whether `path` is a source file or a header of C or C++.
pub fn is_c(path: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| C_EXTENSIONS.contains(&extension.to_ascii_lowercase().as_str()))
}

/// Returns whether `path` is documentation, a test or the like. A fix often changes these, but the bug is not in them.
fn is_incidental(path: &str) -> bool {
    static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
        let folders = r"(^|/)(docs?|man|tests?|testing|examples?|\.github)/";
        let names = r"(^|/)((?i:changelog)|CHANGES|NEWS|README|AUTHORS|COPYING|LICENSE|\.git)[^/]*$";
        let extensions = r"\.(md|rst|adoc|html|txt|[1-9]|[1-9]\.prebuilt)$";
        Regex::new(&format!("{folders}|{names}|{extensions}")).unwrap()
    });
    INCIDENTAL.is_match(path) && !path.ends_with("CMakeLists.txt")
}

impl Footprint {
    /// Returns what `patch` changes, judging by its hunks alone.
    pub fn of(patch: &str) -> Self {
        Self::in_sources(patch, &BTreeMap::new())
    }

    fn in_sources(patch: &str, sources: &BTreeMap<String, Source>) -> Self {
        let mut files: BTreeSet<String> = diff::touched_files(patch)
            .into_iter()
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
        let mut new_files = BTreeSet::new();
        let mut functions = BTreeSet::new();
        let mut lines = 0;
        for edit in diff::edits(patch) {
            let hunk_lines = edit.hunks.iter().flat_map(|hunk| &hunk.lines);
            lines += hunk_lines.filter(|(sign, _)| *sign != b' ').count();
            if edit.is_new {
                new_files.insert(edit.path.clone());
            } else if is_c(&edit.path) {
                let source = sources.get(&edit.path);
                for function in edit.hunks.iter().flat_map(|hunk| changed_functions(hunk, source)) {
                    let file = edit.path.clone();
                    functions.insert(ChangedFunction { file, function });
                }
            }
            files.insert(edit.path);
        }
        Self {
            size: Size {
                lines,
                files: files.len(),
            },
            files,
            new_files,
            functions,
        }
    }

    /// Returns the changed functions as `file:function`, with `?` for a name that cannot be determined.
    pub fn function_names(&self) -> Vec<String> {
        let name = |ChangedFunction { file, function }: &ChangedFunction| {
            format!("{file}:{}", function.name.as_deref().unwrap_or("?"))
        };
        let mut names: Vec<String> = self.functions.iter().take(MAX_FUNCTIONS_LISTED).map(name).collect();
        names.dedup();
        names
    }

    /// Returns whether the patch changes `wanted`, or `None` if that cannot be determined.
    fn changes(&self, wanted: &ChangedFunction) -> Option<bool> {
        let in_file = self.functions.iter().filter(|changed| changed.file == wanted.file);
        let matches = Vec::from_iter(in_file.map(|changed| changed.function.is_same_as(&wanted.function)));
        if matches.is_empty() { Some(false) } else { any(&matches) }
    }
}

impl Target {
    /// Finds the places that `gold` changes. `read_base_file` returns a file of the base commit, if it can.
    pub fn new(gold: &str, mut read_base_file: impl FnMut(&str) -> Option<String>) -> Self {
        let Footprint {
            mut files, new_files, ..
        } = Footprint::of(gold);
        retain_unless_none_is_left(&mut files, |file| !is_incidental(file));
        // No candidate could guess the name of a new file.
        retain_unless_none_is_left(&mut files, |file| !new_files.contains(file));

        let mut sources = BTreeMap::new();
        let mut lacks_a_source = false;
        for file in files.difference(&new_files).filter(|file| is_c(file)) {
            if let Some(text) = read_base_file(file) {
                sources.insert(file.clone(), Source::new(&text));
            } else {
                lacks_a_source = true;
            }
        }
        let mut gold = Footprint::in_sources(gold, &sources);
        gold.functions.retain(|changed| files.contains(&changed.file));
        Self {
            files,
            sources,
            gold,
            lacks_a_source,
        }
    }

    pub fn gold(&self) -> &Footprint {
        &self.gold
    }

    /// Returns what `patch` changes, and how that compares with the gold patch.
    pub fn compare(&self, patch: &str) -> (Footprint, Localised) {
        let footprint = Footprint::in_sources(patch, &self.sources);
        let file_hits = Vec::from_iter(self.files.iter().map(|file| Some(footprint.files.contains(file))));
        let function_hits = Vec::from_iter(self.gold.functions.iter().map(|wanted| footprint.changes(wanted)));
        let localised = Localised {
            file: any(&file_hits),
            every_file: all(&file_hits),
            function: any(&function_hits),
            every_function: all(&function_hits),
        };
        (footprint, localised)
    }
}

fn retain_unless_none_is_left(files: &mut BTreeSet<String>, is_kept: impl Fn(&String) -> bool) {
    if files.iter().any(&is_kept) {
        files.retain(is_kept);
    }
}

/// Returns whether any answer is true, or `None` if there are no answers or it depends on an unknown one.
fn any(answers: &[Option<bool>]) -> Option<bool> {
    if answers.contains(&Some(true)) {
        Some(true)
    } else if answers.is_empty() || answers.contains(&None) {
        None
    } else {
        Some(false)
    }
}

/// Returns whether every answer is true, or `None` if there are no answers or it depends on an unknown one.
fn all(answers: &[Option<bool>]) -> Option<bool> {
    if answers.contains(&Some(false)) {
        Some(false)
    } else if answers.is_empty() || answers.contains(&None) {
        None
    } else {
        Some(true)
    }
}
