//! Installing locked packages in a sandbox with one uid, and taking the result out as a layer.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use super::deb::Deb;
use super::lock::{Locked, Package};
use super::{Builder, Built, Rootfs};
use crate::base::digest::Digest;
use crate::base::units::show_size;
use crate::base::{notice, parallel};
use crate::sandbox::{Command, Input, Limits, Sandbox, host};
use crate::tree::{self, FIXED_MTIME, Times};

const SCRIPT: &str = concat!(include_str!("install.sh"), include_str!("tidy.sh"));
/// An image keeps its manuals, translations and bytecode.
const SCRIPT_ON_AN_IMAGE: &str = concat!(
    include_str!("install.sh"),
    "rm -rf /packages /var/cache/ldconfig/aux-cache /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/log/alternatives.log\n"
);
/// Raise it when a change here alters what is built. A change to the script counts by itself.
const REVISION: u32 = 1;
/// Links into `/usr`.
const MERGED: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
pub const DOWNLOADS_AT_ONCE: usize = 8;
pub const CURE: &str = "If the archive has moved on, run again with --relock to lock the current versions.";

fn script(below: &Built) -> &'static str {
    if below.is_image() { SCRIPT_ON_AN_IMAGE } else { SCRIPT }
}

pub fn key(locked: &Locked, below: &Built) -> Digest {
    let packages: Vec<_> = locked
        .packages
        .iter()
        .map(|package| (package.sha256, package.essential))
        .collect();
    Digest::of_json(&("rootfs", REVISION, script(below), &below.0, packages))
}

pub fn install(builder: &Builder, level: &Rootfs, locked: &Locked, below: &Built, out: &mut dyn Write) -> Result<()> {
    let (store, name, whereabouts) = (builder.store, &level.name, level.whereabouts());
    let layers = below.unpack(store)?;
    // Generous, since an emulated machine may have to do it.
    let spec = builder.spec(
        layers.clone(),
        Limits {
            timeout: 4.0 * 3600.0,
            ..Limits::default()
        },
    )?;
    // A host that cannot make a sandbox should say so before the download, not after.
    let mut sandbox = Sandbox::create(&spec)?;
    let missing: Vec<&Package> = locked
        .packages
        .iter()
        .filter(|package| !store.has_blob(package.sha256))
        .collect();
    let fetch = |package: &Package| {
        builder
            .archive
            .file_from(&whereabouts, store, &package.pinned(&locked.date), CURE)
    };
    if !missing.is_empty() {
        let size = show_size(missing.iter().map(|package| package.size).sum());
        notice::say(format!("downloading {} packages ({size}) for {name}", missing.len()));
        parallel::try_map(&missing, DOWNLOADS_AT_ONCE, |package| fetch(package).map(drop))?;
    }
    notice::say(format!("installing {name}"));
    let mut work = || {
        sandbox.import(|out| send_packages(&locked.packages, layers.is_empty(), fetch, out))?;
        let command =
            Command::new(["/bin/sh", "-c", script(below)], "/").env("SOURCE_DATE_EPOCH", FIXED_MTIME.to_string());
        let mut log = Vec::new();
        let status = sandbox.exec(&command, Input::Nothing, &mut log)?.status;
        let log = String::from_utf8_lossy(&log);
        let tail: Vec<&str> = log.lines().skip(log.lines().count().saturating_sub(25)).collect();
        ensure!(status.success(), "dpkg failed:\n{}", tail.join("\n"));
        sandbox.export(Path::new("/"), Path::new(""), Times::Fixed, |whole| {
            match &layers[..] {
                [] => drop(io::copy(whole, out)?),
                [only] => tree::subtract(whole, only, &mut *out)?,
                several => {
                    let merged = store.temporary_directory()?;
                    several
                        .iter()
                        .try_for_each(|layer| tree::copy_layer(layer, merged.path(), None, &[]))?;
                    tree::subtract(whole, merged.path(), &mut *out)?;
                }
            }
            Ok(())
        })
    };
    let result = work();
    sandbox.finish_with(result)
}

/// Writes a tar stream of every package under `/packages`, and of the essential ones' files in their places too.
fn send_packages(
    packages: &[Package],
    from_nothing: bool,
    fetch: impl Fn(&Package) -> Result<Vec<u8>> + Sync,
    out: &mut dyn Write,
) -> Result<()> {
    let mut tar = tar::Builder::new(out);
    for name in MERGED.into_iter().filter(|_| from_nothing) {
        tar.append_link(
            &mut tree::header(EntryType::Symlink, 0o777, 0),
            name,
            Path::new("usr").join(name),
        )?;
    }
    let mut largest_first: Vec<&Package> = packages.iter().collect();
    largest_first.sort_by_key(|package| std::cmp::Reverse(package.size));
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        let decompressing = scope.spawn(|| {
            let sender = sender;
            parallel::try_map(&largest_first, host::cores().min(8), |&package| {
                let deb = Deb::parse(&fetch(package)?).with_context(|| format!("cannot read {}", package.file))?;
                sender.send((package, deb)).ok().context("the sandbox stopped reading")
            })
        });
        for (package, deb) in receiver {
            let folder = if package.essential { "essential" } else { "other" };
            let bytes = deb.to_uncompressed()?;
            let mut header = tree::header(EntryType::Regular, 0o644, bytes.len() as u64);
            tar.append_data(
                &mut header,
                format!("packages/{folder}/{}.deb", package.name.0),
                &bytes[..],
            )?;
            if package.essential {
                append_merged(&mut tar, &deb.data)?;
            }
        }
        decompressing.join().expect("decompression does not panic").map(drop)
    })?;
    Ok(tar.finish()?)
}

/// Copies a package's files, moving those of `/bin` and the like into `/usr`.
fn append_merged(tar: &mut tar::Builder<impl Write>, data: &[u8]) -> Result<()> {
    let merged = |path: &Path| -> io::Result<PathBuf> {
        let path: PathBuf = tree::confined(path)?.iter().collect();
        Ok(if MERGED.iter().any(|name| path.starts_with(name)) {
            Path::new("usr").join(path)
        } else {
            path
        })
    };
    for entry in tar::Archive::new(data).entries()? {
        let mut entry = entry?;
        let (original, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let path = merged(&original)?;
        let is_merging_link =
            kind == EntryType::Symlink && MERGED.iter().any(|name| path == Path::new("usr").join(name));
        // The sandbox has mounted these already.
        if ["", "proc", "dev"].map(Path::new).contains(&path.as_path()) || is_merging_link {
            continue;
        }
        let mut header = tree::header(kind, entry.header().mode()?, entry.size());
        match entry.link_name()? {
            Some(target) if kind == EntryType::Link => tar.append_link(&mut header, path, merged(&target)?)?,
            Some(target) => tar.append_link(&mut header, path, target)?,
            None => tar.append_data(&mut header, path, &mut entry)?,
        }
    }
    Ok(())
}
