//! Reads single XML tags. What tests print lands between them unescaped, and would stop an XML parser.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The pattern of a tag after its name.
pub const ATTRIBUTES: &str = r#"(?:\s+[\w:.-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'))*\s*/?>"#;
/// A group's name is repeated in the name of each member, so without a bound a short log could take hours to read.
pub const MAX_PREFIX_LENGTH: usize = 1024;

/// Returns the value of `tag`'s attribute `key`, still escaped.
pub fn attribute<'a>(tag: &'a str, key: &str) -> Option<&'a str> {
    let mut rest = tag;
    loop {
        let (before, quoted) = rest.split_at(rest.find(['"', '\''])?);
        let (value, after) = quoted[1..].split_once(&quoted[..1])?;
        if before.trim_end().trim_end_matches('=').split_whitespace().last() == Some(key) {
            return Some(value);
        }
        rest = after;
    }
}

/// Replaces the entities in an attribute's value, and turns its tabs and line ends into spaces, as XML requires.
pub fn unescape(value: &str) -> String {
    static SPECIAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"&(#?\w+);|\r\n|[\t\r\n]").unwrap());
    let meaning = |found: &Captures| {
        let character = match found.get(1).map(|entity| entity.as_str()) {
            None => Some(' '),
            Some("lt") => Some('<'),
            Some("gt") => Some('>'),
            Some("amp") => Some('&'),
            Some("quot") => Some('"'),
            Some("apos") => Some('\''),
            Some(other) => numbered(other),
        };
        character.map_or_else(|| found[0].to_owned(), String::from)
    };
    SPECIAL.replace_all(value, meaning).into_owned()
}

/// Returns the character that `#38` or `#x26` stands for.
fn numbered(entity: &str) -> Option<char> {
    let number = entity.strip_prefix('#')?;
    let code = match number.strip_prefix('x') {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => number.parse(),
    };
    char::from_u32(code.ok()?)
}
