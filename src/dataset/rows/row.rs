//! One row of a dataset or of predictions, with errors that name its place.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::json;
use crate::base::error::bad_input;
use crate::base::text::one_line;

pub struct Row {
    /// Where the row is, such as `file:line`.
    pub place: String,
    pub fields: Map<String, Value>,
}

impl Row {
    pub fn error(&self, message: impl std::fmt::Display) -> anyhow::Error {
        bad_input!("{}: {message}", self.place)
    }

    /// Tells whether the column has a value. Tables fill the gaps in their rows with null.
    pub fn has(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|value| !value.is_null())
    }

    /// Returns the column's value, if it has one. `kind` describes the type, for the message.
    pub fn optional<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<Option<T>> {
        let Some(value) = self.fields.get(key) else {
            return Ok(None);
        };
        serde::Deserialize::deserialize(value).map_err(|_| self.wrong_type(key, kind, value))
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<T> {
        self.optional(key, kind)?.ok_or_else(|| {
            self.error(format_args!(
                "`{key}` is missing; it should be {kind}. This row has: {}",
                self.keys()
            ))
        })
    }

    /// Returns the exact bytes of a patch, which need not be UTF-8.
    pub fn patch_bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = self.fields.get(key).and_then(json::non_utf8_bytes) {
            return Ok(Some(bytes));
        }
        Ok(self.optional(key, "a string or null")?.map(String::into_bytes))
    }

    /// Returns a list or an object, which the row may also give as a string that holds it as JSON.
    pub fn nested<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<T> {
        let Some(Value::String(text)) = self.fields.get(key) else {
            return self.required(key, kind);
        };
        json::parse_nested(text).map_err(|error| {
            self.error(format_args!(
                "`{key}` should be {kind} in JSON: {}",
                json::reason(&error)
            ))
        })
    }

    /// Returns the names of the columns, for a message.
    pub fn keys(&self) -> String {
        let keys: Vec<&str> = self.fields.keys().map(String::as_str).collect();
        one_line(&keys.join(", "), 300)
    }

    fn wrong_type(&self, key: &str, kind: &str, value: &Value) -> anyhow::Error {
        if json::non_utf8_bytes(value).is_some() {
            return self.error(format_args!(
                "`{key}` holds bytes that are not UTF-8. A binary patch can carry them: mark the file `-diff` in \
                 .git/info/attributes, and use `git diff --binary`"
            ));
        }
        let found = one_line(&value.to_string(), 60);
        self.error(format_args!("`{key}` should be {kind}, not {found}"))
    }
}
