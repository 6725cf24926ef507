//! Lock files: for each set of requested packages, the version and SHA-256 of everything that it takes.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Pinned;
use crate::base::digest::Digest;
use crate::base::{notice, text};
use crate::store::{Kind, Store};

const FORMAT: i64 = 1;
const HEADING: &str = "# Written by `proofbox rootfs lock`.\nformat = 1\n";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub suite: String,
    pub base: Option<String>,
    /// Identifies the base's own lock, since what must be added depends on it.
    pub base_packages: Option<Digest>,
    /// Empty for the main section of Debian's `suite` alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    pub requested: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Locked {
    #[serde(flatten)]
    pub request: Request,
    /// The day of the release that was locked, as `YYYY-MM-DD`.
    pub date: String,
    pub packages: Vec<Package>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    pub name: super::PackageName,
    pub version: String,
    /// Needed before dpkg can run, so unpacked by hand first.
    #[serde(default)]
    pub essential: bool,
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
}

impl Package {
    pub fn pinned(&self, date: &str) -> Pinned {
        let label = format!("package {} {}", self.name.0, self.version);
        Pinned {
            label,
            file: self.file.clone(),
            size: self.size,
            sha256: self.sha256,
            date: date.to_owned(),
        }
    }
}

#[derive(Deserialize)]
struct Contents {
    #[serde(default)]
    lock: Vec<Locked>,
}

#[derive(Clone)]
pub enum LockFile {
    /// Part of the binary, and perhaps absent. A fresh lock goes to the store and overrides it there.
    Shipped(Option<(&'static str, &'static str)>),
    Path(PathBuf),
}

impl LockFile {
    pub fn shipped(files: &'static [(&'static str, &'static str)], name: &str) -> Self {
        Self::Shipped(
            files
                .iter()
                .copied()
                .find(|(file, _)| file.strip_suffix(".lock") == Some(name)),
        )
    }

    pub fn beside(definition: &Path) -> Self {
        Self::Path(definition.with_extension("lock"))
    }

    fn text(&self) -> Result<Cow<'static, str>> {
        Ok(match self {
            Self::Shipped(Some((_, text))) => (*text).into(),
            Self::Path(path) if path.exists() => text::read_settings(path)?.into(),
            _ => format!("format = {FORMAT}").into(),
        })
    }

    fn parse(&self, text: &str) -> Result<Vec<Locked>> {
        match read_as_rendered(text) {
            Some(locks) => Ok(locks),
            None => text::parse_toml(&self.to_string(), text, FORMAT).map(|contents: Contents| contents.lock),
        }
    }

    /// An override lapses when the lock that it overrode is changed, as by a new release.
    fn override_key(text: &str, request: &Request) -> Digest {
        Digest::of_json(&("lock", FORMAT, text, request))
    }

    pub(super) fn find(&self, request: &Request, store: &Store) -> Result<Option<Locked>> {
        let text = self.text()?;
        let overriding = || store.reference(Kind::Lock, Self::override_key(&text, request));
        match store.has_references(Kind::Lock).then(overriding).flatten() {
            Some(overriding) => Ok(Some(overriding)),
            None => Ok(self.parse(&text)?.into_iter().find(|locked| locked.request == *request)),
        }
    }

    /// The file's own lock for these packages, whatever the store holds.
    pub(super) fn as_written(&self, suite: &str, requested: &[String]) -> Option<Locked> {
        let mut locks = self.parse(&self.text().ok()?).ok()?.into_iter();
        locks.find(|locked| locked.request.suite == suite && locked.request.requested == requested)
    }

    /// Has `store` use `locked` in place of the file's lock, which stays as it is.
    pub(super) fn override_in(&self, store: &Store, locked: &Locked) -> Result<()> {
        let key = Self::override_key(&self.text()?, &locked.request);
        store.remove_reference(Kind::Lock, key);
        store.add_reference(Kind::Lock, key, locked)
    }

    pub(super) fn save(&self, locked: &Locked, store: &Store) -> Result<()> {
        static ONE_WRITER: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = ONE_WRITER.lock().unwrap();
        let text = self.text()?;
        let key = Self::override_key(&text, &locked.request);
        store.remove_reference(Kind::Lock, key);
        if let Self::Path(path) = self {
            let identity = |lock: &Locked| {
                (
                    lock.request.suite.clone(),
                    lock.request.base.clone(),
                    lock.request.requested.clone(),
                )
            };
            let mut locks = self.parse(&text)?;
            locks.retain(|other| identity(other) != identity(locked));
            locks.push(locked.clone());
            locks.sort_by_key(identity);
            match text::replace_file(path, render(&locks)?.as_bytes()) {
                Ok(()) => {
                    // In scratch it is a trial's.
                    if !path.starts_with(store.work_directory()?) {
                        notice::say(format!("wrote {self}; keep it under version control"));
                    }
                    return Ok(());
                }
                Err(error) => notice::say(format!("{error}; the lock is kept in the store instead")),
            }
        }
        store.add_reference(Kind::Lock, key, locked)
    }
}

impl fmt::Display for LockFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shipped(file) => write!(f, "the shipped {}", file.map_or("lock", |(name, _)| name)),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// One line a package, so that a change of version is a one-line diff.
fn render(locks: &[Locked]) -> Result<String> {
    let mut text = HEADING.to_owned();
    let quoted = |value: &str| toml::Value::from(value).to_string();
    for Locked {
        request,
        date,
        packages,
    } in locks
    {
        write!(
            text,
            "\n[[lock]]\n{}date = {}\npackages = [\n",
            toml::to_string(request)?,
            quoted(date)
        )?;
        for Package {
            name,
            version,
            essential,
            file,
            size,
            sha256,
        } in packages
        {
            let (name, version, file, sha256) = (quoted(&name.0), quoted(version), quoted(file), sha256.hex());
            let essential = if *essential { " essential = true," } else { "" };
            writeln!(
                text,
                "  {{ name = {name}, version = {version},{essential} file = {file}, size = {size}, sha256 = \"{sha256}\" }},"
            )?;
        }
        text.push_str("]\n");
    }
    Ok(text)
}

/// Reads exactly what [`render`] writes, and gives up on anything else. Every command reads a lock, and the TOML
/// parser takes longer over one than a sandbox takes to start.
fn read_as_rendered(text: &str) -> Option<Vec<Locked>> {
    let mut rest = Rest(text.strip_prefix(HEADING)?);
    let mut locks = Vec::new();
    while !rest.0.is_empty() {
        let suite = rest.quoted("\n[[lock]]\nsuite = ")?.to_owned();
        let base = rest.quoted("\nbase = ").map(str::to_owned);
        let base_packages = rest.quoted("\nbase_packages = ").map(str::parse).transpose().ok()?;
        rest.skip("\nrequested = [")?;
        let mut requested = Vec::new();
        while let Some(name) = rest.quoted(if requested.is_empty() { "" } else { ", " }) {
            requested.push(name.to_owned());
        }
        let date = rest.quoted("]\ndate = ")?.to_owned();
        rest.skip("\npackages = [\n")?;
        let mut packages = Vec::new();
        while rest.skip("]\n").is_none() {
            packages.push(Package {
                name: rest.quoted("  { name = ")?.to_owned().try_into().ok()?,
                version: rest.quoted(", version = ")?.to_owned(),
                essential: rest.skip(", essential = true").is_some(),
                file: rest.quoted(", file = ")?.to_owned(),
                size: rest.number(", size = ")?,
                sha256: rest.quoted(", sha256 = ")?.parse().ok()?,
            });
            rest.skip(" },\n")?;
        }
        locks.push(Locked {
            request: Request {
                suite,
                base,
                base_packages,
                sources: Vec::new(),
                requested,
            },
            date,
            packages,
        });
    }
    Some(locks)
}

/// Text still to be read. A method that finds nothing consumes nothing.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn skip(&mut self, literal: &str) -> Option<()> {
        self.0.strip_prefix(literal).map(|rest| self.0 = rest)
    }

    /// A string of printable ASCII without escapes.
    fn quoted(&mut self, before: &str) -> Option<&'a str> {
        let text = self.0.strip_prefix(before)?.strip_prefix('"')?;
        let end = text
            .bytes()
            .position(|byte| matches!(byte, ..b' ' | b'"' | b'\\' | 0x7f..))?;
        self.0 = text[end..].strip_prefix('"')?;
        Some(&text[..end])
    }

    fn number(&mut self, before: &str) -> Option<u64> {
        let text = self.0.strip_prefix(before).filter(|text| !text.starts_with('0'))?;
        let (digits, rest) = text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit())?);
        let number = digits.parse::<i64>().ok()?;
        self.0 = rest;
        Some(number as u64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SEVERAL: &str = include_str!("../../recipes/jq.lock");

    fn quickly(text: &str) -> Option<String> {
        read_as_rendered(text).map(|locks| serde_json::to_string(&locks).unwrap())
    }

    fn as_toml(text: &str) -> Option<String> {
        let contents: Contents = text::parse_toml("lock", text, FORMAT).ok()?;
        Some(serde_json::to_string(&contents.lock).unwrap())
    }

    #[test]
    fn what_we_write_is_read_without_the_toml_parser() {
        let shipped = super::super::SHIPPED.iter().filter(|(file, _)| file.ends_with(".lock"));
        for text in shipped.map(|(_, text)| *text).chain([SEVERAL]) {
            assert_eq!(quickly(text).unwrap(), as_toml(text).unwrap());
            assert_eq!(render(&read_as_rendered(text).unwrap()).unwrap(), text);
        }
    }

    #[test]
    fn an_edited_lock_is_still_read() {
        let edited = SEVERAL.replace("packages = [\n", "packages = [ # checked\n");
        assert_eq!(quickly(&edited), None);
        assert_eq!(
            render(&LockFile::Shipped(None).parse(&edited).unwrap()).unwrap(),
            SEVERAL
        );
    }

    proptest! {
        #[test]
        fn the_two_readers_never_disagree(at in 0..SEVERAL.len() - 2, cut in 0..3usize, new in "[ -~\n\té]{0,2}") {
            let text = [&SEVERAL[..at], &new, &SEVERAL[at + cut..]].concat();
            if let Some(read) = quickly(&text) {
                prop_assert_eq!(Some(read), as_toml(&text));
            }
        }
    }
}
