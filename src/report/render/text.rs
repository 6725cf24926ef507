//! The tables for a terminal, and as Markdown.

use super::tables::{self, Table};
use crate::base::text::one_line;
use crate::report::analysis::{Analysis, FORMAT};
use crate::report::table::aligned;

pub fn terminal(analysis: &Analysis) -> String {
    let tables = Vec::from_iter(tables::all(analysis).iter().map(terminal_table));
    tables.join("\n")
}

fn terminal_table(table: &Table) -> String {
    let mut text = format!("{}\n", table.title);
    for line in aligned(&table.rows).lines().chain(table.caption.lines()) {
        text += &format!("  {line}\n");
    }
    text
}

pub fn markdown(analysis: &Analysis) -> String {
    let mut text = format!("<!-- {}, format {FORMAT} -->\n# proofbox report\n", Analysis::KIND);
    for note in &analysis.notes {
        text += &format!("\n> {}.\n", escape_markdown(&one_line(note, 1000)));
    }
    for Table { title, rows, caption } in tables::all(analysis) {
        text += &format!("\n## {}\n\n", escape_markdown(&title));
        text += &markdown_row(&rows[0]);
        text += &format!("{}|\n", "|---".repeat(rows[0].len()));
        text.extend(rows[1..].iter().map(|row| markdown_row(row)));
        if !caption.is_empty() {
            text += &format!("\n{caption}\n");
        }
    }
    text
}

fn markdown_row(cells: &[String]) -> String {
    let cells = Vec::from_iter(cells.iter().map(|cell| escape_markdown(cell)));
    format!("| {} |\n", cells.join(" | "))
}

/// Escapes `line` so that it holds no markup, and no bare address that a renderer would turn into a link.
fn escape_markdown(line: &str) -> String {
    let mut text = String::new();
    for (offset, c) in line.char_indices() {
        let (before, rest) = line.split_at(offset);
        let is_in_address = rest.starts_with("://") || (c == '.' && before.to_ascii_lowercase().ends_with("www"));
        match c {
            // A backslash before these is not enough in every renderer.
            '<' | '>' | '&' | '|' | '\\' => text += &format!("&#{};", u32::from(c)),
            _ if is_in_address || "`*_[]~#$".contains(c) => text.extend(['\\', c]),
            _ => text.push(c),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn markdown_stays_text() {
        assert_eq!(
            super::escape_markdown(r"<b>|\![a](http://www.x) `*_`"),
            r"&#60;b&#62;&#124;&#92;!\[a\](http\://www\.x) \`\*\_\`"
        );
    }
}
