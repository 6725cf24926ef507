//! Splitting C and C++ into tokens, a line at a time.

use std::sync::LazyLock;

use regex::Regex;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"//|/\*",
        r"::|->",
        // A string that is not closed ends with its line.
        r#""(?:[^"\\]|\\.)*"?"#,
        r"'(?:[^'\\]|\\.)*'",
        // A number may hold C++'s digit separators.
        r"[0-9][0-9A-Za-z_']*",
        r"[0-9A-Za-z_]+",
        r"\S",
    ];
    Regex::new(&alternatives.join("|")).unwrap()
});

#[derive(Default)]
pub struct Tokenizer {
    /// Whether the last line ended inside a block comment.
    in_comment: bool,
}

impl Tokenizer {
    /// Returns the tokens of the next line, without comments. A literal is one token.
    pub fn tokens<'t>(&mut self, mut line: &'t str) -> Vec<&'t str> {
        let mut tokens = Vec::new();
        loop {
            if self.in_comment {
                let Some((_, rest)) = line.split_once("*/") else {
                    return tokens;
                };
                line = rest;
                self.in_comment = false;
            }
            let Some(found) = TOKEN.find(line) else {
                return tokens;
            };
            match found.as_str() {
                "//" => return tokens,
                "/*" => self.in_comment = true,
                token => tokens.push(token),
            }
            line = &line[found.end()..];
        }
    }
}

/// Returns whether `text` begins like an identifier or a keyword.
pub fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}
