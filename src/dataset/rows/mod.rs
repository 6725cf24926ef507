//! Reads the rows of a file, each with the line that it starts on. A JSON list, JSON Lines and Parquet all read alike.

mod json;
mod row;

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Result;
use flate2::bufread::MultiGzDecoder;
use json::StringTracker;
pub use json::{MAX_VALUES, from_bytes};
pub use row::Row;

use super::files::MAX_ROW_SIZE;
use super::parquet;
use crate::base::error::bad_input;
use crate::base::text::{self, one_line};

pub const SAVED_ARROW: &str =
    "is saved Arrow; export it with `datasets.load_from_disk(FOLDER).to_parquet(\"test.parquet\")`";
const BUFFER_SIZE: usize = 1 << 16;

/// Parses one line of JSON Lines. An error begins with `place`.
pub fn from_line(place: &str, bytes: &[u8]) -> Result<Row> {
    let mut line = Vec::with_capacity(bytes.len());
    text::decoder(bytes).read_to_end(&mut line)?;
    let fields = json::parse_object(&line).map_err(|error| {
        bad_input!(
            "{place}: {}; each line should be one JSON object, in UTF-8",
            json::reason(&error)
        )
    })?;
    Ok(Row {
        place: place.to_owned(),
        fields,
    })
}

/// Calls `each` for every row in turn, holding only one in memory.
pub fn read(path: &Path, each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    read_as(&path.display().to_string(), path, each)
}

/// Does what [`read`] does, calling the file `name` in messages. The format is told from the first bytes.
pub fn read_as(name: &str, path: &Path, each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let unreadable = |error: io::Error| bad_input!("{name}: {error}; give a JSON, JSON Lines or Parquet file");
    let mut input = BufReader::new(std::fs::File::open(path).map_err(unreadable)?);
    match input.fill_buf().map_err(unreadable)? {
        [b'P', b'A', b'R', b'1', ..] => parquet::read(name, input.into_inner(), each),
        [0x1f, 0x8b, ..] => read_json(name, MultiGzDecoder::new(input), each),
        [0xff, 0xff, 0xff, 0xff, ..] | [b'A', b'R', b'R', b'O', b'W', ..] => Err(bad_input!("{name}: {SAVED_ARROW}")),
        start if start.starts_with(b"version https://git-lfs") => Err(bad_input!(
            "{name}: is only a Git LFS pointer; run `git lfs pull` in its repository"
        )),
        _ => read_json(name, input, each),
    }
}

fn read_json(name: &str, input: impl Read, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let unreadable = |error: io::Error| bad_input!("{name}: {error}");
    let mut input = BufReader::with_capacity(BUFFER_SIZE, text::decoder(input));
    let mut line = 1;
    let mut in_list = false;
    while let Some(&byte) = input.fill_buf().map_err(unreadable)?.first() {
        match byte {
            b'\n' => line += 1,
            b' ' | b'\t' | b'\r' | b',' => {}
            b'[' if !in_list => in_list = true,
            b']' if in_list => in_list = false,
            b'{' => {
                let place = format!("{name}:{line}");
                let text = take_object(&mut input).map_err(|error| bad_input!("{place}: {error}"))?;
                let fields = json::parse_object(&text).map_err(|error| explain(name, line, &error))?;
                line += memchr::memchr_iter(b'\n', &text).count();
                each(Row { place, fields })?;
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
        return Err(bad_input!(
            "{name}:{line}: the list is never closed; is the file cut short?"
        ));
    }
    Ok(())
}

/// Returns the user's error for an object that starts on `first_line` and cannot be parsed.
fn explain(name: &str, first_line: usize, error: &serde_json::Error) -> anyhow::Error {
    let reason = json::reason(error);
    if error.is_eof() {
        // An object that is never closed runs on to the end, far from the fault.
        return bad_input!("{name}:{first_line}: {reason}; is the file cut short?");
    }
    if error.is_data() {
        return bad_input!("{name}:{first_line}: {reason}; write one row a line, without needless columns");
    }
    // The parser counts a newline as column 0 of the next line.
    let lines_before = error.line().saturating_sub(1 + usize::from(error.column() == 0));
    let line = first_line + lines_before;
    bad_input!("{name}:{line}: {reason}; each row should be one JSON object, in UTF-8")
}

/// Returns the text up to the brace that closes the first one. Whether it is good JSON is for the parser to say.
fn take_object(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut strings = StringTracker::default();
    let mut depth = 0usize;
    loop {
        let buffer = input.fill_buf()?;
        let end = buffer.iter().position(|&byte| {
            match (strings.is_inside(byte), byte) {
                // No string holds a raw newline, so a row that lost its end stops at its own line.
                (true, b'\n') => return true,
                (false, b'{') => depth += 1,
                (false, b'}') => depth -= 1,
                _ => {}
            }
            depth == 0
        });
        let taken = end.map_or(buffer.len(), |end| end + 1);
        if text.len() + taken > MAX_ROW_SIZE {
            return Err(io::Error::other(
                "this row is over 256M, the limit; write one row a line",
            ));
        }
        text.extend(&buffer[..taken]);
        input.consume(taken);
        if end.is_some() || taken == 0 {
            return Ok(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn rows(text: &[u8]) -> Result<Vec<(String, Value)>> {
        let mut rows = Vec::new();
        read_json("f", BufReader::with_capacity(7, text), |row| {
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
