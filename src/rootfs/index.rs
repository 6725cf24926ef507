//! The packages of apt archives, trusted only through their signatures.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature};

use super::Archive;
use super::apt::{Keyring, Signed, Source};
use super::archive::Whereabouts;
use super::lock::Package;
use crate::base::digest::Digest;
use crate::base::version;
use crate::tree::{self, Allowance};

const LARGEST_RELEASE_FILE: u64 = 4 << 20;

pub struct Index {
    /// The release's day, as `YYYY-MM-DD`.
    pub date: String,
    /// The newest version of each package.
    pub entries: BTreeMap<String, Entry>,
}

pub struct Entry {
    pub package: Package,
    /// `Pre-Depends` and `Depends`, as written.
    pub depends: String,
    pub provides: String,
}

/// What the archive has signed of a suite.
pub(super) struct Release {
    folder: String,
    date: String,
    sums: String,
}

type Get<'a> = &'a dyn Fn(&str, u64) -> Result<Vec<u8>>;

impl Release {
    pub fn fetch(get: Get, source: &Source, keyring: &Keyring) -> Result<Self> {
        let (folder, suite) = (source.folder(), source.suite.as_str());
        let release = signed_text(&|name, limit| get(&format!("{folder}{name}"), limit), source, keyring)?;
        let release = stanzas(&release).next().context("InRelease is empty")?;
        let names = ["Codename", "Suite"].map(|field| release.get(field));
        let is_unnamed = source.is_flat() || source.archive.is_some() && names == [None, None];
        ensure!(
            is_unnamed || names.contains(&Some(suite)),
            "InRelease is signed, but for another release than {suite}"
        );
        let date = day(release.get("Date").unwrap_or_default()).context("InRelease has no date")?;
        Ok(Self {
            folder,
            date,
            sums: release.get("SHA256").unwrap_or_default().to_owned(),
        })
    }

    /// The list of packages in `folder`, in the smallest form that is signed; `None` if none is.
    fn packages(&self, get: Get, folder: &str) -> Result<Option<String>> {
        let mut forms = ["Packages.xz", "Packages.gz", "Packages"]
            .map(|name| format!("{folder}{name}"))
            .into_iter();
        let Some(name) = forms.find(|name| self.listing(name).is_ok()) else {
            return Ok(None);
        };
        let (packed, mut text) = (self.file(get, &name)?, Vec::new());
        Allowance::for_packed(packed.len() as u64)?.copy(tree::decompressed(&packed[..])?, &mut text)?;
        Ok(Some(String::from_utf8_lossy(&text).into_owned()))
    }

    fn all_packages(&self, get: Get, source: &Source) -> Result<String> {
        if source.is_flat() {
            return self.packages(get, "")?.context("InRelease does not list Packages");
        }
        let mut lists = Vec::new();
        for component in &source.components {
            let native = self.packages(get, &format!("{component}/binary-amd64/"))?;
            // Debian's list for amd64 has these too.
            let common = if source.archive.is_some() {
                self.packages(get, &format!("{component}/binary-all/"))?
            } else {
                None
            };
            ensure!(
                native.is_some() || common.is_some(),
                "InRelease lists no packages of a component {component} for amd64"
            );
            lists.extend(native.into_iter().chain(common));
        }
        Ok(lists.join("\n\n"))
    }

    /// A file's SHA-256 and size.
    pub fn listing(&self, name: &str) -> Result<(Digest, u64)> {
        let mut lines = self
            .sums
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        let words = lines.find(|words| words.get(2) == Some(&name));
        let words = words.with_context(|| format!("InRelease does not list {name}"))?;
        Ok((words[0].parse()?, words[1].parse()?))
    }

    pub fn file(&self, get: Get, name: &str) -> Result<Vec<u8>> {
        let (sha256, size) = self.listing(name)?;
        let bytes = get(&format!("{}{name}", self.folder), size)?;
        ensure!(
            Digest::of(&bytes) == sha256,
            "{name} is not the file that InRelease signs"
        );
        Ok(bytes)
    }
}

impl Index {
    pub fn fetch(archive: &Archive, sources: &[Source]) -> Result<Self> {
        let (mut debians_date, mut own_date, mut lists) = (None, None, Vec::new());
        for source in sources {
            let (keyring, suite) = (source.keyring()?, &source.suite);
            let urls = Vec::from_iter(source.archive.iter().map(|own| own.url.clone()));
            let fetched = archive.first(
                &Whereabouts {
                    in_debian: urls.is_empty(),
                    urls,
                },
                None,
                |get| {
                    let release = Release::fetch(get, source, &keyring)?;
                    Ok((release.all_packages(get, source)?, release.date))
                },
            );
            let (list, date) = fetched.map_err(|failures| match source.archive {
                None => anyhow!("no source has a signed Debian {suite}:{failures}Name a mirror in PROOFBOX_DEBIAN_MIRROR."),
                Some(_) => anyhow!("the archive has no signed {suite}:{failures}Check the definition's `archive`, `suite`, `components` and `keyring`."),
            })?;
            let newest = if source.archive.is_none() {
                &mut debians_date
            } else {
                &mut own_date
            };
            *newest = newest.take().max(Some(date));
            lists.push(list);
        }
        // The date is for Debian's snapshot archive.
        Self::parse(debians_date.or(own_date).unwrap_or_default(), &lists.join("\n\n"))
    }

    pub fn parse(date: String, text: &str) -> Result<Self> {
        let mut entries: BTreeMap<String, Entry> = BTreeMap::new();
        for stanza in stanzas(text).filter(Stanza::is_for_this_machine) {
            let field = |name| stanza.get(name).with_context(|| format!("a package has no {name}"));
            let name = field("Package")?;
            let package = Package {
                name: name.to_owned().try_into().map_err(anyhow::Error::msg)?,
                version: field("Version")?.to_owned(),
                essential: stanza.get("Essential") == Some("yes"),
                file: field("Filename")?.trim_start_matches("./").to_owned(),
                size: field("Size")?.parse()?,
                sha256: field("SHA256")?.parse()?,
            };
            if entries
                .get(name)
                .is_none_or(|known| version::compare_debian(&known.package.version, &package.version).is_lt())
            {
                let depends = ["Pre-Depends", "Depends"]
                    .map(|name| stanza.get(name).unwrap_or_default())
                    .join(",");
                let provides = stanza.get("Provides").unwrap_or_default().to_owned();
                entries.insert(
                    name.to_owned(),
                    Entry {
                        package,
                        depends,
                        provides,
                    },
                );
            }
        }
        Ok(Self { date, entries })
    }
}

/// The release file, if one of the keys has signed it, and nothing else of what came with it.
fn signed_text(get: Get, source: &Source, keyring: &Keyring) -> Result<String> {
    let text = match get("InRelease", LARGEST_RELEASE_FILE) {
        Ok(signed) => {
            let (message, _) = CleartextSignedMessage::from_string(&String::from_utf8(signed)?)
                .context("InRelease is not a signed message")?;
            keyring.check("InRelease", &Signed::Inline(&message))?;
            message.signed_text()
        }
        // Some small archives have only the older form.
        Err(error) if source.archive.is_some() => {
            let Ok(release) = get("Release", LARGEST_RELEASE_FILE) else {
                return Err(error);
            };
            let signatures = get("Release.gpg", LARGEST_RELEASE_FILE)?;
            let (signatures, _) =
                DetachedSignature::from_reader_many(&signatures[..]).context("Release.gpg is not a signature")?;
            let signatures: Vec<_> = signatures.map_while(Result::ok).collect();
            keyring.check("Release", &Signed::Detached(&signatures, &release))?;
            String::from_utf8(release)?
        }
        Err(error) => return Err(error),
    };
    Ok(text.replace("\r\n", "\n"))
}

/// From `Sat, 09 Aug 2025 09:16:30 UTC`.
fn day(date: &str) -> Option<String> {
    const MONTHS: [&str; 12] = [
        "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
    ];
    let [_, day, month, year, ..] = date.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(format!(
        "{year}-{:02}-{day:0>2}",
        MONTHS.iter().position(|name| *name == month)? + 1
    ))
}

/// One paragraph of a Debian control file.
pub struct Stanza<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Stanza<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(field, _)| field.eq_ignore_ascii_case(name))
            .map(|(_, value)| *value)
    }

    pub fn is_for_this_machine(&self) -> bool {
        matches!(self.get("Architecture"), None | Some("amd64" | "all"))
    }
}

pub fn stanzas(text: &str) -> impl Iterator<Item = Stanza<'_>> {
    text.split("\n\n")
        .filter(|paragraph| !paragraph.trim().is_empty())
        .map(|paragraph| {
            // A field runs on through the indented lines after it.
            let ends = paragraph
                .match_indices('\n')
                .map(|(at, _)| at)
                .filter(|at| !paragraph[at + 1..].starts_with([' ', '\t']));
            let mut start = 0;
            let fields = ends
                .chain([paragraph.len()])
                .map(|end| &paragraph[std::mem::replace(&mut start, end)..end]);
            Stanza(
                fields
                    .filter_map(|field| field.split_once(':'))
                    .map(|(name, value)| (name.trim(), value.trim()))
                    .collect(),
            )
        })
}
