//! The JSON documents of an image, in OCI's and Docker's forms alike. Only what is used is read.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::text::one_line;

pub const LARGEST_DOCUMENT: u64 = 8 << 20;
pub const OS: &str = "linux";
pub const ARCHITECTURE: &str = "amd64";
pub const NAME_ANNOTATION: &str = "org.opencontainers.image.ref.name";
pub const FULL_NAME_ANNOTATION: &str = "io.containerd.image.name";
const DEEPEST_INDEX: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

/// An index, or a manifest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    schema_version: Option<u32>,
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

pub struct Manifest {
    pub digest: Digest,
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    platform: Platform,
    pub config: Option<Process>,
    pub rootfs: DiffIds,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Process {
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
}

#[derive(Deserialize)]
pub struct DiffIds {
    /// Of each layer's tar stream, before compression.
    pub diff_ids: Option<Vec<Digest>>,
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).with_context(|| format!("{what} cannot be read"))
}

impl Descriptor {
    pub fn check(&self, size: u64, digest: Digest) -> Result<()> {
        ensure!(
            size >= self.size,
            "blob {} is truncated: it has {size} of {} bytes",
            self.digest,
            self.size
        );
        ensure!(
            digest == self.digest,
            "blob {} has the wrong digest: its content is {digest}",
            self.digest
        );
        ensure!(
            size == self.size,
            "blob {} has {size} bytes, and not the {} declared",
            self.digest,
            self.size
        );
        Ok(())
    }

    /// The bytes that `read` gets, given a limit, if they are the ones described.
    pub fn document(&self, read: impl FnOnce(u64) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        ensure!(
            self.size <= LARGEST_DOCUMENT,
            "{} is over 8M, the limit for an image's JSON",
            self.digest
        );
        let bytes = read(LARGEST_DOCUMENT)?;
        self.check(bytes.len() as u64, Digest::of(&bytes)).map(|()| bytes)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(name).map(String::as_str)
    }
}

impl Platform {
    fn runs_here(&self) -> bool {
        ["", OS].contains(&self.os.as_str()) && ["", ARCHITECTURE, "x86_64"].contains(&self.architecture.as_str())
    }

    fn name(&self) -> String {
        one_line(&format!("{}/{}", self.os, self.architecture), 40)
    }
}

/// The entry of an index for this machine. Of several, the one that asks least of the processor.
pub fn for_this_platform(entries: &[Descriptor]) -> Result<&Descriptor> {
    let fitting = entries
        .iter()
        .filter(|entry| entry.platform.as_ref().is_none_or(Platform::runs_here));
    let demands = |entry: &&Descriptor| match &entry.platform {
        Some(platform) => (false, platform.variant.clone().filter(|variant| variant != "v1")),
        None => (true, None),
    };
    fitting.min_by_key(demands).with_context(|| {
        let others: Vec<String> = entries
            .iter()
            .filter_map(|entry| Some(entry.platform.as_ref()?.name()))
            .collect();
        format!(
            "it has no image for {OS}/{ARCHITECTURE}, only for: {}",
            one_line(&others.join(", "), 200)
        )
    })
}

impl Manifest {
    /// Follows indexes from the document in `bytes`. `read` gets the one that a descriptor names, within a limit.
    pub fn find(mut bytes: Vec<u8>, read: impl Fn(&Descriptor, u64) -> Result<Vec<u8>>) -> Result<Self> {
        for _ in 0..=DEEPEST_INDEX {
            match parse("its manifest", &bytes)? {
                Document {
                    schema_version: Some(1),
                    ..
                } => {
                    bail!("its manifest has Docker's retired schema 1; convert it with `skopeo copy --format oci`")
                }
                Document {
                    manifests: Some(entries),
                    config: None,
                    ..
                } => {
                    let entry = for_this_platform(&entries)?;
                    bytes = entry.document(|limit| read(entry, limit))?;
                }
                Document {
                    manifests: None,
                    config: Some(config),
                    layers,
                    ..
                } => {
                    let layers = layers.unwrap_or_default();
                    let is_tar = |kind: &str| kind.is_empty() || kind.contains(".tar") && !kind.contains("encrypted");
                    if let Some(other) = layers.iter().find(|layer| !is_tar(&layer.media_type)) {
                        bail!(
                            "it is not a plain image: a layer is {}",
                            one_line(&other.media_type, 100)
                        );
                    }
                    return Ok(Self {
                        digest: Digest::of(&bytes),
                        config,
                        layers,
                    });
                }
                _ => bail!("its manifest is neither an image's nor an index"),
            }
        }
        bail!("its indexes are nested more than {DEEPEST_INDEX} deep")
    }
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let config: Self = parse("its configuration", bytes)?;
        let platform = &config.platform;
        ensure!(
            platform.runs_here(),
            "it is for {}, and only {OS}/{ARCHITECTURE} runs here",
            platform.name()
        );
        Ok(config)
    }
}
