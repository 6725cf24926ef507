//! One line of a caller's input: a candidate, good or bad, or a request to cancel.

use std::io::{self, BufRead, Read};
use std::mem::take;

use serde::Deserialize;
use serde_json::Value;

use super::answer::{Label, Refusal};
use crate::base::units::show_size;
use crate::dataset::{Candidate, Prediction};

pub enum Line {
    Entry(Box<Entry>),
    Cancel(Value),
}

/// What is owed a record.
pub struct Entry {
    pub bytes: usize,
    pub(super) label: Label,
    pub(super) work: Result<Candidate, (Refusal, String)>,
}

/// What can be told of a line that is no good as a prediction.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    #[serde(deserialize_with = "present")]
    cancel: Option<Value>,
    id: Option<Value>,
    instance_id: Value,
    model_name_or_path: Value,
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

/// Where the instance of a name is among the tasks.
type Position = dyn Fn(&str) -> Option<usize> + Send + Sync;

pub struct Parser {
    position: Box<Position>,
    longest_line: u64,
}

impl Parser {
    pub fn new(position: Box<Position>, longest_line: u64) -> Self {
        Self { position, longest_line }
    }

    /// The lines that are not blank. Of one that is too long, no more than the limit is ever held.
    pub fn read(&self, mut input: impl BufRead) -> impl Iterator<Item = io::Result<Line>> {
        let (mut number, mut index) = (0, 0);
        let mut next = move || loop {
            let mut text = Vec::new();
            // Room for a carriage return and a newline.
            let length = input
                .by_ref()
                .take(self.longest_line + 2)
                .read_until(b'\n', &mut text)? as u64;
            if length == 0 {
                return Ok(None);
            }
            number += 1;
            let is_cut = length == self.longest_line + 2 && !text.ends_with(b"\n");
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
            let place = format!("line {number}");
            let line = match (is_cut, text) {
                (true, _) => input.skip_until(b'\n').map(|_| self.too_large(&place, index))?,
                (false, []) => continue,
                (false, text) => self.parse(&place, index, text),
            };
            index += usize::from(matches!(line, Line::Entry(_)));
            return Ok(Some(line));
        };
        std::iter::from_fn(move || next().transpose())
    }

    pub fn parse(&self, place: &str, index: usize, text: &[u8]) -> Line {
        if text.len() as u64 > self.longest_line {
            return self.too_large(place, index);
        }
        let (label, work) = match Prediction::from_line(place, text) {
            Ok(mut prediction) => {
                let (name, model) = (prediction.instance_id.clone(), Some(take(&mut prediction.model)));
                let (id, cost) = (prediction.id.take(), prediction.cost.take());
                let label = Label {
                    index,
                    id,
                    instance_id: Some(name.clone()),
                    model,
                    cost,
                };
                let unknown = || {
                    (
                        Refusal::UnknownInstance,
                        format!("{place}: {name} is not among the instances loaded"),
                    )
                };
                (
                    label,
                    (self.position)(&name)
                        .map(|at| prediction.into_candidate(index, at))
                        .ok_or_else(unknown),
                )
            }
            Err(error) => {
                // A list would fill the fields in their order.
                let envelope = text
                    .starts_with(b"{")
                    .then(|| serde_json::from_slice(text).ok())
                    .flatten();
                let Envelope {
                    cancel,
                    id,
                    instance_id,
                    model_name_or_path,
                } = envelope.unwrap_or_default();
                if let Some(id) = cancel.filter(|_| instance_id.is_null()) {
                    return Line::Cancel(id);
                }
                let [instance_id, model] = [instance_id, model_name_or_path].map(|text| text.as_str().map(Into::into));
                (
                    Label {
                        index,
                        id,
                        instance_id,
                        model,
                        cost: None,
                    },
                    Err((Refusal::BadLine, format!("{error:#}"))),
                )
            }
        };
        Line::Entry(Box::new(Entry {
            bytes: text.len(),
            label,
            work,
        }))
    }

    fn too_large(&self, place: &str, index: usize) -> Line {
        let reason = format!(
            "{place}: is over {}, the limit; raise it with --max-line",
            show_size(self.longest_line)
        );
        let label = Label {
            index,
            ..Label::default()
        };
        Line::Entry(Box::new(Entry {
            bytes: 0,
            label,
            work: Err((Refusal::TooLarge, reason)),
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GOOD: &str = r#"{"instance_id":"a","model_name_or_path":"m","model_patch":"p"}"#;

    fn refusals(text: &str) -> Vec<(usize, Option<Refusal>)> {
        let parser = Parser::new(Box::new(|name| (name == "a").then_some(0)), GOOD.len() as u64);
        let entry = |line: io::Result<Line>| match line.unwrap() {
            Line::Entry(entry) => Some((entry.label.index, entry.work.err().map(|(refusal, _)| refusal))),
            Line::Cancel(_) => None,
        };
        parser
            .read(io::BufReader::with_capacity(7, text.as_bytes()))
            .filter_map(entry)
            .collect()
    }

    fn line() -> impl Strategy<Value = (String, Option<Option<Refusal>>)> {
        prop_oneof![
            Just((GOOD.to_owned(), Some(None))),
            Just((GOOD.replace("\"a\"", "\"b\""), Some(Some(Refusal::UnknownInstance)))),
            (1..200usize).prop_map(|more| (GOOD.replace('}', &"}".repeat(more + 1)), Some(Some(Refusal::TooLarge)))),
            r#"[{}\[\]"\\a,:1]{1,30}"#.prop_map(|text| (text, Some(Some(Refusal::BadLine)))),
            r#"[ \t]{0,3}|\{"cancel": ?(null|1|"x")\}"#.prop_map(|text| (text, None)),
        ]
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_line_disturbs_its_neighbours(lines in prop::collection::vec(line(), 0..8), ending in "\r?\n") {
            let text = lines.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>().join(&ending);
            let expected: Vec<_> = lines.iter().filter_map(|(_, refusal)| *refusal).enumerate().collect();
            prop_assert_eq!(refusals(&text), expected);
        }
    }
}
