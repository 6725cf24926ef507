//! Parses one JSON object as Python writes it, in bounded memory.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::base::text::one_line;

/// A parsed value takes up to a hundred times the memory of its text, so the number in one row is limited.
pub const MAX_VALUES: usize = 1_000_000;
/// In a row that is over [`MAX_VALUES`], a list or an object of more values than this is left unparsed.
const MAX_VALUES_IN_A_SMALL_COLUMN: usize = 1000;
/// Bytes that are not UTF-8 are held as an object with this one key, so that nothing can mistake them for text.
const BYTES_KEY: &str = "non_utf8_bytes_in_hex";

/// Matches a whole string, so that nothing inside one is taken for syntax.
const STRING: &str = r#"(?s-u)"(?:[^"\\]|\\.)*""#;

/// Returns the members of the object in `text`.
///
/// `NaN` and `Infinity`, which Python writes for a gap in a table, become null. A lone surrogate in a patch or a script
/// becomes the byte that it stands for, and elsewhere U+FFFD.
pub fn parse_object(text: &[u8]) -> serde_json::Result<Map<String, Value>> {
    parse_standard(text).or_else(|_| parse_standard(&standardise(text)))
}

fn parse_standard(text: &[u8]) -> serde_json::Result<Map<String, Value>> {
    if !has_too_many_values(text) {
        return serde_json::from_slice(text);
    }
    tracing::debug!(bytes = text.len(), "leaving the large columns of a row unparsed");
    let mut budget = MAX_VALUES;
    let Members(members) = serde_json::from_slice(text)?;
    let holds_rows = members.iter().all(|(_, raw)| raw.get().starts_with('{'));
    if !holds_rows {
        return parse_small_columns(members, &mut budget);
    }
    // Agents write their predictions as one object of rows, keyed by instance id.
    let mut rows = Map::new();
    for (key, raw) in members {
        let Members(columns) = serde_json::from_str(raw.get())?;
        rows.insert(key, parse_small_columns(columns, &mut budget)?.into());
    }
    Ok(rows)
}

/// Keeps each large list or object as a string that holds its JSON, a form that every such column may have.
fn parse_small_columns(
    columns: Vec<(String, &RawValue)>,
    budget: &mut usize,
) -> serde_json::Result<Map<String, Value>> {
    let mut fields = Map::new();
    for (key, raw) in columns {
        let count = count_values(raw.get().as_bytes());
        let stays_unparsed = count > MAX_VALUES_IN_A_SMALL_COLUMN && !needs_exact_bytes(&key);
        let cost = if stays_unparsed { 1 } else { count };
        *budget = budget
            .checked_sub(cost)
            .ok_or_else(too_many_values::<serde_json::Error>)?;
        let value = if stays_unparsed {
            raw.get().into()
        } else {
            serde_json::from_str(raw.get())?
        };
        fields.insert(key, value);
    }
    Ok(fields)
}

/// The members of an object in their order, with their values unparsed.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MAX_VALUES {
                return Err(too_many_values());
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

fn too_many_values<E: serde::de::Error>() -> E {
    E::custom(format_args!("holds more than {MAX_VALUES} values, the limit"))
}

/// Parses the JSON that a string in a row holds.
pub fn parse_nested<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    if has_too_many_values(text.as_bytes()) {
        return Err(too_many_values());
    }
    serde_json::from_str(text)
}

fn has_too_many_values(text: &[u8]) -> bool {
    text.len() > MAX_VALUES && count_values(text) > MAX_VALUES
}

/// Returns an upper bound on the number of values in `text`, which is exact unless a list or an object is empty.
fn count_values(text: &[u8]) -> usize {
    let mut strings = StringTracker::default();
    let separators = text
        .iter()
        .filter(|&&byte| !strings.is_inside(byte) && matches!(byte, b',' | b'[' | b'{'));
    1 + separators.count()
}

/// Follows JSON byte by byte, to tell its strings from its syntax.
#[derive(Default)]
pub struct StringTracker {
    in_string: bool,
    is_escaped: bool,
}

impl StringTracker {
    /// Takes the next byte, and tells whether a string is open after it.
    pub fn is_inside(&mut self, byte: u8) -> bool {
        if self.is_escaped {
            self.is_escaped = false;
        } else if byte == b'"' {
            self.in_string = !self.in_string;
        } else if byte == b'\\' {
            self.is_escaped = self.in_string;
        }
        self.in_string
    }
}

/// Rewrites what Python writes and a JSON parser refuses. Line numbers stay as they are.
fn standardise(text: &[u8]) -> Cow<'_, [u8]> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("{STRING}|NaN|-?Infinity")).unwrap());
    let mut follows_exact_key = false;
    TOKEN.replace_all(text, |found: &Captures| {
        let token = found.get_match();
        let [b'"', content @ .., b'"'] = token.as_bytes() else {
            return b"null".to_vec();
        };
        let is_key = text[token.end()..].trim_ascii_start().starts_with(b":");
        let is_exact = follows_exact_key && !is_key;
        follows_exact_key = is_key && str::from_utf8(content).is_ok_and(needs_exact_bytes);
        match with_lone_surrogates(token.as_bytes()) {
            None => token.as_bytes().to_vec(),
            Some(bytes) if is_exact => from_bytes(&bytes).to_string().into_bytes(),
            Some(bytes) => json!(String::from_utf8_lossy(&bytes)).to_string().into_bytes(),
        }
    })
}

/// Tells whether a column holds code, which a replaced byte would change.
fn needs_exact_bytes(key: &str) -> bool {
    matches!(
        key,
        "model_patch" | "fix_patch" | "patch" | "test_patch" | "eval_script"
    )
}

/// Returns the bytes of a JSON string that is sound but for its lone surrogates, or `None` for any other string.
///
/// Python reads a byte that is not UTF-8 as one of U+DC80 to U+DCFF. Any other surrogate stands for no byte, and gets
/// the three that Python's `surrogatepass` gives it.
fn with_lone_surrogates(string: &[u8]) -> Option<Vec<u8>> {
    static ESCAPED_BYTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\xED[\xB2\xB3][\x80-\xBF]").unwrap());
    let string = str::from_utf8(string).ok()?;
    let is_sound = serde_json::from_str::<&RawValue>(string).is_ok();
    if !is_sound || serde_json::from_str::<String>(string).is_ok() {
        return None;
    }
    // Asked for bytes, the parser encodes a surrogate as if it were a character.
    let encoded = serde_json::Deserializer::from_str(string)
        .deserialize_bytes(Bytes)
        .ok()?;
    let low_byte = |found: &Captures| [(found[0][1] << 6) | (found[0][2] & 0x3f)];
    Some(ESCAPED_BYTE.replace_all(&encoded, low_byte).into_owned())
}

struct Bytes;

impl Visitor<'_> for Bytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}

/// Returns `bytes` as a string if they are UTF-8, and otherwise in the form that [`non_utf8_bytes`] reads.
pub fn from_bytes(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({ BYTES_KEY: hex::encode(bytes) }),
    }
}

/// Returns the bytes that `value` holds, if [`from_bytes`] made it of some that are not UTF-8.
pub fn non_utf8_bytes(value: &Value) -> Option<Vec<u8>> {
    hex::decode(value.get(BYTES_KEY)?.as_str()?).ok()
}

/// Returns the parser's error message without its position, which is not the position in the user's file.
pub fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string();
    one_line(
        message.rsplit_once(" at line ").map_or(&message, |(reason, _)| reason),
        200,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_surrogate_is_a_byte_in_a_patch_and_replaced_elsewhere() {
        let text = r#"{"note": "\udce9", "kind": "patch", "\udce9": NaN, "model_patch" : "\udc80\udcff é \ud83d\udce9 \\udce9",
            "patch": "\udcc3\udca9", "fix_patch": "\ud800x\udc7f"}"#;
        let fields = parse_object(text.as_bytes()).unwrap();
        assert_eq!(fields["note"], "\u{fffd}");
        assert_eq!(fields["\u{fffd}"], Value::Null);
        assert_eq!(fields["patch"], "é");
        let expected = [b"\x80\xff", " é 📩 \\udce9".as_bytes()].concat();
        assert_eq!(non_utf8_bytes(&fields["model_patch"]).unwrap(), expected);
        assert_eq!(
            non_utf8_bytes(&fields["fix_patch"]).unwrap(),
            b"\xed\xa0\x80x\xed\xb1\xbf"
        );
        assert!(parse_object(b"{\"patch\": \"\xe9\\udce9\"}").is_err());
    }

    #[test]
    fn values_are_counted_outside_strings() {
        assert_eq!(count_values(br#"{"a,[{": [1, "\",", "\\"], "b": {"c": 2}}"#), 7);
    }
}
