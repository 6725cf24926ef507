//! Loading a root filesystem from its name or from its definition's file.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::Spanned;

use super::description::{Rootfs, sorted_names};
use super::dockerfile::DockerfileRequest;
use super::downloads::Downloads;
use super::shipped::{self, DEFAULT, shipped_names};
use crate::base::download::has_supported_scheme;
use crate::base::error::bad_input;
use crate::base::text;
use crate::debian::{CustomArchive, LockFile, PackageName, Source, is_debian_name};
use crate::oci::{ImageMetadata, Reference};

const FORMAT: i64 = 1;
const MAX_BASES: usize = 8;
/// Until they are merged, each command is a layer of an overlay.
const MAX_COMMANDS: usize = 50;

impl Rootfs {
    /// Loads a shipped root filesystem or a stored image by its name, a definition or a Dockerfile by its path from
    /// `directory`, or an image to pull by `docker://` and its name.
    pub fn load(name: &str, directory: &Path) -> Result<Self> {
        load(name, directory, 0)
    }
}

/// Loads `name`, which is the base of `depth` other definitions.
fn load(name: &str, directory: &Path, depth: usize) -> Result<Rootfs> {
    let path = directory.join(name);
    let file = if let Some(text) = shipped::definition(name) {
        DefinitionFile {
            origin: format!("rootfs/{name}.toml"),
            text: text.to_owned(),
            lock_file: shipped::lock_file(name),
        }
    } else if let Some(request) =
        DockerfileRequest::at(&path).filter(|_| !path.is_dir() || stored_image(name).is_none())
    {
        return Rootfs::of_dockerfile(&request);
    } else if path.is_file() {
        DefinitionFile {
            origin: path.display().to_string(),
            text: text::read_settings(&path)?,
            lock_file: LockFile::beside(&path),
        }
    } else {
        return load_image(name);
    };
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().unwrap_or(directory);
    file.into_rootfs(file_name.trim_end_matches(".toml"), folder, depth)
}

/// Loads an image. Without `docker://` it must be in the store, so that a mistyped name is not sent to a registry.
fn load_image(name: &str) -> Result<Rootfs> {
    if name.trim_start().starts_with("docker://") {
        return Rootfs::of_image(name);
    }
    stored_image(name).map(Rootfs::of_reference).ok_or_else(|| {
        bad_input!(
            "there is no root filesystem {name:?}; give a definition's path, a Dockerfile or a folder that has one, \
             an imported image's name, docker://IMAGE or one of: {}",
            shipped_names().collect::<Vec<_>>().join(", ")
        )
    })
}

fn stored_image(name: &str) -> Option<Reference> {
    Reference::parse(name).ok().filter(ImageMetadata::exists)
}

struct DefinitionFile {
    /// What messages call the file.
    origin: String,
    text: String,
    lock_file: LockFile,
}

impl DefinitionFile {
    /// Parses the file and loads its base. Paths in it start from `folder`.
    fn into_rootfs(self, name: &str, folder: &Path, depth: usize) -> Result<Rootfs> {
        let origin = &self.origin;
        let definition: Definition = text::parse_toml(origin, &self.text, FORMAT)?;
        let own_sources = definition.sources(folder).map_err(|mistake| {
            let line = text::line_at(&self.text, mistake.span.start);
            bad_input!("{origin}:{line}: {}", mistake.message)
        })?;
        if definition.run.len() > MAX_COMMANDS {
            return Err(bad_input!(
                "{origin}: `run` has more than {MAX_COMMANDS} commands; join some, or write a Dockerfile"
            ));
        }
        let base = match &definition.base {
            Some(_) if depth >= MAX_BASES => {
                return Err(bad_input!(
                    "{origin}: `base` leads through more than {MAX_BASES} files; is it a loop?"
                ));
            }
            Some(base) => Some(load(base, folder, depth + 1).with_context(|| format!("{origin}: in `base`"))?),
            None => None,
        };
        let mut sources = base.as_ref().map(|base| base.sources.clone()).unwrap_or_default();
        let has_neither = base.is_none() && own_sources.is_empty();
        if has_neither || mixes_debian_releases(&sources, &own_sources) {
            return Err(bad_input!(
                "{origin}: needs one of `suite = \"bookworm\"` and `base = \"{DEFAULT}\"`"
            ));
        }
        for source in own_sources {
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        Ok(Rootfs {
            name: name.to_owned(),
            description: definition.description,
            suite: sources.first().map(|source| source.suite.clone()).unwrap_or_default(),
            sources,
            packages: sorted_names(&definition.packages),
            base: base.map(Box::new),
            lock_file: self.lock_file,
            linked_compiler: None,
            downloads: Downloads::default(),
            commands: definition.run,
            bottom: None,
        })
    }
}

/// Returns whether a definition names another Debian release than its base. `bookworm-backports` suits `bookworm`.
fn mixes_debian_releases(base_sources: &[Source], own_sources: &[Source]) -> bool {
    match (
        base_sources.iter().find(|source| source.is_debian()),
        own_sources.first(),
    ) {
        (Some(base), Some(own)) => own.is_debian() && !own.suite.starts_with(&base.suite),
        _ => false,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    #[serde(rename = "format")]
    _format: i64,
    #[serde(default)]
    description: String,
    suite: Option<Spanned<String>>,
    base: Option<String>,
    archive: Option<Spanned<String>>,
    keyring: Option<Spanned<String>>,
    components: Option<Spanned<Vec<String>>>,
    updates: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    packages: Vec<PackageName>,
    #[serde(default)]
    run: Vec<String>,
}

/// A wrong value in a definition, and where it is.
struct Mistake {
    span: Range<usize>,
    message: &'static str,
}

impl Mistake {
    fn at<T>(value: &Spanned<T>, message: &'static str) -> Self {
        Self {
            span: value.span(),
            message,
        }
    }
}

impl Definition {
    /// Returns the apt sources that this file itself names.
    fn sources(&self, folder: &Path) -> Result<Vec<Source>, Mistake> {
        let archive = self.custom_archive(folder)?;
        let Some(suite) = &self.suite else {
            self.refuse_keys_that_need_a_suite()?;
            return Ok(Vec::new());
        };
        let suite = self
            .checked_name(suite.get_ref())
            .ok_or_else(|| Mistake::at(suite, "`suite` should be a release's name, like \"bookworm\""))?;
        let updates = self.checked_names(
            self.updates.as_ref(),
            "`updates` should list suites, like [\"bookworm-updates\"]",
        )?;
        let mut components = self.checked_names(
            self.components.as_ref(),
            "`components` should list names, like [\"main\", \"universe\"]",
        )?;
        if components.is_empty() {
            components.push("main".into());
        }
        let source = |suite| Source {
            archive: archive.clone(),
            suite,
            components: components.clone(),
        };
        Ok([suite].into_iter().chain(updates).map(source).collect())
    }

    fn custom_archive(&self, folder: &Path) -> Result<Option<CustomArchive>, Mistake> {
        match (&self.archive, &self.keyring) {
            (None, None) => Ok(None),
            (Some(archive), None) => Err(Mistake::at(
                archive,
                "`archive` needs `keyring`, the path of its public keys",
            )),
            (None, Some(keyring)) => Err(Mistake::at(
                keyring,
                "`keyring` needs `archive`, the address that it is for",
            )),
            (Some(archive), Some(keyring)) => {
                let url = archive.get_ref().trim().trim_end_matches('/');
                if !has_supported_scheme(url) {
                    let message = "`archive` should begin with https://, http:// or file:/";
                    return Err(Mistake::at(archive, message));
                }
                Ok(Some(CustomArchive {
                    url: url.to_owned(),
                    keyring: folder.join(keyring.get_ref().trim()),
                }))
            }
        }
    }

    fn refuse_keys_that_need_a_suite(&self) -> Result<(), Mistake> {
        let message = "this needs a `suite` in the same file";
        if let Some(archive) = &self.archive {
            return Err(Mistake::at(archive, message));
        }
        if let Some(list) = self.components.as_ref().or(self.updates.as_ref()) {
            return Err(Mistake::at(list, message));
        }
        Ok(())
    }

    /// Returns the name of a suite or a component if it is safe in a URL.
    ///
    /// Debian's own names have no capitals. Another archive's are taken as they are.
    fn checked_name(&self, name: &str) -> Option<String> {
        let name = name.trim();
        if self.archive.is_none() {
            return Some(name.to_ascii_lowercase()).filter(|name| is_debian_name(name));
        }
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._/".contains(c));
        if name.is_empty() || !is_plain || name.contains("..") {
            return None;
        }
        Some(name.to_owned())
    }

    fn checked_names(&self, list: Option<&Spanned<Vec<String>>>, cure: &'static str) -> Result<Vec<String>, Mistake> {
        let Some(list) = list else {
            return Ok(Vec::new());
        };
        let check = |name: &String| self.checked_name(name).ok_or_else(|| Mistake::at(list, cure));
        list.get_ref().iter().map(check).collect()
    }
}
