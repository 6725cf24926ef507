//! Where an image comes from, spelt as skopeo spells it, and what it is made of.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::files::{Files, Slice};
use super::manifest::{self, Config, Descriptor, Document, LARGEST_DOCUMENT, Manifest, Process};
use super::reference::Reference;
use super::registry::Registry;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::one_line;
use crate::store::Store;

const MOST_LAYERS: usize = 1000;
const SPELLINGS: &str =
    "docker://NAME, oci:FOLDER[:TAG], oci-archive:FILE[:TAG], docker-archive:FILE[:NAME], dir:FOLDER or tarball:FILE";

pub enum Source {
    Registry(Reference),
    /// Without a `form`, the content tells it.
    Local {
        form: Option<Form>,
        path: PathBuf,
        choice: Option<String>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Layout,
    DockerArchive,
    /// skopeo's `dir:`.
    Flat,
    Tarball,
}

/// An image whose layers have not been read yet.
pub struct Parts {
    pub process: Process,
    pub layers: Vec<Layer>,
    /// With the name that always leads to this very image.
    pub registry: Option<(Registry, Reference)>,
}

pub struct Layer {
    /// The digest of its tar stream; for a bare tarball, of the file.
    pub id: Digest,
    pub is_bare: bool,
    /// `docker save` writes none.
    pub blob: Option<Descriptor>,
    /// `None` in a registry.
    pub file: Option<Slice>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(name) => name.fmt(f),
            Self::Local { path, .. } => path.display().fmt(f),
        }
    }
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let (form, rest) = match text.split_once(':') {
            Some(("docker", name)) if name.starts_with("//") => return Reference::parse(text).map(Self::Registry),
            Some(("oci" | "oci-archive", rest)) => (Some(Form::Layout), rest),
            Some(("docker-archive", rest)) => (Some(Form::DockerArchive), rest),
            Some(("dir", rest)) => (Some(Form::Flat), rest),
            Some(("tarball", rest)) => (Some(Form::Tarball), rest),
            Some(("docker-daemon" | "containers-storage", _)) => {
                return Err(bad_input!(
                    "{text}: write it to a file with `docker save` or `podman save`, and import that"
                ));
            }
            _ => (None, text),
        };
        let has_choices = matches!(form, Some(Form::Layout | Form::DockerArchive)) && !Path::new(rest).exists();
        let (path, choice) = rest.split_once(':').filter(|_| has_choices).unwrap_or((rest, ""));
        let path = PathBuf::from(if path == "-" { "/dev/stdin" } else { path });
        if !path.exists() {
            return Err(bad_input!(
                "{}: there is no such file; a source is {SPELLINGS}",
                path.display()
            ));
        }
        Ok(Self::Local {
            form,
            path,
            choice: Some(choice.to_owned()).filter(|choice| !choice.is_empty()),
        })
    }

    pub fn open(&self, store: &Store) -> Result<Parts> {
        let (form, path, choice) = match self {
            Self::Registry(name) => {
                let (registry, manifest) = Registry::open(name)?;
                let layers = manifest.layers.into_iter().map(|blob| (Some(blob), None)).collect();
                let parts = Parts::of(&registry.document(&manifest.config)?, layers)?;
                return Ok(Parts {
                    registry: Some((registry, name.at(manifest.digest))),
                    ..parts
                });
            }
            Self::Local {
                form: Some(Form::Tarball),
                path,
                ..
            } => return Parts::bare(Slice::open(path, store)?),
            Self::Local { form, path, choice } => (form, path, choice.as_deref()),
        };
        let files = Files::open(path, store)?;
        match (form.unwrap_or_else(|| form_of(&files)), &files) {
            (Form::Layout, _) => {
                let index = files
                    .read("index.json", LARGEST_DOCUMENT)
                    .context("it is not an OCI layout")?;
                let entries = manifest::parse::<Document>("index.json", &index)?
                    .manifests
                    .unwrap_or_default();
                let (entry, name) = (chosen_entry(&entries, choice)?, |it: Digest| {
                    format!("blobs/sha256/{}", it.hex())
                });
                Parts::in_files(
                    &files,
                    entry.document(|limit| files.read(&name(entry.digest), limit))?,
                    name,
                )
            }
            (Form::Flat, _) => Parts::in_files(&files, files.read("manifest.json", LARGEST_DOCUMENT)?, |it| it.hex()),
            (Form::DockerArchive, _) => Parts::saved(&files, choice),
            (Form::Tarball, Files::Archive { whole, .. }) => Parts::bare(whole.clone()),
            (Form::Tarball, Files::Folder(_)) => bail!("the folder holds no image; make a tarball of a tree with tar"),
        }
    }
}

fn form_of(files: &Files) -> Form {
    let manifest = files.read("manifest.json", LARGEST_DOCUMENT).unwrap_or_default();
    if manifest::parse::<Vec<Saved>>("", &manifest).is_ok() {
        Form::DockerArchive
    } else if files.get("oci-layout").is_ok() {
        Form::Layout
    } else if matches!(files, Files::Folder(_)) && !manifest.is_empty() {
        Form::Flat
    } else {
        Form::Tarball
    }
}

/// The positions of the images that `choice` means: a name, or `@` and a position. Without one, there must be one name.
fn choose(names: &[Vec<&str>], choice: Option<&str>) -> Result<Vec<usize>> {
    let means = |choice: &str, name: &str| {
        name == choice
            || Reference::parse(name)
                .ok()
                .is_some_and(|it| Reference::parse(choice).ok() == Some(it))
    };
    let is_chosen = |&at: &usize| match choice {
        Some(choice) => choice == format!("@{at}") || names[at].iter().any(|name| means(choice, name)),
        None => names.iter().all(|other| *other == names[0]),
    };
    let chosen: Vec<usize> = (0..names.len()).filter(is_chosen).collect();
    let all = || {
        let shown = names
            .iter()
            .enumerate()
            .map(|(at, it)| it.first().map_or(format!("@{at}"), |&it| it.to_owned()));
        one_line(&shown.collect::<Vec<_>>().join(", "), 400)
    };
    ensure!(!names.is_empty(), "it holds no image");
    match choice {
        _ if !chosen.is_empty() => Ok(chosen),
        Some(choice) => bail!("it has no image {choice}, only: {}", all()),
        None => bail!(
            "it holds several images; name one after a colon, as in oci:FOLDER:TAG: {}",
            all()
        ),
    }
}

fn chosen_entry(entries: &[Descriptor], choice: Option<&str>) -> Result<Descriptor> {
    let keys = [manifest::NAME_ANNOTATION, manifest::FULL_NAME_ANNOTATION];
    let names: Vec<Vec<&str>> = entries
        .iter()
        .map(|it| keys.iter().filter_map(|key| it.annotation(key)).collect())
        .collect();
    let chosen: Vec<Descriptor> = choose(&names, choice)?
        .into_iter()
        .map(|at| entries[at].clone())
        .collect();
    let unmarked = chosen.iter().filter(|entry| entry.platform.is_none()).count();
    ensure!(
        unmarked < 2,
        "it holds several images under one name; pick one by position, as in oci:FOLDER:@0"
    );
    manifest::for_this_platform(&chosen).cloned()
}

impl Parts {
    fn of(config: &[u8], layers: Vec<(Option<Descriptor>, Option<Slice>)>) -> Result<Self> {
        let config = Config::parse(config)?;
        let ids = config.rootfs.diff_ids.unwrap_or_default();
        ensure!(
            ids.len() == layers.len(),
            "it has {} layers, and its configuration lists {}",
            layers.len(),
            ids.len()
        );
        ensure!(ids.len() <= MOST_LAYERS, "it has more than {MOST_LAYERS} layers");
        let layers = ids.into_iter().zip(layers).map(|(id, (blob, file))| Layer {
            id,
            is_bare: false,
            blob,
            file,
        });
        Ok(Self {
            process: config.config.unwrap_or_default(),
            layers: layers.collect(),
            registry: None,
        })
    }

    fn bare(file: Slice) -> Result<Self> {
        let layer = Layer {
            id: Digest::of_reader(file.clone())?,
            is_bare: true,
            blob: None,
            file: Some(file),
        };
        Ok(Self {
            process: Process::default(),
            layers: vec![layer],
            registry: None,
        })
    }

    fn in_files(files: &Files, top: Vec<u8>, name: impl Fn(Digest) -> String) -> Result<Self> {
        let read = |blob: &Descriptor, limit| files.read(&name(blob.digest), limit);
        let Manifest { config, layers, .. } = Manifest::find(top, read)?;
        let layers = layers
            .into_iter()
            .map(|blob| files.get(&name(blob.digest)).map(|file| (Some(blob), Some(file))));
        Self::of(
            &config.document(|limit| read(&config, limit))?,
            layers.collect::<Result<_>>()?,
        )
    }

    fn saved(files: &Files, choice: Option<&str>) -> Result<Self> {
        let list = files
            .read("manifest.json", LARGEST_DOCUMENT)
            .context("it is not from `docker save`")?;
        let images: Vec<Saved> = manifest::parse("manifest.json", &list)?;
        let names: Vec<Vec<&str>> = images
            .iter()
            .map(|it| it.repo_tags.iter().flatten().map(String::as_str).collect())
            .collect();
        let [at] = choose(&names, choice)?[..] else {
            bail!("it holds several images; pick one by position, as in docker-archive:FILE:@0");
        };
        let Saved {
            config: name, layers, ..
        } = &images[at];
        let config = files.read(name, LARGEST_DOCUMENT)?;
        let named_after = Path::new(name)
            .file_stem()
            .and_then(|stem| stem.to_str()?.parse::<Digest>().ok());
        ensure!(
            named_after.is_none_or(|digest| digest == Digest::of(&config)),
            "{name} has the wrong digest"
        );
        let layers = layers.iter().flatten().map(|name| Ok((None, Some(files.get(name)?))));
        Self::of(&config, layers.collect::<Result<_>>()?)
    }
}
