//! Text as Python reads it. The benchmarks' lists hold whatever names that gave, so it is followed to the letter.

/// As a file that is opened for text, but for bytes that are not UTF-8, at which Python stops.
pub fn text(output: &[u8]) -> String {
    String::from_utf8_lossy(output)
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// What [`is_space`] accepts, in a regular expression.
pub const SPACE: &str = r"[\s\x1c-\x1f]";

pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

pub fn strip(text: &str) -> &str {
    text.trim_matches(is_space)
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

/// As `splitlines`, which knows more line ends than a file does.
pub fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split([
        '\n', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}',
    ])
}
