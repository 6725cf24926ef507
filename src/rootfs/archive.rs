//! Where packages come from: a definition's own archive; or for Debian's, the user's mirror, else the host's apt
//! sources, else the snapshot archive.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};

use crate::base::cancel;
use crate::base::digest::Digest;
use crate::base::download::{Downloader, without_login};
use crate::store::Store;

/// The one service that keeps every version that Debian has ever published.
const SNAPSHOT_ARCHIVE: &str = "https://snapshot.debian.org/archive/debian";

/// A file of the archive whose content is known in advance.
pub struct Pinned {
    pub label: String,
    /// From the archive's root.
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
    /// A day on which the archive held it, as `YYYY-MM-DD`.
    pub date: String,
}

/// Which archives may have a file.
#[derive(Clone)]
pub struct Whereabouts {
    pub urls: Vec<String>,
    /// After those, Debian's.
    pub in_debian: bool,
}

impl Whereabouts {
    pub const DEBIAN: Self = Self {
        urls: Vec::new(),
        in_debian: true,
    };
}

/// Reads no settings until something must be downloaded.
#[derive(Default)]
pub struct Archive(OnceLock<(Vec<String>, Downloader)>);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Archive {
    fn sources(&self) -> &(Vec<String>, Downloader) {
        self.0.get_or_init(|| {
            let apt = Path::new("/etc/apt");
            match variable("PROOFBOX_DEBIAN_MIRROR") {
                Some(mirror) => (vec![mirror], Downloader::new(None)),
                None => (apt_mirrors(apt), Downloader::new(apt_proxy(apt).as_deref())),
            }
        })
    }

    /// Asks each source in turn until `fetch` succeeds with one. `fetch` gets a function that downloads from it.
    /// Without a `date`, the snapshot archive is asked for its newest state.
    pub fn first<T>(
        &self,
        whereabouts: &Whereabouts,
        date: Option<&str>,
        fetch: impl Fn(&dyn Fn(&str, u64) -> Result<Vec<u8>>) -> Result<T>,
    ) -> Result<T> {
        let (mirrors, downloader) = self.sources();
        let snapshots = variable("PROOFBOX_DEBIAN_SNAPSHOT").unwrap_or_else(|| SNAPSHOT_ARCHIVE.to_owned());
        let snapshot = format!(
            "{}/{}T235959Z",
            snapshots.trim_end_matches('/'),
            date.unwrap_or("2999-12-31").replace('-', "")
        );
        let mut failures = String::new();
        let debians = mirrors.iter().chain([&snapshot]).filter(|_| whereabouts.in_debian);
        for source in whereabouts
            .urls
            .iter()
            .chain(debians)
            .map(|source| source.trim().trim_end_matches('/'))
        {
            match fetch(&|file, limit| downloader.get(&format!("{source}/{file}"), limit)) {
                Ok(found) => return Ok(found),
                Err(error) if error.to_string().starts_with(&without_login(source)) => {
                    failures += &format!("\n  {error:#}")
                }
                Err(error) => failures += &format!("\n  {}: {error:#}", without_login(source)),
            }
            cancel::check()?;
        }
        bail!("{failures}\n")
    }

    /// The file from the store, or from the first source that has it unaltered. `cure` ends the error message.
    pub fn file(&self, store: &Store, pinned: &Pinned, cure: &str) -> Result<Vec<u8>> {
        self.file_from(&Whereabouts::DEBIAN, store, pinned, cure)
    }

    pub fn file_from(&self, whereabouts: &Whereabouts, store: &Store, pinned: &Pinned, cure: &str) -> Result<Vec<u8>> {
        store.blob(pinned.sha256, || {
            let fetched = self.first(whereabouts, Some(&pinned.date), |get| {
                let bytes = get(&pinned.file, pinned.size)?;
                ensure!(Digest::of(&bytes) == pinned.sha256, "its SHA-256 is not the one pinned");
                Ok(bytes)
            });
            fetched.map_err(|failures| anyhow::anyhow!("{} can be had from no source:{failures}{cure}", pinned.label))
        })
    }
}

/// A settings file and the files of its `.d` folder, in apt's order.
fn apt_files(apt: &Path, name: &str) -> Vec<(std::path::PathBuf, String)> {
    let folder = std::fs::read_dir(apt.join(format!("{name}.d"))).into_iter().flatten();
    let mut paths: Vec<_> = folder.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.insert(0, apt.join(name));
    paths
        .into_iter()
        .filter_map(|path| std::fs::read_to_string(&path).ok().map(|text| (path, text)))
        .collect()
}

/// The sources that carry a plain Debian release, in either of apt's two formats.
fn apt_mirrors(apt: &Path) -> Vec<String> {
    let mut entries: Vec<(String, String)> = Vec::new();
    for (path, text) in apt_files(apt, "sources.list") {
        let text: Vec<&str> = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .map(str::trim_end)
            .collect();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("list") => entries.extend(text.iter().filter_map(|line| {
                let line = line
                    .trim_start()
                    .strip_prefix("deb")?
                    .strip_prefix([' ', '\t'])?
                    .trim_start();
                let mut words = if line.starts_with('[') {
                    line.split_once(']')?.1
                } else {
                    line
                }
                .split_whitespace();
                Some((words.next()?.to_owned(), words.next()?.to_owned()))
            })),
            Some("sources") => {
                for stanza in
                    super::index::stanzas(&text.join("\n")).filter(|stanza| stanza.get("Enabled") != Some("no"))
                {
                    let words = |name| {
                        stanza
                            .get(name)
                            .unwrap_or_default()
                            .split_whitespace()
                            .map(str::to_owned)
                    };
                    entries
                        .extend(words("URIs").flat_map(|uri| words("Suites").map(move |suite| (uri.clone(), suite))));
                }
            }
            _ => {}
        }
    }
    const RELEASES: [&str; 10] = [
        "buster",
        "bullseye",
        "bookworm",
        "trixie",
        "forky",
        "sid",
        "oldstable",
        "stable",
        "testing",
        "unstable",
    ];
    let mut mirrors = Vec::new();
    for (uri, _) in entries
        .into_iter()
        .filter(|(_, suite)| RELEASES.contains(&suite.as_str()))
    {
        let listed = match uri.strip_prefix("mirror+file:") {
            Some(list) => std::fs::read_to_string(list).unwrap_or_default(),
            None => uri,
        };
        for uri in listed.lines().filter_map(|line| line.split_whitespace().next()) {
            if ["http:", "https:", "file:"]
                .iter()
                .any(|scheme| uri.starts_with(scheme))
                && !mirrors.iter().any(|known| known == uri)
            {
                mirrors.push(uri.to_owned());
            }
        }
    }
    // Vendors name their suites after Debian's too; Debian's own archive is by convention in a folder of that name.
    mirrors.sort_by_key(|uri| !uri.trim_end_matches('/').ends_with("/debian"));
    mirrors
}

fn apt_proxy(apt: &Path) -> Option<String> {
    let files = apt_files(apt, "apt.conf");
    let mut settings = files
        .iter()
        .flat_map(|(_, text)| text.lines())
        .filter_map(|line| line.trim().split_once(char::is_whitespace));
    let (_, value) = settings.rfind(|(name, _)| name.eq_ignore_ascii_case("Acquire::http::Proxy"))?;
    value
        .split('"')
        .nth(1)
        .filter(|proxy| proxy.contains("://"))
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_apts_formats_give_their_debian_mirrors() {
        let apt = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            std::fs::create_dir_all(apt.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(apt.path().join(name), text).unwrap();
        };
        write(
            "sources.list",
            "deb https://vendor.test/apt stable main\n# deb http://off.test/debian sid main\ndeb [arch=amd64 a=b] http://a.test/debian bookworm main\ndeb http://u.test/ubuntu noble main\n",
        );
        write("mirrors", "http://c.test/debian\tpriority:1\n");
        let listed = format!("URIs: mirror+file:{}/mirrors\nSuites: trixie\n", apt.path().display());
        write(
            "sources.list.d/x.sources",
            &format!(
                "Types: deb\n# note\nuris: http://b.test/debian/\nSuites: x trixie\n\nURIs: http://s.test/s\nSuites: trixie-security\n\nEnabled: no\nURIs: http://no.test/debian\nSuites: sid\n\n{listed}"
            ),
        );
        write("sources.list.d/old.list.save", "deb http://saved.test/debian sid main");
        write(
            "apt.conf.d/proxy",
            "// Acquire::http::Proxy \"http://old.test\";\nAcquire::HTTP::Proxy \"http://p.test:3142\";",
        );
        assert_eq!(
            apt_mirrors(apt.path()),
            [
                "http://a.test/debian",
                "http://b.test/debian/",
                "http://c.test/debian",
                "https://vendor.test/apt"
            ]
        );
        assert_eq!(apt_proxy(apt.path()).as_deref(), Some("http://p.test:3142"));
    }
}
