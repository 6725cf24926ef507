//! Reads and checks the kinds of column that every benchmark's rows have.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::dataset::{Columns, Patch, Row};

/// The version of the columns that proofbox adds to the rows that it writes.
///
/// In format 2 a row may carry its recipe, and a release that ignored that would grade it wrongly.
pub const ROW_FORMAT: u64 = 2;

/// Describes a text column in an error message.
pub const TEXT: &str = "a string";

/// Checks the columns that proofbox adds, and tells whether the row's lists name cases rather than whole tests.
pub fn lists_cases(row: &Row) -> Result<bool> {
    let format = whole_number(&number_or_text(row, "proofbox_format")?);
    if let Some(format) = format.filter(|&format| format > ROW_FORMAT) {
        return Err(row.error(format_args!("has format {format}; upgrade proofbox")));
    }
    if row.fields.get("validated") == Some(&Value::Bool(false)) {
        return Err(row.error("was collected, and lists no tests yet; run `proofbox validate` on this file first"));
    }
    match keyword(row, "test_unit")?.as_deref() {
        None | Some("test" | "") => Ok(false),
        Some("case") => Ok(true),
        Some(other) => Err(row.error(format_args!("`test_unit` is {other:?}; it should be test or case"))),
    }
}

/// Reads a column that holds one of a few words, in any letter case.
pub fn keyword(row: &Row, key: &str) -> Result<Option<String>> {
    let word = row.optional::<String>(key, TEXT)?;
    Ok(word.map(|word| word.trim().to_ascii_lowercase()))
}

pub fn number_or_text(row: &Row, key: &str) -> Result<String> {
    match row.fields.get(key) {
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Ok(row.optional::<String>(key, TEXT)?.unwrap_or_default().trim().to_owned()),
    }
}

/// Also accepts `12.0`, which is how a table writes a column of numbers that has a gap.
pub fn whole_number(text: &str) -> Option<u64> {
    text.trim_end_matches(".0").parse().ok()
}

pub fn patch(row: &Row, key: &str) -> Result<Option<Patch>> {
    Ok(row.patch_bytes(key)?.map(|bytes| Patch::from_bytes(Some(&bytes))))
}

/// Ignores a value that is not text, since a row that is not graded on an image may have anything in this column.
pub fn image(row: &Row, key: &str) -> Option<String> {
    let name = row.fields.get(key)?.as_str()?.trim();
    Some(name.to_owned()).filter(|name| !name.is_empty())
}

/// Shell commands, which a row gives as a list or as one string. Blank ones are dropped.
#[derive(Default, Deserialize)]
#[serde(from = "Option<WrittenCommands>")]
pub struct Commands(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenCommands {
    One(String),
    Several(Vec<String>),
}

impl From<Option<WrittenCommands>> for Commands {
    fn from(written: Option<WrittenCommands>) -> Self {
        let mut commands = match written {
            // A table may hold a list as a string of JSON.
            Some(WrittenCommands::One(text)) => serde_json::from_str(&text).unwrap_or(vec![text]),
            Some(WrittenCommands::Several(commands)) => commands,
            None => Vec::new(),
        };
        commands.retain(|command| !command.trim().is_empty());
        Self(commands)
    }
}

impl Commands {
    pub fn of(row: &Row, key: &str) -> Result<Self> {
        Ok(row.optional(key, "a list of commands")?.unwrap_or_default())
    }
}

/// Tells whether `repo` is exactly `owner/name`. It becomes part of a path and of an address, so nothing more is safe.
pub fn is_repo(repo: &str) -> bool {
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    repo.split_once('/')
        .is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

pub fn checked_repo(row: &Row, repo: String) -> Result<String> {
    if is_repo(repo.trim()) {
        return Ok(repo.trim().to_owned());
    }
    Err(row.error(format_args!("the repository {repo:?} should be written owner/name")))
}

/// Refuses a branch or a tag. It could move, and then stored results would be for other sources.
pub fn checked_commit(row: &Row, commit: String) -> Result<String> {
    let id = commit.trim().to_ascii_lowercase();
    if id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(id);
    }
    Err(row.error(format_args!(
        "the base commit {commit:?} should be a full id of 40 hex digits, as `git rev-parse` prints"
    )))
}

/// Removes the columns `dropped` from `row`, and then adds those of the object `added`.
pub fn replace(row: &mut Columns, dropped: &[&str], added: Value) {
    row.retain(|key, _| !dropped.contains(&key.as_str()));
    if let Value::Object(added) = added {
        row.extend(added);
    }
}
