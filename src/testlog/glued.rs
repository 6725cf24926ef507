//! Results that share their line with other output, as when a test's last words had no newline.

use std::sync::LazyLock;

use regex::Regex;

use super::Parser;

/// How one format's results are told from what surrounds them.
pub struct Edges {
    start: Regex,
    /// Its last match ends the result. Without one, `PASS: tests/a2` is not `tests/a` and a digit.
    end: Option<Regex>,
    /// Whether the start is too odd to be a word in a sentence.
    may_follow_a_space: bool,
}

impl Edges {
    fn new(start: &str, end: Option<&str>, may_follow_a_space: bool) -> Self {
        Self {
            start: Regex::new(start).unwrap(),
            end: end.map(|end| Regex::new(end).unwrap()),
            may_follow_a_space,
        }
    }

    pub fn of(parser: &Parser) -> Option<&'static Self> {
        // Make's own messages start no result, but they end one.
        static AUTOMAKE: LazyLock<Edges> =
            LazyLock::new(|| Edges::new(r"(?:X?PASS|X?FAIL|SKIP|ERROR): |make(?:\[\d+\])?: ", None, false));
        static REDIS: LazyLock<Edges> = LazyLock::new(|| {
            let end = r" \(\d+ (?:ms|seconds)\)| in tests/[\w/-]+\.tcl";
            Edges::new(r"\[(?:ok|err|skip|ignore|exception)\]: ", Some(end), true)
        });
        static GOOGLETEST: LazyLock<Edges> =
            LazyLock::new(|| Edges::new(r"\[ +(?:OK|FAILED) +\] ", Some(r" \(\d+ ms\)"), true));
        static MICROPYTHON: LazyLock<Edges> =
            LazyLock::new(|| Edges::new(r"(?:pass|FAIL|skip)  ", Some(r"^\w+ +[\w/-]+\.py"), false));
        static CTEST: LazyLock<Edges> = LazyLock::new(|| Edges::new(r"\d+/\d+ Test +#", None, true));
        static CMOCKA: LazyLock<Edges> = LazyLock::new(|| Edges::new(r"\[ +(?:OK|FAILED|SKIPPED) \s*\] ", None, true));
        match parser {
            Parser::Automake | Parser::AutomakeSweBench | Parser::AutomakeMultiSweBench => Some(&AUTOMAKE),
            Parser::Redis | Parser::RedisSweBenchC | Parser::RedisMultiSweBench => Some(&REDIS),
            Parser::Googletest => Some(&GOOGLETEST),
            Parser::Micropython => Some(&MICROPYTHON),
            Parser::Ctest | Parser::CtestMultiSweBench => Some(&CTEST),
            Parser::Cmocka => Some(&CMOCKA),
            _ => None,
        }
    }

    /// The parts of `line` that would be results on lines of their own.
    pub fn pieces<'a>(&self, line: &'a str) -> Vec<&'a str> {
        // A diff, a shell's trace, a comment, or a summary such as redis's `*** [err]: ...`.
        if ["+", "#", "//", "/*", "*"].iter().any(|sign| line.starts_with(sign)) {
            return Vec::new();
        }
        let starts: Vec<usize> = self.start.find_iter(line).map(|start| start.start()).collect();
        let ends = starts.iter().copied().skip(1).chain([line.len()]);
        let is_printed = |&(index, (&start, _)): &(usize, (&usize, usize))| match line[..start].chars().next_back() {
            Some(before) if before.is_whitespace() => self.may_follow_a_space && index == 0,
            Some(before) => !"\"'`‘/*#".contains(before),
            None => true,
        };
        let pieces = starts.iter().zip(ends).enumerate().filter(is_printed);
        pieces
            .map(|(_, (&start, end))| self.without_tail(&line[start..end]))
            .collect()
    }

    fn without_tail<'a>(&self, piece: &'a str) -> &'a str {
        let end = self.end.as_ref().and_then(|end| end.find_iter(piece).last());
        end.map_or(piece.trim_end(), |end| &piece[..end.end()])
    }
}
