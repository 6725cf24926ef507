//! Finding the login for a registry where `docker login` and `podman login` keep it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde::Deserialize;

use super::reference::{DOCKER_HUB, canonical_registry};
use crate::base::error::bad_input;
use crate::base::{notice, text};

/// Docker stores a login for Docker Hub under this key.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// A credential helper marks an identity token with this user name.
const TOKEN_USER: &str = "<token>";

#[derive(Debug, PartialEq)]
pub enum Login {
    /// A user name and password, as the value of an `Authorization` header.
    Basic(String),
    /// A token that a token server exchanges for an access token.
    IdentityToken(String),
}

impl Login {
    fn basic(user_and_password: &[u8]) -> Self {
        Self::Basic(format!("Basic {}", STANDARD.encode(user_and_password)))
    }

    pub fn basic_header(&self) -> Option<String> {
        match self {
            Self::Basic(header) => Some(header.clone()),
            Self::IdentityToken(_) => None,
        }
    }
}

pub struct StoredLogin {
    pub login: Login,
    /// The file that holds the login, or that names the helper which gave it.
    pub file: PathBuf,
}

/// Docker's `config.json`, or podman's `auth.json`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuthFile {
    auths: Option<BTreeMap<String, Entry>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

/// One registry's entry in `auths`. The aliases are a credential helper's names for the same fields.
#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Secret")]
    password: Option<String>,
    identitytoken: Option<String>,
}

/// An entry's `auth` is not `USER:PASSWORD` in base64.
struct MalformedAuth;

/// Returns the login for a repository from the first file that has one.
pub fn find(registry: &str, repository: &str) -> Result<Option<StoredLogin>> {
    for file in auth_files().into_iter().filter(|file| file.exists()) {
        if let Some(login) = find_in(&file, &text::read_settings(&file)?, registry, repository)? {
            return Ok(Some(StoredLogin { login, file }));
        }
    }
    Ok(None)
}

fn auth_files() -> Vec<PathBuf> {
    let variable = |name| {
        let value = std::env::var_os(name).filter(|value| !value.is_empty());
        value.map(PathBuf::from)
    };
    if let Some(file) = variable("REGISTRY_AUTH_FILE") {
        return vec![file];
    }
    let docker_folder = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    let docker = docker_folder.map(|folder| folder.join("config.json"));
    let podman = variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json"));
    docker.into_iter().chain(podman).collect()
}

/// Looks for a login in `text`, the content of `file`. A credential helper's login wins over one in the file.
fn find_in(file: &Path, text: &str, registry: &str, repository: &str) -> Result<Option<Login>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let file = file.display();
    // The parser's own message is dropped, since it could quote a password.
    let settings: AuthFile = serde_json::from_str(text).map_err(|error| {
        let line = error.line();
        bad_input!("{file}:{line}: is not JSON as `docker login` writes it; correct it, or log in again")
    })?;
    let wanted = format!("{registry}/{repository}/");
    let helper = match closest_entry(settings.cred_helpers, &wanted) {
        Some((_, helper)) => helper,
        None => settings.creds_store.unwrap_or_default(),
    };
    let found = match ask_helper(&helper, registry) {
        Some(entry) => Some((registry.to_owned(), entry)),
        None => closest_entry(settings.auths, &wanted),
    };
    let Some((key, entry)) = found else {
        return Ok(None);
    };
    entry.login().map_err(|MalformedAuth| {
        let line = text::line_at(text, text.find(&format!("\"{key}\"")).unwrap_or(0));
        bad_input!("{file}:{line}: `auth` of {key} is not USER:PASSWORD in base64; log in again")
    })
}

/// Returns the entry whose scope is the longest prefix of `wanted`, with its key.
fn closest_entry<T>(entries: Option<BTreeMap<String, T>>, wanted: &str) -> Option<(String, T)> {
    entries?
        .into_iter()
        .filter(|(key, _)| wanted.starts_with(&scope_of(key)))
        .max_by_key(|(key, _)| scope_of(key).len())
}

/// Returns the prefix of the images that a key applies to, as `REGISTRY/` or `REGISTRY/NAMESPACE/`.
fn scope_of(key: &str) -> String {
    let key = key.trim();
    // The path of a URL is the API's version, and not a namespace.
    let (host, namespace) = match key.split_once("://") {
        Some((_, rest)) => (rest.split('/').next().unwrap_or(rest), ""),
        None => key.split_once('/').unwrap_or((key, "")),
    };
    let scope = format!("{}/{namespace}", canonical_registry(host));
    format!("{}/", scope.trim_end_matches('/'))
}

/// Runs a credential helper. Its failure is no error, since a public image needs no login.
fn ask_helper(helper: &str, registry: &str) -> Option<Entry> {
    if helper.is_empty() {
        return None;
    }
    let program = format!("docker-credential-{}", helper.replace('/', "_"));
    let mut child = Command::new(&program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .inspect_err(|error| notice::say_once(format!("cannot run {program}: {error}")))
        .ok()?;
    let key = if registry == DOCKER_HUB {
        DOCKER_HUB_KEY
    } else {
        registry
    };
    // A helper may answer without reading.
    let _ = child.stdin.take()?.write_all(key.as_bytes());
    let output = child.wait_with_output().ok()?;
    if !output.status.success() {
        tracing::debug!(program, status = %output.status, "a credential helper gave no login");
        return None;
    }
    serde_json::from_slice(&output.stdout).ok()
}

impl Entry {
    fn login(self) -> Result<Option<Login>, MalformedAuth> {
        let given = |field: Option<String>| field.filter(|value| !value.trim().is_empty());
        if let Some(token) = given(self.identitytoken) {
            return Ok(Some(Login::IdentityToken(token)));
        }
        if let Some(auth) = given(self.auth) {
            return decode_auth(&auth).map(Some);
        }
        Ok(match (given(self.username), given(self.password)) {
            (Some(user), Some(token)) if user == TOKEN_USER => Some(Login::IdentityToken(token)),
            (Some(user), Some(password)) => Some(Login::basic(format!("{user}:{password}").as_bytes())),
            _ => None,
        })
    }
}

fn decode_auth(auth: &str) -> Result<Login, MalformedAuth> {
    let digits: String = auth.split_whitespace().collect();
    let decoded = STANDARD_NO_PAD
        .decode(digits.trim_end_matches('='))
        .map_err(|_| MalformedAuth)?;
    // `echo user:password | base64` leaves a newline.
    let user_and_password = decoded.strip_suffix(b"\n").unwrap_or(&decoded);
    if !user_and_password.contains(&b':') {
        return Err(MalformedAuth);
    }
    Ok(Login::basic(user_and_password))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn login(text: &str, registry: &str, repository: &str) -> Result<Option<Login>> {
        find_in(Path::new("config.json"), text, registry, repository)
    }

    #[test]
    fn the_closest_key_decides_and_no_other_hosts_is_used() {
        let keys = [DOCKER_HUB_KEY, "a.test", "a.test/team", "a.test:5000"];
        let auths = BTreeMap::from_iter(keys.map(|key| (key, serde_json::json!({ "identitytoken": key }))));
        let text = serde_json::json!({ "auths": auths }).to_string();
        for (registry, repository, key) in [
            (DOCKER_HUB, "library/gcc", Some(DOCKER_HUB_KEY)),
            ("a.test", "team/x", Some("a.test/team")),
            ("a.test", "teams/x", Some("a.test")),
            ("a.test:5000", "team/x", Some("a.test:5000")),
            ("a.test:50", "x", None),
            ("a.test.other", "x", None),
        ] {
            assert_eq!(
                login(&text, registry, repository).unwrap(),
                key.map(|key| Login::IdentityToken(key.into()))
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_damaged_file_is_named_and_never_quoted(at in 0..70usize, cut in 0..3usize, new in "[ -~\n]{0,2}") {
            let text = r#"{"auths": {"a.test": {"auth": "bWU6c2VjcmV0"}, "b.test": {"password": "secret"}}}"#;
            if let Err(error) = login(&[&text[..at], &new, &text[at + cut..]].concat(), "a.test", "x") {
                let said = error.to_string();
                prop_assert!(said.starts_with("config.json:") && !said.contains("secret") && !said.contains("c2Vj"), "{}", said);
            }
        }
    }
}
