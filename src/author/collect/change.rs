//! A change's diff, split into its fix and its tests.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use super::funnel::Filter;
use crate::dataset::diff::{self, head};
use crate::recipe::TestPaths;
use crate::source::{Git, run_git};

const LARGEST_PATCH: usize = 8 << 20;

#[derive(Default)]
pub struct Change {
    pub fix: String,
    pub tests: String,
    /// These four are of the fix. A file that is added or removed counts as edited too, as in SWE-bench-C.
    pub lines_edited: usize,
    pub files_edited: usize,
    pub files_added: usize,
    pub files_removed: usize,
}

/// A commit and its base.
pub type Pair<'a> = (&'a str, &'a str);

pub struct Differ<'a> {
    git: &'a Git,
    test_paths: &'a TestPaths,
    /// Git runs here, where no stray `.gitattributes` can reach it.
    folder: &'a Path,
}

impl<'a> Differ<'a> {
    /// `folder` is empty, and ours.
    pub fn new(git: &'a Git, test_paths: &'a TestPaths, folder: &'a Path) -> Result<Self> {
        fs_err::write(folder.join("all-binary"), "* -diff\n")?;
        Ok(Self {
            git,
            test_paths,
            folder,
        })
    }

    /// One for each pair. Git is started twice for them all, and again only for an unusual one.
    pub fn changes(&self, pairs: &[Pair]) -> Result<Vec<Result<Change, Filter>>> {
        let listed = self.diff(&[], &["--raw", "-z", "--no-renames"], pairs)?;
        let objections = self.objections(&listed);
        anyhow::ensure!(objections.len() == pairs.len(), "git diff-tree passed over a commit");
        let wanted = Vec::from_iter(
            pairs
                .iter()
                .zip(&objections)
                .filter(|(_, it)| it.is_none())
                .map(|(pair, _)| *pair),
        );
        let patches = self.diff(&[], &["--patch", "--binary", "-M"], &wanted)?;
        let mut patches = by_commit(&patches, &wanted).into_iter();
        let change = |(&pair, objection): (&Pair, Option<Filter>)| match objection {
            Some(filter) => Ok(Err(filter)),
            None => self.split(pair, patches.next().unwrap_or_default()),
        };
        pairs.iter().zip(objections).map(change).collect()
    }

    fn diff(&self, settings: &[&str], options: &[&str], pairs: &[Pair]) -> Result<Vec<u8>> {
        let input: String = pairs
            .iter()
            .map(|(commit, base)| format!("{commit} {base}\n"))
            .collect();
        let common = [
            "-c",
            "core.quotePath=true",
            "diff-tree",
            "--stdin",
            "--always",
            "-r",
            "--ignore-submodules=none",
        ];
        let mut command = self.git.command(&[settings, &common, options].concat());
        // Git would read the attributes of whatever is checked out from the index.
        command.current_dir(self.folder).env("GIT_INDEX_FILE", "no-index");
        run_git(command, input.as_bytes())
    }

    /// Each commit's id is followed by `:mode mode id id letter` and a path, for each of its files.
    fn objections(&self, listed: &[u8]) -> Vec<Option<Filter>> {
        let (listed, mut commits) = (String::from_utf8_lossy(listed), Vec::<[bool; 3]>::new());
        let mut fields = listed.split_terminator('\0');
        while let Some(field) = fields.next() {
            match (field.strip_prefix(':'), commits.last_mut()) {
                (Some(modes), Some([has_tests, has_code, has_submodule])) => {
                    let file = fields.next().unwrap_or_default();
                    let is_test = self.test_paths.holds(file.as_ref());
                    *has_tests |= is_test;
                    *has_code |= !is_test && !is_document(file);
                    *has_submodule |= modes.split(' ').take(2).any(|mode| mode == "160000");
                }
                _ => commits.push([false; 3]),
            }
        }
        let objection = |seen: [bool; 3]| match seen {
            [false, _, _] => Some(Filter::NoTests),
            [_, false, _] => Some(Filter::NoCode),
            [_, _, has_submodule] => has_submodule.then_some(Filter::Submodule),
        };
        commits.into_iter().map(objection).collect()
    }

    fn split(&self, pair: Pair, patch: &[u8]) -> Result<Result<Change, Filter>> {
        if patch.len() > LARGEST_PATCH {
            return Ok(Err(Filter::TooLarge));
        }
        let again = |settings: &[&str]| {
            let patch = self.diff(settings, &["--patch", "--binary", "--no-renames"], &[pair])?;
            anyhow::Ok(by_commit(&patch, &[pair]).concat())
        };
        // A file may move between the two halves, and each must apply without the other.
        let is_plain = |section: &&[u8]| str::from_utf8(section).is_ok_and(|text| self.is_test(text).is_some());
        let (unrenamed, in_binary);
        let mut sections = diff::sections(patch);
        let mut stand_ins = sections.clone();
        if !sections.iter().all(is_plain) {
            // JSON cannot hold Latin-1, so such a file's change is written as a binary one's.
            (unrenamed, in_binary) = (again(&[])?, again(&["-c", "core.attributesFile=all-binary"])?);
            (sections, stand_ins) = (diff::sections(&unrenamed), diff::sections(&in_binary));
        }
        let texts = sections
            .iter()
            .zip(stand_ins)
            .map(|(own, stand_in)| str::from_utf8(own).or(str::from_utf8(stand_in)));
        let Ok(texts) = texts.collect::<Result<Vec<&str>, _>>() else {
            return Ok(Err(Filter::NotText));
        };
        let is_test = |text: &str| self.is_test(text) == Some(true);
        let new_tests = texts
            .iter()
            .filter(|text| is_test(text) && head(text).contains("\nnew file mode "));
        let new_tests: HashSet<String> = new_tests
            .flat_map(|text| files(text))
            .map(|file| stem(&file).into())
            .collect();
        let (mut change, mut has_code) = (Change::default(), false);
        for (text, section) in texts.iter().zip(sections) {
            if is_test(text) || only_registers(text, &new_tests) {
                change.tests += text;
            } else {
                has_code |= files(text).any(|file| !is_document(&file));
                change.add_to_fix(text, section);
            }
        }
        Ok(match change.fix.len() + change.tests.len() {
            _ if !has_code => Err(Filter::NoCode),
            ..=LARGEST_PATCH => Ok(change),
            _ => Err(Filter::TooLarge),
        })
    }

    /// `None` if it is renamed from a test to something else, or the other way.
    fn is_test(&self, section: &str) -> Option<bool> {
        let mut kinds = files(section).map(|file| self.test_paths.holds(file.as_ref()));
        kinds.next().filter(|&first| kinds.all(|kind| kind == first))
    }
}

impl Change {
    /// `text` may be the binary form of `section`.
    fn add_to_fix(&mut self, text: &str, section: &[u8]) {
        let hunks = section
            .split(|&byte| byte == b'\n')
            .skip_while(|line| !line.starts_with(b"@@ "));
        self.lines_edited += hunks.filter(|line| matches!(line, [b'+' | b'-', ..])).count();
        self.files_edited += 1;
        self.files_added += usize::from(head(text).contains("\nnew file mode "));
        self.files_removed += usize::from(head(text).contains("\ndeleted file mode "));
        self.fix += text;
    }
}

fn files(section: &str) -> impl Iterator<Item = String> {
    diff::touched_files(head(section))
        .into_iter()
        .map(|file| file.to_string_lossy().into_owned())
}

fn stem(file: &str) -> &str {
    file.rsplit('/')
        .next()
        .and_then(|name| name.split('.').next())
        .unwrap_or_default()
}

/// Whether it is a build file whose every hunk names a new test. No candidate could guess those lines.
fn only_registers(section: &str, new_tests: &HashSet<String>) -> bool {
    let is_build_file =
        |file: String| ["Makefile", "GNUmakefile", "makefile", "CMakeLists", "meson"].contains(&stem(&file));
    let names_one = |hunk: &str| {
        let added = hunk.lines().filter_map(|line| line.strip_prefix('+'));
        let mut words = added.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-'));
        words.any(|word| !word.is_empty() && new_tests.contains(word))
    };
    files(section).any(is_build_file) && section.contains("\n@@ ") && section.split("\n@@ ").skip(1).all(names_one)
}

/// Each patch follows a line with its commit's id alone, which no line of a patch can be.
fn by_commit<'o>(mut output: &'o [u8], pairs: &[Pair]) -> Vec<&'o [u8]> {
    let mut patches = Vec::new();
    for (at, (commit, _)) in pairs.iter().enumerate() {
        let next = pairs
            .get(at + 1)
            .and_then(|(next, _)| memchr::memmem::find(output, format!("\n{next}\n").as_bytes()));
        let (own, rest) = output.split_at(next.map_or(output.len(), |newline| newline + 1));
        patches.push(own.get(commit.len() + 1..).unwrap_or_default());
        output = rest;
    }
    patches
}

fn is_document(file: &str) -> bool {
    let file = file.to_ascii_lowercase();
    let name = file.rsplit('/').next().unwrap_or_default();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let is_about_the_project = [
        "news",
        "changelog",
        "changes",
        "readme",
        "authors",
        "thanks",
        "license",
        "copying",
    ];
    ["doc/", "docs/", "man/", "."]
        .iter()
        .any(|start| file.starts_with(start))
        || ["md", "rst", "adoc", "texi"].contains(&extension)
        || (extension == "txt" && !["cmakelists", "meson_options"].contains(&stem))
        || (extension.is_empty() && is_about_the_project.contains(&stem))
}
