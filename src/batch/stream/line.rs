//! Parses one line of a caller's input: a candidate, good or bad, or a request to cancel.

use std::io::{self, BufRead, BufReader, Read};

use serde_json::Value;

use super::answer::{CallerKeys, Refusal, RefusalKind};
use crate::base::text;
use crate::base::units::show_size;
use crate::benchmark::Prediction;
use crate::dataset::{self, Candidate, Row};

/// A caller who asks for a longer `log_tail` gets this much, which keeps every result line bounded.
const MAX_LOG_TAIL_LENGTH: u64 = 256 << 10;
/// The keys whose values are copied into the result, and the most JSON that each may hold.
const ECHOED_KEYS: [&str; 3] = ["id", "instance_id", "model_name_or_path"];
const MAX_ECHO_LENGTH: u64 = 16 << 10;

pub enum Line {
    Request(Box<Request>),
    Cancel(Cancellation),
}

/// Which candidates a caller no longer wants.
pub enum Cancellation {
    Id(Value),
    Index(usize),
}

/// A line that is owed a result.
pub struct Request {
    /// The length of the line, which stands for the memory that it takes.
    pub bytes: usize,
    pub(super) keys: CallerKeys,
    /// How many bytes of the failing step's log the caller wants. With 0, the result has no `log_tail`.
    pub(super) log_tail: usize,
    pub(super) candidate: Result<Candidate, Refusal>,
}

/// Returns the position among the tasks of the instance with this name.
type FindInstance = dyn Fn(&str) -> Option<usize> + Send + Sync;

pub struct Parser {
    pub find_instance: Box<FindInstance>,
    pub longest_line: u64,
    /// Applies to the lines that have no `log_tail` of their own.
    pub log_tail: u64,
}

impl Parser {
    /// Returns the lines of `input` that are not blank. No more than the limit is ever held of one that is too long.
    pub fn read(&self, input: impl Read) -> impl Iterator<Item = io::Result<Line>> {
        let mut lines = Lines {
            parser: self,
            input: BufReader::new(text::decoder(input)),
            line_number: 0,
            index: 0,
        };
        std::iter::from_fn(move || lines.next().transpose())
    }

    /// Parses one JSON object. `place` names it in messages, and `index` goes into its result.
    pub fn parse(&self, place: &str, index: usize, json: &[u8]) -> Line {
        if json.len() as u64 > self.longest_line {
            return self.too_large(place, index);
        }
        let row = match dataset::row_from_line(place, json) {
            Ok(row) => row,
            Err(error) => return self.unreadable(index, bad_line(&error)),
        };
        if let Some(cancellation) = cancellation_in(&row) {
            return Line::Cancel(cancellation);
        }
        let mut keys = echoed_keys(&row, index);
        let (asked, candidate) = match row.optional("log_tail", "a number of bytes") {
            Ok(asked) => (asked, self.read_candidate(&row, &mut keys)),
            Err(error) => (None, Err(bad_line(&error))),
        };
        Line::Request(Box::new(Request {
            bytes: json.len(),
            keys,
            log_tail: self.log_tail_length(asked),
            candidate,
        }))
    }

    /// Returns the candidate in `row`, and completes `keys` with what the prediction says.
    fn read_candidate(&self, row: &Row, keys: &mut CallerKeys) -> Result<Candidate, Refusal> {
        if let Some(key) = ECHOED_KEYS.iter().find(|key| is_too_long_to_echo(row, key)) {
            let limit = show_size(MAX_ECHO_LENGTH);
            return Err(bad_line(&row.error(format!("`{key}` is over {limit}; shorten it"))));
        }
        let prediction = Prediction::from_row(row).map_err(|error| bad_line(&error))?;
        keys.instance_id = Some(prediction.instance_id.clone());
        keys.model = Some(prediction.model.clone());
        keys.cost = prediction.cost;
        let Some(instance) = (self.find_instance)(&prediction.instance_id) else {
            let reason = format!(
                "{}: {} is not among the instances loaded",
                row.place, prediction.instance_id
            );
            return Err(Refusal::new(RefusalKind::UnknownInstance, reason));
        };
        Ok(prediction.into_candidate(keys.index, instance))
    }

    fn log_tail_length(&self, asked: Option<u64>) -> usize {
        asked.unwrap_or(self.log_tail).min(MAX_LOG_TAIL_LENGTH) as usize
    }

    fn too_large(&self, place: &str, index: usize) -> Line {
        let limit = show_size(self.longest_line);
        let reason = format!("{place}: is over {limit}, the limit; raise it with --max-line");
        self.unreadable(index, Refusal::new(RefusalKind::TooLarge, reason))
    }

    /// Returns the request for a line of which nothing is known but its position.
    fn unreadable(&self, index: usize, refusal: Refusal) -> Line {
        Line::Request(Box::new(Request {
            bytes: 0,
            keys: CallerKeys {
                index,
                ..CallerKeys::default()
            },
            log_tail: self.log_tail_length(None),
            candidate: Err(refusal),
        }))
    }
}

fn bad_line(error: &anyhow::Error) -> Refusal {
    Refusal::new(RefusalKind::BadLine, format!("{error:#}"))
}

fn cancellation_in(row: &Row) -> Option<Cancellation> {
    if row.has("instance_id") {
        return None;
    }
    if let Some(id) = row.fields.get("cancel") {
        return Some(Cancellation::Id(id.clone()));
    }
    let index = row.fields.get("cancel_index")?.as_u64()?;
    Some(Cancellation::Index(index as usize))
}

fn is_too_long_to_echo(row: &Row, key: &str) -> bool {
    let length = row.fields.get(key).map_or(0, |value| value.to_string().len());
    length as u64 > MAX_ECHO_LENGTH
}

/// Returns what a caller can recognise its line by, even if the line is no good as a prediction.
fn echoed_keys(row: &Row, index: usize) -> CallerKeys {
    let [id, instance_id, model] = ECHOED_KEYS.map(|key| {
        if is_too_long_to_echo(row, key) {
            None
        } else {
            row.fields.get(key)
        }
    });
    CallerKeys {
        index,
        id: id.cloned(),
        instance_id: instance_id.and_then(Value::as_str).map(String::from),
        model: model.and_then(Value::as_str).map(String::from),
        cost: None,
    }
}

struct Lines<'p, R> {
    parser: &'p Parser,
    input: R,
    /// Counts every line, from 1.
    line_number: usize,
    /// Counts the lines that get a result, from 0.
    index: usize,
}

impl<R: BufRead> Lines<'_, R> {
    fn next(&mut self) -> io::Result<Option<Line>> {
        // The limit leaves out the carriage return and the newline.
        let most_bytes = self.parser.longest_line.saturating_add(2);
        loop {
            let mut bytes = Vec::new();
            let length = self.input.by_ref().take(most_bytes).read_until(b'\n', &mut bytes)?;
            if length == 0 {
                return Ok(None);
            }
            self.line_number += 1;
            let place = format!("line {}", self.line_number);
            let is_cut_off = length as u64 == most_bytes && !bytes.ends_with(b"\n");
            let line = if is_cut_off {
                self.input.skip_until(b'\n')?;
                self.parser.too_large(&place, self.index)
            } else if bytes.trim_ascii().is_empty() {
                continue;
            } else {
                self.parser.parse(&place, self.index, bytes.trim_ascii())
            };
            if matches!(line, Line::Request(_)) {
                self.index += 1;
            }
            return Ok(Some(line));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GOOD: &str = r#"{"instance_id":"a","model_name_or_path":"m","model_patch":"p"}"#;

    #[derive(Clone, Debug, PartialEq)]
    enum Effect {
        Graded,
        Refused(RefusalKind),
        NoResult,
    }

    /// Returns the index and the effect of each line that gets a result.
    fn effects(text: &str) -> Vec<(usize, Effect)> {
        let parser = Parser {
            find_instance: Box::new(|name| (name == "a").then_some(0)),
            longest_line: GOOD.len() as u64,
            log_tail: 0,
        };
        let effect = |line: io::Result<Line>| {
            let Line::Request(request) = line.unwrap() else {
                return None;
            };
            let effect = match request.candidate {
                Ok(_) => Effect::Graded,
                Err(refusal) => Effect::Refused(refusal.kind),
            };
            Some((request.keys.index, effect))
        };
        parser.read(text.as_bytes()).filter_map(effect).collect()
    }

    fn line() -> impl Strategy<Value = (String, Effect)> {
        let too_long = |more: usize| GOOD.replace('}', &"}".repeat(more + 1));
        prop_oneof![
            Just((GOOD.to_owned(), Effect::Graded)),
            Just((
                GOOD.replace("\"a\"", "\"b\""),
                Effect::Refused(RefusalKind::UnknownInstance)
            )),
            (1..200usize).prop_map(move |more| (too_long(more), Effect::Refused(RefusalKind::TooLarge))),
            r#"[{}\[\]"\\a,:1]{1,30}"#.prop_map(|text| (text, Effect::Refused(RefusalKind::BadLine))),
            r#"[ \t]{0,3}|\{"cancel": ?(null|1|"x")\}"#.prop_map(|text| (text, Effect::NoResult)),
        ]
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_line_disturbs_its_neighbours(lines in prop::collection::vec(line(), 0..8), ending in "\r?\n") {
            let (texts, mut expected): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
            expected.retain(|effect| *effect != Effect::NoResult);
            let expected: Vec<_> = expected.into_iter().enumerate().collect();
            prop_assert_eq!(effects(&texts.join(&ending)), expected);
        }
    }
}
