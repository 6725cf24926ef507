//! A command's output as plain text.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Returns `output` without colour codes, and with bytes that are not UTF-8 replaced.
pub fn plain_text(output: &[u8]) -> String {
    without_colour(output).into_owned()
}

/// Does what [`plain_text`] does, without copying output that is plain already.
pub fn without_colour(output: &[u8]) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\(B").unwrap());
    let text = String::from_utf8_lossy(output);
    match ESCAPES.replace_all(&text, "") {
        Cow::Owned(plain) => plain.into(),
        Cow::Borrowed(_) => text,
    }
}

/// Returns the trimmed lines that may hold a result.
///
/// A compiler's messages and the source that they quote are left out, since a patch can put any words there.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    static COMPILER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:\d+ \||[\w./+-]+:\d+(?::\d+)?: (?:warning|error|fatal error|note):)").unwrap()
    });
    text.split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty() && !COMPILER.is_match(line))
}

/// Returns the line of a failed command's output that best says why it failed.
///
/// That is a compiler's or linker's error message, or else any error, or else the first line.
pub fn first_error(output: &[u8]) -> Option<String> {
    const COMPILER_ERRORS: &[&str] = &[": error", "fatal error", "undefined reference"];
    const OTHER_ERRORS: &[&str] = &["error:", "CMake Error", "ERROR:", "***", "FAILED"];
    let text = without_colour(output);
    let lines = || {
        text.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.contains("(ignored)"))
    };
    let first_with = |signs: &[&str]| lines().find(|line| signs.iter().any(|sign| line.contains(sign)));
    first_with(COMPILER_ERRORS)
        .or_else(|| first_with(OTHER_ERRORS))
        .or_else(|| lines().next())
        .map(str::to_owned)
}
