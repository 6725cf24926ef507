//! What a result opens to. It is compressed in chunks, which the page unpacks only when one is wanted.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use memchr::memmem::find;
use serde_json::{Map, Value, json};

use super::excerpt;
use crate::base::cancel;
use crate::base::text::one_line;
use crate::grade::Outcome;
use crate::report::SavedLogs;
use crate::report::analysis::{Entry, Kept, Sample, patch_of};

/// Of all chunks, as they stand in the page.
pub const MOST_PACKED: usize = 20 << 20;
/// Before compression: what the results share equally, and the least and the most that one log gets.
const ALL_LOGS: usize = 80 << 20;
const LOG_ROOM: (usize, usize) = (2 << 10, 128 << 10);
const CHUNK: usize = 1 << 20;
const BUILD_ERRORS: [&str; 4] = [": error", "fatal error", "undefined reference", ": *** "];

pub struct Packed {
    /// Gzip, as Base64.
    pub chunks: Vec<String>,
    /// For each result; `None` if there was no room.
    pub chunk_of: Vec<Option<usize>>,
}

#[derive(Default)]
struct Chunk {
    /// Each distinct text, with its number.
    texts: HashMap<String, usize>,
    /// By their positions in the table.
    results: Map<String, Value>,
    size: usize,
}

pub fn pack(results: &[(&Entry, &Sample)], mut room: usize) -> Result<Packed> {
    let mut packed = Packed {
        chunks: Vec::new(),
        chunk_of: vec![None; results.len()],
    };
    let log_room = (ALL_LOGS / results.len().max(1)).clamp(LOG_ROOM.0, LOG_ROOM.1);
    // The resolved ones are the first to go without. Neighbours share a pack of logs, and most of their text.
    let mut order = Vec::from_iter(0..results.len());
    order.sort_by_key(|&at| (results[at].1.outcome == Outcome::Resolved, &results[at].1.origin));
    let (mut logs, mut chunk, mut first) = (SavedLogs::default(), Chunk::default(), 0);
    for (done, &at) in order.iter().enumerate() {
        cancel::check()?;
        chunk.add(at, results[at], &mut logs, log_room);
        if chunk.size >= CHUNK || done + 1 == order.len() {
            let text = std::mem::take(&mut chunk).packed()?;
            let Some(left) = room.checked_sub(text.len()) else {
                break;
            };
            order[first..=done]
                .iter()
                .for_each(|&at| packed.chunk_of[at] = Some(packed.chunks.len()));
            packed.chunks.push(text);
            (room, first) = (left, done + 1);
        }
    }
    Ok(packed)
}

impl Chunk {
    fn add(&mut self, at: usize, (entry, sample): (&Entry, &Sample), logs: &mut SavedLogs, log_room: usize) {
        let (row, diff_room) = (entry.row(sample), 2 * log_room);
        let diff = |text: &str| excerpt::of_diff(text, diff_room);
        let mut log = |kept| Some((kept, sample.read(logs, kept).filter(|log| !log.is_empty())?));
        let log = match sample.outcome {
            Outcome::PatchFailed => log(Kept::SetUp).or_else(|| log(Kept::Output)),
            _ => log(Kept::Output).or_else(|| log(Kept::SetUp)),
        };
        let names = |names: &[String]| Vec::from_iter(names.iter().map(|name| one_line(name, 200)));
        let result = json!({
            "patch": patch_of(sample, row, logs).map(|patch| self.number(diff(&patch))),
            "gold": row.and_then(|row| row.gold.as_ref()).map(|gold| self.number(diff(gold))),
            "log": log.as_ref().map(|(_, log)| self.number(excerpt::of_log(log, focus(sample, log), log_room))),
            "logName": log.map(|(kept, _)| kept.names()[0]),
            "reason": one_line(&sample.reason, 2000),
            "functions": names(&sample.functions),
            "goldFunctions": entry.gold_functions.get(&sample.instance_id).map(|it| names(it)).unwrap_or_default(),
            "failed": sample.failed_tests,
            "failedCount": sample.failed_count,
        });
        self.size += result.to_string().len();
        self.results.insert(at.to_string(), result);
    }

    fn number(&mut self, text: String) -> usize {
        let next = self.texts.len();
        *self.texts.entry(text).or_insert_with_key(|text| {
            self.size += text.len();
            next
        })
    }

    fn packed(self) -> Result<String> {
        let mut texts = Vec::from_iter(self.texts);
        texts.sort_by_key(|(_, number)| *number);
        let texts = Vec::from_iter(texts.into_iter().map(|(text, _)| text));
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&serde_json::to_vec(&(texts, self.results))?)?;
        Ok(BASE64_STANDARD.encode(packer.finish()?))
    }
}

/// Where the log first tells what went wrong.
fn focus(sample: &Sample, log: &[u8]) -> Option<usize> {
    if sample.outcome == Outcome::BuildFailed {
        return BUILD_ERRORS.iter().find_map(|words| find(log, words.as_bytes()));
    }
    // A build may name a test long before it fails.
    let mut mentions = memchr::memmem::find_iter(log, sample.failed_tests.first()?.as_bytes()).peekable();
    let first = *mentions.peek()?;
    let tells_of_failure = |at: &usize| {
        let near = log[at.saturating_sub(40)..(at + 120).min(log.len())].to_ascii_lowercase();
        ["fail", "[err", "not ok"]
            .iter()
            .any(|word| find(&near, word.as_bytes()).is_some())
    };
    Some(mentions.take(1000).find(tells_of_failure).unwrap_or(first))
}
