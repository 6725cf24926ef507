//! What a lock says, and how it is written down.

use std::fmt::Write as _;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::text;
use crate::debian::package::Package;

pub const FORMAT: i64 = 1;
const HEADING: &str = "# Written by `proofbox rootfs lock`.\nformat = 1\n";

/// What was asked for. A lock is used only for an equal request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub suite: String,
    /// The name of the root filesystem that the packages are added to.
    pub base: Option<String>,
    /// A hash of what the base holds, since that decides what must be added.
    pub base_packages: Option<Digest>,
    /// A summary of each apt source. It is empty for the `main` component of Debian's `suite` alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    pub requested: Vec<String>,
}

/// Every package that a request takes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Locked {
    #[serde(flatten)]
    pub request: Request,
    /// The day of the release that was locked, as `YYYY-MM-DD`.
    pub date: String,
    pub packages: Vec<Package>,
}

impl Locked {
    /// Returns all that decides what is installed: each package's hash, and whether it is essential.
    pub(in crate::debian) fn identity(&self) -> Vec<(Digest, bool)> {
        let packages = self.packages.iter();
        packages.map(|package| (package.sha256, package.essential)).collect()
    }

    pub fn has_same_packages(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

/// Reads the locks in a file's `text`. Errors begin with `origin`.
pub fn parse(origin: &str, text: &str) -> Result<Vec<Locked>> {
    match parse_as_rendered(text) {
        Some(locks) => Ok(locks),
        None => parse_as_toml(origin, text),
    }
}

fn parse_as_toml(origin: &str, text: &str) -> Result<Vec<Locked>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        lock: Vec<Locked>,
    }
    let file: File = text::parse_toml(origin, text, FORMAT)?;
    Ok(file.lock)
}

/// Writes TOML with one line for each package, so that a change of version is a one-line diff.
pub fn render(locks: &[Locked]) -> Result<String> {
    let mut text = HEADING.to_owned();
    for locked in locks {
        text += "\n[[lock]]\n";
        text += &toml::to_string(&locked.request)?;
        writeln!(text, "date = {}", quote(&locked.date))?;
        text += "packages = [\n";
        for package in &locked.packages {
            writeln!(text, "  {{ {} }},", render_fields(package))?;
        }
        text += "]\n";
    }
    Ok(text)
}

fn render_fields(package: &Package) -> String {
    let name = quote(package.name.as_str());
    let version = quote(&package.version);
    let essential = if package.essential { " essential = true," } else { "" };
    let file = quote(&package.file);
    let size = package.size;
    let sha256 = quote(&package.sha256.hex());
    format!("name = {name}, version = {version},{essential} file = {file}, size = {size}, sha256 = {sha256}")
}

fn quote(value: &str) -> String {
    toml::Value::from(value).to_string()
}

/// Reads exactly what [`render`] writes, and gives up on anything else.
///
/// Every command reads a lock, and the TOML parser takes longer over one than a sandbox takes to start.
fn parse_as_rendered(text: &str) -> Option<Vec<Locked>> {
    let mut scanner = Scanner {
        rest: text.strip_prefix(HEADING)?,
    };
    let mut locks = Vec::new();
    while !scanner.rest.is_empty() {
        locks.push(scanner.lock()?);
    }
    Some(locks)
}

struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    fn lock(&mut self) -> Option<Locked> {
        let request = self.request()?;
        let date = self.string_after("\ndate = ")?.to_owned();
        self.skip("\npackages = [\n")?;
        let mut packages = Vec::new();
        while self.skip("]\n").is_none() {
            packages.push(self.package()?);
        }
        Some(Locked {
            request,
            date,
            packages,
        })
    }

    fn request(&mut self) -> Option<Request> {
        let suite = self.string_after("\n[[lock]]\nsuite = ")?.to_owned();
        let base = self.string_after("\nbase = ").map(str::to_owned);
        let base_packages = match self.string_after("\nbase_packages = ") {
            Some(digest) => Some(digest.parse().ok()?),
            None => None,
        };
        self.skip("\nrequested = [")?;
        let mut requested = Vec::new();
        while let Some(name) = self.string_after(if requested.is_empty() { "" } else { ", " }) {
            requested.push(name.to_owned());
        }
        self.skip("]")?;
        Some(Request {
            suite,
            base,
            base_packages,
            sources: Vec::new(),
            requested,
        })
    }

    fn package(&mut self) -> Option<Package> {
        let package = Package {
            name: self.string_after("  { name = ")?.to_owned().try_into().ok()?,
            version: self.string_after(", version = ")?.to_owned(),
            essential: self.skip(", essential = true").is_some(),
            file: self.string_after(", file = ")?.to_owned(),
            size: self.number_after(", size = ")?,
            sha256: self.string_after(", sha256 = ")?.parse().ok()?,
        };
        self.skip(" },\n")?;
        Some(package)
    }

    /// Consumes `literal` if it comes next.
    fn skip(&mut self, literal: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(literal)?;
        Some(())
    }

    /// Consumes `prefix` and a string of printable ASCII without escapes, or else nothing.
    fn string_after(&mut self, prefix: &str) -> Option<&'a str> {
        let text = self.rest.strip_prefix(prefix)?.strip_prefix('"')?;
        let is_special = |byte| matches!(byte, ..b' ' | b'"' | b'\\' | 0x7f..);
        let (string, rest) = text.split_at(text.bytes().position(is_special)?);
        self.rest = rest.strip_prefix('"')?;
        Some(string)
    }

    /// Consumes `prefix` and a positive number that TOML allows, or else nothing.
    fn number_after(&mut self, prefix: &str) -> Option<u64> {
        let text = self.rest.strip_prefix(prefix)?;
        let (digits, rest) = text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit())?);
        if digits.starts_with('0') {
            return None;
        }
        let number: i64 = digits.parse().ok()?;
        self.rest = rest;
        Some(number as u64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SEVERAL: &str = include_str!("../../../recipes/jq.lock");

    fn as_rendered(text: &str) -> Option<String> {
        parse_as_rendered(text).map(|locks| serde_json::to_string(&locks).unwrap())
    }

    fn as_toml(text: &str) -> Option<String> {
        let locks = parse_as_toml("lock", text).ok()?;
        Some(serde_json::to_string(&locks).unwrap())
    }

    #[test]
    fn what_we_write_is_read_without_the_toml_parser() {
        let shipped: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rootfs.rs"));
        let locks = shipped.iter().filter(|(file, _)| file.ends_with(".lock"));
        for text in locks.map(|(_, text)| *text).chain([SEVERAL]) {
            assert_eq!(as_rendered(text).unwrap(), as_toml(text).unwrap());
            assert_eq!(render(&parse_as_rendered(text).unwrap()).unwrap(), text);
        }
    }

    #[test]
    fn an_edited_lock_is_still_read() {
        let edited = SEVERAL.replace("packages = [\n", "packages = [ # checked\n");
        assert_eq!(as_rendered(&edited), None);
        assert_eq!(render(&parse("lock", &edited).unwrap()).unwrap(), SEVERAL);
    }

    proptest! {
        #[test]
        fn the_two_readers_never_disagree(at in 0..SEVERAL.len() - 2, cut in 0..3usize, new in "[ -~\n\té]{0,2}") {
            let text = [&SEVERAL[..at], &new, &SEVERAL[at + cut..]].concat();
            if let Some(read) = as_rendered(&text) {
                prop_assert_eq!(Some(read), as_toml(&text));
            }
        }
    }
}
