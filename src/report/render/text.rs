//! The tables for a terminal, and as Markdown.

use super::table::{MAX_ROWS, Table};
use super::{findings, pairs, tables};
use crate::base::text::one_line;
use crate::report::analysis::{Analysis, FORMAT};
use crate::report::table::aligned;

/// Longer lists would push the figures off the screen.
const MAX_LISTED_IN_TERMINAL: usize = 10;

/// Returns every table that has rows, in reading order. Those that list results, tests or instances get `max_listed` rows.
fn all_tables(analysis: &Analysis, max_listed: usize) -> Vec<Table> {
    let tables = [
        tables::resolved(analysis),
        tables::totals(analysis),
        pairs::tests(analysis),
        pairs::left_out(analysis),
        pairs::differences(analysis, max_listed),
        tables::pass_at(analysis),
        tables::funnel(analysis),
        tables::outcomes(analysis),
        tables::costs(analysis),
        tables::cpu(analysis),
        tables::breakdowns(analysis),
        findings::instances(analysis, max_listed),
        findings::failing_tests(analysis, max_listed),
        findings::suspicious(analysis, max_listed),
        findings::faults(analysis),
    ];
    tables.into_iter().flatten().collect()
}

pub fn terminal(analysis: &Analysis) -> String {
    let tables = Vec::from_iter(all_tables(analysis, MAX_LISTED_IN_TERMINAL).iter().map(terminal_table));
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
    for Table { title, rows, caption } in all_tables(analysis, MAX_ROWS) {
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
