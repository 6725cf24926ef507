//! Multi-SWE-bench's `--config` file, in JSON, TOML or YAML.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use regex::Regex;
use serde_json::{Map, Value};

use super::options::{Arity, Given, config_keys};
use crate::base::error::bad_input;
use crate::base::text::{line_at, one_line, read_settings};

/// Adds the file's settings to `given`, except those that the command line has set already.
pub fn fill(given: &mut Given, path: &Path) -> Result<()> {
    let text = read_settings(path)?;
    for (key, value) in parse(path, &text)? {
        let line = line_at(&text, position_of_key(&text, &key).unwrap_or(0));
        let place = format!("{}:{line}", path.display());
        let Some((name, arity)) = config_keys().find(|(name, _)| name.eq_ignore_ascii_case(key.trim())) else {
            let known: Vec<&str> = config_keys().map(|(name, _)| name).collect();
            return Err(bad_input!(
                "{place}: unknown key `{}`; the keys are {}",
                one_line(&key, 60),
                known.join(", ")
            ));
        };
        let Some(values) = as_words(&value, arity) else {
            let expected = match arity {
                Arity::Many => "a list of strings",
                Arity::One | Arity::Switch => "a single value",
            };
            return Err(bad_input!("{place}: `{name}` should be {expected}"));
        };
        if !values.is_empty() && !given.has(name) {
            given.add(name, arity, values);
        }
    }
    Ok(())
}

/// Returns where `key` is set in `text`, and not where it is only part of another key or of a value.
fn position_of_key(text: &str, key: &str) -> Option<usize> {
    let pattern = format!(r#"(?m)(?:^|[\s{{,"'])({})["']?\s*[:=]"#, regex::escape(key));
    let found = Regex::new(&pattern).ok()?.captures(text)?;
    Some(found.get(1)?.start())
}

/// Returns `value` as it would be written on the command line, or `None` if it has the wrong shape.
fn as_words(value: &Value, arity: Arity) -> Option<Vec<OsString>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::Array(values) if arity == Arity::Many => values.iter().map(as_word).collect(),
        _ => Some(vec![as_word(value)?]),
    }
}

fn as_word(value: &Value) -> Option<OsString> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string().into()),
        _ => None,
    }
}

/// Parses `text` in the format that the extension of `path` names.
fn parse(path: &Path, text: &str) -> Result<Map<String, Value>> {
    let error_at = |line: usize, why: &dyn Display| {
        bad_input!(
            "{}:{line}: {}; it should hold Multi-SWE-bench's settings",
            path.display(),
            one_line(&why.to_string(), 200)
        )
    };
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match extension.as_str() {
        "toml" => toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            error_at(line_at(text, offset), &error.message())
        }),
        "yaml" | "yml" => serde_norway::from_str(text).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            error_at(line, &error)
        }),
        _ => serde_json::from_str(text).map_err(|error| error_at(error.line(), &error)),
    }
}
