//! Installing locked packages in a sandbox with one uid, and taking the result out as a layer.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use super::archive::{Archive, DOWNLOADS_AT_ONCE, Locations};
use super::deb::Deb;
use super::lock::Locked;
use super::package::Package;
use crate::base::digest::Digest;
use crate::base::units::{counted, show_size};
use crate::base::{notice, parallel, text};
use crate::sandbox::{Command, Input, Sandbox, Spec, host};
use crate::store::Store;
use crate::tree::{self, FIXED_MTIME, Times};

// The text of these scripts, comments included, is part of each layer's key. After any edit, every store builds its
// root filesystems again.
const SCRIPT: &str = concat!(include_str!("install.sh"), include_str!("tidy.sh"));
const SCRIPT_ON_AN_IMAGE: &str = concat!(include_str!("install.sh"), include_str!("tidy-image.sh"));
/// Raise this when a change to the Rust code alters what is built.
const REVISION: u32 = 1;
/// With a merged `/usr`, these top-level folders are links into it.
const MERGED_FOLDERS: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
const LOG_LINES_SHOWN: usize = 25;

/// What packages are installed on.
#[derive(Clone, Copy)]
pub enum BaseKind {
    /// Other packages, or nothing. Manuals, translations and bytecode are removed afterwards.
    Packages,
    /// A container image, which keeps the manuals, translations and bytecode that it came with.
    Image,
}

impl BaseKind {
    fn script(self) -> &'static str {
        match self {
            Self::Packages => SCRIPT,
            Self::Image => SCRIPT_ON_AN_IMAGE,
        }
    }
}

/// Returns the store's key for the layer that installing `locked` on `base_layers` makes.
pub fn layer_key(locked: &Locked, base_kind: BaseKind, base_layers: &[Digest]) -> Digest {
    Digest::of_json(&("rootfs", REVISION, base_kind.script(), base_layers, locked.identity()))
}

pub struct Installation<'a> {
    pub store: &'a Store,
    pub archive: &'a Archive,
    /// What messages call the root filesystem.
    pub name: &'a str,
    pub locked: &'a Locked,
    pub locations: Locations,
    pub base_kind: BaseKind,
    /// The sandbox to install in. Its layers are the base.
    pub spec: Spec,
}

impl Installation<'_> {
    /// Installs the packages, and writes what they add to the base as a tar stream.
    pub fn write_layer(&self, out: &mut dyn Write) -> Result<()> {
        let mut spec = self.spec.clone();
        // An ACL that names a second group is invalid with one uid, but packages expect that ACLs may be unsupported.
        spec.options.no_attributes = true;
        // A host that cannot make a sandbox should say so before the download.
        let mut sandbox = Sandbox::create(&spec)?;
        self.download_missing()?;
        notice::say(format!("installing {}", self.name));
        let result = self.install_in(&mut sandbox, out);
        sandbox.finish_with(result)
    }

    fn install_in(&self, sandbox: &mut Sandbox, out: &mut dyn Write) -> Result<()> {
        sandbox.import(|stream| self.send_packages(stream))?;
        self.run_dpkg(sandbox)?;
        sandbox.export(Path::new("/"), Path::new(""), Times::Fixed, |whole| {
            self.subtract_base(whole, out)
        })
    }

    fn fetch(&self, package: &Package) -> Result<Vec<u8>> {
        let pinned = package.pinned(&self.locked.date);
        self.archive.package(&self.locations, self.store, &pinned)
    }

    fn download_missing(&self) -> Result<()> {
        let mut missing: Vec<&Package> = self.locked.packages.iter().collect();
        missing.retain(|package| !self.store.has_blob(package.sha256));
        if !missing.is_empty() {
            let packages = counted(missing.len(), "package");
            let size = show_size(missing.iter().map(|package| package.size).sum());
            notice::say(format!("downloading {packages} ({size}) for {}", self.name));
            parallel::try_map(&missing, DOWNLOADS_AT_ONCE, |package| self.fetch(package).map(drop))?;
        }
        Ok(())
    }

    /// Writes a tar stream with every package under `/packages`, and the essential ones' files in their places.
    fn send_packages(&self, out: &mut dyn Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        if self.spec.layers.is_empty() {
            for name in MERGED_FOLDERS {
                let mut header = tree::header(EntryType::Symlink, 0o777, 0);
                tar.append_link(&mut header, name, Path::new("usr").join(name))?;
            }
        }
        let mut largest_first: Vec<&Package> = self.locked.packages.iter().collect();
        largest_first.sort_by_key(|package| std::cmp::Reverse(package.size));
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            let decompressor = scope.spawn(move || {
                parallel::try_map(&largest_first, host::cores().min(8), |&package| {
                    let bytes = self.fetch(package)?;
                    let deb = Deb::parse(&bytes).with_context(|| format!("cannot read {}", package.file))?;
                    sender.send((package, deb)).ok().context("the sandbox stopped reading")
                })
            });
            for (package, deb) in receiver {
                append_package(&mut tar, package, &deb)?;
            }
            decompressor.join().expect("decompression does not panic")
        })?;
        Ok(tar.finish()?)
    }

    fn run_dpkg(&self, sandbox: &mut Sandbox) -> Result<()> {
        let command = Command::new(["/bin/sh", "-c", self.base_kind.script()], "/")
            .env("SOURCE_DATE_EPOCH", FIXED_MTIME.to_string());
        let mut log = Vec::new();
        let status = sandbox.exec(&command, Input::Nothing, &mut log)?.status;
        ensure!(status.success(), "dpkg failed:\n{}", first_failure(&text::decode(&log)));
        Ok(())
    }

    /// Copies the tar stream `whole` to `out`, leaving out what the base already has.
    fn subtract_base(&self, whole: &mut dyn Read, out: &mut dyn Write) -> Result<()> {
        match &self.spec.layers[..] {
            [] => {
                io::copy(whole, out)?;
            }
            [base] => tree::subtract(whole, base, out)?,
            layers => {
                let base = self.store.temporary_directory()?;
                for layer in layers {
                    tree::copy_layer(layer, base.path(), None, &[])?;
                }
                tree::subtract(whole, base.path(), out)?;
            }
        }
        Ok(())
    }
}

/// Returns the lines up to dpkg's first error and its reason. The later errors mostly follow from that one.
fn first_failure(log: &str) -> String {
    let lines: Vec<&str> = log.lines().collect();
    let error = lines.iter().position(|line| line.starts_with("dpkg: error"));
    let end = error.map_or(lines.len(), |error| lines.len().min(error + 2));
    lines[end.saturating_sub(LOG_LINES_SHOWN)..end].join("\n")
}

fn append_package(tar: &mut tar::Builder<impl Write>, package: &Package, deb: &Deb) -> Result<()> {
    let folder = if package.essential { "essential" } else { "other" };
    let path = format!("packages/{folder}/{}.deb", package.name.as_str());
    let bytes = deb.to_uncompressed()?;
    let mut header = tree::header(EntryType::Regular, 0o644, bytes.len() as u64);
    tar.append_data(&mut header, path, &bytes[..])?;
    if package.essential {
        append_files(tar, &deb.data)?;
    }
    Ok(())
}

/// Copies the files of a package's data tarball, moving those of `/bin` and the like into `/usr`.
fn append_files(tar: &mut tar::Builder<impl Write>, data: &[u8]) -> Result<()> {
    for entry in tar::Archive::new(data).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let path = merged_path(&entry.path()?)?;
        let is_mount_point = ["", "proc", "dev"].map(Path::new).contains(&path.as_path());
        // A package's own `/bin -> usr/bin` would replace the folder that it points to.
        let is_link_into_usr =
            kind == EntryType::Symlink && MERGED_FOLDERS.iter().any(|name| path == Path::new("usr").join(name));
        if is_mount_point || is_link_into_usr {
            continue;
        }
        let mut header = tree::header(kind, entry.header().mode()?, entry.size());
        match entry.link_name()? {
            Some(target) if kind == EntryType::Link => tar.append_link(&mut header, path, merged_path(&target)?)?,
            Some(target) => tar.append_link(&mut header, path, target)?,
            None => tar.append_data(&mut header, path, &mut entry)?,
        }
    }
    Ok(())
}

/// Returns where `path` lies when `/usr` is merged.
fn merged_path(path: &Path) -> io::Result<PathBuf> {
    let path: PathBuf = tree::confined(path)?.iter().collect();
    if MERGED_FOLDERS.iter().any(|name| path.starts_with(name)) {
        Ok(Path::new("usr").join(path))
    } else {
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_is_shown() {
        let cause = "cannot set an ACL\ndpkg: error processing package a:\n its script failed";
        let consequences = "dpkg: error processing package b:\n it depends on a\n".repeat(LOG_LINES_SHOWN);
        assert_eq!(first_failure(&format!("{cause}\n{consequences}")), cause);
        assert_eq!(first_failure("sh: dpkg: not found\n"), "sh: dpkg: not found");
    }

    /// If this fails, users' stores will build every root filesystem again. Change the keys only if that is meant.
    #[test]
    fn layer_keys_are_those_of_the_last_release() {
        let zeros = "0".repeat(64);
        let package = serde_json::json!({
            "name": "a", "version": "1", "essential": true, "file": "a.deb", "size": 1, "sha256": zeros,
        });
        let locked = serde_json::json!({ "suite": "a", "requested": [], "date": "", "packages": [package] });
        let locked: Locked = serde_json::from_value(locked).unwrap();
        let key = |base_kind| layer_key(&locked, base_kind, &[zeros.parse().unwrap()]).hex();
        assert_eq!(
            key(BaseKind::Packages),
            "7235a72f1c6ccb76550aee21628f508e0acdbc5bce326b523d6fdf641105fdee"
        );
        assert_eq!(
            key(BaseKind::Image),
            "55785bf078c260d700d39f2f919a100511d23e5848b196ba9cc37bf8c5adac12"
        );
    }
}
