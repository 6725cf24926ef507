//! Joining a Dockerfile's lines into instructions, each with its here-documents.

use super::words;

const MAX_INSTRUCTIONS: usize = 2000;

/// What is wrong with a Dockerfile, and on which line, counted from 1.
#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub message: String,
}

/// One instruction, without comments and line continuations.
pub struct Line {
    pub number: usize,
    /// It is in upper case.
    pub keyword: String,
    pub rest: String,
    pub heredocs: Vec<Heredoc>,
}

pub struct Heredoc {
    pub name: String,
    /// Whether variables are replaced in it, as they are unless its name is quoted.
    pub expands: bool,
    strips_tabs: bool,
    pub content: String,
}

/// Returns the escape character, which a directive at the very top may choose.
pub fn escape_character(text: &str) -> Result<char, Mistake> {
    for (line, number) in text.lines().zip(1..) {
        let Some((name, value)) = line.trim().strip_prefix('#').and_then(|rest| rest.split_once('=')) else {
            break;
        };
        match (name.trim().to_ascii_lowercase().as_str(), value.trim()) {
            ("escape", "\\") => break,
            ("escape", "`") => return Ok('`'),
            ("escape", _) => return Err(mistake(number, "`escape` should be \\ or `")),
            ("syntax" | "check", _) => {}
            _ => break,
        }
    }
    Ok('\\')
}

pub fn split(text: &str, escape: char) -> Result<Vec<Line>, Mistake> {
    let is_code = |(line, _): &(&str, usize)| !matches!(line.trim_start().chars().next(), None | Some('#'));
    let mut physical = text.lines().zip(1..);
    let mut lines = Vec::new();
    while let Some((mut piece, number)) = physical.find(is_code) {
        if lines.len() == MAX_INSTRUCTIONS {
            let message = format!("there are more than {MAX_INSTRUCTIONS} instructions; move some into a script");
            return Err(mistake(number, message));
        }
        let mut joined = String::new();
        while let Some(start) = without_continuation(piece, escape) {
            joined += start;
            piece = physical.find(is_code).map_or("", |(next, _)| next);
        }
        joined += piece;

        let joined = joined.trim();
        let (keyword, rest) = joined.split_once(char::is_whitespace).unwrap_or((joined, ""));
        let keyword = keyword.to_ascii_uppercase();
        let mut heredocs = Vec::new();
        if matches!(keyword.as_str(), "RUN" | "COPY" | "ADD") {
            heredocs = announced_heredocs(rest);
        }
        for heredoc in &mut heredocs {
            let lines = physical.by_ref().map(|(line, _)| line);
            heredoc.read(lines).map_err(|message| mistake(number, message))?;
        }
        let is_binary = |text: &str| text.contains(['\0', char::REPLACEMENT_CHARACTER]);
        if is_binary(joined) || heredocs.iter().any(|heredoc| is_binary(&heredoc.content)) {
            return Err(mistake(number, "this is not UTF-8 text; save the file as UTF-8"));
        }
        lines.push(Line {
            number,
            keyword,
            rest: rest.trim_start().to_owned(),
            heredocs,
        });
    }
    Ok(lines)
}

pub fn mistake(line: usize, message: impl Into<String>) -> Mistake {
    Mistake {
        line,
        message: message.into(),
    }
}

/// Returns `line` without its last escape character, if that joins it to the next line.
fn without_continuation(line: &str, escape: char) -> Option<&str> {
    let start = line.trim_end_matches([' ', '\t']).strip_suffix(escape)?;
    Some(start).filter(|start| !start.ends_with(escape))
}

/// Finds each `<<NAME` outside quotes. The contents are still empty.
fn announced_heredocs(text: &str) -> Vec<Heredoc> {
    let words = words::split(text, '\\');
    let mut heredocs = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let Some(marker) = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<") else {
            continue;
        };
        let mut written = marker.strip_prefix('-').unwrap_or(marker);
        if written.is_empty() {
            written = words.get(at + 1).unwrap_or(&"");
        }
        let written = written.split([';', '|', '&', '>']).next().unwrap_or_default();
        let name = written.replace(['\'', '"', '\\'], "");
        // This tells a here-document from a here-string, and from a shift as in `$((1 << 2))`.
        if name.is_empty() || name.starts_with('$') || name.contains(['<', ')']) || name.parse::<u64>().is_ok() {
            continue;
        }
        heredocs.push(Heredoc {
            expands: name == written,
            name,
            strips_tabs: marker.starts_with('-'),
            content: String::new(),
        });
    }
    heredocs
}

impl Heredoc {
    fn read<'a>(&mut self, lines: impl Iterator<Item = &'a str>) -> Result<(), String> {
        for mut line in lines {
            if self.strips_tabs {
                line = line.trim_start_matches('\t');
            }
            if line == self.name {
                return Ok(());
            }
            self.content += line;
            self.content.push('\n');
        }
        Err(format!(
            "this here-document has no end; add a line that holds only {}",
            self.name
        ))
    }
}
