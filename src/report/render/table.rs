//! A table of plain text, which the terminal, Markdown and the page share.

use serde::Serialize;

use crate::base::text::one_line;

pub const MAX_ROWS: usize = 50;
pub const UNKNOWN: &str = "-";

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    /// The first row is the heading. Each cell is one printable line.
    pub rows: Vec<Vec<String>>,
    /// It holds no text of a user's, so it needs no escaping.
    pub caption: String,
}

impl Table {
    /// Returns a table with at most `MAX_ROWS` of `body`, or `None` if `body` is empty.
    pub fn new(
        title: &str,
        heading: Vec<String>,
        body: impl Iterator<Item = Vec<String>>,
        caption: &str,
    ) -> Option<Self> {
        Self::with_limit(MAX_ROWS, title, heading, body, caption)
    }

    pub fn with_limit(
        max_rows: usize,
        title: &str,
        heading: Vec<String>,
        mut body: impl Iterator<Item = Vec<String>>,
        caption: &str,
    ) -> Option<Self> {
        let mut rows = vec![heading];
        rows.extend(body.by_ref().take(max_rows));
        if rows.len() == 1 {
            return None;
        }
        for cell in rows.iter_mut().flatten() {
            *cell = one_line(cell, 300);
        }
        let caption = match body.count() {
            0 => caption.to_owned(),
            more => format!("{caption} {more} more rows are in --analysis."),
        };
        Some(Self {
            title: one_line(title, 100),
            rows,
            caption: caption.trim().to_owned(),
        })
    }
}

pub fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}
