//! Finding an image's manifest for this platform, and checking blobs against their descriptors.

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Arch, Descriptor, ImageManifest, Os};

use super::json::{self, Document, MAX_DOCUMENT_SIZE};
use crate::base::digest::Digest;
use crate::base::text::one_line;

/// containerd and Docker keep an image's whole name here, and only its tag in OCI's own annotation.
pub const ANNOTATION_FULL_NAME: &str = "io.containerd.image.name";
const MAX_INDEX_DEPTH: usize = 4;

/// The content that a descriptor promises.
#[derive(Clone, Copy)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Blob {
    /// Reads a descriptor. Fails unless its digest is a SHA-256.
    pub fn of(descriptor: &Descriptor) -> Result<Self> {
        Ok(Self {
            digest: descriptor.digest().as_ref().parse()?,
            size: descriptor.size(),
        })
    }

    /// Returns where an OCI layout keeps the blob.
    pub fn path_in_layout(&self) -> String {
        format!("blobs/sha256/{}", self.digest.hex())
    }

    /// Fails unless content of this size and digest is the blob.
    pub fn check(&self, actual_size: u64, actual_digest: Digest) -> Result<()> {
        let Self { digest, size } = *self;
        ensure!(
            actual_size >= size,
            "blob {digest} is truncated: it has {actual_size} of {size} bytes"
        );
        ensure!(
            actual_digest == digest,
            "blob {digest} has the wrong digest: its content is {actual_digest}"
        );
        ensure!(
            actual_size == size,
            "blob {digest} has {actual_size} bytes, and not the {size} declared"
        );
        Ok(())
    }

    /// Gets a JSON document with `read`, and verifies it.
    pub fn read_document(&self, read: impl FnOnce(&Self) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        ensure!(
            self.size <= MAX_DOCUMENT_SIZE,
            "{} is over 8M, the limit for an image's JSON",
            self.digest
        );
        let bytes = read(self)?;
        self.check(bytes.len() as u64, Digest::of(&bytes))?;
        Ok(bytes)
    }
}

/// The blobs of one image.
pub struct Manifest {
    /// The digest of the manifest itself.
    pub digest: Digest,
    pub config: Blob,
    pub layers: Vec<Blob>,
}

impl Manifest {
    /// Follows indexes from the document in `bytes` to this platform's manifest. `read` gets each further document.
    pub fn find(mut bytes: Vec<u8>, read: impl Fn(&Blob) -> Result<Vec<u8>>) -> Result<Self> {
        for _ in 0..=MAX_INDEX_DEPTH {
            match json::parse_document(&bytes)? {
                Document::Manifest(manifest) => return Self::of(&manifest, Digest::of(&bytes)),
                Document::Index(index) => bytes = for_this_platform(index.manifests())?.read_document(&read)?,
            }
        }
        bail!("its indexes are nested more than {MAX_INDEX_DEPTH} deep")
    }

    fn of(manifest: &ImageManifest, digest: Digest) -> Result<Self> {
        let mut layers = Vec::new();
        for layer in manifest.layers() {
            // OCI and Docker have a dozen media types for tar streams. The content tells the compression.
            let media_type: &str = layer.media_type().as_ref();
            let is_tar = media_type.is_empty() || (media_type.contains(".tar") && !media_type.contains("encrypted"));
            ensure!(
                is_tar,
                "it is not a plain image: a layer is {}",
                one_line(media_type, 100)
            );
            layers.push(Blob::of(layer)?);
        }
        Ok(Self {
            digest,
            config: Blob::of(manifest.config())?,
            layers,
        })
    }
}

/// Returns whether an image for this platform runs here. One that names no platform is taken to.
pub fn runs_here(os: &Os, architecture: &Arch) -> bool {
    matches!(os.to_string().as_str(), "" | "linux")
        && matches!(architecture.to_string().as_str(), "" | "amd64" | "x86_64")
}

pub fn platform_name(os: &Os, architecture: &Arch) -> String {
    one_line(&format!("{os}/{architecture}"), 40)
}

/// Chooses the entry of an index for this machine.
///
/// Of several, it takes the one that asks least of the processor. An entry that names no platform is the last resort.
pub fn for_this_platform(entries: &[Descriptor]) -> Result<Blob> {
    let fits = |entry: &&Descriptor| match entry.platform() {
        Some(platform) => runs_here(platform.os(), platform.architecture()),
        None => true,
    };
    let best = entries
        .iter()
        .filter(fits)
        .min_by_key(|entry| (entry.platform().is_none(), variant_above_baseline(entry)));
    Blob::of(best.with_context(|| {
        let platforms = entries.iter().filter_map(|entry| entry.platform().as_ref());
        let names: Vec<String> = platforms
            .map(|platform| platform_name(platform.os(), platform.architecture()))
            .collect();
        let names = one_line(&names.join(", "), 200);
        format!("it has no image for linux/amd64, only for: {names}")
    })?)
}

/// Returns the level of x86-64 that an entry needs, like `v3`, or `None` if any processor will do.
fn variant_above_baseline(entry: &Descriptor) -> Option<&str> {
    let variant = entry.platform().as_ref()?.variant().as_deref();
    variant.filter(|&variant| variant != "v1")
}
