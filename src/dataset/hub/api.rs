//! The two requests that are made of a Hugging Face Hub: a revision's listing, and one file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use sha1::{Digest as _, Sha1};

use super::HubId;
use crate::base::digest::{Digest, Hashing};
use crate::base::download::{Downloader, Refusal, without_login};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::one_line;

const LARGEST_LISTING: u64 = 64 << 20;

pub struct Hub {
    endpoint: String,
    has_token: bool,
    downloader: Downloader,
}

#[derive(Deserialize)]
pub struct Listing {
    #[serde(rename = "sha")]
    pub commit: String,
    #[serde(rename = "siblings")]
    pub files: Vec<Listed>,
    /// The head of its README, which may say where each split is.
    #[serde(default, rename = "cardData")]
    pub card: Value,
}

#[derive(Deserialize)]
pub struct Listed {
    #[serde(rename = "rfilename")]
    pub path: String,
    size: u64,
    /// Git's name for the file, or for its LFS pointer.
    #[serde(rename = "blobId")]
    pub git_id: String,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    sha256: String,
    size: u64,
}

impl Listed {
    /// Known beforehand for a file in LFS, unless the Hub hides it.
    pub fn digest(&self) -> Option<Digest> {
        self.lfs.as_ref()?.sha256.parse().ok()
    }

    fn size(&self) -> u64 {
        self.lfs.as_ref().map_or(self.size, |lfs| lfs.size)
    }

    /// The digest of the file at `path`, if that is the one listed.
    fn verify(&self, path: &Path) -> Result<Option<Digest>> {
        let mut file = Hashing::new(fs_err::File::open(path)?);
        let mut git = Sha1::new_with_prefix(format!("blob {}\0", self.size()));
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = std::io::Read::read(&mut file, &mut buffer)? {
            git.update(&buffer[..count]);
        }
        let (digest, git_id) = (file.finish().1, hex::encode(git.finalize()));
        Ok((self.digest() == Some(digest) || (self.lfs.is_none() && git_id == self.git_id)).then_some(digest))
    }
}

impl Hub {
    pub fn from_environment() -> Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/').to_owned();
        if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
            return Err(bad_input!("HF_ENDPOINT should begin with https:// or http://"));
        }
        let token = token()?;
        Ok(Self {
            has_token: token.is_some(),
            downloader: Downloader::new(None).with_token(&endpoint, token),
            endpoint,
        })
    }

    pub fn list(&self, id: &HubId) -> Result<Listing> {
        notice::say(format!(
            "{id} is no file or folder here; asking {} for that dataset",
            without_login(&self.endpoint)
        ));
        let url = format!(
            "{}/api/datasets/{}/revision/{}?blobs=true",
            self.endpoint,
            id.repo,
            escaped(&id.revision)
        );
        let body = self
            .downloader
            .get(&url, LARGEST_LISTING)
            .map_err(|error| self.explain(id, error))?;
        let not_a_listing = || format!("{}: is not a dataset's listing; check HF_ENDPOINT", without_login(&url));
        let listing: Listing = serde_json::from_slice(&body).with_context(not_a_listing)?;
        ensure!(is_commit(&listing.commit), not_a_listing());
        Ok(listing)
    }

    /// Completes the file at `path`, and verifies it.
    pub fn download(&self, id: &HubId, commit: &str, file: &Listed, path: &Path) -> Result<Digest> {
        let parts: Vec<String> = file.path.split('/').map(escaped).collect();
        let url = format!(
            "{}/datasets/{}/resolve/{commit}/{}",
            self.endpoint,
            id.repo,
            parts.join("/")
        );
        notice::say(format!(
            "downloading {} ({:.1} MB)",
            one_line(&file.path, 200),
            file.size() as f64 / 1e6
        ));
        // The second time from the start, in case what was resumed is at fault.
        for _ in 0..2 {
            self.downloader
                .get_to_file(&url, path, file.size())
                .map_err(|error| self.explain(id, error))?;
            if let Some(digest) = file.verify(path)? {
                return Ok(digest);
            }
            fs_err::remove_file(path)?;
        }
        anyhow::bail!(
            "{}: does not match its checksum; try again, or another HF_ENDPOINT",
            without_login(&url)
        )
    }

    fn explain(&self, id: &HubId, error: anyhow::Error) -> anyhow::Error {
        let Some(Refusal { status, code, .. }) = error.downcast_ref() else {
            return error;
        };
        let token = match self.has_token {
            true => "check that your token (HF_TOKEN, or the one saved by `hf auth login`) may read it",
            false => "set HF_TOKEN, or run `hf auth login`",
        };
        let page = format!("{}/datasets/{}", without_login(&self.endpoint), id.repo);
        match (status, code.as_deref()) {
            (_, Some("GatedRepo")) => {
                bad_input!("{id}: is gated (HTTP {status}); ask for access at {page}, and {token}")
            }
            (_, Some("RevisionNotFound")) => bad_input!("{id}: has no such revision; see {page}"),
            // The Hub does not tell a private dataset from one that is not there.
            (401 | 403 | 404, None | Some("RepoNotFound")) => bad_input!(
                "{id}: is no file or folder, and {page} is missing or private (HTTP {status}); check the name, or {token}"
            ),
            _ => error,
        }
    }
}

pub fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// From where Hugging Face's own tools look.
fn token() -> Result<Option<String>> {
    let path = |name| variable(name).map(PathBuf::from);
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    let saved = || std::fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    let token = variable("HF_TOKEN")
        .or_else(saved)
        .map(|token| token.trim_start_matches('\u{feff}').trim().to_owned());
    if token
        .as_ref()
        .is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(bad_input!(
            "the Hugging Face token should be one word; check HF_TOKEN, or run `hf auth login`"
        ));
    }
    Ok(token.filter(|token| !token.is_empty()))
}

/// One part of a URL's path.
fn escaped(part: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    part.bytes().map(escape).collect()
}
