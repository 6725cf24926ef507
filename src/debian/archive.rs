//! Downloading from package archives.
//!
//! A definition's own archive is asked first. Debian's files come from the user's mirror, or else from those of the
//! host's apt, or else from Debian's own; and last from the snapshot archive.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};

use super::apt_config;
use crate::base::cancel;
use crate::base::digest::Digest;
use crate::base::download::{self, Downloader, Refusal, Unreachable, without_login};
use crate::store::Store;

pub const DOWNLOADS_AT_ONCE: usize = 8;
/// A host whose apt knows no mirror of Debian uses these: three official ones, and the archive of old releases.
const OFFICIAL_MIRRORS: [&str; 4] = [
    "http://ftp.us.debian.org/debian",
    "http://ftp.de.debian.org/debian",
    "http://ftp.jp.debian.org/debian",
    "http://archive.debian.org/debian",
];
/// This service keeps every version that Debian has ever published.
const SNAPSHOT_ARCHIVE: &str = "https://snapshot.debian.org/archive/debian";
/// The snapshot archive answers a date in the future with its newest state.
const FAR_FUTURE: &str = "2999-12-31";
const CURE_FOR_AN_OUTAGE: &str = "Try again later, or name a mirror that you can reach in PROOFBOX_DEBIAN_MIRROR.";

/// A file of an archive whose content is known in advance.
pub struct Pinned {
    /// What messages call the file.
    pub label: String,
    /// The path from the archive's root.
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
    /// A day on which the archive held the file, as `YYYY-MM-DD`.
    pub date: String,
}

/// The archives that may have a file.
#[derive(Clone)]
pub struct Locations {
    pub urls: Vec<String>,
    /// Whether Debian's mirrors are asked after `urls`.
    pub in_debian: bool,
}

impl Locations {
    pub const DEBIAN: Self = Self {
        urls: Vec::new(),
        in_debian: true,
    };
}

/// One copy of an archive.
pub(super) struct Mirror<'a> {
    url: &'a str,
    downloader: &'a Downloader,
}

impl Mirror<'_> {
    /// Downloads the file at `path` from the archive's root. Fails if it is longer than `limit`.
    pub fn get(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        self.downloader.get(&format!("{}/{path}", self.url), limit)
    }

    /// Describes a failure in one line that begins with an address.
    fn describe(&self, error: &anyhow::Error) -> String {
        let names_its_url = error.is::<Refusal>() || error.is::<Unreachable>();
        if names_its_url {
            format!("{error:#}")
        } else {
            format!("{}: {error:#}", without_login(self.url))
        }
    }
}

/// Why each mirror failed. It is shown as an indented list, between a headline and a cure.
#[derive(Debug, thiserror::Error)]
#[error("\n  {}\n", .reasons.join("\n  "))]
pub(super) struct MirrorFailures {
    reasons: Vec<String>,
    /// Whether the last source, which is the most complete one, said that it has no such file.
    is_gone: bool,
}

/// A client for all archives. It reads no settings until something must be downloaded.
#[derive(Default)]
pub struct Archive {
    settings: OnceLock<Settings>,
}

struct Settings {
    debian_mirrors: Vec<String>,
    downloader: Downloader,
}

impl Settings {
    fn read() -> Self {
        let apt = Path::new("/etc/apt");
        match variable("PROOFBOX_DEBIAN_MIRROR") {
            Some(mirror) => Self {
                debian_mirrors: vec![mirror],
                downloader: Downloader::new(None),
            },
            None => {
                let mut debian_mirrors = apt_config::mirrors(apt);
                if debian_mirrors.is_empty() {
                    debian_mirrors = OFFICIAL_MIRRORS.map(String::from).into();
                }
                Self {
                    debian_mirrors,
                    downloader: Downloader::new(apt_config::proxy(apt).as_deref()),
                }
            }
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Returns the address of Debian's archive as it was at the end of `date`, or as it is now.
fn snapshot_url(date: Option<&str>) -> String {
    let root = variable("PROOFBOX_DEBIAN_SNAPSHOT").unwrap_or_else(|| SNAPSHOT_ARCHIVE.to_owned());
    let day = date.unwrap_or(FAR_FUTURE).replace('-', "");
    format!("{}/{day}T235959Z", root.trim_end_matches('/'))
}

impl Archive {
    /// Calls `fetch` with each mirror in turn, until it succeeds. `date` selects the state of the snapshot archive.
    pub(super) fn try_mirrors<T>(
        &self,
        locations: &Locations,
        date: Option<&str>,
        fetch: impl Fn(&Mirror) -> Result<T>,
    ) -> Result<T, MirrorFailures> {
        let settings = self.settings.get_or_init(Settings::read);
        let mut urls = locations.urls.clone();
        if locations.in_debian {
            urls.extend_from_slice(&settings.debian_mirrors);
            urls.push(snapshot_url(date));
        }
        let mut reasons = Vec::new();
        let mut is_gone = false;
        // The snapshot archive limits its rate, and nothing comes after it.
        let patient = settings.downloader.clone().with_patience();
        for (number, url) in (1..).zip(&urls) {
            let is_snapshot = locations.in_debian && number == urls.len();
            let mirror = Mirror {
                url: url.trim().trim_end_matches('/'),
                downloader: if is_snapshot { &patient } else { &settings.downloader },
            };
            let error = match fetch(&mirror) {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            is_gone = download::is_not_found(&error);
            let reason = mirror.describe(&error);
            tracing::debug!(reason, "a mirror failed");
            reasons.push(reason);
            if cancel::check().is_err() {
                break;
            }
        }
        Err(MirrorFailures { reasons, is_gone })
    }

    /// Returns a file of Debian's archive, from the store if it is there. `cure` says what to do if the file is gone.
    pub fn file(&self, store: &Store, pinned: &Pinned, cure: &str) -> Result<Vec<u8>> {
        self.file_from(&Locations::DEBIAN, store, pinned, cure)
    }

    /// Returns a locked package's `.deb`, from the store if it is there.
    pub fn package(&self, locations: &Locations, store: &Store, pinned: &Pinned) -> Result<Vec<u8>> {
        let cure = "The archive has moved on. Run again with --relock to lock the current versions.";
        self.file_from(locations, store, pinned, cure)
    }

    fn file_from(&self, locations: &Locations, store: &Store, pinned: &Pinned, cure: &str) -> Result<Vec<u8>> {
        let download = |mirror: &Mirror| {
            let bytes = mirror.get(&pinned.file, pinned.size)?;
            ensure!(Digest::of(&bytes) == pinned.sha256, "its SHA-256 is not the one pinned");
            Ok(bytes)
        };
        store.blob(pinned.sha256, || {
            self.try_mirrors(locations, Some(&pinned.date), download)
                .map_err(|failures| {
                    let cure = if failures.is_gone { cure } else { CURE_FOR_AN_OUTAGE };
                    anyhow!("{} can be had from no source:{failures}{cure}", pinned.label)
                })
        })
    }
}
