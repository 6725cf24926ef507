//! The recent output of one session, which its command adds to and any number of callers read.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use regex::bytes::Regex;

use super::owner::Owner;
use super::session::{SessionEnd, SessionOutput, SessionRead};
use crate::base::error::bad_input;
use crate::sandbox::Stream;

/// How much of a session's output is kept.
const CAPACITY: usize = 16 << 20;
/// How often a command that waits for its reader looks whether that is still there.
const READER_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long whoever has been reading gets to read the end.
const LAST_READ_TIME: Duration = Duration::from_secs(2);
const MAX_CHUNK: usize = 64 << 10;
/// What a chunk costs beside its bytes, here and in an answer.
const CHUNK_COST: usize = 64;
/// A match of `until` is found if it begins no further than this before the newest output.
const MAX_MATCH: u64 = 64 << 10;

#[derive(Default)]
pub struct SessionLog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    cost: usize,
    /// How many bytes have ever been added.
    length: u64,
    /// Where the last read without an offset stopped.
    cursor: u64,
    reader: Option<Owner>,
    end: Option<SessionEnd>,
    /// Someone has been reading, and has not seen the end yet.
    is_awaited: bool,
}

struct Chunk {
    offset: u64,
    stream: Stream,
    bytes: Vec<u8>,
}

impl State {
    fn chunks_from(&self, offset: u64) -> impl Iterator<Item = (Stream, &[u8])> {
        let ends_earlier = |chunk: &Chunk| chunk.offset + chunk.bytes.len() as u64 <= offset;
        let chunks = self.chunks.range(self.chunks.partition_point(ends_earlier)..);
        chunks.map(move |chunk| {
            (
                chunk.stream,
                &chunk.bytes[offset.saturating_sub(chunk.offset) as usize..],
            )
        })
    }

    fn matches_from(&self, offset: u64, pattern: &Regex) -> bool {
        let parts: Vec<&[u8]> = self.chunks_from(offset).map(|(_, bytes)| bytes).collect();
        pattern.is_match(&parts.concat())
    }
}

impl SessionLog {
    pub fn set_reader(&self, reader: Option<Owner>) {
        self.state.lock().unwrap().reader = reader;
        self.changed.notify_all();
    }

    pub fn add(&self, stream: Stream, bytes: &[u8]) {
        let mut state = self.state.lock().unwrap();
        let offset = state.length;
        match state.chunks.back_mut() {
            Some(last) if last.stream == stream && last.bytes.len() + bytes.len() <= MAX_CHUNK => {
                last.bytes.extend(bytes);
            }
            _ => {
                let bytes = bytes.to_vec();
                state.chunks.push_back(Chunk { offset, stream, bytes });
                state.cost += CHUNK_COST;
            }
        }
        state.length += bytes.len() as u64;
        state.cost += bytes.len();
        self.changed.notify_all();
        while state.cost > CAPACITY
            && let Some(oldest) = state.chunks.front()
        {
            let size = oldest.bytes.len();
            let is_unread = oldest.offset + size as u64 > state.cursor;
            if is_unread && state.reader.is_some() {
                state = self.changed.wait_timeout(state, READER_CHECK_INTERVAL).unwrap().0;
                state.reader.take_if(|reader| !reader.is_alive());
            } else {
                state.chunks.pop_front();
                state.cost -= size + CHUNK_COST;
            }
        }
    }

    pub fn finish(&self, end: SessionEnd) {
        self.state.lock().unwrap().end = Some(end);
        self.changed.notify_all();
    }

    pub fn end(&self) -> Option<SessionEnd> {
        self.state.lock().unwrap().end.clone()
    }

    pub fn wait_for_end(&self) {
        let state = self.state.lock().unwrap();
        drop(self.changed.wait_while(state, |state| state.end.is_none()));
    }

    /// Gives whoever has been reading some time to read the end.
    pub fn wait_for_last_read(&self) {
        let state = self.state.lock().unwrap();
        drop(
            self.changed
                .wait_timeout_while(state, LAST_READ_TIME, |state| state.is_awaited),
        );
    }

    /// Returns the output that `read` asks for. It stays unread until [`Self::note_delivery`].
    pub fn read(&self, read: &SessionRead) -> Result<SessionOutput> {
        let until = read.until.as_deref().map(Regex::new).transpose();
        let until = until.map_err(|error| bad_input!("until: {error}"))?;
        let began = Instant::now();
        let mut state = self.state.lock().unwrap();
        state.is_awaited = true;
        let from = read.from.unwrap_or(state.cursor).min(state.length);
        let mut searched_to = from;
        let mut matched = false;
        loop {
            if let Some(pattern) = &until {
                matched = state.matches_from(searched_to.saturating_sub(MAX_MATCH).max(from), pattern);
                searched_to = state.length;
            }
            let is_enough = matched || until.is_none() && state.length > from;
            let time_left = read.wait.saturating_sub(began.elapsed());
            if is_enough || state.end.is_some() || time_left.is_zero() {
                break;
            }
            state = self.changed.wait_timeout(state, time_left).unwrap().0;
        }
        let chunks = state.chunks_from(from).map(|(stream, bytes)| (stream, bytes.to_vec()));
        Ok(SessionOutput {
            chunks: chunks.collect(),
            next: state.length,
            dropped: state
                .chunks
                .front()
                .map_or(0, |first| first.offset.saturating_sub(from)),
            matched,
            end: state.end.clone(),
        })
    }

    /// Notes that `output` has reached its reader. What a reader that has gone was waiting for is kept for the next.
    pub fn note_delivery(&self, read: &SessionRead, output: &SessionOutput) {
        let mut state = self.state.lock().unwrap();
        if read.from.is_none() {
            state.cursor = state.cursor.max(output.next);
        }
        if output.end.is_some() {
            state.is_awaited = false;
        }
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_output_is_dropped_and_counted() {
        let log = SessionLog::default();
        for _ in 0..300 {
            log.add(Stream::Stdout, &[b'x'; MAX_CHUNK]);
        }
        log.add(Stream::Stderr, b"last");
        let output = log.read(&SessionRead::default()).unwrap();
        let kept: usize = output.chunks.iter().map(|(_, bytes)| bytes.len()).sum();
        assert!(kept <= CAPACITY && kept > CAPACITY - 2 * MAX_CHUNK);
        assert_eq!(output.dropped + kept as u64, 300 * MAX_CHUNK as u64 + 4);

        let from = Some(output.next - 6);
        let tail = log
            .read(&SessionRead {
                from,
                ..Default::default()
            })
            .unwrap();
        assert_eq!(tail.bytes_of(Stream::Stdout), b"xx");
        assert_eq!(tail.bytes_of(Stream::Stderr), b"last");
    }
}
