//! The tables for a terminal, and as Markdown.

use super::tables::{self, Table};
use crate::base::text::one_line;
use crate::report::aligned;
use crate::report::analysis::{Analysis, FORMAT};

pub fn terminal(analysis: &Analysis) -> String {
    let show = |Table { title, rows, caption }: &Table| {
        let lines = aligned(rows) + caption;
        lines
            .lines()
            .fold(format!("{title}\n"), |text, line| format!("{text}  {line}\n"))
    };
    Vec::from_iter(tables::all(analysis).iter().map(show)).join("\n")
}

pub fn markdown(analysis: &Analysis) -> String {
    let mut text = format!("<!-- {}, format {FORMAT} -->\n# proofbox report\n", Analysis::KIND);
    for note in &analysis.notes {
        text += &format!("\n> {}.\n", escaped(&one_line(note, 1000)));
    }
    for Table { title, rows, caption } in tables::all(analysis) {
        let line = |row: &Vec<String>| {
            row.iter()
                .fold("|".to_owned(), |line, cell| line + " " + &escaped(cell) + " |")
                + "\n"
        };
        let rule = "|---".repeat(rows[0].len());
        text += &format!("\n## {}\n\n{}{rule}|\n", escaped(&title), line(&rows[0]));
        text.extend(rows[1..].iter().map(line));
        if !caption.is_empty() {
            text += &format!("\n{caption}\n");
        }
    }
    text
}

/// Entities where a backslash is not enough in every renderer. Bare addresses would become links.
fn escaped(line: &str) -> String {
    let mut text = String::new();
    for (at, c) in line.char_indices() {
        let is_address =
            line[at..].starts_with("://") || (c == '.' && line[..at].to_ascii_lowercase().ends_with("www"));
        match c {
            '<' | '>' | '&' | '|' | '\\' => text += &format!("&#{};", u32::from(c)),
            _ if is_address || "`*_[]~#$".contains(c) => text.extend(['\\', c]),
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
            super::escaped(r"<b>|\![a](http://www.x) `*_`"),
            r"&#60;b&#62;&#124;&#92;!\[a\](http\://www\.x) \`\*\_\`"
        );
    }
}
