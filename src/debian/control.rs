//! Debian's control file format, which package lists, release files, dpkg's status and apt's sources all use.

/// One paragraph of a control file.
pub struct Stanza<'a> {
    fields: Vec<(&'a str, &'a str)>,
}

impl<'a> Stanza<'a> {
    fn parse(paragraph: &'a str) -> Self {
        // A field continues through the indented lines after it.
        let line_ends = paragraph.match_indices('\n').map(|(at, _)| at);
        let field_ends = line_ends.filter(|at| !paragraph[at + 1..].starts_with([' ', '\t']));
        let mut fields = Vec::new();
        let mut start = 0;
        for end in field_ends.chain([paragraph.len()]) {
            if let Some((name, value)) = paragraph[start..end].split_once(':') {
                fields.push((name.trim(), value.trim()));
            }
            start = end;
        }
        Self { fields }
    }

    /// Returns a field's value. Names are compared without regard to case.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let (_, value) = self.fields.iter().find(|(field, _)| field.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    /// Returns whether the package that the stanza describes runs on amd64.
    pub fn is_native(&self) -> bool {
        matches!(self.get("Architecture"), None | Some("amd64" | "all"))
    }
}

pub fn stanzas(text: &str) -> impl Iterator<Item = Stanza<'_>> {
    text.split("\n\n")
        .filter(|paragraph| !paragraph.trim().is_empty())
        .map(Stanza::parse)
}
