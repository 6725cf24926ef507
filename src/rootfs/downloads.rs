//! Files that a project's tests would download, fetched beforehand and laid out under `/downloads`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tar::EntryType;

use crate::base::digest::Digest;
use crate::base::download::{Downloader, without_login};
use crate::base::notice;
use crate::store::Store;
use crate::tree;

const DIRECTORY: &str = "downloads";
/// A file is held in memory while it is checked.
const LARGEST: u64 = 1 << 30;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Download")]
pub struct Written {
    url: String,
    #[schemars(with = "Option<String>")]
    sha256: Option<Digest>,
    name: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Written")]
struct Download {
    url: String,
    sha256: Option<Digest>,
    name: String,
}

impl TryFrom<Written> for Download {
    type Error = String;

    fn try_from(Written { url, sha256, name }: Written) -> Result<Self, String> {
        let url = url.trim().to_owned();
        if !["https://", "http://", "file:/"]
            .iter()
            .any(|scheme| url.starts_with(scheme))
        {
            return Err(format!(
                "{:?} should begin with https://, http:// or file:/",
                without_login(&url)
            ));
        }
        let last_part = || {
            url.split(['?', '#'])
                .next()
                .and_then(|path| path.rsplit('/').next())
                .unwrap_or_default()
        };
        let name = name.unwrap_or_else(|| last_part().to_owned());
        if name.is_empty() || name.len() > 255 || name.starts_with('.') || name.contains(['/', '\0']) {
            return Err(format!("{name:?} cannot name a download; give it a plain file `name`"));
        }
        Ok(Self { url, sha256, name })
    }
}

impl Download {
    fn fetch(&self, store: &Store) -> Result<Vec<u8>> {
        let get = || {
            notice::say(format!("downloading {}", without_login(&self.url)));
            Downloader::new(None).get(&self.url, LARGEST)
        };
        let Some(pinned) = self.sha256 else {
            let bytes = get()?;
            let found = Digest::of(&bytes).hex();
            notice::say(format!(
                "{} is not pinned; the store keeps this copy, with sha256 = \"{found}\"",
                self.name
            ));
            return Ok(bytes);
        };
        store.blob(pinned, || {
            let bytes = get()?;
            let found = Digest::of(&bytes);
            ensure!(
                found == pinned,
                "{} has {found}, and the recipe pins {pinned}",
                without_login(&self.url)
            );
            Ok(bytes)
        })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Vec<Download>")]
pub struct Downloads(Vec<Download>);

impl TryFrom<Vec<Download>> for Downloads {
    type Error = String;

    fn try_from(mut files: Vec<Download>) -> Result<Self, String> {
        files.sort_by(|a, b| a.name.cmp(&b.name));
        match files.windows(2).find(|pair| pair[0].name == pair[1].name) {
            Some(pair) => Err(format!(
                "two downloads are named {:?}; give one another `name`",
                pair[0].name
            )),
            None => Ok(Self(files)),
        }
    }
}

impl Downloads {
    /// Each one's address, and its path in the sandbox.
    pub(super) fn places(&self) -> impl Iterator<Item = (String, String)> {
        self.0
            .iter()
            .map(|file| (without_login(&file.url), format!("/{DIRECTORY}/{}", file.name)))
    }

    /// `None` if there are none.
    pub(super) fn key(&self) -> Option<Digest> {
        (!self.0.is_empty()).then(|| Digest::of_json(&(DIRECTORY, &self.0)))
    }

    pub(super) fn write_layer(&self, store: &Store, out: &mut dyn Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        tar.append_data(
            &mut tree::header(EntryType::Directory, 0o755, 0),
            DIRECTORY,
            io::empty(),
        )?;
        for file in &self.0 {
            let bytes = file
                .fetch(store)
                .with_context(|| format!("cannot fetch the recipe's {}", file.name))?;
            let mut header = tree::header(EntryType::Regular, 0o644, bytes.len() as u64);
            tar.append_data(&mut header, format!("{DIRECTORY}/{}", file.name), &bytes[..])?;
        }
        Ok(tar.finish()?)
    }
}
