//! Turns a template's tokens into a tree.

use std::iter::Peekable;

use serde_json::Value;

use super::functions::{self, Function};
use super::tokens::Token;

/// How deep blocks and parentheses may be nested.
const MAX_DEPTH: usize = 50;

pub enum Node {
    Text(String),
    /// Prints the pipeline's value, unless it declares a variable.
    Action(Pipeline),
    Block {
        kind: Block,
        pipeline: Pipeline,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
}

#[derive(Clone, Copy)]
pub enum Block {
    If,
    With,
    Range,
}

pub struct Pipeline {
    pub declares: Vec<String>,
    /// The value of each is the last argument of the next.
    pub calls: Vec<Call>,
}

pub struct Call {
    pub head: Operand,
    pub arguments: Vec<Operand>,
}

pub struct Operand {
    pub start: Start,
    pub fields: Vec<String>,
}

/// What an operand's fields are looked up in.
pub enum Start {
    Dot,
    Variable(String),
    Literal(Value),
    Function(Function),
    Parenthesis(Pipeline),
}

/// What ends a list of nodes.
#[derive(PartialEq)]
enum Ending {
    Template,
    Else,
    End,
}

struct Parser(Peekable<std::vec::IntoIter<Token>>);

pub fn parse(tokens: Vec<Token>) -> Result<Vec<Node>, String> {
    match Parser(tokens.into_iter().peekable()).nodes(0)? {
        (nodes, Ending::Template) => Ok(nodes),
        _ => Err("unexpected {{else}} or {{end}}".into()),
    }
}

impl Parser {
    /// Takes the next token if it is `token`, and says whether it was.
    fn take(&mut self, token: &Token) -> bool {
        self.0.next_if_eq(token).is_some()
    }

    fn take_word(&mut self, word: &str) -> bool {
        self.take(&Token::Word(word.to_owned()))
    }

    fn close(&mut self) -> Result<(), String> {
        if !self.take(&Token::Close) {
            return Err("an action goes on where }} is expected".into());
        }
        Ok(())
    }

    fn nodes(&mut self, depth: usize) -> Result<(Vec<Node>, Ending), String> {
        let mut nodes = Vec::new();
        while let Some(token) = self.0.next() {
            if let Token::Text(text) = token {
                nodes.push(Node::Text(text));
            } else if self.take_word("end") {
                self.close()?;
                return Ok((nodes, Ending::End));
            } else if self.take_word("else") {
                return Ok((nodes, Ending::Else));
            } else if let Some(kind) = self.block_keyword() {
                nodes.push(self.block(kind, depth + 1)?);
            } else {
                nodes.push(Node::Action(self.pipeline(depth)?));
                self.close()?;
            }
        }
        Ok((nodes, Ending::Template))
    }

    fn block_keyword(&mut self) -> Option<Block> {
        let keywords = [("if", Block::If), ("with", Block::With), ("range", Block::Range)];
        let (_, kind) = keywords.into_iter().find(|(word, _)| self.take_word(word))?;
        Some(kind)
    }

    fn block(&mut self, kind: Block, depth: usize) -> Result<Node, String> {
        let pipeline = self.pipeline(depth)?;
        self.close()?;
        let (body, ending) = self.nodes(depth)?;
        let otherwise = match ending {
            Ending::End => Vec::new(),
            Ending::Else => self.else_branch(depth)?,
            Ending::Template => return Err("an {{end}} is missing".into()),
        };
        Ok(Node::Block {
            kind,
            pipeline,
            body,
            otherwise,
        })
    }

    fn else_branch(&mut self, depth: usize) -> Result<Vec<Node>, String> {
        // `else if` shares its `end` with the block before it.
        if let Some(kind) = self.block_keyword() {
            return Ok(vec![self.block(kind, depth + 1)?]);
        }
        self.close()?;
        match self.nodes(depth)? {
            (nodes, Ending::End) => Ok(nodes),
            _ => Err("an {{end}} is missing".into()),
        }
    }

    fn pipeline(&mut self, depth: usize) -> Result<Pipeline, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        let mut declares = Vec::new();
        let mut call = self.call(depth)?;
        // A declaration reads like a call until its comma or `:=`.
        while let Some(Token::Mark(mark)) = self.0.next_if(|token| matches!(token, Token::Mark(',' | '='))) {
            let Start::Variable(name) = call.head.start else {
                return Err("only a variable can be declared".into());
            };
            declares.push(name);
            call = self.call(depth)?;
            if mark == '=' {
                break;
            }
        }
        let mut calls = vec![call];
        while self.take(&Token::Mark('|')) {
            calls.push(self.call(depth)?);
        }
        Ok(Pipeline { declares, calls })
    }

    fn call(&mut self, depth: usize) -> Result<Call, String> {
        let head = self.operand(depth)?.ok_or("a value is missing in an action")?;
        let mut arguments = Vec::new();
        while let Some(argument) = self.operand(depth)? {
            arguments.push(argument);
        }
        Ok(Call { head, arguments })
    }

    fn operand(&mut self, depth: usize) -> Result<Option<Operand>, String> {
        let ends_call = |token: &Token| matches!(token, Token::Close | Token::Mark(')' | '|' | ',' | '='));
        let mut fields = Vec::new();
        let start = match self.0.next_if(|token| !ends_call(token)) {
            Some(Token::Fields { names, .. }) => {
                fields = names;
                Start::Dot
            }
            Some(Token::Variable(name)) => Start::Variable(name),
            Some(Token::Literal(value)) => Start::Literal(value),
            Some(Token::Word(name)) => Start::Function(functions::named(&name)?),
            Some(Token::Mark('(')) => {
                let pipeline = self.pipeline(depth + 1)?;
                if !self.take(&Token::Mark(')')) {
                    return Err("unclosed left paren".into());
                }
                Start::Parenthesis(pipeline)
            }
            _ => return Ok(None),
        };
        let is_attached = |token: &Token| matches!(token, Token::Fields { is_attached: true, .. });
        if let Some(Token::Fields { names, .. }) = self.0.next_if(is_attached) {
            fields = names;
        }
        Ok(Some(Operand { start, fields }))
    }
}
