//! Receives the body of a request, and splits it into lines of the scoring stream.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore};

use super::budget::{Budget, Claim};
use super::rejection::Rejection;
use crate::base::text;
use crate::base::units::show_size;
use crate::batch::stream::{Intake, Line};

/// All unfinished uploads together may take the memory of this many bodies of the largest size.
const MAX_BODIES_AT_ONCE: u64 = 8;
/// Parsing takes memory beyond the body's own. It never waits for a client, so requests can queue for it.
const PARSERS: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Uploads {
    largest_body: u64,
    pub memory: Arc<Budget>,
    parsers: Arc<Semaphore>,
}

impl Uploads {
    pub fn new(largest_body: u64) -> Self {
        Self {
            largest_body,
            memory: Budget::new(largest_body.saturating_mul(MAX_BODIES_AT_ONCE) as usize),
            parsers: Arc::new(Semaphore::new(PARSERS)),
        }
    }

    /// Returns the bytes of `body`, and the right to parse them.
    async fn read(&self, body: Body) -> Result<(Vec<u8>, impl Send + use<>), Rejection> {
        let deadline = tokio::time::Instant::now() + TIME_LIMIT;
        let mut chunks = body.into_data_stream();
        let revoked = Arc::new(Notify::new());
        let claim = self.memory.claim(0, &revoked);
        let received = async {
            let bytes = tokio::time::timeout_at(deadline, self.receive(&mut chunks, &claim)).await;
            let bytes = bytes.map_err(|_| too_slow())??;
            let parser = self.parsers.clone().acquire_owned().await;
            Ok((bytes, parser))
        };
        let received = tokio::select! {
            received = received => received,
            () = revoked.notified() => Err(out_of_memory()),
        };
        drop(claim);
        if received.is_err() {
            // Most clients look at no answer until they have sent the whole body.
            let _ = tokio::time::timeout_at(deadline, discard(chunks)).await;
        }
        received
    }

    pub async fn read_bytes(&self, body: Body) -> Result<Vec<u8>, Rejection> {
        Ok(self.read(body).await?.0)
    }

    /// Returns the lines of `body`, up to one more than the queue could ever hold.
    pub async fn read_lines(&self, intake: &Arc<Intake>, body: Body) -> Result<Vec<Line>, Rejection> {
        let (bytes, parser) = self.read(body).await?;
        let intake = intake.clone();
        let parsing = tokio::task::spawn_blocking(move || {
            let _parser = parser;
            parse(&intake, &bytes)
        });
        let parsed = parsing.await;
        parsed.map_err(|error| Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }

    async fn receive(&self, chunks: &mut BodyDataStream, claim: &Claim) -> Result<Vec<u8>, Rejection> {
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, error.to_string()))?;
            if (bytes.len() + chunk.len()) as u64 > self.largest_body {
                let limit = show_size(self.largest_body);
                let reason = format!("the body is over {limit}; split it, or raise --max-body");
                return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
            }
            claim.grow(chunk.len());
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

fn too_slow() -> Rejection {
    let reason = format!("the body took over {TIME_LIMIT:?} to arrive");
    Rejection::new(StatusCode::REQUEST_TIMEOUT, reason)
}

fn out_of_memory() -> Rejection {
    let reason = "too much is being uploaded, and this request had taken longest; none of it was taken";
    Rejection::new(StatusCode::TOO_MANY_REQUESTS, reason)
}

async fn discard(mut chunks: BodyDataStream) {
    while let Some(Ok(_)) = chunks.next().await {}
}

/// Parses JSON Lines, a JSON list, or one object in any layout.
fn parse(intake: &Intake, body: &[u8]) -> Vec<Line> {
    let most = intake.capacity.size + 1;
    let mut json = Vec::new();
    let _ = text::decoder(body).read_to_end(&mut json);
    let Some(items) = split_document(&json, most) else {
        return intake.parser.read(&json[..]).take(most).flatten().collect();
    };
    let parse_item = |(index, item): (usize, &RawValue)| {
        let place = format!("item {}", index + 1);
        intake.parser.parse(&place, index, item.get().as_bytes())
    };
    items.into_iter().enumerate().map(parse_item).collect()
}

/// Returns the first `most` items of a list, or any other value by itself. Returns `None` unless `json` is one value.
fn split_document(json: &[u8], most: usize) -> Option<Vec<&RawValue>> {
    let document: &RawValue = serde_json::from_slice(json).ok()?;
    let list = serde_json::Deserializer::from_str(document.get()).deserialize_seq(FirstItems(most));
    Some(list.unwrap_or_else(|_| vec![document]))
}

/// Keeps only the start of a list, since millions of tiny items would take many times the memory of their text.
struct FirstItems(usize);

impl<'de> Visitor<'de> for FirstItems {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() < self.0 {
                items.push(item);
            }
        }
        Ok(items)
    }
}
