//! What dpkg has installed in an image, so that packages can be added to it.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Mode, OFlags};

use super::index::stanzas;
use super::lock::Package;
use super::{Reference, is_debian_name};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::tree;

const STATUS: &str = "var/lib/dpkg/status";
const LARGEST_FILE: u64 = 64 << 20;

/// The plain file at `path` in the uppermost of `layers` that has anything there. No link is followed.
fn read(layers: &[PathBuf], path: &str) -> Option<String> {
    let parts = tree::confined(Path::new(path)).ok()?;
    let (name, parents) = parts.split_last()?;
    let open = |layer: &PathBuf| {
        let folder = tree::descend(tree::open_root(layer).ok()?, parents, false, None).ok()?;
        let opened = rustix::fs::openat(
            folder,
            *name,
            OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        );
        Some(opened).filter(|opened| !matches!(opened, Err(rustix::io::Errno::NOENT)))
    };
    let mut bytes = Vec::new();
    std::fs::File::from(layers.iter().rev().find_map(open)?.ok()?)
        .take(LARGEST_FILE)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Only their names and versions mean anything.
pub fn packages(image: &Reference, layers: &[PathBuf]) -> Result<Vec<Package>> {
    let status = read(layers, STATUS)
        .ok_or_else(|| bad_input!("{image} has no /{STATUS}; packages can be added only to an image that has dpkg"))?;
    let installed = stanzas(&status).filter(|stanza| stanza.get("Status").is_some_and(|it| it.ends_with(" installed")));
    let native = installed.filter(|stanza| stanza.is_for_this_machine());
    let package = |stanza: super::index::Stanza| {
        let (name, version) = (
            stanza.get("Package")?.to_owned().try_into().ok()?,
            stanza.get("Version")?.to_owned(),
        );
        Some(Package {
            name,
            version,
            essential: false,
            file: String::new(),
            size: 0,
            sha256: Digest::of(""),
        })
    };
    Ok(native.filter_map(package).collect())
}

/// The release that an image of Debian says it is.
pub fn debian_suite(image: &Reference, layers: &[PathBuf]) -> Result<String> {
    let release = ["etc/os-release", "usr/lib/os-release"]
        .iter()
        .find_map(|path| read(layers, path))
        .unwrap_or_default();
    let value = |name| {
        Some(
            release
                .lines()
                .find_map(|line| line.strip_prefix(name))?
                .trim()
                .trim_matches(['"', '\'']),
        )
    };
    let suite = value("VERSION_CODENAME=").filter(|suite| value("ID=") == Some("debian") && is_debian_name(suite));
    suite.map(str::to_owned).ok_or_else(|| {
        bad_input!("{image} is not a Debian release; to add packages, write a definition with it as `base`, and `suite`, `archive` and `keyring`")
    })
}
