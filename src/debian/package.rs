//! One version of a package, pinned by its hash.

use serde::{Deserialize, Serialize};

use super::archive::Pinned;
use crate::base::digest::Digest;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PackageName(String);

impl PackageName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PackageName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let name = name.trim().to_ascii_lowercase();
        if !is_debian_name(&name) {
            return Err(format!(
                "{name:?} is not a Debian package's name; versions go in the lock"
            ));
        }
        Ok(Self(name))
    }
}

/// Returns whether `name` is spelt as Debian spells its packages, suites and components.
pub fn is_debian_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "+-.".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    pub name: PackageName,
    pub version: String,
    /// An essential package is needed before dpkg can run, so we unpack it first.
    #[serde(default)]
    pub essential: bool,
    /// The path of the `.deb` from the archive's root.
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
}

impl Package {
    /// Returns the package's file, which the archive held on `date`.
    pub fn pinned(&self, date: &str) -> Pinned {
        Pinned {
            label: format!("package {} {}", self.name.0, self.version),
            file: self.file.clone(),
            size: self.size,
            sha256: self.sha256,
            date: date.to_owned(),
        }
    }
}
