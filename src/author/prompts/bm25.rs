//! Ranking a commit's source files by BM25, with the statement as the query.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::Result;

use crate::source::{CommitFile, CommitFiles};

// These are the defaults of Pyserini, which SWE-bench's paper used.
const K1: f64 = 0.9;
const B: f64 = 0.4;
/// Comments are short of prose, so these words of a statement would seem rare and telling.
const STOP_WORDS: [&str; 28] = [
    "an", "and", "are", "as", "at", "be", "but", "by", "do", "for", "if", "in", "is", "it", "no", "not", "of", "on",
    "or", "that", "the", "then", "there", "these", "this", "to", "was", "with",
];
/// This many files are in memory at once.
const FILES_IN_A_BATCH: usize = 200;

/// How often each word occurs in a file's path and contents.
struct Document {
    counts: HashMap<String, u32>,
    length: usize,
}

impl Document {
    fn of(text: &str) -> Self {
        let mut counts = HashMap::new();
        let mut length = 0;
        for word in words(text) {
            *counts.entry(word).or_default() += 1;
            length += 1;
        }
        Self { counts, length }
    }
}

/// Keeps the documents of the last commit, since the next one usually has nearly the same files.
#[derive(Default)]
pub struct Ranker {
    /// The key is a file's path and the id of its contents.
    documents: HashMap<(String, String), Rc<Document>>,
}

impl Ranker {
    /// Returns those of `files` that share a word with `query`, the best first.
    pub fn rank<'f>(
        &mut self,
        commit: &CommitFiles,
        files: &[&'f CommitFile],
        query: &str,
    ) -> Result<Vec<&'f CommitFile>> {
        let documents = self.documents_of(commit, files)?;
        let mut ranked = Vec::from_iter(files.iter().copied().zip(scores(&documents, query)));
        ranked.retain(|(_, score)| *score > 0.0);
        ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        Ok(ranked.into_iter().map(|(file, _)| file).collect())
    }

    fn documents_of(&mut self, commit: &CommitFiles, files: &[&CommitFile]) -> Result<Vec<Rc<Document>>> {
        let key = |file: &CommitFile| (file.path.clone(), file.id.clone());
        let mut earlier = std::mem::take(&mut self.documents);
        let mut unread = Vec::new();
        for &file in files {
            match earlier.remove_entry(&key(file)) {
                Some((key, document)) => drop(self.documents.insert(key, document)),
                None => unread.push(file),
            }
        }
        drop(earlier);
        for batch in unread.chunks(FILES_IN_A_BATCH) {
            for (file, text) in batch.iter().zip(commit.read_all(batch)?) {
                let document = Document::of(&format!("{}\n{text}", file.path));
                self.documents.insert(key(file), document.into());
            }
        }
        Ok(files.iter().map(|file| self.documents[&key(file)].clone()).collect())
    }
}

fn scores(documents: &[Rc<Document>], query: &str) -> Vec<f64> {
    let total = documents.len() as f64;
    let mean_length = documents.iter().map(|document| document.length).sum::<usize>() as f64 / total;
    let mut scores = vec![0.0; documents.len()];
    // The words are sorted, so that the sums are the same in every run.
    for (word, repeats) in BTreeMap::from_iter(Document::of(query).counts) {
        let counts = Vec::from_iter(documents.iter().map(|document| document.counts.get(&word)));
        let holders = counts.iter().flatten().count() as f64;
        let weight = f64::from(repeats) * (1.0 + (total - holders + 0.5) / (holders + 0.5)).ln();
        for ((score, document), count) in scores.iter_mut().zip(documents).zip(counts) {
            let count = f64::from(count.copied().unwrap_or(0));
            *score += weight * count / (count + K1 * (1.0 - B + B * document.length as f64 / mean_length));
        }
    }
    scores
}

/// Returns each identifier in small letters, and then its parts if it has several, so that prose finds code.
fn words(text: &str) -> impl Iterator<Item = String> {
    let identifiers = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    identifiers.flat_map(|identifier| {
        let mut words = parts(identifier);
        if words.len() > 1 {
            words.insert(0, identifier);
        }
        let words = words.into_iter().filter(|word| word.len() > 1).map(str::to_lowercase);
        words.filter(|word| !STOP_WORDS.contains(&word.as_str()))
    })
}

/// Cuts an identifier at its underscores, and where a capital follows a small letter.
fn parts(identifier: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for piece in identifier.split('_').filter(|piece| !piece.is_empty()) {
        let mut start = 0;
        for (at, pair) in piece.as_bytes().windows(2).enumerate() {
            if pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase() {
                parts.push(&piece[start..=at]);
                start = at + 1;
            }
        }
        parts.push(&piece[start..]);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_count_whole_and_by_their_parts() {
        let found = Vec::from_iter(words("jv_parseNumber(x, __été);")).join(" ");
        assert_eq!(found, "jv_parsenumber jv parse number été");
    }

    #[test]
    fn scores_follow_the_formula() {
        let documents = ["sum sum up", "up", "other words"].map(|text| Rc::new(Document::of(text)));
        let found = scores(&documents, "sum");
        // One of three documents has the word, twice, and is half as long again as the mean.
        let expected = (1.0f64 + 2.5 / 1.5).ln() * 2.0 / (2.0 + 0.9 * (0.6 + 0.4 * 1.5));
        assert!((found[0] - expected).abs() < 1e-12 && found[1..] == [0.0, 0.0]);
    }
}
