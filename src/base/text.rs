//! Reading and writing users' text files, and keeping untrusted text harmless in terminals, shells and file names.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::digest::Digest;
use super::error::bad_input;

const MAX_SETTINGS_FILE_SIZE: u64 = 8 << 20;

/// Returns a reader of `input` as UTF-8, without its byte-order mark.
///
/// UTF-16 with a mark is converted. Other bytes pass through, since a patch may hold text in any encoding.
pub fn decoder(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

/// Returns `bytes` as text, without their byte-order mark. What is not valid becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Returns what follows the last slash of a path, an address or a repository's name.
pub fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or_default()
}

/// Reads a recipe, a definition or a lock.
pub fn read_settings(path: &Path) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| decoder(file).take(MAX_SETTINGS_FILE_SIZE + 1).read_to_string(&mut text))
        .map_err(|error| bad_input!("{}: cannot be read as UTF-8 text: {error}", path.display()))?;
    if text.len() as u64 > MAX_SETTINGS_FILE_SIZE {
        return Err(bad_input!(
            "{}: is over 8M, the limit for a TOML file; is it the right file?",
            path.display()
        ));
    }
    // A carriage return left in a multi-line command would reach the shell.
    Ok(text.replace("\r\n", "\n"))
}

/// Parses one of our TOML formats, after making sure that `format` is one that this release knows.
pub fn parse_toml<T: DeserializeOwned>(origin: &str, text: &str, newest_format: i64) -> Result<T> {
    let located = |error: toml::de::Error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        bad_input!("{origin}:{line}: {}", error.message().trim_end())
    };
    let table: toml::Table = toml::from_str(text).map_err(located)?;
    match table.get("format").and_then(toml::Value::as_integer) {
        Some(format) if (1..=newest_format).contains(&format) => toml::from_str(text).map_err(located),
        Some(format) if format > newest_format => Err(bad_input!(
            "{origin}: has format {format}, and this release reads up to {newest_format}; upgrade proofbox"
        )),
        _ => Err(bad_input!(
            "{origin}:1: the first line should be `format = {newest_format}`, a number without quotes"
        )),
    }
}

/// Writes a file so that it is never seen half-written.
pub fn replace_file(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    replace_file_by(path, |file| file.write_all(bytes))
}

/// Does what [`replace_file`] does, with the bytes that `fill` writes.
pub fn replace_file_by(path: &Path, fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> std::io::Result<()> {
    let write = || -> std::io::Result<()> {
        let absolute = std::path::absolute(path)?;
        let mut staged = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(absolute.parent().unwrap_or(&absolute))?;
        fill(&mut staged)?;
        staged.persist(path)?;
        Ok(())
    };
    write().map_err(|error| std::io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))
}

/// Returns the number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text.as_bytes()[..offset.min(text.len())]).count() + 1
}

/// Spells out control characters other than newline and tab, so that they cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let changes_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && !matches!(c, '\n' | '\t')) || changes_direction {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Returns `text` as one printable line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let line = printable(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    if line.chars().nth(width).is_none() {
        return line;
    }
    let start: String = line.chars().take(width.saturating_sub(3)).collect();
    start + "..."
}

/// Returns `word` as a POSIX shell must be given it, quoted only if need be.
pub fn shell_quote(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:,+@".contains(&byte);
    if !word.is_empty() && word.bytes().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Returns a file name for a model, run or instance: SWE-bench's spelling where that is safe, else one with a hash.
pub fn file_name(name: &str) -> String {
    let plain = name.replace('/', "__");
    if !matches!(plain.as_str(), "" | "." | "..") && plain.len() <= 120 && !plain.contains(char::is_control) {
        return plain;
    }
    let kept: String = plain
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '_' || *c == '-')
        .take(80)
        .collect();
    format!("{kept}-{}", &Digest::of(name).hex()[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untrusted_text_stays_text() {
        assert_eq!(one_line("a\x1b[2J\n  b", 40), r"a\u{1b}[2J b");
        assert_eq!(one_line("éééééé", 5), "éé...");
        assert_eq!(shell_quote("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(file_name("org/model"), "org__model");
        assert_eq!(file_name("../x"), "..__x");
        assert_ne!(file_name(".."), file_name("."));
        assert!(file_name(&"x".repeat(999)).len() < 100);
    }
}
