//! Multi-SWE-bench's `--config` file: JSON, TOML or YAML.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::options::{Arity, Given, MULTI_SWE_BENCH};
use crate::base::error::bad_input;
use crate::base::text::{line_at, one_line, read_settings};

/// Adds the file's settings to those that the command line has not given.
pub fn fill(given: &mut Given, path: &OsStr) -> Result<()> {
    let (path, text) = (Path::new(path), read_settings(Path::new(path))?);
    for (key, value) in parse(path, &text)? {
        let place = format!("{}:{}", path.display(), line_at(&text, text.find(&key).unwrap_or(0)));
        let Some(&(name, arity)) = MULTI_SWE_BENCH[1..]
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key.trim()))
        else {
            let known: Vec<&str> = MULTI_SWE_BENCH[1..].iter().map(|(name, _)| *name).collect();
            return Err(bad_input!(
                "{place}: unknown key `{}`; the keys are {}",
                one_line(&key, 60),
                known.join(", ")
            ));
        };
        let word = |value: &Value| match value {
            Value::String(text) => Ok(OsString::from(text)),
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string().into()),
            _ if arity == Arity::Many => Err(bad_input!("{place}: `{name}` should be a list of strings")),
            _ => Err(bad_input!("{place}: `{name}` should be a single value")),
        };
        let values = match &value {
            Value::Null => Vec::new(),
            Value::Array(values) if arity == Arity::Many => values.iter().map(word).collect::<Result<_>>()?,
            value => vec![word(value)?],
        };
        if !values.is_empty() && !given.has(name) {
            given.add(name, arity, values);
        }
    }
    Ok(())
}

fn parse(path: &Path, text: &str) -> Result<Map<String, Value>> {
    let located = |line: usize, why: &dyn std::fmt::Display| {
        bad_input!(
            "{}:{line}: {}; it should hold Multi-SWE-bench's settings",
            path.display(),
            one_line(&why.to_string(), 200)
        )
    };
    match path
        .extension()
        .map(|extension| extension.to_string_lossy().to_lowercase())
        .as_deref()
    {
        Some("toml") => toml::from_str(text).map_err(|error| {
            located(
                line_at(text, error.span().map_or(0, |span| span.start)),
                &error.message(),
            )
        }),
        Some("yaml" | "yml") => serde_norway::from_str(text)
            .map_err(|error| located(error.location().map_or(1, |place| place.line()), &error)),
        _ => serde_json::from_str(text).map_err(|error| located(error.line(), &error)),
    }
}
