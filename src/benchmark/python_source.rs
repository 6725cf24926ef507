//! Parsers that come as Python source: in a row, or in a file of the user's.

use std::path::Path;

use anyhow::Result;

use super::instance::Instance;
use crate::base::digest::Digest;
use crate::base::text;
use crate::testlog::{Function, Parser, Source};

/// The function for a row that names no parser, or one that the file lacks.
const USUAL_NAME: &str = "parse_log";

/// The file of `--log-parsers`.
#[derive(Clone)]
pub struct LogParsers(Source);

impl LogParsers {
    pub fn load(path: &Path) -> Result<Self> {
        let origin = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self(of_text(origin, &text::read_settings(path)?)))
    }

    pub fn parser_for(&self, instance: &Instance) -> Parser {
        let names = instance.log_parser.iter().cloned().chain([USUAL_NAME.to_owned()]);
        let function = Function::Source {
            names: names.collect(),
            source: self.0.clone(),
        };
        Parser::of_program(function, instance.rules().convention)
    }
}

pub(super) fn of_text(origin: String, text: &str) -> Source {
    Source {
        origin,
        digest: Digest::of(text).to_string(),
        text: text.into(),
    }
}
