//! Files that a project's tests would download, fetched beforehand and laid out under `/downloads`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tar::EntryType;

use crate::base::digest::Digest;
use crate::base::download::{Downloader, has_supported_scheme, without_login};
use crate::base::notice;
use crate::base::text::last_part;
use crate::store::{Kind, Store};
use crate::tree;

const DIRECTORY: &str = "downloads";
/// A file is held in memory while it is checked, so its size is limited.
const MAX_FILE_SIZE: u64 = 1 << 30;

// A download as a recipe writes it. A doc comment here would become part of the recipes' published schema.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Download")]
pub struct WrittenDownload {
    url: String,
    #[schemars(with = "Option<String>")]
    sha256: Option<Digest>,
    name: Option<String>,
}

/// A download whose address and name have been checked.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "WrittenDownload")]
struct Download {
    url: String,
    sha256: Option<Digest>,
    name: String,
}

impl TryFrom<WrittenDownload> for Download {
    type Error = String;

    fn try_from(WrittenDownload { url, sha256, name }: WrittenDownload) -> Result<Self, String> {
        let url = url.trim().to_owned();
        if !has_supported_scheme(&url) {
            let url = without_login(&url);
            return Err(format!("{url:?} should begin with https://, http:// or file:/"));
        }
        let name = name.unwrap_or_else(|| default_name(&url).to_owned());
        if name.is_empty() || name.len() > 255 || name.starts_with('.') || name.contains(['/', '\0']) {
            return Err(format!("{name:?} cannot name a download; give it a plain file `name`"));
        }
        Ok(Self { url, sha256, name })
    }
}

/// Returns the last segment of the URL's path just as it is written, since that is the name that recipes expect.
fn default_name(url: &str) -> &str {
    let without_query = url.split(['?', '#']).next().unwrap_or_default();
    last_part(without_query)
}

impl Download {
    fn fetch(&self, store: &Store) -> Result<Vec<u8>> {
        let Some(pinned) = self.sha256 else {
            let bytes = self.download()?;
            notice::say(format!(
                "{} is not pinned; the store keeps this copy, with sha256 = \"{}\"",
                self.name,
                Digest::of(&bytes).hex()
            ));
            return Ok(bytes);
        };
        store.blob(pinned, || {
            let bytes = self.download()?;
            let actual = Digest::of(&bytes);
            let url = without_login(&self.url);
            ensure!(actual == pinned, "{url} has {actual}, and the recipe pins {pinned}");
            Ok(bytes)
        })
    }

    fn download(&self) -> Result<Vec<u8>> {
        notice::say(format!("downloading {}", without_login(&self.url)));
        Downloader::new(None).get(&self.url, MAX_FILE_SIZE)
    }
}

/// The downloads of one recipe, sorted by name.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Vec<Download>")]
pub struct Downloads {
    files: Vec<Download>,
}

impl TryFrom<Vec<Download>> for Downloads {
    type Error = String;

    fn try_from(mut files: Vec<Download>) -> Result<Self, String> {
        files.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = files.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let name = &pair[0].name;
            return Err(format!("two downloads are named {name:?}; give one another `name`"));
        }
        Ok(Self { files })
    }
}

impl Downloads {
    /// Tells whether every file has its SHA-256 given.
    pub fn are_pinned(&self) -> bool {
        self.files.iter().all(|file| file.sha256.is_some())
    }

    /// Returns each file's address, without a login, and its path in the sandbox.
    pub(super) fn urls_and_paths(&self) -> impl Iterator<Item = [String; 2]> {
        let files = self.files.iter();
        files.map(|file| [without_login(&file.url), format!("/{DIRECTORY}/{}", file.name)])
    }

    /// Returns the store's key for the layer, or `None` if there are no files.
    pub(super) fn key(&self) -> Option<Digest> {
        if self.files.is_empty() {
            return None;
        }
        Some(Digest::of_json(&(DIRECTORY, &self.files)))
    }

    /// Returns the layer, after downloading its files if need be, or `None` if there are no files.
    pub(super) fn layer(&self, store: &Store) -> Result<Option<Digest>> {
        let Some(key) = self.key() else {
            return Ok(None);
        };
        let layer = store.layer(Kind::Rootfs, key, |out| self.write_layer(store, out))?;
        // Garbage collection must keep the layer, since a file that is not pinned is stored nowhere else.
        // Asking for that fails in a read-only store, where nothing is collected either.
        let _ = store.keep_as_fetched(vec![layer]);
        Ok(Some(layer))
    }

    fn write_layer(&self, store: &Store, out: &mut dyn Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        let mut header = tree::header(EntryType::Directory, 0o755, 0);
        tar.append_data(&mut header, DIRECTORY, io::empty())?;
        for file in &self.files {
            let bytes = file
                .fetch(store)
                .with_context(|| format!("cannot fetch the recipe's {}", file.name))?;
            let mut header = tree::header(EntryType::Regular, 0o644, bytes.len() as u64);
            tar.append_data(&mut header, format!("{DIRECTORY}/{}", file.name), &bytes[..])?;
        }
        Ok(tar.finish()?)
    }
}
