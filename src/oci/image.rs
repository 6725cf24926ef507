//! An image whose configuration has been read, and whose layers have not.

use anyhow::{Result, ensure};

use super::files::Slice;
use super::json;
use super::manifest::{Blob, platform_name, runs_here};
use super::reference::Reference;
use super::registry::Registry;
use super::settings::Settings;
use crate::base::digest::Digest;

const MAX_LAYERS: usize = 1000;

pub struct Image {
    pub settings: Settings,
    pub layers: Vec<Layer>,
    /// Where the image is, unless it is in a file.
    pub remote: Option<Remote>,
}

pub struct Remote {
    pub registry: Registry,
    /// The image's name with its manifest's digest, which still leads to it after a tag has moved.
    pub pinned_name: Reference,
}

pub struct Layer {
    /// The digest of the tar stream before compression. For a plain tarball it is the digest of the file.
    pub id: Digest,
    pub is_plain_tarball: bool,
    pub data: LayerData,
}

pub enum LayerData {
    InRegistry(Blob),
    InFile {
        file: Slice,
        /// What the manifest promises. `docker save` and plain tarballs promise nothing.
        blob: Option<Blob>,
    },
}

impl Image {
    /// Pairs the layers that a manifest lists with the digests in the configuration, whose JSON is `configuration`.
    pub fn new(configuration: &[u8], layers: Vec<LayerData>) -> Result<Self> {
        let raw: serde_json::Value = json::parse("its configuration", configuration)?;
        let configuration = json::parse_configuration(configuration)?;
        ensure!(
            runs_here(configuration.os(), configuration.architecture()),
            "it is for {}, and only linux/amd64 runs here",
            platform_name(configuration.os(), configuration.architecture())
        );
        let ids = configuration.rootfs().diff_ids();
        ensure!(
            ids.len() == layers.len(),
            "it has {} layers, and its configuration lists {}",
            layers.len(),
            ids.len()
        );
        ensure!(ids.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        let layer = |(id, data): (&String, LayerData)| {
            Ok(Layer {
                id: id.parse()?,
                is_plain_tarball: false,
                data,
            })
        };
        Ok(Self {
            settings: Settings::of(&configuration.config().clone().unwrap_or_default(), &raw["config"])?,
            layers: ids.iter().zip(layers).map(layer).collect::<Result<_>>()?,
            remote: None,
        })
    }

    /// Makes an image of one layer from the tarball of a tree.
    pub fn of_tarball(file: Slice) -> Result<Self> {
        let layer = Layer {
            id: Digest::of_reader(file.clone())?,
            is_plain_tarball: true,
            data: LayerData::InFile { file, blob: None },
        };
        Ok(Self {
            settings: Settings::default(),
            layers: vec![layer],
            remote: None,
        })
    }

    /// Reads the manifest and the configuration of `name` from its registry.
    pub fn in_registry(name: &Reference) -> Result<Self> {
        let (registry, manifest) = Registry::open(name)?;
        let layers = manifest.layers.into_iter().map(LayerData::InRegistry).collect();
        let mut image = Self::new(&registry.read_document(&manifest.config)?, layers)?;
        image.remote = Some(Remote {
            registry,
            pinned_name: name.with_digest(manifest.digest),
        });
        Ok(image)
    }
}
