//! A suite's release file, which signs the hashes of its other files.

use anyhow::{Context, Result, ensure};

use super::archive::Mirror;
use super::control::stanzas;
use super::keyring::Keyring;
use super::source::Source;
use crate::base::digest::Digest;

const MAX_RELEASE_FILE_SIZE: u64 = 4 << 20;
const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

/// A release file whose signature has been verified.
pub struct Release<'a> {
    mirror: &'a Mirror<'a>,
    folder: String,
    /// The day of the release, as `YYYY-MM-DD`.
    pub date: String,
    /// The `SHA256` field: a line of hash, size and name for each file.
    checksums: String,
}

/// What a release file says about another file.
pub struct Checksum {
    pub sha256: Digest,
    pub size: u64,
}

impl<'a> Release<'a> {
    pub fn fetch(mirror: &'a Mirror, source: &Source, keyring: &Keyring) -> Result<Self> {
        let text = fetch_signed_text(mirror, source, keyring)?.replace("\r\n", "\n");
        let fields = stanzas(&text).next().context("InRelease is empty")?;

        // Without this check, a mirror could answer with the signed file of another suite.
        let suite = source.suite.as_str();
        let names = [fields.get("Codename"), fields.get("Suite")];
        let has_no_name = source.is_flat() || (!source.is_debian() && names == [None, None]);
        ensure!(
            has_no_name || names.contains(&Some(suite)),
            "InRelease is signed, but for another release than {suite}"
        );

        Ok(Self {
            mirror,
            folder: source.folder(),
            date: fields.get("Date").and_then(iso_day).context("InRelease has no date")?,
            checksums: fields.get("SHA256").unwrap_or_default().to_owned(),
        })
    }

    pub fn lists(&self, name: &str) -> bool {
        self.checksum(name).is_ok()
    }

    pub fn checksum(&self, name: &str) -> Result<Checksum> {
        for line in self.checksums.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            if let [sha256, size, listed, ..] = words[..]
                && listed == name
            {
                return Ok(Checksum {
                    sha256: sha256.parse()?,
                    size: size.parse()?,
                });
            }
        }
        anyhow::bail!("InRelease does not list {name}")
    }

    /// Downloads one of the files that the release lists, and verifies it.
    pub fn download(&self, name: &str) -> Result<Vec<u8>> {
        let checksum = self.checksum(name)?;
        let bytes = self.mirror.get(&format!("{}{name}", self.folder), checksum.size)?;
        ensure!(
            Digest::of(&bytes) == checksum.sha256,
            "{name} is not the file that InRelease signs"
        );
        Ok(bytes)
    }
}

fn fetch_signed_text(mirror: &Mirror, source: &Source, keyring: &Keyring) -> Result<String> {
    let get = |name: &str| mirror.get(&format!("{}{name}", source.folder()), MAX_RELEASE_FILE_SIZE);
    match get("InRelease") {
        Ok(in_release) => keyring.verify_inline(in_release),
        Err(error) if source.is_debian() => Err(error),
        // Some small archives have only the older form, with the signature in a file of its own.
        Err(error) => match get("Release") {
            Ok(release) => keyring.verify_detached(release, &get("Release.gpg")?),
            Err(_) => Err(error),
        },
    }
}

/// Turns `Sat, 09 Aug 2025 09:16:30 UTC` into `2025-08-09`.
fn iso_day(date: &str) -> Option<String> {
    let words: Vec<&str> = date.split_whitespace().collect();
    let [_weekday, day, month, year, ..] = words[..] else {
        return None;
    };
    let month = MONTHS.iter().position(|name| *name == month)? + 1;
    Some(format!("{year}-{month:02}-{day:0>2}"))
}
