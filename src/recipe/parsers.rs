//! How a recipe chooses what reads its logs: by a name, or with patterns of its own.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::testlog::{CaseParser, Parser, Patterns};

/// Finer results than `parser` gives.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    pub parser: CaseParser,
    /// Run after the tests, to print what holds the cases. Without it, the tests' own output is read.
    pub command: Option<String>,
    /// Whether `validate` puts the cases in its lists, unless --unit says otherwise.
    #[serde(default)]
    pub listed: bool,
}

/// Reads a name from `choices`, or a table of patterns.
struct NameOrPatterns<P> {
    choices: Vec<(&'static str, P)>,
}

impl<'de, P: From<Patterns>> Visitor<'de> for NameOrPatterns<P> {
    type Value = P;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a parser's name, or patterns such as { passed = '^ok (.+)', failed = '^bad (.+)' }")
    }

    fn visit_str<E: serde::de::Error>(mut self, text: &str) -> Result<P, E> {
        let names: Vec<&str> = self.choices.iter().map(|(name, _)| *name).collect();
        let Some(index) = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim())) else {
            let names = names.join(", ");
            return Err(E::custom(format!("there is no parser {text:?}; give one of: {names}")));
        };
        let (_, parser) = self.choices.swap_remove(index);
        Ok(parser)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<P, A::Error> {
        Patterns::deserialize(MapAccessDeserializer::new(map)).map(P::from)
    }
}

impl<'de> Deserialize<'de> for Parser {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let choices = Self::all().map(|parser| (parser.name(), parser)).collect();
        deserializer.deserialize_any(NameOrPatterns { choices })
    }
}

impl<'de> Deserialize<'de> for CaseParser {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let choices = Self::all().map(|parser| (parser.name(), parser)).collect();
        deserializer.deserialize_any(NameOrPatterns { choices })
    }
}

impl JsonSchema for Parser {
    fn schema_name() -> Cow<'static, str> {
        "Parser".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        name_or_patterns_schema(Self::all().map(|parser| parser.name()).collect())
    }
}

impl JsonSchema for CaseParser {
    fn schema_name() -> Cow<'static, str> {
        "CaseParser".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        name_or_patterns_schema(Self::all().map(|parser| parser.name()).collect())
    }
}

fn name_or_patterns_schema(names: Vec<&str>) -> Schema {
    let pattern = json_schema!({"type": "string", "description": "A regular expression whose groups are the name."});
    json_schema!({"anyOf": [{"enum": names}, {
        "type": "object",
        "properties": {"passed": pattern, "failed": pattern, "skipped": pattern},
        "required": ["passed", "failed"],
        "additionalProperties": false,
    }]})
}
