//! Which server is asked for an image, and which servers may be reached without TLS.

use anyhow::Result;
use url::{Position, Url};

use super::reference::{DOCKER_HUB, Reference};
use crate::base::download;
use crate::base::error::bad_input;

const MIRROR_VARIABLE: &str = "PROOFBOX_REGISTRY_MIRROR";
const PLAIN_HTTP_VARIABLE: &str = "PROOFBOX_PLAIN_HTTP";
const DOCKER_HUB_SERVER: &str = "registry-1.docker.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Http,
    Https,
}

/// A server that speaks the registry protocol.
#[derive(Debug, PartialEq)]
pub struct Endpoint {
    /// The scheme, if the user has chosen one.
    pub scheme: Option<Scheme>,
    /// `HOST[:PORT]`.
    pub host: String,
    /// What goes before each repository's name. It is empty or ends with a slash.
    pub prefix: String,
}

impl Endpoint {
    /// Returns the server to ask for the image `name`.
    pub fn of(name: &Reference) -> Result<Self> {
        let host = match name.registry() {
            DOCKER_HUB => match Self::mirror()? {
                Some(mirror) => return Ok(mirror),
                None => DOCKER_HUB_SERVER,
            },
            other => other,
        };
        Ok(Self {
            scheme: None,
            host: host.to_owned(),
            prefix: String::new(),
        })
    }

    /// Returns the server that the user wants asked in place of Docker Hub.
    fn mirror() -> Result<Option<Self>> {
        let value = std::env::var(MIRROR_VARIABLE).unwrap_or_default();
        if value.trim().is_empty() {
            return Ok(None);
        }
        let malformed = || bad_input!("{MIRROR_VARIABLE} should be like https://HOST[:PORT][/PREFIX], without a login");
        Self::parse(&value).map(Some).ok_or_else(malformed)
    }

    /// Parses `[SCHEME://]HOST[:PORT][/PREFIX]`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (scheme, rest) = match text.split_once("://") {
            Some(("http", rest)) => (Some(Scheme::Http), rest),
            Some(("https", rest)) => (Some(Scheme::Https), rest),
            Some(_) => return None,
            None => (None, text.as_str()),
        };
        // This scheme has no default port, so a port that was given is kept.
        let url = Url::parse(&format!("docker://{rest}")).ok()?;
        let has_login = !url.username().is_empty() || url.password().is_some();
        if has_login || !url.has_host() || !url[Position::AfterPath..].is_empty() {
            return None;
        }
        let mut folders = url.path().split('/').filter(|folder| !folder.is_empty()).peekable();
        // Every request begins with `/v2/`, which people often write down too.
        folders.next_if_eq(&"v2");
        Some(Self {
            scheme,
            host: host_and_port(&url).to_owned(),
            prefix: folders.map(|folder| format!("{folder}/")).collect(),
        })
    }

    /// Returns the scheme to try first.
    pub fn first_scheme(&self) -> Scheme {
        match self.scheme {
            Some(scheme) => scheme,
            None if allows_plain_http(&self.host) => Scheme::Http,
            None => Scheme::Https,
        }
    }

    pub fn origin(&self, scheme: Scheme) -> String {
        match scheme {
            Scheme::Http => format!("http://{}", self.host),
            Scheme::Https => format!("https://{}", self.host),
        }
    }
}

fn host_and_port(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Returns whether `HOST[:PORT]` is this machine, or one that the user allows to be reached without TLS.
fn allows_plain_http(host: &str) -> bool {
    let url = format!("http://{host}");
    if Url::parse(&url).is_ok_and(|url| download::is_loopback(&url)) {
        return true;
    }
    let is_this_host = |other: &str| download::is_same_origin(&url, &format!("http://{other}"));
    if let Ok(Some(mirror)) = Endpoint::mirror()
        && mirror.scheme == Some(Scheme::Http)
        && is_this_host(&mirror.host)
    {
        return true;
    }
    let listed = std::env::var(PLAIN_HTTP_VARIABLE).unwrap_or_default();
    listed.split([',', ' ']).any(is_this_host)
}

/// Refuses an address that would be reached without TLS, unless that is allowed. It guards redirects and tokens too.
pub fn check_transport(url: &Url) -> Result<(), String> {
    let host = host_and_port(url);
    match url.scheme() {
        "https" => Ok(()),
        "http" if allows_plain_http(host) => Ok(()),
        "http" => Err(format!(
            "leads to {host} without TLS; to allow that, list it in {PLAIN_HTTP_VARIABLE}"
        )),
        _ => Err("leads to an address that is neither https nor http".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_reached_without_tls() {
        let check = |url: &str| check_transport(&url.parse().unwrap());
        for url in [
            "https://a.test/v2",
            "http://localhost:1/",
            "http://127.0.0.2",
            "HTTP://[::1]:5000/v2",
        ] {
            assert_eq!(check(url), Ok(()), "{url}");
        }
        for url in [
            "http://a.test",
            "http://127.0.0.1.a.test",
            "http://localhost:1@a.test/",
            "file:/etc/passwd",
        ] {
            assert!(check(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_mirror_may_have_a_scheme_a_port_and_a_prefix() {
        for (text, scheme, host, prefix) in [
            ("a.test", None, "a.test", ""),
            (" A.test:443/v2/ ", None, "a.test:443", ""),
            ("http://[::1]:80/v2/hub", Some(Scheme::Http), "[::1]:80", "hub/"),
            ("https://a.test/proxy/hub/", Some(Scheme::Https), "a.test", "proxy/hub/"),
        ] {
            let expected = Endpoint {
                scheme,
                host: host.to_owned(),
                prefix: prefix.to_owned(),
            };
            assert_eq!(Endpoint::parse(text), Some(expected));
        }
        for text in [
            "ftp://a.test",
            "me:secret@a.test",
            "https://",
            "a.test:port",
            "a.test?x",
        ] {
            assert_eq!(Endpoint::parse(text), None, "{text}");
        }
    }
}
