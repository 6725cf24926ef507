//! How a recipe names what reads its logs: by a word, or with patterns of its own.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::testlog::{CaseParser, Parser, Patterns};

const OF_CASES: [(&str, CaseParser); 2] = [("jq", CaseParser::Jq), ("zstd", CaseParser::Zstd)];

/// Finer results than `parser` gives.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    #[serde(deserialize_with = "case_parser")]
    #[schemars(with = "Written<true>")]
    pub parser: CaseParser,
    /// Run after the tests, to print what holds the cases. Without it, the tests' own output is read.
    pub command: Option<String>,
}

/// The word for `parser` in a recipe.
pub fn parser_name(parser: &Parser) -> String {
    serde_json::json!(parser).as_str().unwrap_or("pattern").to_owned()
}

/// By a recipe's word for it, or by SWE-bench's.
pub fn parser_named(name: &str) -> Option<Parser> {
    let theirs = Parser::OF_SWE_BENCH
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, parser)| parser);
    theirs.or_else(|| Parser::NAMED.into_iter().find(|parser| parser_name(parser) == name))
}

pub(super) struct Written<const FOR_CASES: bool>;

impl<'de, const FOR_CASES: bool> Visitor<'de> for Written<FOR_CASES> {
    type Value = CaseParser;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a parser's name, or patterns such as { passed = '^ok (.+)', failed = '^bad (.+)' }")
    }

    fn visit_str<E: serde::de::Error>(self, name: &str) -> Result<CaseParser, E> {
        let name = name.trim().to_ascii_lowercase();
        match OF_CASES.into_iter().find(|(known, _)| FOR_CASES && *known == name) {
            Some((_, parser)) => Ok(parser),
            None => Parser::deserialize(name.into_deserializer()).map(CaseParser::Usual),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<CaseParser, A::Error> {
        let patterns = Patterns::deserialize(MapAccessDeserializer::new(map))?;
        Ok(CaseParser::Usual(Parser::Pattern(patterns.into())))
    }
}

fn case_parser<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CaseParser, D::Error> {
    deserializer.deserialize_any(Written::<true>)
}

pub(super) fn parser<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Parser>, D::Error> {
    let CaseParser::Usual(parser) = deserializer.deserialize_any(Written::<false>)? else {
        return Ok(None);
    };
    Ok(Some(parser))
}

impl<const FOR_CASES: bool> JsonSchema for Written<FOR_CASES> {
    fn schema_name() -> Cow<'static, str> {
        if FOR_CASES { "CaseParser" } else { "Parser" }.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let own = OF_CASES
            .iter()
            .filter(|_| FOR_CASES)
            .map(|(name, _)| (*name).to_owned());
        let names: Vec<String> = own.chain(Parser::NAMED.iter().map(parser_name)).collect();
        let pattern =
            json_schema!({"type": "string", "description": "A regular expression whose groups are the name."});
        json_schema!({"anyOf": [{"enum": names}, {
            "type": "object",
            "properties": {"passed": pattern, "failed": pattern, "skipped": pattern},
            "required": ["passed", "failed"],
            "additionalProperties": false,
        }]})
    }
}
