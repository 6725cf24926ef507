//! Writing stored layers as an OCI archive, which `docker load` reads too.
//!
//! The archive's bytes depend only on the layers, the configuration and the name.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use oci_spec::image::{
    ANNOTATION_REF_NAME, Arch, ConfigBuilder, Descriptor, HistoryBuilder, ImageConfigurationBuilder, ImageIndexBuilder,
    ImageManifest, ImageManifestBuilder, MediaType, OciLayoutBuilder, Os, PlatformBuilder, RootFsBuilder,
    SCHEMA_VERSION, Sha256Digest,
};
use serde::Serialize;
use serde_json::{Value, json};
use tar::EntryType;

use super::local::DockerArchiveEntry;
use super::manifest::{ANNOTATION_FULL_NAME, Blob};
use super::reference::Reference;
use super::settings::Settings;
use crate::base::digest::{Digest, Hashing};
use crate::base::{cancel, parallel};
use crate::sandbox::host;
use crate::store::Store;
use crate::tree::{self, FIXED_MTIME};

/// Every engine reads gzip. The level is a quick one, since most exports are loaded once.
const GZIP_LEVEL: u32 = 3;

/// An image whose layers are compressed, and which is ready to write.
pub struct Export {
    layers: Vec<CompressedLayer>,
    documents: Vec<JsonFile>,
    /// The digest of the manifest.
    pub digest: Digest,
}

struct CompressedLayer {
    blob: Blob,
    file: File,
}

struct JsonFile {
    path: String,
    bytes: Vec<u8>,
}

impl Export {
    pub fn new(store: &Store, layers: &[Digest], settings: Settings, name: &Reference) -> Result<Self> {
        let compressed = parallel::try_map(layers, host::cores().min(8), |&layer| compress(store, layer))?;
        let layer_blobs: Vec<Blob> = compressed.iter().map(|layer| layer.blob).collect();
        let (config_blob, config_file) = JsonFile::blob(&configuration(layers, settings)?)?;
        let (manifest_blob, manifest_file) = JsonFile::blob(&manifest(config_blob, &layer_blobs)?)?;

        // Engines take only a name with a tag, and not one with a digest.
        let tagged_name = if name.digest().is_none() {
            Some(name.in_full())
        } else {
            None
        };
        let index = index(manifest_blob, tagged_name.as_deref())?;
        let docker_manifest = [DockerArchiveEntry {
            config: config_blob.path_in_layout(),
            repo_tags: Some(tagged_name.into_iter().collect()),
            layers: Some(layer_blobs.iter().map(Blob::path_in_layout).collect()),
        }];
        let layout = OciLayoutBuilder::default().image_layout_version("1.0.0").build()?;
        Ok(Self {
            layers: compressed,
            documents: vec![
                config_file,
                manifest_file,
                JsonFile::at("index.json", &index)?,
                JsonFile::at("manifest.json", &docker_manifest)?,
                JsonFile::at("oci-layout", &layout)?,
            ],
            digest: manifest_blob.digest,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        for folder in ["blobs/", "blobs/sha256/"] {
            tar.append_data(&mut tree::header(EntryType::Directory, 0o755, 0), folder, io::empty())?;
        }
        let file_header = |size| tree::header(EntryType::Regular, 0o644, size);
        for layer in &self.layers {
            cancel::check()?;
            let mut file = &layer.file;
            file.rewind()?;
            tar.append_data(&mut file_header(layer.blob.size), layer.blob.path_in_layout(), file)?;
        }
        for JsonFile { path, bytes } in &self.documents {
            tar.append_data(&mut file_header(bytes.len() as u64), path, &bytes[..])?;
        }
        Ok(tar.finish()?)
    }
}

impl JsonFile {
    fn at(path: &str, value: &impl Serialize) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            bytes: serde_json::to_vec(value)?,
        })
    }

    /// Returns the blob that `value` serialises to, and its file under `blobs/`.
    fn blob(value: &impl Serialize) -> Result<(Blob, Self)> {
        let bytes = serde_json::to_vec(value)?;
        let blob = Blob {
            digest: Digest::of(&bytes),
            size: bytes.len() as u64,
        };
        let path = blob.path_in_layout();
        Ok((blob, Self { path, bytes }))
    }
}

fn compress(store: &Store, layer: Digest) -> Result<CompressedLayer> {
    let spool = BufWriter::with_capacity(1 << 17, Hashing::new(store.spool()?));
    let mut encoder = flate2::write::GzEncoder::new(spool, flate2::Compression::new(GZIP_LEVEL));
    store.read_layer(layer, |stream| {
        // The pieces have one size, so that the compressor's output cannot depend on how the store's file was read.
        let mut piece = Vec::new();
        while stream.take(1 << 20).read_to_end(&mut piece)? > 0 {
            cancel::check()?;
            encoder.write_all(&piece)?;
            piece.clear();
        }
        Ok(())
    })?;
    let hashing = encoder.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    let (file, digest) = hashing.finish();
    let size = file.metadata()?.len();
    Ok(CompressedLayer {
        blob: Blob { digest, size },
        file,
    })
}

fn descriptor(media_type: MediaType, blob: Blob) -> Result<Descriptor> {
    let digest: Sha256Digest = blob.digest.hex().parse()?;
    Ok(Descriptor::new(media_type, blob.size, digest))
}

fn configuration(layers: &[Digest], settings: Settings) -> Result<Value> {
    let created = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(FIXED_MTIME)).to_string();
    let variables = settings.environment.iter();
    let mut process = ConfigBuilder::default()
        .env(Vec::from_iter(variables.map(|(name, value)| format!("{name}={value}"))))
        .cmd(settings.cmd.clone())
        .working_dir(settings.directory.unwrap_or_default().to_string_lossy())
        .build()?;
    process.set_user(settings.user);
    if !settings.entrypoint.is_empty() {
        process.set_entrypoint(Some(settings.entrypoint));
    } else if settings.cmd.is_empty() {
        // An engine refuses to start an image that names no program.
        process.set_cmd(Some(vec!["/bin/sh".to_owned()]));
    }
    // A stored layer's digest is that of its uncompressed tar stream, which is what OCI calls a diff ID.
    let diff_ids: Vec<String> = layers.iter().map(Digest::to_string).collect();
    let history = HistoryBuilder::default()
        .created(&created)
        .created_by("proofbox")
        .build()?;
    let configuration = ImageConfigurationBuilder::default()
        .created(created)
        .architecture(Arch::Amd64)
        .os(Os::Linux)
        .config(process)
        .rootfs(RootFsBuilder::default().diff_ids(diff_ids).build()?)
        .history(vec![history; layers.len()])
        .build()?;
    // oci-spec would write labels and ports in a random order, and has no field for Docker's shell.
    let mut configuration = serde_json::to_value(configuration)?;
    if !settings.labels.is_empty() {
        configuration["config"]["Labels"] = json!(settings.labels);
    }
    for port in settings.exposed_ports {
        configuration["config"]["ExposedPorts"][port] = json!({});
    }
    if !settings.shell.is_empty() {
        configuration["config"]["Shell"] = json!(settings.shell);
    }
    Ok(configuration)
}

fn manifest(config: Blob, layers: &[Blob]) -> Result<ImageManifest> {
    let layers = layers.iter().map(|&layer| descriptor(MediaType::ImageLayerGzip, layer));
    Ok(ImageManifestBuilder::default()
        .schema_version(SCHEMA_VERSION)
        .media_type(MediaType::ImageManifest)
        .config(descriptor(MediaType::ImageConfig, config)?)
        .layers(layers.collect::<Result<Vec<_>>>()?)
        .build()?)
}

fn index(manifest: Blob, name: Option<&str>) -> Result<Value> {
    let platform = PlatformBuilder::default()
        .architecture(Arch::Amd64)
        .os(Os::Linux)
        .build()?;
    let mut entry = descriptor(MediaType::ImageManifest, manifest)?;
    entry.set_platform(Some(platform));
    let index = ImageIndexBuilder::default()
        .schema_version(SCHEMA_VERSION)
        .media_type(MediaType::ImageIndex)
        .manifests([entry])
        .build()?;
    // oci-spec keeps annotations in a hash map, which would write them in a random order.
    let mut index = serde_json::to_value(index)?;
    index["manifests"][0]["annotations"] = match name {
        Some(name) => json!({ ANNOTATION_FULL_NAME: name, ANNOTATION_REF_NAME: name }),
        None => json!({}),
    };
    Ok(index)
}
