//! Which function each line of C or C++ is in, judging by braces and declarators. Nothing is preprocessed.

use std::rc::Rc;

use super::declarator::declared_name;
use super::tokens::{Tokenizer, is_word};

/// This bounds the work on text that is not C.
const MAX_DECLARATION_TOKENS: usize = 1000;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    /// It is `None` if a hunk is inside some function, but does not show which.
    pub name: Option<String>,
    /// The line on which it begins, if the whole file was read. This tells overloads apart.
    pub line: Option<usize>,
}

impl Function {
    /// Returns whether `other`, from the same file, is this function, or `None` if that cannot be determined.
    pub fn is_same_as(&self, other: &Self) -> Option<bool> {
        match (self.line, other.line) {
            (Some(line), Some(other_line)) => Some(line == other_line),
            _ => Some(self.name.as_ref()? == other.name.as_ref()?),
        }
    }
}

/// The function that a line belongs to, if any.
pub type Owner = Option<Rc<Function>>;

/// A function's name, and the line on which its declaration begins.
#[derive(Clone)]
struct Declared {
    name: String,
    line: usize,
}

#[derive(Clone, Default)]
struct State<'t> {
    /// The tokens of the declaration that is being read.
    declaration: Vec<&'t str>,
    declaration_line: usize,
    /// How many brackets are open inside the declaration.
    bracket_depth: usize,
    /// How many braces of a function's body or of an initialiser are open. Classes and namespaces do not count.
    brace_depth: usize,
    function: Owner,
    /// The last function declared. In old-style C, its parameters' declarations come between it and its body.
    last_declared: Option<Declared>,
}

/// An `#if` that has not been closed yet.
struct Conditional<'t> {
    state_before: State<'t>,
    /// Whether the current branch is that of `#if 0`, which may hold any text.
    is_disabled: bool,
}

/// Returns the owner of each of `lines`, the first of which must be outside any function.
pub fn outline(lines: &[&str], is_whole_file: bool) -> Vec<Owner> {
    let owner = |declared: Declared| {
        Some(Rc::new(Function {
            name: Some(declared.name),
            line: if is_whole_file { Some(declared.line) } else { None },
        }))
    };
    let mut owners = vec![None; lines.len()];
    let mut state = State::default();
    let mut tokenizer = Tokenizer::default();
    let mut conditionals = Vec::new();
    let mut continues_directive = false;
    for (number, line) in lines.iter().enumerate() {
        owners[number].clone_from(&state.function);
        let tokens = tokenizer.tokens(line);
        if continues_directive || tokens.first() == Some(&"#") {
            if !continues_directive {
                state.follow_directive(&tokens[1..], &mut conditionals);
            }
            continues_directive = line.trim_end().ends_with('\\');
            continue;
        }
        if line.trim().is_empty() {
            state.read_blank_line();
        }
        for token in tokens {
            if let Some(declared) = state.read_token(token, number) {
                let first_line = declared.line;
                state.function = owner(declared);
                owners[first_line..=number].fill(state.function.clone());
            }
        }
    }
    // A hunk may end after a function's declarator and before its body.
    if !is_whole_file
        && state.brace_depth == 0
        && let Some(declared) = state.declared()
    {
        owners[state.declaration_line..].fill(owner(declared));
    }
    owners
}

impl<'t> State<'t> {
    /// Starts each branch of an `#if` from the same state, so that a brace which both branches open counts once.
    fn follow_directive(&mut self, words: &[&str], conditionals: &mut Vec<Conditional<'t>>) {
        match words {
            ["if" | "ifdef" | "ifndef", condition @ ..] => conditionals.push(Conditional {
                state_before: self.clone(),
                is_disabled: condition == ["0"],
            }),
            ["else" | "elif", ..] => {
                if let Some(conditional) = conditionals.last_mut() {
                    *self = conditional.state_before.clone();
                    conditional.is_disabled = false;
                }
            }
            ["endif", ..] => {
                if let Some(conditional) = conditionals.pop()
                    && conditional.is_disabled
                {
                    *self = conditional.state_before;
                }
            }
            _ => {}
        }
    }

    /// Ends a declaration at the top level, because a macro that stands alone has no semicolon after it.
    fn read_blank_line(&mut self) {
        if self.brace_depth == 0 && self.bracket_depth == 0 && !self.declaration.contains(&"=") {
            self.end_declaration();
        }
    }

    /// Reads one token, and returns the function whose body it opens, if it does.
    fn read_token(&mut self, token: &'t str, line: usize) -> Option<Declared> {
        if self.brace_depth > 0 {
            match token {
                "}" if self.brace_depth == 1 => *self = Self::default(),
                "}" => self.brace_depth -= 1,
                "{" => self.brace_depth += 1,
                _ => {}
            }
            return None;
        }
        match token {
            "{" if self.bracket_depth == 0 && !self.is_at_member_initialiser() => return self.open_block(),
            // This closes a class or a namespace.
            "}" if self.bracket_depth == 0 => *self = Self::default(),
            ";" => self.end_declaration(),
            ":" if matches!(self.declaration[..], ["public" | "protected" | "private"]) => self.end_declaration(),
            _ => self.add_to_declaration(token, line),
        }
        None
    }

    fn add_to_declaration(&mut self, token: &'t str, line: usize) {
        match token {
            "(" | "{" => self.bracket_depth += 1,
            ")" | "}" => self.bracket_depth = self.bracket_depth.saturating_sub(1),
            _ => {}
        }
        if self.declaration.is_empty() {
            self.declaration_line = line;
        }
        if self.declaration.len() < MAX_DECLARATION_TOKENS {
            self.declaration.push(token);
        }
    }

    /// Returns the function that the current declaration declares, if any.
    fn declared(&self) -> Option<Declared> {
        Some(Declared {
            name: declared_name(&self.declaration)?,
            line: self.declaration_line,
        })
    }

    fn end_declaration(&mut self) {
        if let Some(declared) = self.declared() {
            self.last_declared = Some(declared);
        }
        self.declaration.clear();
        self.bracket_depth = 0;
    }

    /// Returns whether a brace here would initialise a member, as in `point() : x{0}`.
    fn is_at_member_initialiser(&self) -> bool {
        let follows_a_name = self
            .declaration
            .last()
            .is_some_and(|last| is_word(last) || *last == ">");
        let begins_initialisers = |pair: &[&str]| matches!(pair, [")" | "noexcept", ":"]);
        follows_a_name && self.declaration.windows(2).any(begins_initialisers) && self.declared().is_some()
    }

    /// Enters the block that follows the current declaration, and returns the function whose body it is, if any.
    fn open_block(&mut self) -> Option<Declared> {
        let function = if self.declaration.is_empty() {
            self.last_declared.take()
        } else {
            self.declared()
        };
        let is_initialiser = self.declaration.last() == Some(&"=");
        *self = Self::default();
        if function.is_some() || is_initialiser {
            self.brace_depth = 1;
        }
        function
    }
}
