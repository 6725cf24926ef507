//! Finding a function's name among the tokens of its declaration.

use super::tokens::{Tokenizer, is_word};

/// These words may be followed by parentheses, but never name a function.
const KEYWORDS: &str = "__attribute__ __attribute __declspec __asm__ asm alignas _Alignas decltype typeof __typeof__ \
    noexcept throw requires sizeof explicit if for while switch catch return void int char";
const AGGREGATES: [&str; 5] = ["struct", "class", "union", "enum", "namespace"];

/// Returns the name of the function whose definition may begin on `line`.
pub fn function_begun_by(line: &str) -> Option<String> {
    let tokens = Tokenizer::default().tokens(line);
    if matches!(tokens.last(), Some(&";" | &"}")) {
        return None;
    }
    let body = tokens.iter().position(|token| *token == "{").unwrap_or(tokens.len());
    declared_name(&tokens[..body])
}

/// Returns the name of the function that `tokens` would define if a body followed them.
pub fn declared_name(tokens: &[&str]) -> Option<String> {
    // Macros look like functions, so there may be several candidates.
    let mut names = Vec::<String>::new();
    let mut is_aggregate = false;
    let mut index = 0;
    while let Some(&token) = tokens.get(index) {
        match token {
            "<" if is_word(token_before(tokens, index)) => {
                let template = token_before(tokens, index);
                index = closing_bracket(tokens, index);
                // This is a specialisation, as in `put<char>(int)`.
                if tokens.get(index + 1) == Some(&"(") {
                    names.push(template.into());
                }
            }
            "operator" => {
                // The first token of the operator is skipped, since it is a parenthesis in `operator()`.
                let length = tokens.get(index + 2..)?.iter().position(|token| *token == "(")?;
                return Some(format!("operator {}", tokens[index + 1..index + 2 + length].concat()));
            }
            "(" => {
                let close = closing_bracket(tokens, index);
                names.extend(name_at_parentheses(tokens, index, close));
                index = close;
            }
            "=" => return None,
            // Member initialisers, base classes or a return type follow.
            ":" | "->" => break,
            _ if AGGREGATES.contains(&token) => is_aggregate = true,
            _ => {}
        }
        index += 1;
    }
    // A name in capitals is probably a macro, so any other is preferred.
    if let Some(name) = names.iter().rfind(|name| name.contains(char::is_lowercase)) {
        return Some(name.clone());
    }
    // `struct ALIGNED(8) name` defines a type, whereas `struct name *MAKE(void)` defines a function.
    let defines_a_type = is_aggregate && is_word(token_before(tokens, index));
    if defines_a_type { None } else { names.pop() }
}

/// Returns the name that the parentheses from `open` to `close` hold or follow.
fn name_at_parentheses(tokens: &[&str], open: usize, close: usize) -> Option<String> {
    let before = token_before(tokens, open);
    match tokens[open + 1..close] {
        // As in `void (*handler(int))(int)`.
        ["*", name, "(", ..] => Some(name.into()),
        // As in `WRAPPED(name)(int)` and `(name)(int)`.
        [name] if tokens.get(close + 1) == Some(&"(") => Some(name.into()),
        _ if !is_word(before) || KEYWORDS.split(' ').any(|keyword| keyword == before) => None,
        _ if token_before(tokens, open - 1) == "~" => Some(format!("~{before}")),
        _ => Some(before.into()),
    }
}

/// Returns the token before `index`, or an empty one if there is none.
fn token_before<'t>(tokens: &[&'t str], index: usize) -> &'t str {
    index
        .checked_sub(1)
        .and_then(|before| tokens.get(before))
        .unwrap_or(&"")
}

/// Returns the index of the token that closes the `(` or `<` at `open`, or the number of tokens if none does.
fn closing_bracket(tokens: &[&str], open: usize) -> usize {
    let mut round_depth = 0;
    let mut angle_depth = 0;
    for (index, token) in tokens.iter().enumerate().skip(open) {
        match *token {
            "(" => round_depth += 1,
            ")" => round_depth -= 1,
            // Inside parentheses, these may be comparisons.
            "<" if round_depth == 0 => angle_depth += 1,
            ">" if round_depth == 0 => angle_depth -= 1,
            _ => {}
        }
        if round_depth <= 0 && angle_depth <= 0 {
            return index;
        }
    }
    tokens.len()
}
