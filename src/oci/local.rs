//! Opening an image in a file or a folder, in each of the formats that Docker, podman and skopeo write.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor};
use serde::{Deserialize, Serialize};

use super::files::{Files, Slice};
use super::image::{Image, LayerData};
use super::json;
use super::manifest::{self, ANNOTATION_FULL_NAME, Blob, Manifest};
use super::reference::Reference;
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::store::Store;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// An OCI layout, as a folder or as a tar archive.
    OciLayout,
    /// What `docker save` writes.
    DockerArchive,
    /// What skopeo calls `dir:`.
    SkopeoDir,
    /// The tarball of a tree, with no configuration.
    Tarball,
}

/// One image in the `manifest.json` of `docker save`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DockerArchiveEntry {
    pub config: String,
    pub repo_tags: Option<Vec<String>>,
    pub layers: Option<Vec<String>>,
}

/// Opens the image at `path`. Without a `format`, the content tells it. `selector` picks one image among several.
pub fn open(store: &Store, path: &Path, format: Option<Format>, selector: Option<&str>) -> Result<Image> {
    if format == Some(Format::Tarball) {
        return Image::of_tarball(Slice::open(path, store)?);
    }
    let files = Files::open(path, store)?;
    match format.unwrap_or_else(|| detect_format(&files)) {
        Format::OciLayout => open_layout(&files, selector),
        Format::DockerArchive => open_docker_archive(&files, selector),
        Format::SkopeoDir => open_manifest(&files, files.read_document("manifest.json")?, |blob| blob.digest.hex()),
        Format::Tarball => match files {
            Files::Archive { whole, .. } => Image::of_tarball(whole),
            Files::Folder(_) => bail!("the folder holds no image; make a tarball of a tree with tar"),
        },
    }
}

/// Opens every image in an archive of `docker save`, or in an OCI layout. Each comes with the names that it has there.
pub fn open_all(store: &Store, path: &Path) -> Result<Vec<(Vec<Reference>, Image)>> {
    let files = Files::open(path, store)?;
    let mut images = Vec::new();
    match detect_format(&files) {
        Format::DockerArchive => {
            let entries: Vec<DockerArchiveEntry> =
                json::parse("manifest.json", &files.read_document("manifest.json")?)?;
            for (position, entry) in entries.iter().enumerate() {
                let names = entry.repo_tags.iter().flatten().map(|name| Reference::parse(name));
                let image = open_docker_archive(&files, Some(&format!("@{position}")))?;
                images.push((names.collect::<Result<_>>()?, image));
            }
        }
        Format::OciLayout => {
            let index = json::parse_index(&files.read_document("index.json")?)?;
            for (position, entry) in index.manifests().iter().enumerate() {
                // The other annotation may hold a mere tag.
                let full_name = annotated_names(entry)
                    .into_iter()
                    .rfind(|name| name.contains([':', '/']));
                let image = open_layout(&files, Some(&format!("@{position}")))?;
                images.push((Vec::from_iter(full_name.map(Reference::parse).transpose()?), image));
            }
        }
        Format::SkopeoDir | Format::Tarball => {}
    }
    ensure!(
        !images.is_empty(),
        "it holds no image; `proofbox rootfs import` takes the tarball of a tree"
    );
    Ok(images)
}

fn detect_format(files: &Files) -> Format {
    let manifest = files.read_document("manifest.json").unwrap_or_default();
    if json::parse::<Vec<DockerArchiveEntry>>("manifest.json", &manifest).is_ok() {
        Format::DockerArchive
    } else if files.get("oci-layout").is_ok() {
        Format::OciLayout
    } else if matches!(files, Files::Folder(_)) && !manifest.is_empty() {
        Format::SkopeoDir
    } else {
        Format::Tarball
    }
}

fn open_layout(files: &Files, selector: Option<&str>) -> Result<Image> {
    let index = files.read_document("index.json").context("it is not an OCI layout")?;
    let index = json::parse_index(&index)?;
    let entries = index.manifests();
    let names: Vec<Vec<&str>> = entries.iter().map(annotated_names).collect();
    let positions = select(&names, selector)?;
    let selected: Vec<Descriptor> = positions.into_iter().map(|at| entries[at].clone()).collect();
    let without_platform = selected.iter().filter(|entry| entry.platform().is_none());
    ensure!(
        without_platform.count() < 2,
        "it holds several images under one name; pick one by position, as in oci:FOLDER:@0"
    );
    let blob = manifest::for_this_platform(&selected)?;
    let document = blob.read_document(|blob| files.read_document(&blob.path_in_layout()))?;
    open_manifest(files, document, Blob::path_in_layout)
}

fn annotated_names(entry: &Descriptor) -> Vec<&str> {
    let annotation = |key| Some(entry.annotations().as_ref()?.get(key)?.as_str());
    [ANNOTATION_REF_NAME, ANNOTATION_FULL_NAME]
        .into_iter()
        .filter_map(annotation)
        .collect()
}

/// Opens the image that `document`, an index or a manifest, leads to. `path_of` tells where a blob is in `files`.
fn open_manifest(files: &Files, document: Vec<u8>, path_of: fn(&Blob) -> String) -> Result<Image> {
    let read = |blob: &Blob| files.read_document(&path_of(blob));
    let manifest = Manifest::find(document, read)?;
    let configuration = manifest.config.read_document(read)?;
    let mut layers = Vec::new();
    for blob in manifest.layers {
        layers.push(LayerData::InFile {
            file: files.get(&path_of(&blob))?,
            blob: Some(blob),
        });
    }
    Image::new(&configuration, layers)
}

fn open_docker_archive(files: &Files, selector: Option<&str>) -> Result<Image> {
    let manifest = files
        .read_document("manifest.json")
        .context("it is not from `docker save`")?;
    let entries: Vec<DockerArchiveEntry> = json::parse("manifest.json", &manifest)?;
    let names: Vec<Vec<&str>> = entries
        .iter()
        .map(|entry| entry.repo_tags.iter().flatten().map(String::as_str).collect())
        .collect();
    let [position] = select(&names, selector)?[..] else {
        bail!("it holds several images; pick one by position, as in docker-archive:FILE:@0");
    };
    let entry = &entries[position];

    // Only the name of the configuration's file tells its digest.
    let configuration = files.read_document(&entry.config)?;
    let stem = Path::new(&entry.config).file_stem().unwrap_or_default();
    if let Ok(digest) = stem.to_string_lossy().parse::<Digest>() {
        ensure!(
            digest == Digest::of(&configuration),
            "{} has the wrong digest",
            entry.config
        );
    }

    let mut layers = Vec::new();
    for path in entry.layers.iter().flatten() {
        layers.push(LayerData::InFile {
            file: files.get(path)?,
            blob: None,
        });
    }
    Image::new(&configuration, layers)
}

/// Returns the positions of the images that `selector` means, given the names of each.
///
/// A selector is a name, or `@` and a position. Without one, all the images must have the same names.
fn select(names: &[Vec<&str>], selector: Option<&str>) -> Result<Vec<usize>> {
    ensure!(!names.is_empty(), "it holds no image");
    let mut positions: Vec<usize> = (0..names.len()).collect();
    let Some(selector) = selector else {
        ensure!(
            names.iter().all(|other| *other == names[0]),
            "it holds several images; name one after a colon, as in oci:FOLDER:TAG: {}",
            list_selectors(names)
        );
        return Ok(positions);
    };
    positions.retain(|&at| selector == format!("@{at}") || names[at].iter().any(|name| is_same_name(name, selector)));
    ensure!(
        !positions.is_empty(),
        "it has no image {selector}, only: {}",
        list_selectors(names)
    );
    Ok(positions)
}

fn is_same_name(first: &str, second: &str) -> bool {
    match (Reference::parse(first), Reference::parse(second)) {
        (Ok(first), Ok(second)) => first == second,
        _ => first == second,
    }
}

/// Lists one way to select each image, for a message.
fn list_selectors(names: &[Vec<&str>]) -> String {
    let selector = |(position, names): (usize, &Vec<&str>)| match names.first() {
        Some(name) => name.to_string(),
        None => format!("@{position}"),
    };
    let selectors: Vec<String> = names.iter().enumerate().map(selector).collect();
    one_line(&selectors.join(", "), 400)
}
