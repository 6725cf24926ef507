//! Layers as an OCI archive that depends on nothing but them, their settings and the name. `docker load` reads it too.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use anyhow::Result;
use serde_json::{Value, json};
use tar::EntryType;

use super::manifest::{ARCHITECTURE, Descriptor, FULL_NAME_ANNOTATION, NAME_ANNOTATION, OS, Platform};
use super::reference::{Reference, Version};
use crate::base::digest::{Digest, Hashing};
use crate::base::{cancel, parallel};
use crate::rootfs::Built;
use crate::sandbox::host;
use crate::store::Store;
use crate::tree::{self, FIXED_MTIME};

const MEDIA_TYPE: &str = "application/vnd.oci.image";
/// Gzip, since every engine reads it; and a quick level, since most exports are loaded once.
const LEVEL: u32 = 3;

/// An image whose layers are compressed, and ready to write.
pub struct Export {
    layers: Vec<(Descriptor, File)>,
    documents: Vec<(String, Vec<u8>)>,
    /// Of its manifest.
    pub digest: Digest,
}

fn descriptor(kind: &str, digest: Digest, size: u64) -> Descriptor {
    Descriptor {
        media_type: format!("{MEDIA_TYPE}.{kind}"),
        digest,
        size,
        platform: None,
        annotations: None,
    }
}

fn path_of(blob: &Descriptor) -> String {
    format!("blobs/sha256/{}", blob.digest.hex())
}

fn compress(store: &Store, layer: Digest) -> Result<(Descriptor, File)> {
    let spool = BufWriter::with_capacity(1 << 17, Hashing::new(store.spool()?));
    let mut encoder = flate2::write::GzEncoder::new(spool, flate2::Compression::new(LEVEL));
    store.read_layer(layer, |stream| {
        // In equal pieces, so that the compressor's output cannot depend on how the store's file was read.
        let mut piece = Vec::new();
        while stream.take(1 << 20).read_to_end(&mut piece)? > 0 {
            cancel::check()?;
            encoder.write_all(&piece)?;
            piece.clear();
        }
        Ok(())
    })?;
    let (file, digest) = encoder
        .finish()?
        .into_inner()
        .map_err(io::IntoInnerError::into_error)?
        .finish();
    Ok((descriptor("layer.v1.tar+gzip", digest, file.metadata()?.len()), file))
}

fn config(built: &Built) -> Value {
    let variables: Vec<String> = match built.is_image() {
        true => built
            .environment()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect(),
        false => {
            let usual = built.command([""], "/").environment;
            usual
                .iter()
                .map(|(name, value)| format!("{}={}", name.display(), value.display()))
                .collect()
        }
    };
    let created = std::time::UNIX_EPOCH + std::time::Duration::from_secs(FIXED_MTIME);
    let created = humantime::format_rfc3339_seconds(created).to_string();
    json!({
        "created": created,
        "architecture": ARCHITECTURE,
        "os": OS,
        "config": {
            "Env": variables,
            "Cmd": [if built.is_image() { "/bin/sh" } else { "/bin/bash" }],
            "WorkingDir": built.directory().unwrap_or("".as_ref()),
        },
        "rootfs": { "type": "layers", "diff_ids": built.0 },
        "history": vec![json!({ "created": created, "created_by": "proofbox" }); built.0.len()],
    })
}

impl Export {
    /// An instance's `checkout` goes on top of its root filesystem, and commands start in its folder.
    pub fn new(
        store: &Store,
        built: &Built,
        checkout: Option<(&[Digest], &std::path::Path)>,
        name: &Reference,
    ) -> Result<Self> {
        let built = Built(
            [&built.0[..], checkout.map_or(&[], |(layers, _)| layers)].concat(),
            built.1.clone(),
        );
        let layers = parallel::try_map(&built.0, host::cores().min(8), |&layer| compress(store, layer))?;
        let mut config = config(&built);
        if let Some((_, directory)) = checkout {
            config["config"]["WorkingDir"] = json!(directory);
        }
        let mut documents = Vec::new();
        let mut add_blob = |kind, value: Value| {
            let bytes = value.to_string().into_bytes();
            let blob = descriptor(kind, Digest::of(&bytes), bytes.len() as u64);
            documents.push((path_of(&blob), bytes));
            blob
        };
        let (config, blobs) = (
            add_blob("config.v1+json", config),
            Vec::from_iter(layers.iter().map(|(blob, _)| blob)),
        );
        let kind = format!("{MEDIA_TYPE}.manifest.v1+json");
        let manifest = json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": blobs });
        let tag = matches!(name.version, Version::Tag(_)).then(|| name.in_full());
        let names = tag
            .iter()
            .flat_map(|tag| [NAME_ANNOTATION, FULL_NAME_ANNOTATION].map(|key| (key.into(), tag.clone())));
        let manifest = Descriptor {
            platform: Some(Platform {
                architecture: ARCHITECTURE.into(),
                os: OS.into(),
                variant: None,
            }),
            annotations: Some(names.collect()),
            ..add_blob("manifest.v1+json", manifest)
        };
        let kind = format!("{MEDIA_TYPE}.index.v1+json");
        let paths = Vec::from_iter(blobs.into_iter().map(path_of));
        let tops = [
            (
                "index.json",
                json!({ "schemaVersion": 2, "mediaType": kind, "manifests": [manifest] }),
            ),
            (
                "manifest.json",
                json!([{ "Config": path_of(&config), "RepoTags": Vec::from_iter(tag), "Layers": paths }]),
            ),
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ];
        documents.extend(tops.map(|(name, value)| (name.to_owned(), value.to_string().into_bytes())));
        Ok(Self {
            layers,
            documents,
            digest: manifest.digest,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        for folder in ["blobs/", "blobs/sha256/"] {
            tar.append_data(&mut tree::header(EntryType::Directory, 0o755, 0), folder, io::empty())?;
        }
        for (blob, file) in &self.layers {
            cancel::check()?;
            let mut file: &File = file;
            file.rewind()?;
            tar.append_data(
                &mut tree::header(EntryType::Regular, 0o644, blob.size),
                path_of(blob),
                file,
            )?;
        }
        for (name, bytes) in &self.documents {
            tar.append_data(
                &mut tree::header(EntryType::Regular, 0o644, bytes.len() as u64),
                name,
                &bytes[..],
            )?;
        }
        Ok(tar.finish()?)
    }
}
