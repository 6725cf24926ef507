//! Reading which release an image is and what dpkg has installed in it, so that packages can be added.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::control::{Stanza, stanzas};
use super::package::{PackageName, is_debian_name};
use super::resolve::InstalledPackage;
use crate::base::error::bad_input;
use crate::base::text;
use crate::tree;

const STATUS: &str = "var/lib/dpkg/status";
const MAX_FILE_SIZE: u64 = 64 << 20;

/// Lists the packages in the unpacked `layers` of the image named `image`.
pub fn packages(image: &str, layers: &[PathBuf]) -> Result<Vec<InstalledPackage>> {
    let status = read(layers, STATUS)
        .ok_or_else(|| bad_input!("{image} has no /{STATUS}; packages can be added only to an image that has dpkg"))?;
    Ok(stanzas(&status).filter_map(|stanza| installed(&stanza)).collect())
}

fn installed(stanza: &Stanza) -> Option<InstalledPackage> {
    if !stanza.get("Status")?.ends_with(" installed") || !stanza.is_native() {
        return None;
    }
    Some(InstalledPackage {
        name: PackageName::try_from(stanza.get("Package")?.to_owned()).ok()?,
        version: stanza.get("Version")?.to_owned(),
    })
}

/// Returns the suite that an image of Debian says it is.
pub fn debian_suite(image: &str, layers: &[PathBuf]) -> Result<String> {
    let os_release = read(layers, "etc/os-release")
        .or_else(|| read(layers, "usr/lib/os-release"))
        .unwrap_or_default();
    let value_after = |prefix| {
        let value = os_release.lines().find_map(|line| line.strip_prefix(prefix))?;
        Some(value.trim().trim_matches(['"', '\'']))
    };
    match value_after("VERSION_CODENAME=") {
        Some(suite) if value_after("ID=") == Some("debian") && is_debian_name(suite) => Ok(suite.to_owned()),
        _ => Err(bad_input!(
            "{image} is not a Debian release; to add packages, write a definition with it as `base`, \
             and `suite`, `archive` and `keyring`"
        )),
    }
}

fn read(layers: &[PathBuf], path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    open(layers, path)?.take(MAX_FILE_SIZE).read_to_end(&mut bytes).ok()?;
    Some(text::decode(&bytes).into_owned())
}

/// Opens `path` in the uppermost layer that has anything there. No link is followed, since it could lead to the host.
fn open(layers: &[PathBuf], path: &str) -> Option<File> {
    let components = tree::confined(Path::new(path)).ok()?;
    let (name, parents) = components.split_last()?;
    let open_folder = |layer: &PathBuf| tree::descend(tree::open_root(layer).ok()?, parents, false, None).ok();
    for folder in layers.iter().rev().filter_map(open_folder) {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match rustix::fs::openat(folder, *name, flags, Mode::empty()) {
            Ok(file) => return Some(file.into()),
            Err(Errno::NOENT) => {}
            Err(_) => return None,
        }
    }
    None
}
