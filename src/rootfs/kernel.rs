//! The VM's kernel: a locked Debian package, unpacked and never installed.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tar::EntryType;

use super::apt::Source;
use super::deb::Deb;
use super::lock::{Locked, Request};
use super::{Builder, LockFile, SHIPPED, install};
use crate::base::digest::Digest;
use crate::base::download::decompress;
use crate::base::notice;
use crate::base::units::show_size;
use crate::store::{Kind, again_if_vanished};
use crate::tree;

const SUITE: &str = "bookworm";
/// It holds nothing itself, and depends on the current kernel.
const META_PACKAGE: &str = "linux-image-cloud-amd64";
/// Those that are not built in are loaded, after what they depend on. Nothing declares the need for crc32c.
const MODULES: [&str; 7] = [
    "crc32c_generic",
    "virtio_ring",
    "virtio_mmio",
    "virtio_blk",
    "virtio_console",
    "erofs",
    "overlay",
];

pub fn lock_file() -> LockFile {
    LockFile::shipped(SHIPPED, "vm-kernel")
}

pub fn request() -> Request {
    Request {
        suite: SUITE.into(),
        base: None,
        base_packages: None,
        sources: Vec::new(),
        requested: vec![META_PACKAGE.into()],
    }
}

fn key(package: Digest) -> Digest {
    Digest::of_json(&("kernel", package, MODULES))
}

impl Builder<'_> {
    /// Whether `package` is the VM's kernel, and its layer is in the store.
    pub fn has_kernel_from(&self, package: Digest) -> bool {
        self.store.find_layer(Kind::Rootfs, key(package)).is_some()
    }

    /// A directory with `vmlinuz`, and `modules` whose names give the order to load them in.
    pub(super) fn kernel(&self) -> Result<PathBuf> {
        let locked = self.kernel_lock()?;
        let package = locked.packages.first().context("the kernel's lock names no package")?;
        again_if_vanished(|| {
            let layer = self.store.layer(Kind::Rootfs, key(package.sha256), |out| {
                notice::say(format!("fetching the VM's kernel ({})", show_size(package.size)));
                extract(
                    &Deb::parse(
                        &self
                            .archive
                            .file(self.store, &package.pinned(&locked.date), install::CURE)?,
                    )?,
                    out,
                )
            })?;
            self.store.unpacked(layer)
        })
    }

    pub(super) fn kernel_lock(&self) -> Result<Locked> {
        let found = lock_file().find(&request(), self.store)?.filter(|_| !self.relock);
        found.map_or_else(|| self.lock_kernel(&lock_file()), Ok)
    }

    pub fn lock_kernel(&self, lock_file: &LockFile) -> Result<Locked> {
        let index = self.index(&[Source::debian(SUITE)])?;
        let dependency = index.entries.get(META_PACKAGE).and_then(|meta| {
            meta.depends
                .split([',', ' '])
                .find(|word| word.starts_with("linux-image-"))
        });
        let entry = dependency
            .and_then(|name| index.entries.get(name))
            .with_context(|| format!("Debian {SUITE} has no {META_PACKAGE}"))?;
        let locked = Locked {
            request: request(),
            date: index.date.clone(),
            packages: vec![entry.package.clone()],
        };
        lock_file.save(&locked, self.store).map(|()| locked)
    }
}

fn extract(deb: &Deb, out: &mut dyn Write) -> Result<()> {
    let (mut kernel, mut modules) = (None, HashMap::new());
    for entry in tar::Archive::new(&deb.data[..]).entries()? {
        let entry = entry?;
        let name = entry
            .path()?
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let content = deb
            .data
            .get(entry.raw_file_position() as usize..)
            .and_then(|rest| rest.get(..entry.size() as usize));
        if name.starts_with("vmlinuz") {
            kernel = content;
        } else if let Some((module, _)) = name.split_once(".ko") {
            modules.insert(module.replace('-', "_"), (name.clone(), content.unwrap_or_default()));
        }
    }
    let mut files = vec![(
        "vmlinuz".to_owned(),
        kernel.context("the package holds no kernel")?.to_vec(),
    )];
    MODULES
        .into_iter()
        .try_for_each(|name| add_module(name, &mut modules, &mut files))?;
    let mut archive = tar::Builder::new(out);
    for (name, content) in files {
        archive.append_data(
            &mut tree::header(EntryType::Regular, 0o644, content.len() as u64),
            name,
            &content[..],
        )?;
    }
    Ok(archive.finish()?)
}

fn add_module(
    name: &str,
    left: &mut HashMap<String, (String, &[u8])>,
    files: &mut Vec<(String, Vec<u8>)>,
) -> Result<()> {
    let Some((file, packed)) = left.remove(&name.replace('-', "_")) else {
        return Ok(());
    };
    let mut module = Vec::new();
    decompress(&file, packed)?.read_to_end(&mut module)?;
    let depends = module
        .split(|&byte| byte == 0)
        .find_map(|text| text.strip_prefix(b"depends="))
        .unwrap_or_default();
    String::from_utf8_lossy(depends)
        .split(',')
        .try_for_each(|needed| add_module(needed, left, files))?;
    files.push((format!("modules/{:02}-{name}.ko", files.len()), module));
    Ok(())
}
