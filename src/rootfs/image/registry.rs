//! Reading one repository of a registry, and logging in when it asks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use url::{Position, Url};

use super::credentials::{self, Login};
use super::manifest::{self, Descriptor, LARGEST_DOCUMENT, Manifest};
use super::reference::{HUB, Reference, Version, canonical_registry};
use crate::base::digest::Digest;
use crate::base::download::{self, Downloader, Refusal};
use crate::base::error::bad_input;
use crate::base::text::one_line;

const MIRROR_VARIABLE: &str = "PROOFBOX_REGISTRY_MIRROR";
const PLAIN_VARIABLE: &str = "PROOFBOX_PLAIN_HTTP";
const HUB_HOST: &str = "registry-1.docker.io";
const ATTEMPTS: u32 = 5;
const HEADERS: &[(&str, &str)] = &[(
    "Accept",
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, \
     application/vnd.docker.distribution.manifest.v2+json, */*",
)];

pub struct Registry {
    host: String,
    repository: String,
    /// The scheme and host.
    origin: String,
    downloader: Downloader,
    authorization: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

/// Where Docker Hub's names are sent instead: a scheme if one was given, a host, and what to put before a repository.
fn mirror() -> Option<(Option<String>, String, String)> {
    let value = std::env::var(MIRROR_VARIABLE)
        .ok()
        .filter(|value| !value.trim().is_empty())?;
    let value = value.trim().trim_end_matches('/').to_ascii_lowercase();
    let (scheme, rest) = value
        .split_once("://")
        .map_or((None, &*value), |(scheme, rest)| (Some(scheme), rest));
    let (host, prefix) = rest
        .split_once('/')
        .map_or((rest, String::new()), |(host, path)| (host, format!("{path}/")));
    Some((
        scheme.map(str::to_owned),
        host.to_owned(),
        prefix.strip_prefix("v2/").unwrap_or(&prefix).to_owned(),
    ))
}

fn may_be_plain(host: &str) -> bool {
    let url = format!("http://{host}");
    let is_this = |other: &str| download::is_same_origin(&url, &format!("http://{other}"));
    let listed = std::env::var(PLAIN_VARIABLE).unwrap_or_default();
    Url::parse(&url).is_ok_and(|url| download::is_loopback(&url))
        || listed.split([',', ' ']).any(is_this)
        || mirror().is_some_and(|(scheme, own, _)| scheme.as_deref() == Some("http") && is_this(&own))
}

/// Also asked of each redirect, and of a token server.
fn check_transport(url: &Url) -> Result<(), String> {
    let host = &url[Position::BeforeHost..Position::AfterPort];
    match url.scheme() {
        "https" => Ok(()),
        "http" if may_be_plain(host) => Ok(()),
        "http" => Err(format!(
            "leads to {host} without TLS; to allow that, list it in {PLAIN_VARIABLE}"
        )),
        _ => Err("leads to an address that is neither https nor http".to_owned()),
    }
}

impl Registry {
    /// The registry of `name`, and the manifest that it has for this platform.
    pub fn open(name: &Reference) -> Result<(Self, Manifest)> {
        let (scheme, host, prefix) = match mirror() {
            Some(mirror) if name.registry == HUB => mirror,
            None if name.registry == HUB => (None, HUB_HOST.to_owned(), String::new()),
            _ => (None, name.registry.clone(), String::new()),
        };
        if host.contains('@')
            || scheme
                .as_deref()
                .is_some_and(|scheme| !matches!(scheme, "http" | "https"))
        {
            return Err(bad_input!(
                "{MIRROR_VARIABLE} should be like https://HOST[:PORT][/PREFIX], without a login"
            ));
        }
        let first = scheme
            .as_deref()
            .unwrap_or(if may_be_plain(&host) { "http" } else { "https" });
        let mut registry = Self {
            origin: format!("{first}://{host}"),
            repository: format!("{prefix}{}", name.repository),
            host,
            downloader: Downloader::new(None)
                .with_headers(HEADERS)
                .with_attempts(ATTEMPTS)
                .with_guard(check_transport),
            authorization: Mutex::default(),
        };
        let path = format!("manifests/{}", name.version);
        let mut top = registry.get(&path, LARGEST_DOCUMENT);
        // That is how a server with TLS answers plain HTTP.
        if scheme.is_none() && first == "http" && top.as_ref().is_err_and(|error| status_of(error) == Some(400)) {
            registry.origin = format!("https://{}", registry.host);
            top = registry.get(&path, LARGEST_DOCUMENT);
        }
        let top = top.map_err(|error| match status_of(&error) {
            Some(404) => bad_input!("{} has no such image; check its name and tag ({error})", registry.host),
            _ => error,
        })?;
        if let Version::Digest(wanted) = name.version {
            ensure!(
                Digest::of(&top) == wanted,
                "its manifest has the wrong digest: {}",
                Digest::of(&top)
            );
        }
        let manifest = Manifest::find(top, |entry, limit| {
            registry.get(&format!("manifests/{}", entry.digest), limit)
        })?;
        Ok((registry, manifest))
    }

    pub fn document(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        blob.document(|limit| self.get(&format!("blobs/{}", blob.digest), limit))
    }

    /// Completes `file`, which may hold the start of the blob from an earlier try.
    pub fn download(&self, blob: &Descriptor, file: &Path) -> Result<()> {
        let length = || fs_err::metadata(file).map(|metadata| metadata.len());
        loop {
            let had = length()?;
            if had < blob.size {
                let path = format!("blobs/{}", blob.digest);
                self.authorized(&path, |downloader, url| downloader.get_to_file(url, file, blob.size))
                    .map_err(|error| match length() {
                        Ok(got) if (1..blob.size).contains(&got) => error.context(format!(
                            "blob {} is truncated at {got} of {} bytes",
                            blob.digest, blob.size
                        )),
                        // Nothing to go on from.
                        _ => fs_err::File::create(file).map_or_else(Into::into, |_| error),
                    })?;
            }
            let checked = blob.check(length()?, Digest::of_reader(fs_err::File::open(file)?)?);
            if checked.is_err() {
                fs_err::File::create(file)?;
            }
            // What an earlier try left may have been the bad part.
            if checked.is_ok() || had == 0 {
                return checked;
            }
        }
    }

    fn get(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        self.authorized(path, |downloader, url| downloader.get(url, limit))
    }

    /// A token may lapse between two requests, so any of them may have to log in.
    fn authorized<T>(&self, path: &str, request: impl Fn(&Downloader, &str) -> Result<T>) -> Result<T> {
        let url = format!("{}/v2/{}/{path}", self.origin, self.repository);
        let attempt = |authorization| request(&self.downloader.clone().with_authorization(&url, authorization), &url);
        let known = self.authorization.lock().unwrap().clone();
        let error = match attempt(known) {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        let refusal = error.downcast_ref::<Refusal>().filter(|refusal| refusal.status == 401);
        let Some(challenge) = refusal.and_then(|refusal| refusal.challenge.clone()) else {
            return Err(error);
        };
        let found = credentials::find(&canonical_registry(&self.host), &self.repository)?;
        let answered = self
            .answer(&challenge, found.as_ref().map(|(login, _)| login))
            .and_then(|authorization| {
                self.authorization.lock().unwrap().clone_from(&authorization);
                if authorization.is_some() {
                    attempt(authorization)
                } else {
                    Err(error)
                }
            });
        answered.map_err(|error| match (status_of(&error), &found) {
            (Some(401 | 403), Some((_, file))) => anyhow!(
                "{} refuses the login in {}, or has no such image; log in again, or check the name ({error})",
                self.host,
                file.display()
            ),
            (Some(401 | 403), None) => anyhow!(
                "{} wants a login, or has no such image; log in with docker, podman or skopeo, or check the name ({error})",
                self.host
            ),
            _ => error,
        })
    }

    /// The `Authorization` header that meets a `WWW-Authenticate` one, if there is any.
    fn answer(&self, challenge: &str, login: Option<&Login>) -> Result<Option<String>> {
        let basic = if let Some(Login::Basic(header)) = login {
            Some(header.clone())
        } else {
            None
        };
        let Some(parameters) = bearer_parameters(challenge) else {
            return Ok(basic);
        };
        let realm = parameters
            .get("realm")
            .context("the registry asks for a token, and does not say from where")?;
        let mut token_server = Url::parse(realm).context("the registry's token server has no valid address")?;
        if let Err(why) = check_transport(&token_server) {
            bail!("the registry's token server {why}");
        }
        let scope = format!("repository:{}:pull", self.repository);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(parameters.get("service").map(|service| ("service", service.as_str())));
        let downloader = self
            .downloader
            .clone()
            .with_headers(&[])
            .with_authorization(realm, basic);
        let answer = if let Some(Login::IdentityToken(token)) = login {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("client_id", "proofbox"),
                ("refresh_token", token),
            ]);
            downloader.post_form(realm, &fields, LARGEST_DOCUMENT)?
        } else {
            token_server.query_pairs_mut().extend_pairs(&fields);
            downloader.get(token_server.as_str(), LARGEST_DOCUMENT)?
        };
        let granted = manifest::parse::<Granted>("", &answer).ok();
        let token = granted.and_then(|it| {
            it.token
                .into_iter()
                .chain(it.access_token)
                .find(|token| !token.is_empty())
        });
        let token = token.with_context(|| format!("{} gave no token", one_line(realm, 200)))?;
        Ok(Some(format!("Bearer {token}")))
    }
}

fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.status)
}

/// The parameters of the `Bearer` challenge among those in a header, by their names in lower case.
fn bearer_parameters(header: &str) -> Option<BTreeMap<String, String>> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?"#).unwrap());
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").unwrap());
    let mut words = WORD.captures_iter(header).map(|word| {
        let value = word
            .get(2)
            .or(word.get(3))
            .map(|value| ESCAPE.replace_all(value.as_str(), "$1").into_owned());
        (word[1].to_ascii_lowercase(), value)
    });
    words.find(|(name, value)| name == "bearer" && value.is_none())?;
    Some(words.map_while(|(name, value)| Some((name, value?))).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_loopback_is_reached_without_tls() {
        for url in [
            "https://a.test/v2",
            "http://localhost:1/",
            "http://127.0.0.2",
            "HTTP://[::1]:5000/v2",
        ] {
            assert_eq!(check_transport(&url.parse().unwrap()), Ok(()), "{url}");
        }
        for url in [
            "http://a.test",
            "http://127.0.0.1.a.test",
            "http://localhost:1@a.test/",
            "file:/etc/passwd",
        ] {
            assert!(check_transport(&url.parse().unwrap()).is_err(), "{url}");
        }
    }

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
