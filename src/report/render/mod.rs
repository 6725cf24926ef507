//! Rendering an analysis. Names, reasons, diffs and logs are untrusted, so each format escapes them.

mod findings;
mod junit;
mod numbers;
mod page;
mod pairs;
mod sheets;
mod table;
mod tables;
mod text;

use std::path::Path;

use anyhow::Result;
pub use text::terminal;

use super::analysis::Analysis;

#[derive(Clone, Copy)]
pub enum Format {
    Html,
    Markdown,
    Json,
    Candidates,
    Figures,
    Junit,
}

impl Format {
    /// `file` is the absolute path that the report is written to, if it has one. A page's links start from there.
    pub fn render(self, analysis: &Analysis, file: Option<&Path>) -> Result<String> {
        match self {
            Self::Html => page::render(analysis, file),
            Self::Markdown => Ok(text::markdown(analysis)),
            Self::Json => Ok(serde_json::to_string_pretty(analysis)? + "\n"),
            Self::Candidates => sheets::candidates(analysis),
            Self::Figures => sheets::figures(analysis),
            Self::Junit => Ok(junit::render(analysis)),
        }
    }

    /// Returns the format's file extension, unless datasets and predictions may have the same one.
    pub fn extension(self) -> Option<&'static str> {
        match self {
            Self::Html => Some("html"),
            Self::Markdown => Some("md"),
            Self::Json => None,
            Self::Candidates | Self::Figures => Some("csv"),
            Self::Junit => Some("xml"),
        }
    }

    /// Returns whether a file that begins with `start` is a report in this format.
    pub fn is_start_of_report(self, start: &str) -> bool {
        match self {
            Self::Candidates | Self::Figures => start.starts_with("format,entry,"),
            Self::Json => start
                .lines()
                .nth(2)
                .is_some_and(|line| line == format!("  \"kind\": \"{}\",", Analysis::KIND)),
            Self::Html | Self::Markdown | Self::Junit => start.starts_with('<') && start.contains(Analysis::KIND),
        }
    }
}
