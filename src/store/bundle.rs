//! Bundles: what a process has used of the store, and some files of the user's, as one plain tar.
//!
//! The first member lists all the others with their digests, and the second is the digest of the first.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::layers::LayerReference;
use super::leases::name_of;
use super::{Kind, Store};
use crate::base::digest::{Digest, Hashing};
use crate::base::{cancel, parallel};
use crate::sandbox::host;
use crate::tree::FIXED_MTIME;

pub(super) const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "proofbox-bundle.json";
pub(super) const CHECKSUM: &str = "proofbox-bundle.sha256";
/// Before the names of the user's files.
pub(super) const FILES: &str = "files/";
pub(super) const KINDS: [Kind; 3] = [Kind::Rootfs, Kind::Sources, Kind::Build];

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest<T> {
    format: u32,
    made_by: String,
    pub description: T,
    pub members: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub name: String,
    pub size: u64,
    pub sha256: Digest,
}

/// Everything for a bundle, verified and ready to write.
pub struct Bundle {
    manifest: Vec<u8>,
    members: Vec<(Member, PathBuf)>,
}

impl Store {
    /// The root filesystems, sources and builds that this process has found or made, with `files` under their
    /// names, and the layers in `images`.
    pub fn bundle(
        &self,
        description: impl Serialize,
        files: &[(String, PathBuf)],
        images: &[Digest],
    ) -> Result<Bundle> {
        let mut paths: Vec<_> = files
            .iter()
            .map(|(name, path)| (format!("{FILES}{name}"), path.clone()))
            .collect();
        let mut layers = BTreeSet::from_iter(images.iter().copied());
        for name in self
            .lease
            .names()
            .into_iter()
            .filter(|name| KINDS.iter().any(|kind| kind.has(name)))
        {
            let path = self.root.join(&name);
            let found = std::fs::read(&path)
                .ok()
                .and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let Some(LayerReference { layer }) = found else {
                continue;
            };
            if self.layer_path(layer).exists() {
                layers.insert(layer);
                paths.push((name, path));
            }
        }
        let (layers, threads) = (Vec::from_iter(layers), host::cores().min(8));
        parallel::try_map(&layers, threads, |&layer| self.verify(layer))?;
        paths.extend(
            layers
                .iter()
                .map(|&layer| self.layer_path(layer))
                .map(|path| (name_of(&self.root, &path), path)),
        );
        let members = parallel::try_map(&paths, threads, |(name, path)| {
            let file = fs_err::File::open(path)?;
            Ok(Member {
                name: name.clone(),
                size: file.metadata()?.len(),
                sha256: Digest::of_reader(file)?,
            })
        })?;
        let made_by = concat!("proofbox ", env!("CARGO_PKG_VERSION")).to_owned();
        let manifest = Manifest {
            format: FORMAT,
            made_by,
            description,
            members,
        };
        let text = serde_json::to_vec(&manifest)?;
        Ok(Bundle {
            manifest: text,
            members: manifest
                .members
                .into_iter()
                .zip(paths.into_iter().map(|(_, path)| path))
                .collect(),
        })
    }
}

impl Bundle {
    /// Of the manifest, and so of everything.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.manifest)
    }

    pub fn bytes(&self) -> u64 {
        self.members.iter().map(|(member, _)| member.size).sum::<u64>() + self.manifest.len() as u64
    }

    pub fn write(&self, out: impl Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        let checksum = format!("{}  {MANIFEST}\n", self.digest().hex());
        for (name, bytes) in [(MANIFEST, &self.manifest[..]), (CHECKSUM, checksum.as_bytes())] {
            tar.append(&header(name, bytes.len() as u64)?, bytes)?;
        }
        for (member, path) in &self.members {
            cancel::check()?;
            let mut content = BufReader::with_capacity(1 << 17, Hashing::new(open(path)?.take(member.size)));
            tar.append(&header(&member.name, member.size)?, &mut content)?;
            ensure!(
                content.into_inner().finish().1 == member.sha256,
                "{} changed meanwhile; try again",
                path.display()
            );
        }
        Ok(tar.into_inner()?.flush()?)
    }
}

fn open(path: &Path) -> io::Result<File> {
    fs_err::File::open(path).map(fs_err::File::into_file)
}

/// Without extensions, so that a reader never has to buffer one.
fn header(name: &str, size: u64) -> Result<tar::Header> {
    let mut header = tar::Header::new_ustar();
    header
        .set_path(name)
        .with_context(|| format!("a bundle cannot hold a file named {name}"))?;
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(FIXED_MTIME);
    header.set_cksum();
    Ok(header)
}
