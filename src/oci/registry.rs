//! Reading one repository of a registry, and logging in when it asks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use url::Url;

use super::credentials::{self, Login, StoredLogin};
use super::endpoint::{Endpoint, Scheme, check_transport};
use super::json::{self, MAX_DOCUMENT_SIZE};
use super::manifest::{Blob, Manifest};
use super::quota;
use super::reference::{Reference, canonical_registry};
use crate::base::digest::Digest;
use crate::base::download::{Downloader, Refusal};
use crate::base::error::bad_input;
use crate::base::text::one_line;

const ATTEMPTS: u32 = 5;
const HEADERS: &[(&str, &str)] = &[(
    "Accept",
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, \
     application/vnd.docker.distribution.manifest.v2+json, */*",
)];

pub struct Registry {
    endpoint: Endpoint,
    scheme: Scheme,
    repository: String,
    downloader: Downloader,
    /// The `Authorization` header that answered the last challenge.
    authorization: Mutex<Option<String>>,
}

/// A token server's answer. Docker's protocol calls the token `token`, and OAuth calls it `access_token`.
#[derive(Default, Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

impl Registry {
    /// Connects to the registry of `name`, and returns it with the image's manifest for this platform.
    pub fn open(name: &Reference) -> Result<(Self, Manifest)> {
        let mut registry = Self::of(name)?;
        let host = registry.endpoint.host.clone();
        let manifest = quota::within_quota(&host, || {
            let document = registry.first_document(name)?;
            Manifest::find(document, |blob| registry.get(&format!("manifests/{}", blob.digest)))
        })?;
        Ok((registry, manifest))
    }

    fn of(name: &Reference) -> Result<Self> {
        let endpoint = Endpoint::of(name)?;
        Ok(Self {
            scheme: endpoint.first_scheme(),
            repository: format!("{}{}", endpoint.prefix, name.repository()),
            endpoint,
            downloader: Downloader::new(None)
                .with_headers(HEADERS)
                .with_attempts(ATTEMPTS)
                .with_guard(check_transport),
            authorization: Mutex::default(),
        })
    }

    /// Downloads the index or manifest that `name` stands for. This first request also settles the scheme.
    fn first_document(&mut self, name: &Reference) -> Result<Vec<u8>> {
        let path = format!("manifests/{}", name.tag_or_digest());
        let mut answer = self.get(&path);
        // A server with TLS answers plain HTTP with status 400.
        let guessed_http = self.endpoint.scheme.is_none() && self.scheme == Scheme::Http;
        if guessed_http && answer.as_ref().is_err_and(|error| status_of(error) == Some(400)) {
            self.scheme = Scheme::Https;
            answer = self.get(&path);
        }
        let host = &self.endpoint.host;
        let document = answer.map_err(|error| match status_of(&error) {
            Some(404) => bad_input!("{host} has no such image; check its name and tag ({error})"),
            _ => error,
        })?;
        if let Some(wanted) = name.digest() {
            let actual = Digest::of(&document);
            ensure!(
                actual.to_string() == wanted,
                "its manifest has the wrong digest: {actual}"
            );
        }
        Ok(document)
    }

    /// Downloads a blob of JSON, and verifies it.
    pub fn read_document(&self, blob: &Blob) -> Result<Vec<u8>> {
        blob.read_document(|blob| self.get(&format!("blobs/{}", blob.digest)))
    }

    /// Downloads a blob into `file` and verifies it. The file may hold the blob's start from an earlier try.
    pub fn download(&self, blob: &Blob, file: &Path) -> Result<()> {
        loop {
            let resumed_at = file_size(file)?;
            if resumed_at < blob.size {
                self.download_rest(blob, file)?;
            }
            let digest = Digest::of_reader(fs_err::File::open(file)?)?;
            let Err(mismatch) = blob.check(file_size(file)?, digest) else {
                return Ok(());
            };
            truncate(file)?;
            if resumed_at == 0 {
                return Err(mismatch);
            }
            // The bad bytes may be those of the earlier try.
            tracing::debug!(blob = %blob.digest, "a resumed blob is corrupt; starting over");
        }
    }

    fn download_rest(&self, blob: &Blob, file: &Path) -> Result<()> {
        let Blob { digest, size } = *blob;
        let request = |downloader: &Downloader, url: &str| downloader.get_to_file(url, file, size);
        let Err(error) = self.with_login(&format!("blobs/{digest}"), request) else {
            return Ok(());
        };
        match file_size(file) {
            Ok(received) if (1..size).contains(&received) => {
                Err(error.context(format!("blob {digest} is truncated at {received} of {size} bytes")))
            }
            _ => {
                // A file that is too long cannot be resumed.
                truncate(file)?;
                Err(error)
            }
        }
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        self.with_login(path, |downloader, url| downloader.get(url, MAX_DOCUMENT_SIZE))
    }

    /// Calls `request` for `path` in the repository, and again after logging in if the registry asks for that.
    ///
    /// A token may expire between two requests, so any of them may have to log in.
    fn with_login<T>(&self, path: &str, request: impl Fn(&Downloader, &str) -> Result<T>) -> Result<T> {
        let url = format!("{}/v2/{}/{path}", self.endpoint.origin(self.scheme), self.repository);
        let attempt = |header| request(&self.downloader.clone().with_authorization(&url, header), &url);
        let last_header = self.authorization.lock().unwrap().clone();
        let error = match attempt(last_header) {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        let Some(challenge) = challenge_of(&error) else {
            return Err(error);
        };
        let stored = credentials::find(&canonical_registry(&self.endpoint.host), &self.repository)?;
        tracing::debug!(
            host = self.endpoint.host,
            login_from = ?stored.as_ref().map(|stored| &stored.file),
            "the registry asks for a login"
        );
        let retry = || {
            let header = self.answer_challenge(&challenge, stored.as_ref().map(|stored| &stored.login))?;
            self.authorization.lock().unwrap().clone_from(&header);
            if header.is_some() { attempt(header) } else { Err(error) }
        };
        retry().map_err(|error| self.explain_denial(error, stored.as_ref()))
    }

    /// Adds the cure to a denial. Registries deny access to a repository that does not exist, too.
    fn explain_denial(&self, error: anyhow::Error, stored: Option<&StoredLogin>) -> anyhow::Error {
        if !matches!(status_of(&error), Some(401 | 403)) {
            return error;
        }
        let host = &self.endpoint.host;
        match stored {
            Some(stored) => anyhow!(
                "{host} refuses the login in {}, or has no such image; log in again, or check the name ({error})",
                stored.file.display()
            ),
            None => anyhow!(
                "{host} wants a login, or has no such image; log in with docker, podman or skopeo, \
                 or check the name ({error})"
            ),
        }
    }

    /// Returns the `Authorization` header that answers a `WWW-Authenticate` one, or `None` if we have nothing to offer.
    fn answer_challenge(&self, challenge: &str, login: Option<&Login>) -> Result<Option<String>> {
        match bearer_parameters(challenge) {
            Some(parameters) => Ok(Some(format!("Bearer {}", self.request_token(&parameters, login)?))),
            None => Ok(login.and_then(Login::basic_header)),
        }
    }

    /// Gets a token from the server that a `Bearer` challenge names. Public images need no login for it.
    fn request_token(&self, challenge: &BTreeMap<String, String>, login: Option<&Login>) -> Result<String> {
        let realm = challenge
            .get("realm")
            .context("the registry asks for a token, and does not say from where")?;
        let mut url = Url::parse(realm).context("the registry's token server has no valid address")?;
        if let Err(reason) = check_transport(&url) {
            bail!("the registry's token server {reason}");
        }
        let scope = format!("repository:{}:pull", self.repository);
        let mut fields = vec![("scope", scope.as_str())];
        if let Some(service) = challenge.get("service") {
            fields.push(("service", service));
        }
        let downloader = self
            .downloader
            .clone()
            .with_headers(&[])
            .with_authorization(realm, login.and_then(Login::basic_header));
        let answer = if let Some(Login::IdentityToken(token)) = login {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("client_id", "proofbox"),
                ("refresh_token", token),
            ]);
            downloader.post_form(realm, &fields, MAX_DOCUMENT_SIZE)?
        } else {
            url.query_pairs_mut().extend_pairs(&fields);
            downloader.get(url.as_str(), MAX_DOCUMENT_SIZE)?
        };
        // The parser's own message is dropped, since it could quote a token.
        let response: TokenResponse = json::parse("the token", &answer).unwrap_or_default();
        let mut tokens = response.token.into_iter().chain(response.access_token);
        let token = tokens.find(|token| !token.is_empty());
        token.with_context(|| format!("{} gave no token", one_line(realm, 200)))
    }
}

/// Returns a warning if the registry of the first of `names` says that its quota does not allow pulling them all.
pub fn quota_shortfall(names: &[&Reference]) -> Option<String> {
    let first = names.first()?;
    let registry = Registry::of(first).ok()?;
    let host = &registry.endpoint.host;
    let is_there = |name: &&&Reference| Endpoint::of(name).is_ok_and(|endpoint| endpoint.host == *host);
    // Asking for the headers alone does not count as a pull.
    let path = format!("manifests/{}", first.tag_or_digest());
    let answer = registry.with_login(&path, Downloader::head).ok()?;
    quota::shortfall(host, &answer, names.iter().filter(is_there).count())
}

fn file_size(path: &Path) -> Result<u64> {
    Ok(fs_err::metadata(path)?.len())
}

fn truncate(path: &Path) -> Result<()> {
    fs_err::File::create(path)?;
    Ok(())
}

fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.status)
}

/// Returns the `WWW-Authenticate` header of a refusal that asks for a login.
fn challenge_of(error: &anyhow::Error) -> Option<String> {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) if refusal.status == 401 => refusal.challenge.clone(),
        _ => None,
    }
}

/// Returns the parameters of the `Bearer` challenge among those in a header, by their names in lower case.
fn bearer_parameters(header: &str) -> Option<BTreeMap<String, String>> {
    // A word is `name="value"` or `name=value`. A name with no value begins another challenge.
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?"#).unwrap());
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").unwrap());
    let mut words = WORD.captures_iter(header).map(|word| {
        let value = word.get(2).or(word.get(3));
        let value = value.map(|value| ESCAPE.replace_all(value.as_str(), "$1").into_owned());
        (word[1].to_ascii_lowercase(), value)
    });
    words.find(|(name, value)| name == "bearer" && value.is_none())?;
    Some(words.map_while(|(name, value)| Some((name, value?))).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_challenge_is_read_whatever_its_values_hold(realm in "[ -~]{0,12}", gap in " ?", other in "(Basic realm=\"bearer x\", )?") {
            let quoted = realm.replace('\\', r"\\").replace('"', "\\\"");
            let read = bearer_parameters(&format!("{other}BEARER Realm=\"{quoted}\",{gap}service=a.b, Basic realm=z")).unwrap();
            prop_assert_eq!(Vec::from_iter(read), [("realm".into(), realm), ("service".into(), "a.b".into())]);
            prop_assert_eq!(bearer_parameters(&other), None);
        }
    }
}
