//! The VM's kernel: a locked Debian package that is unpacked and never installed.

use std::collections::HashMap;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use tar::EntryType;

use super::deb::Deb;
use super::index::Index;
use super::lock::{Locked, Request};
use crate::base::compression::decompress;
use crate::base::digest::Digest;
use crate::tree;

pub const SUITE: &str = "bookworm";
/// This package holds nothing itself, and depends on the current kernel.
const META_PACKAGE: &str = "linux-image-cloud-amd64";
/// The VM needs these modules, unless they are built in. erofs needs crc32c without declaring it.
const MODULES: [&str; 8] = [
    "crc32c_generic",
    "virtio_ring",
    "virtio_mmio",
    "virtio_pci",
    "virtio_blk",
    "virtio_console",
    "erofs",
    "overlay",
];

/// Returns what the kernel's lock answers.
pub fn request() -> Request {
    Request {
        suite: SUITE.into(),
        base: None,
        base_packages: None,
        sources: Vec::new(),
        requested: vec![META_PACKAGE.into()],
    }
}

/// Locks the current kernel of `index`, which must be that of [`SUITE`].
pub fn lock(index: &Index) -> Result<Locked> {
    let current = || {
        let mut words = index.entries.get(META_PACKAGE)?.depends.split([',', ' ']);
        index.entries.get(words.find(|word| word.starts_with("linux-image-"))?)
    };
    let entry = current().with_context(|| format!("Debian {SUITE} has no {META_PACKAGE}"))?;
    Ok(Locked {
        request: request(),
        date: index.date.clone(),
        packages: vec![entry.package.clone()],
    })
}

/// Returns the store's key for the layer that is made of the kernel package with this hash.
pub fn layer_key(package: Digest) -> Digest {
    Digest::of_json(&("kernel", package, MODULES))
}

/// Writes a layer with `vmlinuz`, and with `modules/`, whose file names give the order to load them in.
pub fn write_layer(package: &[u8], out: &mut dyn Write) -> Result<()> {
    let deb = Deb::parse(package)?;
    let mut files = KernelFiles::list(&deb.data)?;
    let mut tar = tar::Builder::new(out);
    let mut append = |path: &str, content: &[u8]| {
        let mut header = tree::header(EntryType::Regular, 0o644, content.len() as u64);
        tar.append_data(&mut header, path, content)
    };
    append("vmlinuz", files.kernel.context("the package holds no kernel")?)?;
    let mut modules = Vec::new();
    for name in MODULES {
        files.take_module(name, &mut modules)?;
    }
    for (position, module) in (1..).zip(&modules) {
        append(&format!("modules/{position:02}-{}.ko", module.name), &module.content)?;
    }
    Ok(tar.finish()?)
}

/// The kernel and the modules in a package's data tarball.
#[derive(Default)]
struct KernelFiles<'a> {
    kernel: Option<&'a [u8]>,
    /// The keys are names with `_` for `-`, since the kernel treats the two alike.
    modules: HashMap<String, PackedModule<'a>>,
}

struct PackedModule<'a> {
    /// The file's name tells how it is compressed.
    file_name: String,
    content: &'a [u8],
}

struct Module {
    name: String,
    content: Vec<u8>,
}

impl<'a> KernelFiles<'a> {
    fn list(data: &'a [u8]) -> Result<Self> {
        let mut files = Self::default();
        for entry in tar::Archive::new(data).entries()? {
            let entry = entry?;
            let path = entry.path()?;
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            let start = entry.raw_file_position() as usize;
            let content = data.get(start..).and_then(|rest| rest.get(..entry.size() as usize));
            if file_name.starts_with("vmlinuz") {
                files.kernel = content;
            } else if let Some((name, _)) = file_name.split_once(".ko") {
                let module = PackedModule {
                    file_name: file_name.to_string(),
                    content: content.unwrap_or_default(),
                };
                files.modules.insert(name.replace('-', "_"), module);
            }
        }
        Ok(files)
    }

    /// Moves a module to `taken`, after those that it depends on. Does nothing if it is built in or already taken.
    fn take_module(&mut self, name: &str, taken: &mut Vec<Module>) -> Result<()> {
        let Some(packed) = self.modules.remove(&name.replace('-', "_")) else {
            return Ok(());
        };
        let mut content = Vec::new();
        decompress(&packed.file_name, packed.content)?.read_to_end(&mut content)?;
        // The `.modinfo` section holds strings like `depends=one,other`, each ended by a zero byte.
        let mut strings = content.split(|&byte| byte == 0);
        let depends = strings.find_map(|string| string.strip_prefix(b"depends="));
        for dependency in String::from_utf8_lossy(depends.unwrap_or_default()).split(',') {
            self.take_module(dependency, taken)?;
        }
        taken.push(Module {
            name: name.to_owned(),
            content,
        });
        Ok(())
    }
}
