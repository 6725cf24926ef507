//! The diffs and the logs that the page shows when a result is opened.
//!
//! They are compressed in chunks of about a megabyte, and the page unpacks a chunk only when it is needed.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use super::data::Listed;
use super::excerpt;
use super::logs::{self, LogView};
use crate::base::cancel;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::report::analysis::{Cpu, Suspicion, patch_of};
use crate::report::saved_logs::SavedLogs;
use crate::verdict::Counts;

/// The limit on all chunks together, after compression and Base64.
const MAX_PACKED_SIZE: usize = 20 << 20;
/// The results share this many bytes of logs equally, counted before compression.
const TOTAL_LOG_SIZE: usize = 80 << 20;
const MIN_LOG_SIZE: usize = 2 << 10;
const MAX_LOG_SIZE: usize = 128 << 10;
const CHUNK_SIZE: usize = 1 << 20;

pub struct Packed {
    /// Each chunk is JSON, compressed with gzip and encoded as Base64.
    pub chunks: Vec<String>,
    /// The number of the chunk that holds each result, or `None` if there was no room for it.
    pub chunk_of: Vec<Option<usize>>,
}

/// One result's details, as sections.js reads them. `patch` and `gold` are positions in the chunk's texts.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details<'a> {
    patch: Option<usize>,
    gold: Option<usize>,
    logs: Vec<Log>,
    reason: String,
    functions: Vec<String>,
    gold_functions: Vec<String>,
    failed: &'a [String],
    failed_count: usize,
    counts: Option<Counts>,
    cpu: &'a Cpu,
    suspicions: &'a [Suspicion],
}

#[derive(Serialize)]
struct Log {
    /// The excerpt's position in the chunk's texts.
    text: usize,
    #[serde(flatten)]
    view: LogView,
}

#[derive(Default)]
struct Chunk<'a> {
    /// Each distinct text with its number, so that a gold patch or a repeated log is stored once.
    texts: HashMap<String, usize>,
    /// The details of each result, by its position in the page's table.
    details: BTreeMap<usize, Details<'a>>,
    /// The size in bytes before compression.
    size: usize,
}

pub fn pack(results: &[Listed]) -> Result<Packed> {
    let mut packed = Packed {
        chunks: Vec::new(),
        chunk_of: vec![None; results.len()],
    };
    let log_size = (TOTAL_LOG_SIZE / results.len().max(1)).clamp(MIN_LOG_SIZE, MAX_LOG_SIZE);
    // Resolved results come last, so they are the first to be left out. Within each half, neighbours share a pack of
    // logs and most of their text.
    let mut order = Vec::from_iter(results.iter().enumerate());
    order.sort_by_key(|(_, Listed { sample, .. })| (sample.outcome == Outcome::Resolved, &sample.origin));

    let mut waiting = order.into_iter().peekable();
    let mut saved = SavedLogs::default();
    let mut packed_size = 0;
    while waiting.peek().is_some() {
        let mut chunk = Chunk::default();
        while chunk.size < CHUNK_SIZE
            && let Some((position, listed)) = waiting.next()
        {
            cancel::check()?;
            let details = chunk.describe(listed, &mut saved, log_size);
            chunk.size += serde_json::to_vec(&details)?.len();
            chunk.details.insert(position, details);
        }
        let text = chunk.compress()?;
        packed_size += text.len();
        if packed_size > MAX_PACKED_SIZE {
            break;
        }
        for &position in chunk.details.keys() {
            packed.chunk_of[position] = Some(packed.chunks.len());
        }
        packed.chunks.push(text);
    }
    Ok(packed)
}

impl<'a> Chunk<'a> {
    /// Adds the diffs and the logs of a result to the chunk's texts, and returns the details that refer to them.
    fn describe(&mut self, listed: &Listed<'a>, saved: &mut SavedLogs, log_size: usize) -> Details<'a> {
        let Listed { entry, sample, .. } = *listed;
        let row = entry.row(sample);
        let diff_size = 2 * log_size;
        let patch = patch_of(sample, row, saved);
        let gold = row.and_then(|row| row.gold.as_ref());
        let excerpts = logs::excerpts(sample, saved, log_size);
        let gold_functions = entry.gold_functions.get(&sample.instance_id);
        let shorten = |name: &String| one_line(name, 200);
        Details {
            patch: patch.map(|patch| self.add_text(excerpt::of_diff(&patch, diff_size))),
            gold: gold.map(|gold| self.add_text(excerpt::of_diff(gold, diff_size))),
            logs: Vec::from_iter(excerpts.into_iter().map(|(text, view)| Log {
                text: self.add_text(text),
                view,
            })),
            reason: one_line(&sample.reason, 2000),
            functions: sample.functions.iter().map(shorten).collect(),
            gold_functions: gold_functions.into_iter().flatten().map(shorten).collect(),
            failed: &sample.failed_tests,
            failed_count: sample.failed_count,
            counts: sample.counts,
            cpu: &sample.cpu,
            suspicions: &sample.suspicions,
        }
    }

    /// Adds `text` unless the chunk has it already, and returns its number.
    fn add_text(&mut self, text: String) -> usize {
        let next_number = self.texts.len();
        *self.texts.entry(text).or_insert_with_key(|text| {
            self.size += text.len();
            next_number
        })
    }

    fn compress(&self) -> Result<String> {
        let mut texts = vec![""; self.texts.len()];
        for (text, &number) in &self.texts {
            texts[number] = text;
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&serde_json::to_vec(&(texts, &self.details))?)?;
        Ok(BASE64_STANDARD.encode(encoder.finish()?))
    }
}
