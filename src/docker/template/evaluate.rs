//! Evaluates a parsed template.

use serde_json::Value;

use super::functions::{self, NO_VALUE, is_true, show};
use super::parse::{Block, Call, Node, Operand, Pipeline, Start};

/// Nested loops and pipelines can multiply without end. This bounds the bytes that one template may compute.
const MAX_WORK: usize = 16 << 20;
/// What a step counts for, besides the length of its value.
const STEP_WORK: usize = 64;

struct Evaluator {
    output: String,
    /// The innermost comes last.
    variables: Vec<(String, Value)>,
    work: usize,
}

pub fn render(nodes: &[Node], value: &Value) -> Result<String, String> {
    let mut evaluator = Evaluator {
        output: String::new(),
        variables: vec![("$".to_owned(), value.clone())],
        work: 0,
    };
    evaluator.nodes(nodes, value)?;
    Ok(evaluator.output)
}

impl Evaluator {
    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.work += STEP_WORK + bytes;
        if self.work > MAX_WORK {
            return Err("it computes too much".into());
        }
        Ok(())
    }

    fn nodes(&mut self, nodes: &[Node], dot: &Value) -> Result<(), String> {
        for node in nodes {
            match node {
                Node::Text(text) => {
                    self.spend(text.len())?;
                    self.output += text;
                }
                Node::Action(pipeline) => {
                    let value = self.pipeline(pipeline, dot)?;
                    if pipeline.declares.is_empty() {
                        self.output += &show(&value);
                    }
                    self.declare(pipeline, [value]);
                }
                Node::Block {
                    kind,
                    pipeline,
                    body,
                    otherwise,
                } => {
                    let outer_variables = self.variables.len();
                    let value = self.pipeline(pipeline, dot)?;
                    self.declare(pipeline, [value.clone()]);
                    match kind {
                        _ if !is_true(&value) => self.nodes(otherwise, dot)?,
                        Block::If => self.nodes(body, dot)?,
                        Block::With => self.nodes(body, &value)?,
                        Block::Range => self.range(pipeline, value, body)?,
                    }
                    self.variables.truncate(outer_variables);
                }
            }
        }
        Ok(())
    }

    /// Gives the last of `values` to the last variable that `pipeline` declares, and so on backwards.
    fn declare<const N: usize>(&mut self, pipeline: &Pipeline, values: [Value; N]) {
        let names = pipeline.declares.iter().rev().cloned();
        self.variables.extend(names.zip(values.into_iter().rev()));
    }

    fn range(&mut self, pipeline: &Pipeline, collection: Value, body: &[Node]) -> Result<(), String> {
        let entries: Vec<(Value, Value)> = match collection {
            Value::Array(items) => (0..).map(Value::from).zip(items).collect(),
            Value::Object(mut map) => {
                map.sort_keys();
                map.into_iter().map(|(key, item)| (key.into(), item)).collect()
            }
            other => return Err(format!("range can't iterate over {}", show(&other))),
        };
        for (key, item) in entries {
            let outer_variables = self.variables.len();
            self.declare(pipeline, [key, item.clone()]);
            self.nodes(body, &item)?;
            self.variables.truncate(outer_variables);
        }
        Ok(())
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value, String> {
        let mut value = None;
        for call in &pipeline.calls {
            value = Some(self.call(call, value, dot)?);
        }
        Ok(value.unwrap_or_default())
    }

    fn call(&mut self, call: &Call, piped: Option<Value>, dot: &Value) -> Result<Value, String> {
        let mut arguments = Vec::new();
        for argument in &call.arguments {
            arguments.push(self.operand(argument, dot)?);
        }
        arguments.extend(piped);
        let value = match (&call.head.start, &arguments[..]) {
            (_, []) => return self.operand(&call.head, dot),
            (Start::Function(function), _) => function(&arguments)?,
            // This is the one method that Docker's lists have.
            (Start::Dot, [name]) if call.head.fields == ["Label"] => functions::label(dot, name),
            _ => return Err("can't give an argument to a non-function".into()),
        };
        self.spend(value.to_string().len())?;
        Ok(value)
    }

    fn operand(&mut self, operand: &Operand, dot: &Value) -> Result<Value, String> {
        let value = match &operand.start {
            Start::Dot => follow(dot, &operand.fields)?,
            Start::Variable(name) => {
                let variable = self.variables.iter().rfind(|(declared, _)| declared == name);
                let (_, value) = variable.ok_or_else(|| format!("undefined variable {name:?}"))?;
                follow(value, &operand.fields)?
            }
            Start::Literal(value) => value.clone(),
            Start::Function(function) => function(&[])?,
            Start::Parenthesis(pipeline) => follow(&self.pipeline(pipeline, dot)?, &operand.fields)?,
        };
        self.spend(value.to_string().len())?;
        Ok(value)
    }
}

/// Looks up each of `fields` in the value of the one before.
fn follow(mut value: &Value, fields: &[String]) -> Result<Value, String> {
    for name in fields {
        // Templates may use the names of Docker's Go structures, which differ from the JSON's in the case of `ID` and `IP`.
        let go_spelling = || value.get(name.replace("ID", "Id").replace("IP", "Ip"));
        value = match value.get(name).or_else(go_spelling) {
            Some(found) => found,
            // Only the keys of a map, such as labels, begin in lower case. Those may be missing.
            None if value.is_object() && !name.starts_with(char::is_uppercase) => return Ok(NO_VALUE.into()),
            None => return Err(format!("map has no entry for key {name:?}")),
        };
    }
    Ok(value.clone())
}
