//! JSON objects from a file, each with the line that it starts on. A list, lines and a sequence all read alike.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::parquet;
use crate::base::error::bad_input;
use crate::base::text::one_line;

pub const LARGEST_ROW: usize = 256 << 20;
pub const SAVED_ARROW: &str =
    "is saved Arrow; export it with `datasets.load_from_disk(FOLDER).to_parquet(\"test.parquet\")`";

pub struct Row {
    /// `file:line`, or the like.
    pub place: String,
    pub fields: Map<String, Value>,
}

impl Row {
    pub fn error(&self, message: impl std::fmt::Display) -> anyhow::Error {
        bad_input!("{}: {message}", self.place)
    }

    /// Whether the column has a value. Tables fill the gaps in their rows with null.
    pub fn has(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|value| !value.is_null())
    }

    /// `kind` describes the type, for the message.
    pub fn optional<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<Option<T>> {
        let Some(value) = self.fields.get(key) else {
            return Ok(None);
        };
        serde::Deserialize::deserialize(value).map_err(|_| {
            self.error(format_args!(
                "`{key}` should be {kind}, not {}",
                one_line(&value.to_string(), 60)
            ))
        })
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<T> {
        self.optional(key, kind)?.ok_or_else(|| {
            self.error(format_args!(
                "`{key}` is missing; it should be {kind}. This row has: {}",
                self.keys()
            ))
        })
    }

    /// A list or an object, or a string that holds one as JSON.
    pub fn nested<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<T> {
        let Some(Value::String(text)) = self.fields.get(key) else {
            return self.required(key, kind);
        };
        serde_json::from_str(text).map_err(|error| {
            self.error(format_args!(
                "`{key}` should be {kind} in JSON: {}",
                without_place(&error)
            ))
        })
    }

    /// For a message.
    pub fn keys(&self) -> String {
        one_line(
            &self.fields.keys().map(String::as_str).collect::<Vec<_>>().join(", "),
            300,
        )
    }
}

pub fn from_line(place: &str, bytes: &[u8]) -> Result<Row> {
    let fields = parse_object(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)).map_err(|error| {
        bad_input!(
            "{place}: {}; each line should be one JSON object, in UTF-8",
            without_place(&error)
        )
    })?;
    Ok(Row {
        place: place.to_owned(),
        fields,
    })
}

/// Python writes a gap in a table as `NaN`, and reads that and `Infinity` back.
fn parse_object(text: &[u8]) -> serde_json::Result<Map<String, Value>> {
    static STRING_OR_NAN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|NaN|-?Infinity"#).unwrap());
    serde_json::from_slice(text).or_else(|_| {
        let null = |found: &Captures| {
            if found[0][0] == b'"' {
                found[0].to_vec()
            } else {
                b"null".to_vec()
            }
        };
        serde_json::from_slice(&STRING_OR_NAN.replace_all(text, null))
    })
}

fn without_place(error: &serde_json::Error) -> String {
    let why = error.to_string();
    one_line(why.rsplit_once(" at line ").map_or(&why, |(why, _)| why), 200)
}

/// Calls `each` for every object in turn, holding only one in memory.
pub fn read(path: &Path, each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    read_as(&path.display().to_string(), path, each)
}

/// The format is told from the first bytes, whatever the name.
pub fn read_as(name: &str, path: &Path, each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let unreadable = |error: io::Error| bad_input!("{name}: {error}; give a JSON, JSON Lines or Parquet file");
    let mut input = BufReader::with_capacity(1 << 16, std::fs::File::open(path).map_err(unreadable)?);
    match input.fill_buf().map_err(unreadable)? {
        [b'P', b'A', b'R', b'1', ..] => parquet::read(name, input.into_inner(), each),
        [0x1f, 0x8b, ..] => read_from(name, BufReader::new(flate2::bufread::MultiGzDecoder::new(input)), each),
        [0xff, 0xff, 0xff, 0xff, ..] | [b'A', b'R', b'R', b'O', b'W', ..] => Err(bad_input!("{name}: {SAVED_ARROW}")),
        start if start.starts_with(b"version https://git-lfs") => Err(bad_input!(
            "{name}: is only a Git LFS pointer; run `git lfs pull` in its repository"
        )),
        _ => read_from(name, input, each),
    }
}

fn read_from(name: &str, mut input: impl BufRead, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let unreadable = |error: io::Error| bad_input!("{name}: {error}");
    match input.fill_buf().map_err(unreadable)? {
        [0xef, 0xbb, 0xbf, ..] => input.consume(3),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(bad_input!("{name}: is UTF-16; save it as UTF-8")),
        _ => {}
    }
    let (mut line, mut in_list) = (1, false);
    while let Some(&byte) = input.fill_buf().map_err(unreadable)?.first() {
        match byte {
            b'\n' => line += 1,
            b' ' | b'\t' | b'\r' | b',' => {}
            b'[' if !in_list => in_list = true,
            b']' if in_list => in_list = false,
            b'{' => {
                let text = take_object(&mut input).map_err(|error| bad_input!("{name}:{line}: {error}"))?;
                let fields = parse_object(&text).map_err(|error| {
                    let why = without_place(&error);
                    let cure = if error.is_eof() {
                        "is the file cut short?"
                    } else {
                        "each row should be one JSON object, in UTF-8"
                    };
                    // An object that is never closed runs on to the end, far from the fault.
                    let at = if error.is_eof() {
                        line
                    } else {
                        line + error.line().saturating_sub(1 + usize::from(error.column() == 0))
                    };
                    bad_input!("{name}:{at}: {why}; {cure}")
                })?;
                each(Row {
                    place: format!("{name}:{line}"),
                    fields,
                })?;
                line += memchr::memchr_iter(b'\n', &text).count();
                continue;
            }
            _ => {
                let mut found = Vec::new();
                input.take(30).read_until(b'\n', &mut found).map_err(unreadable)?;
                let found = one_line(&String::from_utf8_lossy(&found), 30);
                return Err(bad_input!(
                    "{name}:{line}: found `{found}` where a JSON object should begin; give JSON Lines or a JSON list"
                ));
            }
        }
        input.consume(1);
    }
    if in_list {
        Err(bad_input!(
            "{name}:{line}: the list is never closed; is the file cut short?"
        ))
    } else {
        Ok(())
    }
}

/// The text up to the brace that closes the first one. Whether it is good JSON is for the parser to say.
fn take_object(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    loop {
        let buffer = input.fill_buf()?;
        let end = buffer.iter().position(|&byte| {
            match (in_string, std::mem::take(&mut escaped), byte) {
                // No string holds a raw newline, so a row that lost its end stops at its own line.
                (true, _, b'\n') => return true,
                (true, false, b'\\') => escaped = true,
                (_, false, b'"') => in_string = !in_string,
                (false, _, b'{') => depth += 1,
                (false, _, b'}') => depth -= 1,
                _ => {}
            }
            depth == 0
        });
        let taken = end.map_or(buffer.len(), |end| end + 1);
        text.extend(&buffer[..taken]);
        input.consume(taken);
        if text.len() > LARGEST_ROW {
            return Err(io::Error::other(
                "this row is over 256M, the limit; write one row a line",
            ));
        }
        if end.is_some() || taken == 0 {
            return Ok(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn rows(text: &[u8]) -> Result<Vec<(String, Value)>> {
        let mut rows = Vec::new();
        read_from("f", BufReader::with_capacity(7, text), |row| {
            rows.push((row.place, row.fields.into()));
            Ok(())
        })?;
        Ok(rows)
    }

    #[test]
    fn errors_name_the_line() {
        for (text, start) in [
            ("{}\n\n{\"a\": \"cut\n{}\n", "f:3: control character"),
            ("{}\n{\"a\": 1", "f:2: EOF"),
            ("[\n{\n\"a\": oops}]", "f:3: expected value"),
            ("[{},\n{}", "f:2: the list is never closed"),
            ("{}\nid,patch", "f:2: found `id,patch`"),
            (&format!("{{\"a\":{}}}", "[".repeat(500)), "f:1: recursion limit"),
        ] {
            let message = rows(text.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(start), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn every_layout_gives_the_same_rows(texts in prop::collection::vec(r#"[{}\[\]"\\\na,é]{0,9}"#, 0..5)) {
            let values: Vec<Value> = texts.iter().map(|text| json!({"a": text, text: {"b": [text]}})).collect();
            let lines: String = values.iter().map(|value| format!("{value}\r\n\r\n")).collect();
            let places: Vec<_> = rows(lines.as_bytes()).unwrap().into_iter().map(|(place, _)| place).collect();
            prop_assert_eq!(places, (0..values.len()).map(|i| format!("f:{}", 2 * i + 1)).collect::<Vec<_>>());
            for text in [format!("\u{feff}{lines}"), json!(values).to_string(), format!("{:#}", json!(values))] {
                prop_assert_eq!(&rows(text.as_bytes()).unwrap().into_iter().map(|(_, value)| value).collect::<Vec<_>>(), &values);
            }
        }

        #[test]
        fn any_other_input_is_refused_with_a_place(text in r#"[{}\[\]"\\\na,:1 ]{0,30}"#) {
            if let Err(error) = rows(text.as_bytes()) {
                prop_assert!(error.to_string().starts_with("f:"));
            }
        }
    }
}
