//! Text as Python reads it. The benchmarks' lists hold whatever names Python gave, so it is followed to the letter.

use std::borrow::Cow;

/// Decodes as a file opened in text mode does, except that bytes that are not UTF-8 are replaced.
pub fn text(output: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(output);
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    }
}

/// A regular expression for what [`is_space`] accepts.
pub const SPACE: &str = r"[\s\x1c-\x1f]";

/// Does what `str.isspace` does.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// Does what `str.strip` does.
pub fn strip(text: &str) -> &str {
    text.trim_matches(is_space)
}

/// Does what `str.split` does.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

/// Does what `str.splitlines` does, which knows more line ends than a file does.
pub fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split([
        '\n', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}',
    ])
}
