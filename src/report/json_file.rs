//! Writes a report as the official harnesses format theirs.

use std::io;
use std::path::Path;

/// The file is never seen half-written.
pub fn write_json(path: &Path, value: &serde_json::Value) -> io::Result<()> {
    let mut text = Vec::new();
    let indented = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    serde::Serialize::serialize(value, &mut serde_json::Serializer::with_formatter(&mut text, indented))?;
    text.push(b'\n');
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    crate::base::text::replace_file(path, &text)
}
