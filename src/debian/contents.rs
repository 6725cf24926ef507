//! Finding the Debian package that holds a file which a build looks for.

use std::io::{BufRead, BufReader};

use anyhow::{Result, anyhow};

use super::archive::{Archive, Locations};
use super::release::Release;
use super::source::Source;
use crate::base::{cancel, compression, notice};
use crate::store::Store;

const LISTS: [&str; 2] = ["main/Contents-amd64.gz", "main/Contents-all.gz"];
/// Only the files under these folders are kept, since the whole list is over half a gigabyte.
const KEPT_FOLDERS: [&str; 10] = [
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

/// The programs, headers and libraries of a Debian suite.
pub struct Contents {
    /// Each line is like `usr/bin/tool    devel/one,utils/other`.
    lines: String,
}

impl Contents {
    pub fn fetch(archive: &Archive, store: &Store, suite: &str) -> Result<Self> {
        notice::say(format!("reading the list of files in Debian {suite}"));
        let source = Source::debian(suite);
        let keyring = source.keyring()?;
        let fetched = archive.try_mirrors(&Locations::DEBIAN, None, |mirror| {
            let release = Release::fetch(mirror, &source, &keyring)?;
            let mut contents = Self { lines: String::new() };
            for name in LISTS {
                let packed = store.blob(release.checksum(name)?.sha256, || release.download(name))?;
                contents.add(name, &packed)?;
                cancel::check()?;
            }
            Ok(contents)
        });
        fetched.map_err(|failures| anyhow!("no source has the list of files in Debian {suite}:{failures}"))
    }

    fn add(&mut self, name: &str, packed: &[u8]) -> Result<()> {
        let mut reader = BufReader::with_capacity(1 << 16, compression::decompress(name, packed)?);
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 {
            if KEPT_FOLDERS.iter().any(|folder| line.starts_with(folder.as_bytes())) {
                self.lines += &String::from_utf8_lossy(&line);
            }
            line.clear();
        }
        Ok(())
    }

    /// Returns a package with a file for which `is_wanted` holds. The shallowest path wins, then the shortest name.
    pub fn provider(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
        let mut candidates = Vec::new();
        for (path, packages) in self.lines.lines().filter_map(|line| line.rsplit_once(' ')) {
            let path = path.trim_end();
            if is_wanted(path) {
                let depth = path.replace("/x86_64-linux-gnu/", "/").matches('/').count();
                let names = packages.split(',').filter_map(|package| package.rsplit('/').next());
                candidates.extend(names.map(|name| (depth, name)));
            }
        }
        let (_, name) = candidates
            .into_iter()
            .min_by_key(|&(depth, name)| (depth, name.len(), name))?;
        Some(name)
    }
}
