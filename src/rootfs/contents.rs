//! Which Debian package holds a file that a build looks for.

use std::io::{BufRead, BufReader};

use anyhow::{Result, anyhow};

use super::Archive;
use super::apt::Source;
use super::archive::Whereabouts;
use super::index::Release;
use crate::base::{cancel, download, notice};
use crate::store::Store;

const LISTS: [&str; 2] = ["main/Contents-amd64.gz", "main/Contents-all.gz"];
/// The whole list is over half a gigabyte.
const KEPT: [&str; 10] = [
    "bin/",
    "sbin/",
    "usr/bin/",
    "usr/sbin/",
    "usr/include/",
    "usr/lib/x86_64-linux-gnu/",
    "usr/lib/cmake/",
    "usr/lib/pkgconfig/",
    "usr/share/cmake/",
    "usr/share/pkgconfig/",
];

/// Lines of a path, spaces, and `section/package` for each package that has it, with commas between.
pub struct Contents(String);

impl Contents {
    pub fn fetch(archive: &Archive, store: &Store, suite: &str) -> Result<Self> {
        notice::say(format!("reading the list of files in Debian {suite}"));
        let source = Source::debian(suite);
        let keyring = source.keyring()?;
        let fetched = archive.first(&Whereabouts::DEBIAN, None, |get| {
            let (release, mut kept, mut line) = (Release::fetch(get, &source, &keyring)?, String::new(), Vec::new());
            for name in LISTS {
                let packed = store.blob(release.listing(name)?.0, || release.file(get, name))?;
                let mut lines = BufReader::with_capacity(1 << 16, download::decompress(name, &packed)?);
                while lines.read_until(b'\n', &mut line)? > 0 {
                    if KEPT.iter().any(|folder| line.starts_with(folder.as_bytes())) {
                        kept += &String::from_utf8_lossy(&line);
                    }
                    line.clear();
                }
                cancel::check()?;
            }
            Ok(Self(kept))
        });
        fetched.map_err(|failures| anyhow!("no source has the list of files in Debian {suite}:{failures}"))
    }

    /// The package with a file for which `is_wanted` holds. The plainest path wins, and then the shortest name.
    pub fn provider(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
        let entries = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let found = entries
            .map(|(path, packages)| (path.trim_end(), packages))
            .filter(|(path, _)| is_wanted(path));
        let ranked = found.flat_map(|(path, packages)| {
            let depth = path.replace("/x86_64-linux-gnu/", "/").matches('/').count();
            packages
                .split(',')
                .filter_map(move |it| it.rsplit('/').next().map(|name| (depth, name.len(), name)))
        });
        ranked.min().map(|(_, _, name)| name)
    }
}
