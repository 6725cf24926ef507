//! Getting the diffs of many commits from few runs of git.

use std::path::Path;

use anyhow::Result;

use super::change::{Change, FileDiff, MAX_PATCH_SIZE, is_test};
use super::funnel::{Filter, Filtered};
use crate::author::file_kinds::{is_document, is_housekeeping};
use crate::dataset::diff;
use crate::recipe::TestPaths;
use crate::source::{Git, run_git};

/// The name of an attributes file that makes git treat every file as binary.
const ALL_BINARY: &str = "all-binary";
const SUBMODULE_MODE: &str = "160000";

/// The ids of the commits before and after a change.
#[derive(Clone, Copy)]
pub struct CommitPair<'a> {
    pub base: &'a str,
    pub head: &'a str,
}

/// The kinds of file that a change touches.
#[derive(Default)]
struct Touched {
    tests: bool,
    code: bool,
    submodule: bool,
}

impl Touched {
    fn check(&self) -> Filtered<()> {
        if !self.tests {
            Err(Filter::NoTests)
        } else if !self.code {
            Err(Filter::NoCode)
        } else if self.submodule {
            Err(Filter::Submodule)
        } else {
            Ok(())
        }
    }
}

pub struct Differ<'a> {
    git: &'a Git,
    test_paths: &'a TestPaths,
    /// Git runs in this folder, so that no stray `.gitattributes` changes the diffs.
    folder: &'a Path,
}

impl<'a> Differ<'a> {
    /// Creates a differ that works in `folder`, which must be empty and private.
    pub fn new(git: &'a Git, test_paths: &'a TestPaths, folder: &'a Path) -> Result<Self> {
        fs_err::write(folder.join(ALL_BINARY), "* -diff\n")?;
        Ok(Self {
            git,
            test_paths,
            folder,
        })
    }

    /// Returns the change of each pair. Git runs twice for all of them together, and again only for an unusual one.
    pub fn changes(&self, pairs: &[CommitPair]) -> Result<Vec<Filtered<Change>>> {
        let touched = self.touched_by(pairs)?;
        let mut qualifying = Vec::new();
        for (pair, touched) in pairs.iter().zip(&touched) {
            if touched.check().is_ok() {
                qualifying.push(*pair);
            }
        }
        let output = self.diff_tree(&[], &["--patch", "--binary", "-M"], &qualifying)?;
        let mut patches = split_by_commit(&output, &qualifying).into_iter();
        let mut changes = Vec::new();
        for (pair, touched) in pairs.iter().zip(touched) {
            changes.push(match touched.check() {
                Ok(()) => self.change(*pair, patches.next().unwrap_or_default())?,
                Err(filter) => Err(filter),
            });
        }
        Ok(changes)
    }

    fn diff_tree(&self, settings: &[&str], options: &[&str], pairs: &[CommitPair]) -> Result<Vec<u8>> {
        let input: String = pairs
            .iter()
            .map(|pair| format!("{} {}\n", pair.head, pair.base))
            .collect();
        let subcommand = [
            "-c",
            "core.quotePath=true",
            "diff-tree",
            "--stdin",
            "--always",
            "-r",
            "--ignore-submodules=none",
        ];
        let mut command = self.git.command(&[settings, &subcommand, options].concat());
        // With an index, git would read the attributes of whatever is checked out.
        command.current_dir(self.folder).env("GIT_INDEX_FILE", "no-index");
        run_git(command, input.as_bytes())
    }

    /// Returns the kinds of file that each pair touches, which is much cheaper than making its patch.
    fn touched_by(&self, pairs: &[CommitPair]) -> Result<Vec<Touched>> {
        let output = self.diff_tree(&[], &["--raw", "-z", "--no-renames"], pairs)?;
        let output = String::from_utf8_lossy(&output);
        // Each commit's id is followed by two fields for each of its files: `:mode mode id id letter`, and the path.
        let mut fields = output.split_terminator('\0');
        let mut commits = Vec::<Touched>::new();
        while let Some(field) = fields.next() {
            let (Some(status), Some(touched)) = (field.strip_prefix(':'), commits.last_mut()) else {
                commits.push(Touched::default());
                continue;
            };
            let file = fields.next().unwrap_or_default();
            let is_test = self.test_paths.holds(file.as_ref());
            touched.tests |= is_test && !is_housekeeping(file);
            touched.code |= !is_test && !is_document(file);
            touched.submodule |= status.split(' ').take(2).any(|mode| mode == SUBMODULE_MODE);
        }
        anyhow::ensure!(commits.len() == pairs.len(), "git diff-tree passed over a commit");
        Ok(commits)
    }

    fn change(&self, pair: CommitPair, patch: &[u8]) -> Result<Filtered<Change>> {
        if patch.len() > MAX_PATCH_SIZE {
            return Ok(Err(Filter::TooLarge));
        }
        let is_splittable = |file: &FileDiff| is_test(file.text, self.test_paths).is_some();
        if let Some(files) = file_diffs(patch, patch)
            && files.iter().all(is_splittable)
        {
            return Ok(Change::split(&files, self.test_paths));
        }
        // The fix and the tests must each apply without the other, so a file that moves from one to the other is
        // written as a removal and an addition. JSON cannot hold Latin-1, so a file in it is written as binary.
        tracing::debug!("{}: diffing again without renames, and as binary", pair.head);
        let as_text = self.patch_without_renames(pair, &[])?;
        let as_binary = self.patch_without_renames(pair, &["-c", &format!("core.attributesFile={ALL_BINARY}")])?;
        Ok(match file_diffs(&as_text, &as_binary) {
            Some(files) => Change::split(&files, self.test_paths),
            None => Err(Filter::NotText),
        })
    }

    fn patch_without_renames(&self, pair: CommitPair, settings: &[&str]) -> Result<Vec<u8>> {
        let output = self.diff_tree(settings, &["--patch", "--binary", "--no-renames"], &[pair])?;
        Ok(split_by_commit(&output, &[pair]).concat())
    }
}

/// Splits `patch` by file. A file's diff that is not UTF-8 is taken from `fallback`, and `None` means that it is not
/// UTF-8 there either.
fn file_diffs<'p>(patch: &'p [u8], fallback: &'p [u8]) -> Option<Vec<FileDiff<'p>>> {
    let mut files = Vec::new();
    for (original, fallback) in diff::sections(patch).into_iter().zip(diff::sections(fallback)) {
        let text = str::from_utf8(original).or(str::from_utf8(fallback)).ok()?;
        files.push(FileDiff { text, original });
    }
    Some(files)
}

/// Returns the patch of each pair. Each follows a line that holds only its commit's id, which no line of a patch does.
fn split_by_commit<'o>(mut output: &'o [u8], pairs: &[CommitPair]) -> Vec<&'o [u8]> {
    let mut patches = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        let next_id_line = pairs
            .get(index + 1)
            .and_then(|next| memchr::memmem::find(output, format!("\n{}\n", next.head).as_bytes()));
        let (id_and_patch, rest) = output.split_at(next_id_line.map_or(output.len(), |newline| newline + 1));
        patches.push(id_and_patch.get(pair.head.len() + 1..).unwrap_or_default());
        output = rest;
    }
    patches
}
