//! What `--format` makes of objects and lists.

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::PrettyFormatter;

use super::template::Template;
use crate::report::aligned;

/// Docker pads every cell to at least this width.
const MIN_CELL: usize = 7;

/// A parsed `--format`. The word `json` is short for `{{json .}}`.
pub struct Format(Template);

impl Format {
    pub fn parse(text: &str) -> Result<Self> {
        let text = if text == "json" { "{{json .}}" } else { text };
        let template = Template::parse(text).map_err(|why| anyhow!("template parsing error: {why}"))?;
        Ok(Self(template))
    }

    /// Returns one line for `object`, with its newline.
    pub fn line(&self, object: &Value) -> Result<String> {
        let text = self
            .0
            .render(object)
            .map_err(|why| anyhow!("template parsing error: {why}"))?;
        Ok(text + "\n")
    }
}

/// Returns `objects` as `docker inspect` prints them without a format.
pub fn indented(objects: &[Value]) -> Result<String> {
    let mut text = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    "));
    objects.serialize(&mut serializer)?;
    Ok(String::from_utf8(text)? + "\n")
}

/// Formats the rows of `ps` or `images`. `headings` is a row whose values are the columns' titles.
pub fn list(format: &str, headings: &Value, rows: &[Value]) -> Result<String> {
    // Lists, unlike `inspect`, take these two escapes.
    let format = format.replace("\\t", "\t").replace("\\n", "\n");
    let Some(columns) = format.strip_prefix("table") else {
        let format = Format::parse(&format)?;
        return rows.iter().map(|row| format.line(row)).collect();
    };
    let format = Format::parse(columns.trim_start_matches(' '))?;
    let mut cells: Vec<Vec<String>> = Vec::new();
    for row in [headings].into_iter().chain(rows) {
        cells.push(
            format
                .line(row)?
                .trim_end_matches('\n')
                .split('\t')
                .map(str::to_owned)
                .collect(),
        );
    }
    // With these widths, the two spaces that `aligned` adds make Docker's gap.
    for cell in cells.iter_mut().flatten() {
        *cell = format!("{cell:MIN_CELL$} ");
    }
    if cells.iter().any(|row| row.len() != cells[0].len()) {
        bail!("a value holds a tab, and cannot be shown in a table");
    }
    Ok(aligned(&cells))
}
