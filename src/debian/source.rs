//! An apt source: one suite of one archive.

use std::path::PathBuf;

use anyhow::Result;

use super::archive::Locations;
use super::keyring::Keyring;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    /// The archive, or `None` for Debian's, wherever that is mirrored.
    pub archive: Option<CustomArchive>,
    /// The suite's name. In a flat archive it is a folder, and ends with a slash.
    pub suite: String,
    pub components: Vec<String>,
}

/// An archive other than Debian's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CustomArchive {
    pub url: String,
    pub keyring: PathBuf,
}

impl Source {
    /// Returns the `main` component of one of Debian's suites.
    pub fn debian(suite: &str) -> Self {
        Self {
            archive: None,
            suite: suite.to_owned(),
            components: vec!["main".into()],
        }
    }

    pub fn is_debian(&self) -> bool {
        self.archive.is_none()
    }

    pub(super) fn is_flat(&self) -> bool {
        self.suite.ends_with('/')
    }

    /// Returns the folder of the release file, from the archive's root. It is empty or ends with a slash.
    pub(super) fn folder(&self) -> String {
        if self.is_flat() {
            self.suite.trim_start_matches("./").trim_start_matches('/').to_owned()
        } else {
            format!("dists/{}/", self.suite)
        }
    }

    pub(super) fn locations(&self) -> Locations {
        Locations {
            urls: self.archive.iter().map(|archive| archive.url.clone()).collect(),
            in_debian: self.is_debian(),
        }
    }

    /// Describes the source for a lock. The address is left out, so that another mirror needs no other lock.
    pub fn summary(&self) -> String {
        let owner = if self.is_debian() { "debian" } else { "archive" };
        format!("{owner} {} {}", self.suite, self.components.join(" "))
    }

    /// Reads the keys that may sign this source's release file.
    pub fn keyring(&self) -> Result<Keyring> {
        match &self.archive {
            None => Ok(Keyring::debian()),
            Some(archive) => Keyring::read(&archive.keyring),
        }
    }
}
