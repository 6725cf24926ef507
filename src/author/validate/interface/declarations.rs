//! What a file of C or C++ declares, without the bodies of its functions. Nothing is preprocessed.

use crate::report::{Tokenizer, declared_name, is_word};

/// This bounds the work on text that is not C.
const MAX_DEPTH: usize = 16;
const MAX_HEAD_TOKENS: usize = 1000;
const TYPE_WORDS: [&str; 6] = ["typedef", "struct", "union", "enum", "class", "final"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// It has this many commas, which tells most overloads and changes of signature apart.
    Function(usize),
    /// A macro, a variable, a field, a constant of an enum, or another name for a type.
    Name,
    /// A struct, a union or a class.
    Record,
    Enum,
    Namespace,
}

pub struct Declaration {
    pub kind: Kind,
    pub names: Vec<String>,
    /// Its text, or for one with members the text before its brace.
    pub head: String,
    pub members: Vec<Declaration>,
    /// The text after the closing brace.
    pub tail: String,
}

impl Declaration {
    fn new(kind: Kind, names: impl IntoIterator<Item = String>, head: String) -> Self {
        Self {
            kind,
            names: names.into_iter().collect(),
            head,
            members: Vec::new(),
            tail: String::new(),
        }
    }
}

pub fn in_file(text: &str) -> Vec<Declaration> {
    let mut tokenizer = Tokenizer::default();
    let mut declarations = Vec::new();
    let mut code = Vec::new();
    let mut directive = Vec::new();
    let file = File(text);
    for line in text.lines() {
        let mut tokens = tokenizer.tokens(line);
        if directive.is_empty() && tokens.first() != Some(&"#") {
            code.append(&mut tokens);
            continue;
        }
        let continues = tokens.pop_if(|last| *last == "\\").is_some();
        directive.append(&mut tokens);
        if !continues {
            declarations.extend(file.macro_in(&std::mem::take(&mut directive)));
        }
    }
    declarations.extend(file.in_scope(&code, 0));
    declarations
}

/// A file's text. Every token is a slice of it.
struct File<'t>(&'t str);

impl File<'_> {
    fn offset(&self, token: &str) -> usize {
        token.as_ptr().addr() - self.0.as_ptr().addr()
    }

    /// Returns `tokens` on one line, spaced as in the file, without the comments between them.
    fn text(&self, tokens: &[&str]) -> String {
        let mut text = String::new();
        let mut end = None;
        for token in tokens {
            if end.is_some_and(|end| end < self.offset(token)) {
                text.push(' ');
            }
            text += token;
            end = Some(self.offset(token) + token.len());
        }
        text
    }

    fn macro_in(&self, directive: &[&str]) -> Option<Declaration> {
        let ["#", "define", name, rest @ ..] = directive else {
            return None;
        };
        let has_parameters = rest
            .first()
            .is_some_and(|next| self.text(&[name, next]) == format!("{name}("));
        // What a macro with parameters expands to is part of the fix.
        let shown = if has_parameters {
            &directive[..(closing(directive, 3) + 1).min(directive.len())]
        } else {
            directive
        };
        Some(Declaration::new(Kind::Name, [(*name).to_owned()], self.text(shown)))
    }

    fn in_scope(&self, tokens: &[&str], depth: usize) -> Vec<Declaration> {
        let mut declarations = Vec::new();
        let mut start = 0;
        let mut index = 0;
        while index < tokens.len() && depth < MAX_DEPTH {
            let head = &tokens[start.max(index.saturating_sub(MAX_HEAD_TOKENS))..index];
            match tokens[index] {
                "(" | "[" => index = closing(tokens, index),
                ";" => {
                    declarations.extend(self.without_body(head));
                    start = index + 1;
                }
                ":" if matches!(head, ["public" | "protected" | "private"]) => start = index + 1,
                "{" if head.last() == Some(&"=") => index = closing(tokens, index),
                "{" => {
                    let close = closing(tokens, index);
                    let after = tokens.get(close + 1..).unwrap_or_default();
                    let (found, tail_length) = self.with_body(head, &tokens[index + 1..close], after, depth);
                    declarations.extend(found);
                    index = close + tail_length;
                    start = index + 1;
                }
                _ => {}
            }
            index += 1;
        }
        declarations
    }

    fn function(&self, head: &[&str]) -> Option<Declaration> {
        let name = declared_name(head)?;
        // A constructor's initialisers are part of its body.
        let initialisers = head.windows(2).position(|pair| matches!(pair, [")" | "noexcept", ":"]));
        let head = &head[..initialisers.map_or(head.len(), |at| at + 1)];
        let commas = head.iter().filter(|token| **token == ",").count();
        Some(Declaration::new(Kind::Function(commas), [name], self.text(head) + ";"))
    }

    fn without_body(&self, head: &[&str]) -> Option<Declaration> {
        let parenthesis = head.iter().position(|token| *token == "(");
        let pointer = match head[parenthesis.unwrap_or(head.len())..] {
            ["(", "*", name, ")", ..] => Some(name),
            _ => None,
        };
        if pointer.is_none()
            && let Some(function) = self.function(head)
        {
            return Some(function);
        }
        // A variable's value is part of the fix.
        let value = head.iter().position(|token| *token == "=");
        let declared = &head[..value.unwrap_or(head.len())];
        let names = match pointer {
            Some(name) => vec![name.to_owned()],
            None => declared_names(declared),
        };
        let shown = match (head.contains(&"using"), value) {
            (true, None) => return None,
            (true, Some(_)) => head,
            (false, _) => declared,
        };
        Some(Declaration::new(Kind::Name, names, self.text(shown) + ";"))
    }

    /// Returns what `head { body }` declares, and how many of the tokens `after` it belong to it.
    fn with_body(&self, head: &[&str], body: &[&str], after: &[&str], depth: usize) -> (Vec<Declaration>, usize) {
        if head.ends_with(&["extern", "\"C\""]) {
            return (self.in_scope(body, depth + 1), 0);
        }
        let kind = if head.contains(&"namespace") {
            Kind::Namespace
        } else if let Some(function) = self.function(head) {
            return (vec![function], 0);
        } else if head.contains(&"enum") {
            Kind::Enum
        } else if head.iter().any(|token| TYPE_WORDS.contains(token)) {
            Kind::Record
        } else {
            return (Vec::new(), 0);
        };
        let end = after.iter().take(MAX_HEAD_TOKENS).position(|token| *token == ";");
        let end = end.filter(|_| kind != Kind::Namespace);
        let tail = &after[..end.unwrap_or(0)];
        let mut names = declared_names(head);
        names.extend(declared_names(tail));
        let members = match kind {
            Kind::Enum => self.constants(body),
            _ => self.in_scope(body, depth + 1),
        };
        let declaration = Declaration {
            members,
            tail: self.text(tail),
            ..Declaration::new(kind, names, self.text(head))
        };
        (vec![declaration], end.map_or(0, |end| end + 1))
    }

    fn constants(&self, body: &[&str]) -> Vec<Declaration> {
        let constant = |tokens: &[&str]| {
            let name = tokens.first().filter(|name| is_word(name))?;
            Some(Declaration::new(
                Kind::Name,
                [(*name).to_owned()],
                self.text(tokens) + ",",
            ))
        };
        body.split(|token| *token == ",").filter_map(constant).collect()
    }
}

/// Returns the last word of each declarator, as `a` and `b` in `int a[2], *b : 3`.
fn declared_names(tokens: &[&str]) -> Vec<String> {
    let name = |declarator: &[&str]| {
        let before_size = declarator.iter().take_while(|token| !["[", ":"].contains(token));
        let name = before_size
            .filter(|token| is_word(token) && !TYPE_WORDS.contains(token))
            .last()?;
        Some((*name).to_owned())
    };
    tokens.split(|token| *token == ",").filter_map(name).collect()
}

/// Returns the index of the token that closes the bracket at `open`, or the number of tokens if none does.
fn closing(tokens: &[&str], open: usize) -> usize {
    let close = match tokens[open] {
        "(" => ")",
        "[" => "]",
        _ => "}",
    };
    let mut depth = 0;
    let is_last = |token: &&str| {
        depth += usize::from(*token == tokens[open]);
        depth -= usize::from(*token == close);
        depth == 0
    };
    tokens[open..]
        .iter()
        .position(is_last)
        .map_or(tokens.len(), |at| open + at)
}
