//! Splits a template into plain text and the tokens of its actions.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Text(String),
    /// `{{`
    Open,
    /// `}}`
    Close,
    /// A keyword or the name of a function.
    Word(String),
    /// `$name`, with its dollar.
    Variable(String),
    /// `.A.B`, or a lone dot without names. It `is_attached` if it follows a variable or a parenthesis directly.
    Fields {
        names: Vec<String>,
        is_attached: bool,
    },
    Literal(Value),
    /// One of `( ) | ,`, or `=` for `:=`.
    Mark(char),
}

pub fn split(template: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut rest = template;
    while let Some((mut text, mut action)) = rest.split_once("{{") {
        if let Some(after_dash) = action.strip_prefix('-')
            && after_dash.starts_with(char::is_whitespace)
        {
            text = text.trim_end();
            action = after_dash;
        }
        tokens.push(Token::Text(text.to_owned()));
        tokens.push(Token::Open);
        rest = split_action(action, &mut tokens)?;
        tokens.push(Token::Close);
    }
    tokens.push(Token::Text(rest.to_owned()));
    Ok(tokens)
}

/// Adds the tokens of the action that `rest` begins with, and returns what follows its `}}`.
fn split_action<'t>(mut rest: &'t str, tokens: &mut Vec<Token>) -> Result<&'t str, String> {
    loop {
        let follows_space = rest.starts_with(char::is_whitespace);
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix("}}") {
            return Ok(after);
        }
        if follows_space && let Some(after) = rest.strip_prefix("-}}") {
            return Ok(after.trim_start());
        }
        let is_attached = !follows_space && matches!(tokens.last(), Some(Token::Variable(_) | Token::Mark(')')));
        let (token, length) = first_token(rest, is_attached)?;
        tokens.push(token);
        rest = &rest[length..];
    }
}

/// Returns the token that `text` begins with, and its length.
fn first_token(text: &str, is_attached: bool) -> Result<(Token, usize), String> {
    let first = text.chars().next().ok_or("unclosed action")?;
    // The first character is taken as it is, and the rest for as long as they fit.
    let run_of = |fits: fn(char) -> bool| {
        let mut others = text.char_indices().skip(1);
        &text[..others.find(|&(_, c)| !fits(c)).map_or(text.len(), |(at, _)| at)]
    };
    match first {
        '(' | ')' | '|' | ',' => Ok((Token::Mark(first), 1)),
        ':' if text.starts_with(":=") => Ok((Token::Mark('='), 2)),
        '"' => {
            let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
            let string = values.next().and_then(Result::ok).ok_or("malformed quoted string")?;
            Ok((Token::Literal(string), values.byte_offset()))
        }
        '`' => {
            let (string, _) = text[1..].split_once('`').ok_or("unterminated raw quoted string")?;
            Ok((Token::Literal(string.into()), string.len() + 2))
        }
        '$' => {
            let name = run_of(is_in_name);
            Ok((Token::Variable(name.to_owned()), name.len()))
        }
        '.' => {
            let path = run_of(|c| is_in_name(c) || c == '.');
            let names: Vec<String> = path[1..].split_terminator('.').map(str::to_owned).collect();
            if path != "." && (path.ends_with('.') || path.contains("..")) {
                return Err(format!("a field has no name in {path}"));
            }
            Ok((Token::Fields { names, is_attached }, path.len()))
        }
        '-' | '0'..='9' => {
            let digits = run_of(is_in_name);
            let number: i64 = digits.parse().map_err(|_| format!("bad number syntax: {digits:?}"))?;
            Ok((Token::Literal(number.into()), digits.len()))
        }
        _ if is_in_name(first) => {
            let word = run_of(is_in_name);
            let token = match word.parse::<bool>() {
                Ok(truth) => Token::Literal(truth.into()),
                Err(_) => Token::Word(word.to_owned()),
            };
            Ok((token, word.len()))
        }
        _ => Err(format!("unexpected {first:?} in an action")),
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
