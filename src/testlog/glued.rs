//! Finds results that share their line with other output, as when a test's last words had no newline.

use regex::Regex;

/// A line that starts with one of these is a diff, a shell's trace, a comment or a summary such as `*** [err]: ...`.
const QUOTING_PREFIXES: [&str; 5] = ["+", "#", "//", "/*", "*"];
/// What follows one of these is quoted or commented, and was not printed as a result.
const QUOTING_CHARACTERS: &str = "\"'`‘/*#";

/// How one format's results are told from what surrounds them.
pub struct Edges {
    start: Regex,
    end: Option<Regex>,
    may_follow_a_space: bool,
}

impl Edges {
    /// Returns the edges of a result that runs from a match of `pattern` to the next match, or to the end of its line.
    pub fn starting_at(pattern: &str) -> Self {
        Self {
            start: Regex::new(pattern).unwrap(),
            end: None,
            may_follow_a_space: false,
        }
    }

    /// Ends a result at the last match of `pattern` in it. A format with no closing mark must not use this, or
    /// `PASS: tests/a2` could be taken for `tests/a` and a digit.
    pub fn ending_at(mut self, pattern: &str) -> Self {
        self.end = Some(Regex::new(pattern).unwrap());
        self
    }

    /// Accepts a result after a space, which is safe if its start is too odd to be a word in a sentence.
    pub fn even_after_a_space(mut self) -> Self {
        self.may_follow_a_space = true;
        self
    }

    /// Returns the parts of `line` that would be results on lines of their own.
    pub fn pieces<'a>(&self, line: &'a str) -> Vec<&'a str> {
        if QUOTING_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
            return Vec::new();
        }
        let starts: Vec<usize> = self.start.find_iter(line).map(|found| found.start()).collect();
        let mut pieces = Vec::new();
        for (index, &start) in starts.iter().enumerate() {
            let was_printed = match line[..start].chars().next_back() {
                Some(before) if before.is_whitespace() => self.may_follow_a_space && index == 0,
                Some(before) => !QUOTING_CHARACTERS.contains(before),
                None => true,
            };
            if was_printed {
                let end = starts.get(index + 1).copied().unwrap_or(line.len());
                pieces.push(self.without_tail(&line[start..end]));
            }
        }
        pieces
    }

    fn without_tail<'a>(&self, piece: &'a str) -> &'a str {
        let end = self.end.as_ref().and_then(|end| end.find_iter(piece).last());
        end.map_or(piece.trim_end(), |end| &piece[..end.end()])
    }
}
