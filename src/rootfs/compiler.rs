//! Putting another version of GCC than a root filesystem's own under the usual names.

use std::fmt;
use std::io::{self, Write};

use anyhow::Result;
use serde::Deserialize;
use tar::EntryType;

use crate::base::digest::Digest;
use crate::debian::{Package, PackageName};
use crate::store::{Kind, Store};
use crate::tree;

const TOOLS: [&str; 9] = [
    "cpp",
    "g++",
    "gcc",
    "gcc-ar",
    "gcc-nm",
    "gcc-ranlib",
    "gcov",
    "gcov-dump",
    "gcov-tool",
];
const ALIASES: [(&str, &str); 2] = [("c++", "g++"), ("cc", "gcc")];
const PREFIXES: [&str; 2] = ["", "x86_64-linux-gnu-"];

/// A version of GCC.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Compiler {
    major: u8,
}

impl TryFrom<String> for Compiler {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_ascii_lowercase().strip_prefix("gcc-").map(str::parse) {
            Some(Ok(major)) => Ok(Self { major }),
            _ => Err(format!(
                "{name:?} is not a compiler; write GCC's major version, as in \"gcc-11\""
            )),
        }
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gcc-{}", self.major)
    }
}

impl Compiler {
    /// Returns the version that Debian's package `gcc` stands for, if it is among `packages`.
    pub(super) fn among(packages: &[Package]) -> Option<Self> {
        let gcc = packages.iter().find(|package| package.name.as_str() == "gcc")?;
        // The package's version is like `4:12.2.0-3`.
        let without_epoch = gcc.version.rsplit(':').next()?;
        let major = without_epoch.split('.').next()?.parse().ok()?;
        Some(Self { major })
    }

    pub(super) fn packages(self) -> [PackageName; 2] {
        ["gcc", "g++"].map(|name| self.versioned(name).try_into().expect("these are valid package names"))
    }

    fn versioned(self, name: &str) -> String {
        format!("{name}-{}", self.major)
    }

    /// Returns the path and the target of each link that points a usual name at this version.
    pub(super) fn links(self) -> Vec<(String, String)> {
        let mut links = Vec::new();
        for prefix in PREFIXES {
            links.extend(TOOLS.map(|tool| (format!("usr/bin/{prefix}{tool}"), self.versioned(tool))));
        }
        links.extend(ALIASES.map(|(alias, tool)| (format!("usr/bin/{alias}"), self.versioned(tool))));
        links
    }

    /// Returns the store's key for the layer of links.
    pub(super) fn key(self) -> Digest {
        Digest::of_json(&("compiler", self.links()))
    }

    /// Returns the layer of links, after storing it if need be.
    pub(super) fn layer(self, store: &Store) -> Result<Digest> {
        store.layer(Kind::Rootfs, self.key(), |out| Ok(self.write_links(out)?))
    }

    fn write_links(self, out: &mut dyn Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(out);
        for folder in ["usr", "usr/bin"] {
            tar.append_data(&mut tree::header(EntryType::Directory, 0o755, 0), folder, io::empty())?;
        }
        for (path, target) in self.links() {
            tar.append_link(&mut tree::header(EntryType::Symlink, 0o777, 0), path, target)?;
        }
        tar.finish()
    }
}
