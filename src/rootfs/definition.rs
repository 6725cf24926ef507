//! A definition's file, and the root filesystem that it describes.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::Spanned;

use super::apt::{Foreign, Source};
use super::{DEFAULT, LockFile, PackageName, Reference, Rootfs, SHIPPED, image, is_debian_name, shipped_names, sorted};
use crate::base::error::bad_input;
use crate::base::text;

const FORMAT: i64 = 1;
const MOST_BASES: usize = 8;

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
}

/// Where in the file a fault lies, and what it is.
type Fault = (std::ops::Range<usize>, &'static str);

impl Definition {
    /// Those that this file itself names.
    fn sources(&self, folder: &Path) -> Result<Vec<Source>, Fault> {
        let archive = match (&self.archive, &self.keyring) {
            (Some(url), Some(keyring)) => {
                let address = url.get_ref().trim().trim_end_matches('/');
                if !["http://", "https://", "file:/"]
                    .iter()
                    .any(|scheme| address.starts_with(scheme))
                {
                    return Err((url.span(), "`archive` should begin with https://, http:// or file:/"));
                }
                Some(Foreign {
                    url: address.to_owned(),
                    keyring: folder.join(keyring.get_ref().trim()),
                })
            }
            (Some(url), None) => return Err((url.span(), "`archive` needs `keyring`, the path of its public keys")),
            (None, Some(keyring)) => {
                return Err((keyring.span(), "`keyring` needs `archive`, the address that it is for"));
            }
            (None, None) => None,
        };
        let Some(suite) = &self.suite else {
            let lists = [&self.components, &self.updates]
                .into_iter()
                .flatten()
                .map(Spanned::span);
            let needy = self.archive.iter().map(Spanned::span).chain(lists).next();
            return needy.map_or(Ok(Vec::new()), |span| {
                Err((span, "this needs a `suite` in the same file"))
            });
        };
        // Debian's own names have no capitals; another archive's are taken as they are.
        let name = |name: &String| match (&archive, name.trim()) {
            (None, name) => Some(name.to_ascii_lowercase()).filter(|name| is_debian_name(name)),
            (Some(_), name) => {
                let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._/".contains(c));
                (is_plain && !name.is_empty() && !name.contains("..")).then(|| name.to_owned())
            }
        };
        let names = |list: &Option<Spanned<Vec<String>>>, why| match list {
            Some(list) => list
                .get_ref()
                .iter()
                .map(name)
                .collect::<Option<Vec<_>>>()
                .ok_or((list.span(), why)),
            None => Ok(Vec::new()),
        };
        let first =
            name(suite.get_ref()).ok_or((suite.span(), "`suite` should be a release's name, like \"bookworm\""))?;
        let updates = names(
            &self.updates,
            "`updates` should list suites, like [\"bookworm-updates\"]",
        )?;
        let mut components = names(
            &self.components,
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
        Ok([first].into_iter().chain(updates).map(source).collect())
    }
}

pub(super) fn load(name: &str, directory: &Path, depth: usize) -> Result<Rootfs> {
    let path = directory.join(name);
    let (origin, text, lock_file) = match SHIPPED
        .iter()
        .find(|(file, _)| file.strip_suffix(".toml") == Some(name))
    {
        Some((file, text)) => (
            format!("rootfs/{file}"),
            (*text).to_owned(),
            LockFile::shipped(SHIPPED, name),
        ),
        None if path.is_file() => (
            path.display().to_string(),
            text::read_settings(&path)?,
            LockFile::beside(&path),
        ),
        None if name.trim_start().starts_with("docker://") => return Rootfs::of_image(name),
        None => {
            return Reference::parse(name)
                .ok()
                .filter(image::is_known)
                .map(Rootfs::of_reference)
                .ok_or_else(|| {
                    let shipped = shipped_names().collect::<Vec<_>>().join(", ");
                    bad_input!(
                        "there is no root filesystem {name:?}; give a definition's path, an imported image's name, \
                     docker://IMAGE or one of: {shipped}"
                    )
                });
        }
    };
    let definition: Definition = text::parse_toml(&origin, &text, FORMAT)?;
    let folder = path.parent().unwrap_or(directory);
    let own = (definition.sources(folder))
        .map_err(|(span, why)| bad_input!("{origin}:{}: {why}", text::line_at(&text, span.start)))?;
    let base = match &definition.base {
        Some(_) if depth >= MOST_BASES => {
            return Err(bad_input!(
                "{origin}: `base` leads through more than {MOST_BASES} files; is it a loop?"
            ));
        }
        Some(base) => Some(load(base, folder, depth + 1).with_context(|| format!("{origin}: in `base`"))?),
        None => None,
    };
    let mut sources = base.as_ref().map(|base| base.sources.clone()).unwrap_or_default();
    let would_mix_releases = |new: &Source| {
        let debians = || sources.iter().filter(|it| it.archive.is_none());
        new.archive.is_none()
            && debians()
                .next()
                .is_some_and(|first| !new.suite.starts_with(&first.suite))
    };
    if base.is_none() && own.is_empty() || own.first().is_some_and(would_mix_releases) {
        return Err(bad_input!(
            "{origin}: needs one of `suite = \"bookworm\"` and `base = \"{DEFAULT}\"`"
        ));
    }
    for source in own {
        if !sources.contains(&source) {
            sources.push(source);
        }
    }
    Ok(Rootfs {
        name: path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_end_matches(".toml")
            .to_owned(),
        description: definition.description,
        suite: sources.first().map(|source| source.suite.clone()).unwrap_or_default(),
        sources,
        packages: sorted(&definition.packages),
        base: base.map(Box::new),
        lock_file,
        linked: None,
        downloads: Default::default(),
        image: None,
    })
}
