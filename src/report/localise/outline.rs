//! Which function each line of C or C++ is in, told from braces and declarators. Nothing is preprocessed.

use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

/// Words that take brackets and name no function.
const NOT_NAMES: &str = "__attribute__ __attribute __declspec __asm__ asm alignas _Alignas decltype typeof __typeof__ \
    noexcept throw requires sizeof explicit if for while switch catch return void int char";
const AGGREGATES: [&str; 5] = ["struct", "class", "union", "enum", "namespace"];
/// Bounds the work on text that is not C.
const LONGEST_DECLARATION: usize = 1000;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    /// Where it begins, if the whole file was read. It tells overloads apart.
    pub line: Option<usize>,
}

pub type Owner = Option<Rc<Function>>;

#[derive(Clone, Default)]
struct State<'t> {
    /// The tokens of the declaration under way, and the line of the first.
    declaration: Vec<&'t str>,
    start: usize,
    brackets: usize,
    /// Of a function's body or an initialiser. Classes and namespaces are looked through.
    braces: usize,
    function: Owner,
    /// The last declarator, for a body that follows old-style parameters.
    earlier: Option<(String, usize)>,
}

/// One owner for each of `lines`, which begin outside any function.
pub fn outline(lines: &[&str], is_whole_file: bool) -> Vec<Owner> {
    let (mut owners, mut state) = (vec![None; lines.len()], State::default());
    let (mut conditions, mut in_comment, mut in_directive) = (Vec::new(), false, false);
    let function = |name, line| {
        Some(Rc::new(Function {
            name,
            line: is_whole_file.then_some(line),
        }))
    };
    for (number, line) in lines.iter().enumerate() {
        owners[number].clone_from(&state.function);
        let tokens = tokens(line, &mut in_comment);
        if in_directive || tokens.first() == Some(&"#") {
            // Each branch starts as the first did, so that a brace that both open counts once.
            match tokens[..] {
                _ if in_directive => {}
                [_, "if" | "ifdef" | "ifndef", ..] => conditions.push((state.clone(), tokens[2..] == ["0"])),
                [_, "else" | "elif", ..] => {
                    if let Some((before, is_dead)) = conditions.last_mut() {
                        (state, *is_dead) = (before.clone(), false);
                    }
                }
                [_, "endif", ..] => {
                    state = conditions
                        .pop()
                        .filter(|(_, is_dead)| *is_dead)
                        .map_or(state, |(before, _)| before)
                }
                _ => {}
            }
            in_directive = line.trim_end().ends_with('\\');
            continue;
        }
        // A macro that stands alone has no semicolon.
        if line.trim().is_empty() && state.braces + state.brackets == 0 && !state.declaration.contains(&"=") {
            state.end_declaration();
        }
        for token in tokens {
            if let Some((name, start)) = state.take(token, number) {
                state.function = function(name, start);
                owners[start..=number].fill(state.function.clone());
            }
        }
    }
    // A hunk may end before the body begins.
    if let Some(name) = declared_name(&state.declaration).filter(|_| !is_whole_file && state.braces == 0) {
        owners[state.start..].fill(function(name, state.start));
    }
    owners
}

impl<'t> State<'t> {
    /// Returns the name and the first line of a function whose body `token` opens.
    fn take(&mut self, token: &'t str, line: usize) -> Option<(String, usize)> {
        match (token, self.braces, self.brackets) {
            ("}", 1, _) => *self = Self::default(),
            ("}", 2.., _) => self.braces -= 1,
            ("{", 1.., _) => self.braces += 1,
            (_, 1.., _) => {}
            ("{", _, 0) if !self.initialises_a_member() => return self.open(),
            ("}", _, 0) => *self = Self::default(),
            (";", ..) => self.end_declaration(),
            (":", ..) if matches!(self.declaration[..], ["public" | "protected" | "private"]) => self.end_declaration(),
            _ => {
                match token {
                    "(" | "{" => self.brackets += 1,
                    ")" | "}" => self.brackets = self.brackets.saturating_sub(1),
                    _ => {}
                }
                if self.declaration.is_empty() {
                    self.start = line;
                }
                if self.declaration.len() < LONGEST_DECLARATION {
                    self.declaration.push(token);
                }
            }
        }
        None
    }

    fn end_declaration(&mut self) {
        if let Some(name) = declared_name(&self.declaration) {
            self.earlier = Some((name, self.start));
        }
        self.declaration.clear();
        self.brackets = 0;
    }

    /// As in `point() : x{0}`.
    fn initialises_a_member(&self) -> bool {
        self.declaration
            .last()
            .is_some_and(|last| is_word(last) || *last == ">")
            && self
                .declaration
                .windows(2)
                .any(|pair| matches!(pair, [")" | "noexcept", ":"]))
            && declared_name(&self.declaration).is_some()
    }

    fn open(&mut self) -> Option<(String, usize)> {
        let Self {
            declaration,
            start,
            earlier,
            ..
        } = std::mem::take(self);
        let found = if declaration.is_empty() {
            earlier
        } else {
            declared_name(&declaration).zip(Some(start))
        };
        self.braces = usize::from(found.is_some() || declaration.last() == Some(&"="));
        found
    }
}

/// The function whose definition `line` may begin.
pub fn name_in(line: &str) -> Option<String> {
    let tokens = tokens(line, &mut false);
    let end = tokens.iter().position(|token| *token == "{").unwrap_or(tokens.len());
    declared_name(&tokens[..end]).filter(|_| !matches!(tokens.last(), Some(&";" | &"}")))
}

/// The function that the tokens before a brace define.
fn declared_name(tokens: &[&str]) -> Option<String> {
    let (mut names, mut is_aggregate, mut at) = (Vec::<String>::new(), false, 0);
    while let Some(&token) = tokens.get(at) {
        let before = at.checked_sub(1).map_or("", |before| tokens[before]);
        match token {
            "<" if is_word(before) => {
                at = closing(tokens, at);
                // A specialisation.
                names.extend((tokens.get(at + 1) == Some(&"(")).then(|| before.into()));
            }
            "operator" => {
                let length = tokens.get(at + 2..)?.iter().position(|token| *token == "(")?;
                return Some(format!("operator {}", tokens[at + 1..at + 2 + length].concat()));
            }
            "(" => {
                let end = closing(tokens, at);
                let inner = &tokens[at + 1..end];
                match inner {
                    // `void (*handler(int))(int)`, `WRAPPED(name)(int)` and `(name)(int)`.
                    ["*", name, "(", ..] => names.push((*name).into()),
                    [name] if tokens.get(end + 1) == Some(&"(") => names.push((*name).into()),
                    _ if is_word(before) && !NOT_NAMES.split(' ').any(|word| word == before) => {
                        let is_destructor = at >= 2 && tokens[at - 2] == "~";
                        names.push(format!("{}{before}", if is_destructor { "~" } else { "" }));
                    }
                    _ => {}
                }
                at = end;
            }
            "=" => return None,
            ":" | "->" => break,
            _ if AGGREGATES.contains(&token) => is_aggregate = true,
            _ => {}
        }
        at += 1;
    }
    // `struct ALIGNED(8) name`, and not `struct name *make(void)`.
    let ends_in_a_word = tokens.get(at.wrapping_sub(1)).is_some_and(|last| is_word(last));
    let name = names.iter().rfind(|name| name.contains(char::is_lowercase));
    name.or(names.last().filter(|_| !(is_aggregate && ends_in_a_word)))
        .cloned()
}

/// Where the bracket at `open` is closed, or the end.
fn closing(tokens: &[&str], open: usize) -> usize {
    let (mut round, mut angle) = (0, 0);
    let closes = |token: &&str| {
        match *token {
            "(" => round += 1,
            ")" => round -= 1,
            "<" if round == 0 => angle += 1,
            ">" if round == 0 => angle -= 1,
            _ => {}
        }
        round <= 0 && angle <= 0
    };
    tokens[open..]
        .iter()
        .position(closes)
        .map_or(tokens.len(), |length| open + length)
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

/// Without comments. A literal is one token, and ends with its line.
fn tokens<'t>(mut line: &'t str, in_comment: &mut bool) -> Vec<&'t str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"//|/\*|::|->|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'|[0-9][0-9A-Za-z_']*|[0-9A-Za-z_]+|\S"#).unwrap()
    });
    let mut tokens = Vec::new();
    loop {
        if *in_comment {
            let Some((_, rest)) = line.split_once("*/") else {
                return tokens;
            };
            (line, *in_comment) = (rest, false);
        }
        let Some(found) = TOKEN.find(line).filter(|found| found.as_str() != "//") else {
            return tokens;
        };
        match found.as_str() {
            "/*" => *in_comment = true,
            token => tokens.push(token),
        }
        line = &line[found.end()..];
    }
}
