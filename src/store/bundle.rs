//! Bundles: what a process has used of the store, and some files of the user's, as one plain tar.
//!
//! The first member lists all the others with their digests, and the second is the digest of the first.

use std::collections::BTreeSet;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::handle::Store;
use super::layers::LayerReference;
use super::layout;
use super::references::Kind;
use crate::base::digest::{Digest, Hashing};
use crate::base::{cancel, parallel};
use crate::sandbox::host;
use crate::tree::FIXED_MTIME;

pub(super) const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "proofbox-bundle.json";
pub(super) const CHECKSUM: &str = "proofbox-bundle.sha256";
/// Begins the names of the user's files.
pub(super) const FILES: &str = "files/";
/// The kinds of reference that a bundle carries, with their layers.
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
    /// Each member, with the file that holds its bytes.
    members: Vec<(Member, PathBuf)>,
}

impl Member {
    fn of_file(name: &str, path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        Ok(Self {
            name: name.to_owned(),
            size: file.metadata()?.len(),
            sha256: Digest::of_reader(file)?,
        })
    }
}

impl Store {
    /// Returns a bundle of the root filesystems, sources and builds that this process has found or made.
    ///
    /// It also holds `files`, each under its name, and the layers in `images`.
    pub fn bundle(
        &self,
        description: impl Serialize,
        files: &[(String, PathBuf)],
        images: &[Digest],
    ) -> Result<Bundle> {
        let mut named_paths: Vec<_> = files
            .iter()
            .map(|(name, path)| (format!("{FILES}{name}"), path.clone()))
            .collect();
        let mut layers = BTreeSet::from_iter(images.iter().copied());
        for name in self.lease.names() {
            if let Some(layer) = self.layer_to_bundle(&name) {
                layers.insert(layer);
                let path = self.root.join(&name);
                named_paths.push((name, path));
            }
        }
        let layers = Vec::from_iter(layers);
        let threads = host::cores().min(8);
        parallel::try_map(&layers, threads, |&layer| self.verify(layer))?;
        for layer in layers {
            let path = self.layer_path(layer);
            named_paths.push((layout::relative_name(&self.root, &path), path));
        }
        let manifest = Manifest {
            format: FORMAT,
            made_by: concat!("proofbox ", env!("CARGO_PKG_VERSION")).to_owned(),
            description,
            members: parallel::try_map(&named_paths, threads, |(name, path)| Member::of_file(name, path))?,
        };
        let paths = named_paths.into_iter().map(|(_, path)| path);
        Ok(Bundle {
            manifest: serde_json::to_vec(&manifest)?,
            members: manifest.members.into_iter().zip(paths).collect(),
        })
    }

    /// Returns the stored layer that `name` leads to, if that is a reference of a kind that bundles carry.
    fn layer_to_bundle(&self, name: &str) -> Option<Digest> {
        if !KINDS.iter().any(|kind| kind.has(name)) {
            return None;
        }
        let LayerReference { layer } = serde_json::from_slice(&std::fs::read(self.root.join(name)).ok()?).ok()?;
        Some(layer).filter(|&layer| self.lists_layer(layer))
    }
}

impl Bundle {
    /// Returns the digest of the manifest, which covers every member.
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
            let mut content =
                BufReader::with_capacity(1 << 17, Hashing::new(fs_err::File::open(path)?.take(member.size)));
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

/// Returns a tar header without extensions, so that a reader never has to buffer one.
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
