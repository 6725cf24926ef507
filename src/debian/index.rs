//! The packages that some apt sources offer, trusted only through their signatures.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};

use super::archive::Archive;
use super::control::{Stanza, stanzas};
use super::package::Package;
use super::release::Release;
use super::source::Source;
use crate::base::{text, version};
use crate::tree::{self, Allowance};

/// The forms of a package list, smallest first.
const LIST_NAMES: [&str; 3] = ["Packages.xz", "Packages.gz", "Packages"];

pub struct Index {
    /// The day of the newest release, as `YYYY-MM-DD`.
    pub date: String,
    /// The newest version of each package, by name.
    pub(super) entries: BTreeMap<String, Entry>,
}

pub(super) struct Entry {
    pub package: Package,
    /// The fields `Pre-Depends` and `Depends`, joined by a comma.
    pub depends: String,
    pub provides: String,
}

/// The package lists of one source, as one text.
struct PackageList {
    date: String,
    text: String,
}

impl Index {
    pub fn fetch(archive: &Archive, sources: &[Source]) -> Result<Self> {
        let mut debian_date = None;
        let mut custom_date = None;
        let mut texts = Vec::new();
        for source in sources {
            let list = PackageList::fetch(archive, source)?;
            tracing::debug!(source = source.summary(), date = list.date, "read a package list");
            if source.is_debian() {
                debian_date = debian_date.max(Some(list.date));
            } else {
                custom_date = custom_date.max(Some(list.date));
            }
            texts.push(list.text);
        }
        // Debian's date wins, because it selects the state of Debian's snapshot archive.
        let date = debian_date.or(custom_date).unwrap_or_default();
        Self::parse(date, &texts.join("\n\n"))
    }

    pub(super) fn parse(date: String, text: &str) -> Result<Self> {
        let mut entries: BTreeMap<String, Entry> = BTreeMap::new();
        for stanza in stanzas(text).filter(Stanza::is_native) {
            let entry = Entry::parse(&stanza)?;
            let name = entry.package.name.as_str();
            let is_newest = entries
                .get(name)
                .is_none_or(|known| version::compare_debian(&known.package.version, &entry.package.version).is_lt());
            if is_newest {
                entries.insert(name.to_owned(), entry);
            }
        }
        Ok(Self { date, entries })
    }
}

impl Entry {
    fn parse(stanza: &Stanza) -> Result<Self> {
        let required = |name| stanza.get(name).with_context(|| format!("a package has no {name}"));
        let optional = |name| stanza.get(name).unwrap_or_default();
        let package = Package {
            name: required("Package")?.to_owned().try_into().map_err(anyhow::Error::msg)?,
            version: required("Version")?.to_owned(),
            essential: optional("Essential") == "yes",
            file: required("Filename")?.trim_start_matches("./").to_owned(),
            size: required("Size")?.parse()?,
            sha256: required("SHA256")?.parse()?,
        };
        Ok(Self {
            package,
            depends: format!("{},{}", optional("Pre-Depends"), optional("Depends")),
            provides: optional("Provides").to_owned(),
        })
    }
}

impl PackageList {
    fn fetch(archive: &Archive, source: &Source) -> Result<Self> {
        let keyring = source.keyring()?;
        let fetched = archive.try_mirrors(&source.locations(), None, |mirror| {
            let release = Release::fetch(mirror, source, &keyring)?;
            Ok(Self {
                text: download_all_lists(&release, source)?,
                date: release.date,
            })
        });
        let suite = &source.suite;
        fetched.map_err(|failures| {
            if source.is_debian() {
                anyhow!("no source has a signed Debian {suite}:{failures}Name a mirror in PROOFBOX_DEBIAN_MIRROR.")
            } else {
                anyhow!(
                    "the archive has no signed {suite}:{failures}\
                     Check the definition's `archive`, `suite`, `components` and `keyring`."
                )
            }
        })
    }
}

/// Downloads the lists of all of the source's components, and joins them.
fn download_all_lists(release: &Release, source: &Source) -> Result<String> {
    if source.is_flat() {
        return download_list(release, "")?.context("InRelease does not list Packages");
    }
    // Debian's list for amd64 includes the packages for all architectures. Other archives may keep them apart.
    let architectures: &[&str] = if source.is_debian() {
        &["amd64"]
    } else {
        &["amd64", "all"]
    };
    let mut lists = Vec::new();
    for component in &source.components {
        let count_before = lists.len();
        for architecture in architectures {
            lists.extend(download_list(release, &format!("{component}/binary-{architecture}/"))?);
        }
        ensure!(
            lists.len() > count_before,
            "InRelease lists no packages of a component {component} for amd64"
        );
    }
    Ok(lists.join("\n\n"))
}

/// Downloads the package list in `folder`. Returns `None` if the release signs none there.
fn download_list(release: &Release, folder: &str) -> Result<Option<String>> {
    let paths = LIST_NAMES.map(|name| format!("{folder}{name}"));
    let Some(path) = paths.iter().find(|path| release.lists(path)) else {
        return Ok(None);
    };
    let packed = release.download(path)?;
    let mut list = Vec::new();
    Allowance::for_packed(packed.len() as u64)?.copy(tree::decompressed(&packed[..])?, &mut list)?;
    Ok(Some(text::decode(&list).into_owned()))
}
