//! Quotes, escapes and variables in an instruction's words.

use std::iter::Peekable;
use std::str::Chars;

use regex::{NoExpand, Regex};

use super::wildcard;

/// What variables may add to one word. The kernel takes no longer argument or variable.
const MAX_GROWTH: usize = 128 << 10;
const MAX_NESTING: usize = 16;
const TOO_LONG: &str = "its variables make it longer than 128K; put so much text in a file";

/// Splits at white space outside quotes. The words keep their quotes and escapes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let mut quote = None;
    let mut is_escaped = false;
    let is_gap = |c: char| {
        let is_gap = c.is_whitespace() && quote.is_none() && !is_escaped;
        if is_escaped {
            is_escaped = false;
        } else if c == escape && quote != Some('\'') {
            is_escaped = true;
        } else if quote == Some(c) {
            quote = None;
        } else if quote.is_none() && matches!(c, '\'' | '"') {
            quote = Some(c);
        }
        is_gap
    };
    text.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// The variables that words may name.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub escape: char,
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
}

impl Variables<'_> {
    /// Removes quotes and escapes, and replaces variables.
    pub fn expand(self, word: &str) -> Result<String, String> {
        self.read(word, true)
    }

    /// Does the same to a here-document, in which quotes are plain text.
    pub fn expand_heredoc(self, content: &str) -> Result<String, String> {
        Self { escape: '\\', ..self }.read(content, false)
    }

    fn read(self, text: &str, has_quotes: bool) -> Result<String, String> {
        let mut reader = Reader {
            variables: self,
            chars: text.chars().peekable(),
            has_quotes,
            depth: 0,
            growth: 0,
        };
        Ok(reader.until(&[], false)?.0)
    }
}

struct Reader<'a> {
    variables: Variables<'a>,
    chars: Peekable<Chars<'a>>,
    has_quotes: bool,
    depth: usize,
    growth: usize,
}

impl Reader<'_> {
    /// Reads to one of `ends`, or with none to the text's end. A pattern keeps its escapes.
    fn until(&mut self, ends: &[char], is_pattern: bool) -> Result<(String, Option<char>), String> {
        let mut word = String::new();
        while let Some(c) = self.chars.next() {
            match c {
                _ if ends.contains(&c) => return Ok((word, Some(c))),
                _ if c == self.variables.escape => {
                    if is_pattern {
                        word.push('\\');
                    }
                    word.extend(self.chars.next());
                }
                '\'' | '"' if self.has_quotes => word += &self.quoted(c)?,
                '$' => word += &self.variable()?,
                _ => word.push(c),
            }
        }
        match ends {
            [] => Ok((word, None)),
            _ => Err("a ${ has no closing }".into()),
        }
    }

    fn quoted(&mut self, quote: char) -> Result<String, String> {
        let escape = self.variables.escape;
        let mut word = String::new();
        while let Some(c) = self.chars.next() {
            match c {
                _ if c == quote => return Ok(word),
                _ if quote == '\'' => word.push(c),
                '$' => word += &self.variable()?,
                _ if c == escape => {
                    let escaped = self.chars.next_if(|next| ['"', '$', escape].contains(next));
                    word.push(escaped.unwrap_or(c));
                }
                _ => word.push(c),
            }
        }
        Err(format!("a {quote} is not closed"))
    }

    /// Reads what follows a `$`, and returns its value.
    fn variable(&mut self) -> Result<String, String> {
        let has_braces = self.chars.next_if_eq(&'{').is_some();
        let name: String = std::iter::from_fn(|| self.chars.next_if(|&c| c.is_alphanumeric() || c == '_')).collect();
        let value = match (has_braces, name.is_empty()) {
            (false, true) => return Ok("$".into()),
            (true, true) => return Err("a ${ should be followed by a variable's name".into()),
            (false, false) => (self.variables.lookup)(&name).unwrap_or_default(),
            (true, false) if self.depth == MAX_NESTING => {
                return Err(format!("variables are nested more than {MAX_NESTING} deep"));
            }
            (true, false) => {
                self.depth += 1;
                let value = self.modified(&name)?;
                self.depth -= 1;
                value
            }
        };
        self.growth += value.len();
        if self.growth > MAX_GROWTH {
            return Err(TOO_LONG.into());
        }
        Ok(value)
    }

    /// Reads the rest of `${name...}`.
    fn modified(&mut self, name: &str) -> Result<String, String> {
        let has_colon = self.chars.next_if_eq(&':').is_some();
        let value = (self.variables.lookup)(name).filter(|value| !has_colon || !value.is_empty());
        match (self.chars.next(), has_colon) {
            (None, _) => Err("a ${ has no closing }".into()),
            (Some('}'), false) => Ok(value.unwrap_or_default()),
            (Some(operator @ ('-' | '+' | '?')), _) => {
                let (word, _) = self.until(&['}'], false)?;
                match (operator, value) {
                    ('+', Some(_)) | ('-', None) => Ok(word),
                    ('?', None) => Err(format!("{name} needs a value; give it one with --build-arg. {word}")),
                    (_, value) => Ok(value.unwrap_or_default()),
                }
            }
            (Some(operator @ ('#' | '%' | '/')), false) => self.edited(&value.unwrap_or_default(), operator),
            _ => Err(format!(
                "${{{name} may be followed only by }}, :-, :+, :?, -, +, ?, #, % or /"
            )),
        }
    }

    /// Removes a prefix (`#`) or a suffix (`%`) of `value`, or replaces a part (`/`).
    fn edited(&mut self, value: &str, operator: char) -> Result<String, String> {
        let is_doubled = self.chars.next_if_eq(&operator).is_some();
        let ends: &[char] = if operator == '/' { &['/', '}'] } else { &['}'] };
        let (pattern, end) = self.until(ends, true)?;
        let longest = wildcard::translate(&pattern, ".*", ".");
        let compile = |regex: String| {
            Regex::new(&format!("(?s){regex}")).map_err(|_| format!("{pattern} is not a valid pattern"))
        };
        let edited = match (operator, is_doubled) {
            ('#', false) => compile(format!("^{}", wildcard::translate(&pattern, ".*?", ".")))?.replace(value, ""),
            ('#', true) => compile(format!("^{longest}"))?.replace(value, ""),
            ('%', false) => compile(format!("^(.*){longest}$"))?.replace(value, "$1"),
            ('%', true) => compile(format!("{longest}$"))?.replace(value, ""),
            _ => {
                let replacement = match end {
                    Some('/') => self.until(&['}'], false)?.0,
                    _ => String::new(),
                };
                let regex = compile(longest)?;
                let count = if is_doubled { regex.find_iter(value).count() } else { 1 };
                if count * replacement.len() > MAX_GROWTH {
                    return Err(TOO_LONG.into());
                }
                regex.replacen(value, count, NoExpand(&replacement))
            }
        };
        Ok(edited.into_owned())
    }
}
