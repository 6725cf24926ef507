//! Small images, written entry by entry so that they can hold what no well-behaved tool would write.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::support::Place;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

static SHOW: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let place = Place::new();
    place.write("show.c", include_str!("show.c"));
    place.host("cc -static -s -O1 -o show show.c");
    std::fs::read(place.path("show")).unwrap()
});

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Returns bytes that do not compress.
pub fn noise(seed: usize, length: usize) -> Vec<u8> {
    (0..length / 32)
        .flat_map(|at| Sha256::digest(format!("{seed} {at}")))
        .collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[derive(Default)]
pub struct Layer(Vec<u8>);

impl Layer {
    /// Returns a layer with `/show`, the one program that these images have.
    pub fn base() -> Self {
        Self::default().entry(EntryType::Regular, "show", 0o755, "", &SHOW)
    }

    pub fn header(kind: EntryType, path: &str, mode: u32, target: &str, size: u64) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_mtime(1_600_000_000 + path.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header
            .set_device_major(1)
            .and_then(|()| header.set_device_minor(3))
            .unwrap();
        header.set_cksum();
        header.as_bytes().into()
    }

    pub fn entry(mut self, kind: EntryType, path: &str, mode: u32, target: &str, content: &[u8]) -> Self {
        self.0
            .extend(Self::header(kind, path, mode, target, content.len() as u64));
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, 0o644, "", content.as_ref())
    }

    /// Adds an entry for each word: `folder/`, `link->target`, `name=file` for a hard link, or else a file.
    pub fn with(self, words: &str) -> Self {
        words.split_whitespace().fold(self, |layer, word| {
            match (word.split_once("->"), word.split_once('=')) {
                (Some((path, target)), _) => layer.entry(EntryType::Symlink, path, 0o777, target, b""),
                (_, Some((path, target))) => layer.entry(EntryType::Link, path, 0o644, target, b""),
                _ if word.ends_with('/') => layer.entry(EntryType::Directory, word, 0o755, "", b""),
                _ => layer.file(word, if word.contains(".wh.") { "" } else { word }),
            }
        })
    }

    pub fn of(words: &str) -> Self {
        Self::default().with(words)
    }

    pub fn tar(&self) -> Vec<u8> {
        [&self.0[..], &[0; 1024]].concat()
    }
}

#[derive(Clone)]
pub struct Image {
    /// Every blob by its digest, the manifest included.
    pub blobs: BTreeMap<String, Vec<u8>>,
    pub manifest: Value,
    pub layers: Vec<String>,
}

impl Image {
    pub fn new(layers: &[Layer]) -> Self {
        Self::configured(layers, |_| ())
    }

    pub fn configured(layers: &[Layer], configure: impl FnOnce(&mut Value)) -> Self {
        let tars = layers.iter().map(Layer::tar);
        Self::packed(tars.map(|tar| (digest(&tar), gzip(&tar))).collect(), configure)
    }

    /// Makes an image from each layer's digest before compression, and its blob.
    pub fn packed(layers: Vec<(String, Vec<u8>)>, configure: impl FnOnce(&mut Value)) -> Self {
        let mut image = Self {
            blobs: BTreeMap::new(),
            manifest: Value::Null,
            layers: Vec::new(),
        };
        let (ids, blobs): (Vec<String>, Vec<Vec<u8>>) = layers.into_iter().unzip();
        let mut config = json!({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": ids}});
        configure(&mut config);
        image.layers = blobs.iter().map(|blob| digest(blob)).collect();
        let layers = Vec::from_iter(
            blobs
                .into_iter()
                .map(|blob| image.add("application/vnd.oci.image.layer.v1.tar+gzip", blob)),
        );
        let config = image.add("application/vnd.oci.image.config.v1+json", config.to_string().into());
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
        image.manifest = image.add(MANIFEST, manifest.to_string().into());
        image
    }

    pub fn add(&mut self, kind: &str, blob: Vec<u8>) -> Value {
        let descriptor = json!({"mediaType": kind, "digest": digest(&blob), "size": blob.len()});
        self.blobs.insert(digest(&blob), blob);
        descriptor
    }

    /// Returns the manifest, or the index that has taken its place.
    pub fn top(&self) -> Vec<u8> {
        self.blobs[self.manifest["digest"].as_str().unwrap()].clone()
    }

    /// Writes the image as an OCI layout, with the tag `v1`.
    pub fn write(&self, place: &Place, folder: &str) {
        for (digest, blob) in &self.blobs {
            place.write(&format!("{folder}/blobs/{}", digest.replace(':', "/")), blob);
        }
        let mut entry = self.manifest.clone();
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": "v1"});
        place.write(
            &format!("{folder}/index.json"),
            json!({"schemaVersion": 2, "manifests": [entry]}).to_string(),
        );
        place.write(&format!("{folder}/oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#);
    }
}

/// Returns an image with every way in which one layer can affect another.
pub fn intricate() -> Image {
    let first = Layer::base()
        .with("./ etc/ etc/hosts usr/ usr/lib/ usr/lib/old lib->usr/lib var/ run/ var/run->/run odd->./usr//lib/")
        .with("emptied/ emptied/a emptied/sub/ emptied/sub/b emptied/again/ emptied/again/c gone/ gone/deep/ gone/deep/d")
        .with("to-file/ to-file/e to-folder renewed/ renewed/f linked twin=linked pair-a pair-b=pair-a special-over relink->usr")
        .entry(EntryType::Directory, "tmp/", 0o1777, "", b"")
        .entry(EntryType::Directory, "read-only/", 0o555, "", b"")
        .entry(EntryType::Directory, "shut/", 0, "", b"")
        .entry(EntryType::Regular, "shut/secret", 0, "", b"secret");
    let second = Layer::of("lib/through var/run/pid lib/.wh.old tmp/parent-implied no/parents/here read-only/new")
        .with("emptied/early emptied/again/ emptied/.wh..wh..opq emptied/late .wh.gone .wh.never-there to-file to-folder/ to-folder/g")
        .with(".wh.renewed renewed/ renewed/h usr/third=linked pair-a relink/ relink/i spared .wh.spared")
        .entry(EntryType::Fifo, "special-over", 0o644, "", b"")
        .entry(EntryType::Char, "special-null", 0o666, "", b"");
    let third = Layer::of("gone/ gone/back via-link=lib/through /absolute shut/more");
    Image::configured(&[first, second, third], |config| {
        config["config"] = json!({"Env": ["PATH=/", "GREETING=a=b c"], "WorkingDir": "/usr/lib", "Cmd": null});
    })
}
