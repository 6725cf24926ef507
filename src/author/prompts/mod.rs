//! Prompts that ask a model for a patch in one turn: the statement, and files of the base commit.

mod bm25;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use bm25::Ranker;
use serde::Serialize;

use super::file_kinds::is_document;
use crate::base::error::bad_input;
use crate::benchmark::Draft;
use crate::dataset::{diff, files};
use crate::recipe::TestPaths;
use crate::report::is_c;
use crate::source::{CommitFile, CommitFiles};

/// BM25 searches these besides C and C++.
const OTHER_SOURCES: [&str; 16] = [
    "y", "l", "py", "pyi", "pyx", "go", "rs", "java", "kt", "js", "jsx", "mjs", "ts", "tsx", "rb", "php",
];
/// A larger file is generated or is data, and so is one with a longer line.
const MAX_FILE_SIZE: usize = 2 << 20;
const MAX_LINE_LENGTH: usize = 10_000;
/// Files further down the ranking are not taken, even if they would fit.
const MAX_HITS: usize = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Show the files that the row's own fix edits
    Oracle,
    /// Show the source files that best match the problem statement
    Bm25,
}

pub struct Prompt {
    pub text: String,
    /// The files that were chosen and fitted, in order.
    pub files: Vec<String>,
    pub tokens: usize,
    /// The share of the oracle's files that are among `files`, if it has any.
    pub recall: Option<f64>,
}

pub struct Prompter {
    source: Source,
    max_tokens: usize,
    test_paths: TestPaths,
    ranker: Ranker,
}

impl Prompter {
    pub fn new(source: Source, max_tokens: usize) -> Self {
        Self {
            source,
            max_tokens,
            test_paths: TestPaths::default(),
            ranker: Ranker::default(),
        }
    }

    /// Refuses a row that no prompt can be written for.
    pub fn check(&self, row: &Draft) -> Result<()> {
        let lack = if row.statement.trim().is_empty() {
            "`problem_statement`"
        } else if self.source == Source::Oracle && row.instance.fix().is_none() {
            "`patch` to take the oracle's files from"
        } else {
            return Ok(());
        };
        let instance = &row.instance;
        Err(bad_input!(
            "{}: has no {lack}; add one, or give --skips {}",
            instance.place,
            instance.id
        ))
    }

    /// Writes the prompt for `row`, whose base commit is `commit`. It is over the limit only if it is so with no file.
    pub fn prompt(&mut self, row: &Draft, commit: &CommitFiles) -> Result<Prompt> {
        let statement = &row.statement;
        let mut all = commit.list()?;
        all.retain(|file| file.size <= MAX_FILE_SIZE);
        let oracle = oracle(row, &all)?;
        let chosen = match self.source {
            Source::Oracle => oracle.clone(),
            Source::Bm25 => {
                let sources = Vec::from_iter(all.iter().filter(|file| self.is_searched(&file.path)));
                let mut hits = self.ranker.rank(commit, &sources, statement)?;
                hits.truncate(MAX_HITS);
                hits
            }
        };
        let is_unchosen_readme =
            |file: &&CommitFile| is_readme(&file.path) && chosen.iter().all(|it| it.path != file.path);
        let readmes = Vec::from_iter(all.iter().filter(is_unchosen_readme));

        let opening = format!(
            "{}<problem>\n{}\n</problem>\n\n",
            include_str!("opening.txt"),
            statement.trim()
        );
        let closing = include_str!("closing.txt");
        // Each part ends a line and the next begins with a mark or a word, so their tokens add up exactly.
        let mut tokens = count_tokens(&opening) + count_tokens(closing);
        // A README takes only the room that the code leaves.
        let (code, files) = self.fit(commit, &chosen, &mut tokens)?;
        let (readmes, _) = self.fit(commit, &readmes, &mut tokens)?;
        let found = oracle.iter().filter(|file| files.contains(&file.path)).count();
        Ok(Prompt {
            text: [&opening, &readmes, &code, closing].concat(),
            recall: Some(found as f64 / oracle.len() as f64).filter(|_| !oracle.is_empty()),
            files,
            tokens,
        })
    }

    fn is_searched(&self, path: &str) -> bool {
        let is_source = is_c(path) || files::has_extension(path.as_ref(), &OTHER_SOURCES);
        is_source && !self.test_paths.holds(path.as_ref())
    }

    /// Returns the listings and the paths of those of `files` that fit after `tokens`, and adds theirs to that.
    fn fit(&self, commit: &CommitFiles, files: &[&CommitFile], tokens: &mut usize) -> Result<(String, Vec<String>)> {
        let mut listings = String::new();
        let mut paths = Vec::new();
        for (file, text) in files.iter().zip(commit.read_all(files)?) {
            let room = self.max_tokens.saturating_sub(*tokens);
            let is_text = !text.contains('\0') && text.lines().all(|line| line.len() <= MAX_LINE_LENGTH);
            // A line takes at least two tokens, which rules most large files out cheaply.
            if !is_text || text.lines().count() * 2 > room {
                continue;
            }
            let listing = listing(&file.path, &text);
            let needed = count_tokens(&listing);
            if needed <= room {
                *tokens += needed;
                listings += &listing;
                paths.push(file.path.clone());
            }
        }
        Ok((listings, paths))
    }
}

/// Returns those of `files` that the row's fix edits. Documents count only if it edits nothing else.
fn oracle<'f>(row: &Draft, files: &'f [CommitFile]) -> Result<Vec<&'f CommitFile>> {
    let edited = match row.instance.fix() {
        Some(fix) => diff::touched_files(&fix.text()?),
        None => BTreeSet::new(),
    };
    let mut oracle = Vec::from_iter(
        files
            .iter()
            .filter(|file| edited.contains(Path::new(&file.path).as_os_str())),
    );
    if oracle.iter().any(|file| !is_document(&file.path)) {
        oracle.retain(|file| !is_document(&file.path));
    }
    Ok(oracle)
}

fn is_readme(path: &str) -> bool {
    !path.contains('/') && path.to_ascii_lowercase().starts_with("readme")
}

fn listing(path: &str, text: &str) -> String {
    // A carriage return stays, since a patch must have it too.
    let lines = text.split_terminator('\n').zip(1..);
    let numbered: String = lines.map(|(line, number)| format!("{number} {line}\n")).collect();
    format!("<file path={path:?}>\n{numbered}</file>\n\n")
}

fn count_tokens(text: &str) -> usize {
    tiktoken_rs::cl100k_base_singleton().encode_ordinary(text).len()
}

/// How many of the oracle's files the prompts hold, over the rows whose fix edits any.
#[derive(Serialize)]
pub struct Recall {
    pub rows: usize,
    /// The mean of each row's share.
    pub mean: f64,
    /// The share of rows that have all of them.
    pub all: f64,
    /// The share of rows that have at least one.
    pub any: f64,
}

impl Recall {
    pub fn of(shares: &[f64]) -> Option<Self> {
        let rows = shares.len();
        let mean_of = |value: fn(f64) -> f64| shares.iter().copied().map(value).sum::<f64>() / rows as f64;
        let recall = Self {
            rows,
            mean: mean_of(|share| share),
            all: mean_of(f64::floor),
            any: mean_of(f64::ceil),
        };
        Some(recall).filter(|_| rows > 0)
    }
}
