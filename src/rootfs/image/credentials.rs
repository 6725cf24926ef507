//! The login for a registry, from where `docker login` and `podman login` keep it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde::Deserialize;

use super::reference::{HUB, canonical_registry};
use crate::base::error::bad_input;
use crate::base::{notice, text};

/// What Docker calls Docker Hub when it stores a login.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// The user name with which a helper marks an identity token.
const TOKEN_USER: &str = "<token>";

#[derive(Debug, PartialEq)]
pub enum Login {
    /// The value of an `Authorization` header.
    Basic(String),
    /// To be exchanged for an access token.
    IdentityToken(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    auths: Option<BTreeMap<String, Entry>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Secret")]
    password: Option<String>,
    identitytoken: Option<String>,
}

fn files() -> Vec<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    if let Some(only) = variable("REGISTRY_AUTH_FILE") {
        return vec![only];
    }
    let docker = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    let podman = variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json"));
    docker
        .map(|folder| folder.join("config.json"))
        .into_iter()
        .chain(podman)
        .collect()
}

/// The login for a repository, and the file that led to it.
pub fn find(registry: &str, repository: &str) -> Result<Option<(Login, PathBuf)>> {
    for file in files().into_iter().filter(|file| file.exists()) {
        if let Some(login) = find_in(&file, &text::read_settings(&file)?, registry, repository)? {
            return Ok(Some((login, file)));
        }
    }
    Ok(None)
}

fn find_in(file: &Path, text: &str, registry: &str, repository: &str) -> Result<Option<Login>> {
    // The parser's own message could quote a password.
    let settings: Settings =
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }).map_err(|error| {
            bad_input!(
                "{}:{}: is not JSON as `docker login` writes it; correct it, or log in again",
                file.display(),
                error.line()
            )
        })?;
    let wanted = format!("{registry}/{repository}/");
    let helper = best(settings.cred_helpers, &wanted)
        .map(|(_, helper)| helper)
        .or(settings.creds_store);
    let helped = helper
        .filter(|helper| !helper.is_empty())
        .and_then(|helper| ask_helper(&helper, registry));
    let Some((key, entry)) = helped
        .map(|it| (registry.to_owned(), it))
        .or_else(|| best(settings.auths, &wanted))
    else {
        return Ok(None);
    };
    entry.login().map_err(|()| {
        let line = text::line_at(text, text.find(&format!("\"{key}\"")).unwrap_or(0));
        bad_input!(
            "{}:{line}: `auth` of {key} is not USER:PASSWORD in base64; log in again",
            file.display()
        )
    })
}

/// The entry whose key is the longest start of `wanted`. A key is a host, a host with a namespace, or a URL.
fn best<T>(entries: Option<BTreeMap<String, T>>, wanted: &str) -> Option<(String, T)> {
    let scope = |key: &str| {
        let (is_url, rest) = key
            .trim()
            .split_once("://")
            .map_or((false, key.trim()), |(_, rest)| (true, rest));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let scope = format!("{}/{}", canonical_registry(host), if is_url { "" } else { path });
        format!("{}/", scope.trim_end_matches('/'))
    };
    entries?
        .into_iter()
        .filter(|(key, _)| wanted.starts_with(&scope(key)))
        .max_by_key(|(key, _)| scope(key).len())
}

/// A helper that is missing or has no login leaves a public image to be had without one.
fn ask_helper(helper: &str, registry: &str) -> Option<Entry> {
    let program = format!("docker-credential-{}", helper.replace('/', "_"));
    let started = Command::new(&program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn();
    let mut child = started
        .inspect_err(|error| notice::say_once(format!("cannot run {program}: {error}")))
        .ok()?;
    let _ = child
        .stdin
        .take()?
        .write_all(if registry == HUB { HUB_KEY } else { registry }.as_bytes());
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    serde_json::from_slice(&output.stdout).ok()
}

impl Entry {
    fn login(self) -> Result<Option<Login>, ()> {
        let given = |field: Option<String>| field.filter(|value| !value.trim().is_empty());
        let basic = |pair: &[u8]| Login::Basic(format!("Basic {}", STANDARD.encode(pair)));
        Ok(
            match (
                given(self.identitytoken),
                given(self.auth),
                given(self.username),
                given(self.password),
            ) {
                (Some(token), ..) => Some(Login::IdentityToken(token)),
                (_, Some(auth), ..) => {
                    let digits: String = auth.split_whitespace().collect();
                    let pair = STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).map_err(drop)?;
                    // `echo user:password | base64` leaves a newline.
                    let pair = pair.strip_suffix(b"\n").unwrap_or(&pair);
                    Some(pair.contains(&b':').then(|| basic(pair)).ok_or(())?)
                }
                (.., Some(user), Some(token)) if user == TOKEN_USER => Some(Login::IdentityToken(token)),
                (.., Some(user), Some(password)) => Some(basic(format!("{user}:{password}").as_bytes())),
                _ => None,
            },
        )
    }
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
        let keys = [HUB_KEY, "a.test", "a.test/team", "a.test:5000"];
        let auths = BTreeMap::from_iter(keys.map(|key| (key, serde_json::json!({ "identitytoken": key }))));
        let text = serde_json::json!({ "auths": auths }).to_string();
        for (registry, repository, key) in [
            (HUB, "library/gcc", Some(HUB_KEY)),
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
