//! The two requests that are made of a Hugging Face Hub: a revision's listing, and one file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use sha1::{Digest as _, Sha1};
use url::Url;

use super::id::HubId;
use super::settings;
use crate::base::digest::{Digest, Hashing};
use crate::base::download::{Downloader, Refusal, without_login};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::one_line;

const MAX_LISTING_SIZE: u64 = 64 << 20;

pub struct Hub {
    endpoint: Url,
    has_token: bool,
    downloader: Downloader,
}

#[derive(Deserialize)]
pub struct Listing {
    #[serde(rename = "sha")]
    pub commit: String,
    #[serde(rename = "siblings")]
    pub files: Vec<Listed>,
    /// The YAML at the top of its README, which may say where each split is.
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
    /// Returns the digest that the listing gives for a file in LFS, unless the Hub hides it.
    pub fn digest(&self) -> Option<Digest> {
        self.lfs.as_ref()?.sha256.parse().ok()
    }

    fn size(&self) -> u64 {
        self.lfs.as_ref().map_or(self.size, |lfs| lfs.size)
    }

    /// Returns the digest of the file at `path`, if that is the file listed.
    fn verify(&self, path: &Path) -> Result<Option<Digest>> {
        let mut file = Hashing::new(fs_err::File::open(path)?);
        let mut git = Sha1::new_with_prefix(format!("blob {}\0", self.size()));
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = file.read(&mut buffer)? {
            git.update(&buffer[..count]);
        }
        let (_, digest) = file.finish();
        let matches = match self.lfs {
            Some(_) => self.digest() == Some(digest),
            None => hex::encode(git.finalize()) == self.git_id,
        };
        Ok(matches.then_some(digest))
    }
}

impl Hub {
    pub fn from_environment() -> Result<Self> {
        let endpoint = settings::endpoint()?;
        let token = settings::token()?;
        Ok(Self {
            has_token: token.is_some(),
            downloader: Downloader::new(None).with_token(endpoint.as_str(), token),
            endpoint,
        })
    }

    /// Returns the address of `segments` below the endpoint. Each is escaped, so it can hold a slash.
    fn address<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .expect("an HTTP address has a path")
            .pop_if_empty()
            .extend(segments);
        url
    }

    fn page_of(&self, id: &HubId) -> String {
        without_login(self.address(["datasets", &id.owner, &id.name]).as_str())
    }

    pub fn list(&self, id: &HubId) -> Result<Listing> {
        let hub = without_login(self.endpoint.as_str().trim_end_matches('/'));
        notice::say(format!("{id} is no file or folder here; asking {hub} for that dataset"));
        let mut url = self.address(["api", "datasets", &id.owner, &id.name, "revision", &id.revision]);
        url.set_query(Some("blobs=true"));
        let body = self
            .downloader
            .get(url.as_str(), MAX_LISTING_SIZE)
            .map_err(|error| self.explain(id, error))?;
        let not_a_listing = || {
            format!(
                "{}: is not a dataset's listing; check HF_ENDPOINT",
                without_login(url.as_str())
            )
        };
        let listing: Listing = serde_json::from_slice(&body).with_context(not_a_listing)?;
        ensure!(is_commit(&listing.commit), not_a_listing());
        tracing::debug!(%id, listing.commit, files = listing.files.len(), "listed a dataset");
        Ok(listing)
    }

    /// Completes the file at `path`, and verifies it.
    pub fn download(&self, id: &HubId, commit: &str, file: &Listed, path: &Path) -> Result<Digest> {
        let revision = ["datasets", &id.owner, &id.name, "resolve", commit];
        let url = self.address(revision.into_iter().chain(file.path.split('/')));
        let megabytes = file.size() as f64 / 1e6;
        notice::say(format!("downloading {} ({megabytes:.1} MB)", one_line(&file.path, 200)));
        // The second attempt starts afresh, in case the part that the first one resumed was at fault.
        for _ in 0..2 {
            self.downloader
                .get_to_file(url.as_str(), path, file.size())
                .map_err(|error| self.explain(id, error))?;
            if let Some(digest) = file.verify(path)? {
                return Ok(digest);
            }
            tracing::debug!(file.path, "a download does not match its checksum");
            fs_err::remove_file(path)?;
        }
        bail!(
            "{}: does not match its checksum; try again, or another HF_ENDPOINT",
            without_login(url.as_str())
        )
    }

    /// Turns a refusal that the user can cure into advice.
    fn explain(&self, id: &HubId, error: anyhow::Error) -> anyhow::Error {
        let Some(Refusal { status, code, .. }) = error.downcast_ref() else {
            return error;
        };
        let token = if self.has_token {
            "check that your token (HF_TOKEN, or the one saved by `hf auth login`) may read it"
        } else {
            "set HF_TOKEN, or run `hf auth login`"
        };
        let page = self.page_of(id);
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
