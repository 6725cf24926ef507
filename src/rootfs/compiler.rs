//! A version of GCC other than a root filesystem's own, under the usual names.

use std::fmt;
use std::io::{self, Write};

use serde::Deserialize;
use tar::EntryType;

use super::PackageName;
use super::lock::Package;
use crate::base::digest::Digest;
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

/// GCC, by its major version.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Compiler(u8);

impl TryFrom<String> for Compiler {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let major = name
            .trim()
            .to_ascii_lowercase()
            .strip_prefix("gcc-")
            .and_then(|major| major.parse().ok());
        major
            .map(Self)
            .ok_or_else(|| format!("{name:?} is not a compiler; write GCC's major version, as in \"gcc-11\""))
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gcc-{}", self.0)
    }
}

impl Compiler {
    /// The one that Debian's package `gcc` stands for. Its version reads like `4:12.2.0-3`.
    pub(super) fn among(packages: &[Package]) -> Option<Self> {
        let version = &packages.iter().find(|package| package.name.0 == "gcc")?.version;
        version.rsplit(':').next()?.split('.').next()?.parse().ok().map(Self)
    }

    pub(super) fn packages(self) -> [PackageName; 2] {
        ["gcc", "g++"].map(|name| PackageName(format!("{name}-{}", self.0)))
    }

    pub(super) fn links(self) -> Vec<(String, String)> {
        let prefixed = PREFIXES
            .iter()
            .flat_map(|prefix| TOOLS.map(|tool| (format!("{prefix}{tool}"), tool)));
        let names = prefixed.chain(ALIASES.map(|(alias, tool)| (alias.to_owned(), tool)));
        names
            .map(|(name, tool)| (format!("usr/bin/{name}"), format!("{tool}-{}", self.0)))
            .collect()
    }

    pub(super) fn key(self) -> Digest {
        Digest::of_json(&("compiler", self.links()))
    }

    /// Writes the layer that points the usual names at this version.
    pub(super) fn write_links(self, out: &mut dyn Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(out);
        for directory in ["usr", "usr/bin"] {
            tar.append_data(
                &mut tree::header(EntryType::Directory, 0o755, 0),
                directory,
                io::empty(),
            )?;
        }
        for (name, target) in self.links() {
            tar.append_link(&mut tree::header(EntryType::Symlink, 0o777, 0), name, target)?;
        }
        tar.finish()
    }
}
