//! The part of Go's template language that `--format` is written in, evaluated on JSON.
//!
//! It has fields, variables, pipelines, `if`, `with`, `range`, and the functions in `functions.rs`.

mod evaluate;
mod functions;
mod parse;
#[cfg(test)]
mod tests;
mod tokens;

use serde_json::Value;

pub struct Template(Vec<parse::Node>);

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::parse(tokens::split(text)?).map(Self)
    }

    pub fn render(&self, value: &Value) -> Result<String, String> {
        evaluate::render(&self.0, value)
    }
}
