//! The hosts that a workspace may reach.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowed {
    /// The name or address, in lower case and without brackets. A leading `*.` stands for any subdomain.
    pub(super) host: String,
    /// `None` allows 80 and 443.
    pub(super) port: Option<u16>,
}

impl Allowed {
    pub(super) fn admits(&self, host: &str, port: u16) -> bool {
        let is_named = match self.host.strip_prefix('*') {
            Some(domain) => host.ends_with(domain),
            None => host == self.host,
        };
        is_named && self.port.map_or([80, 443].contains(&port), |ours| ours == port)
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The parts of `host`, `host:port` or a web address.
///
/// A URL parser will not do here: it has no `*.`, and it would normalise a path that a proxy must pass on as it is.
pub(super) struct Address<'a> {
    pub host: String,
    /// The port that is written, or else the one that the scheme implies.
    pub port: Option<u16>,
    /// All that follows the port, the query included.
    pub path: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (default_port, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Some(80), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Some(443), rest),
            Some(_) => return None,
            None => (None, text),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (host, after_host) = split_host(authority)?;
        let port = match after_host {
            "" => default_port,
            _ => Some(after_host.strip_prefix(':')?.parse::<NonZeroU16>().ok()?.get()),
        };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        Some(Self { host, port, path })
    }
}

/// Returns the host that `authority` begins with and what follows it, if that host is valid.
fn split_host(authority: &str) -> Option<(&str, &str)> {
    if let Some(bracketed) = authority.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']')?;
        host.parse::<Ipv6Addr>().ok()?;
        return Some((host, rest));
    }
    let (host, rest) = authority.split_at(authority.find(':').unwrap_or(authority.len()));
    let name = host.strip_prefix("*.").unwrap_or(host).trim_end_matches('.');
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if name.is_empty() || !is_plain {
        return None;
    }
    Some((host, rest))
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Address { host, port, .. } = Address::parse(text.trim())
            .ok_or("write it like api.example.com, *.example.com, localhost:8000 or https://example.com:8443")?;
        if is_loopback(&host) && port.is_none() {
            return Err("a loopback address needs its port, as in localhost:8000");
        }
        Ok(Self { host, port })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_is_listed_is_admitted() {
        for (listed, asked, is_admitted) in [
            ("API.example.com", "api.example.com.:443", true),
            ("api.example.com", "http://api.example.com/x", true),
            ("api.example.com", "api.example.com:22", false),
            ("api.example.com", "api.example.com.evil.invalid:443", false),
            ("https://example.com/v1", "example.com:443", true),
            ("https://example.com/v1", "example.com:80", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "badexample.com:443", false),
            ("[::1]:8000", "[::1]:8000", true),
            ("127.0.0.1:8000", "127.0.0.1:8001", false),
        ] {
            let Address { host, port, .. } = Address::parse(asked).unwrap();
            assert_eq!(
                listed.parse::<Allowed>().unwrap().admits(&host, port.unwrap()),
                is_admitted,
                "{asked}"
            );
        }
        for text in [
            "",
            "*",
            "*.",
            "localhost",
            "a:0",
            "a:99999",
            "ftp://a",
            "http://a@b/",
            "a b",
            "[x]:1",
            "a\r\nb:1",
        ] {
            assert!(text.parse::<Allowed>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_host_holds_nothing_that_could_change_a_request(text in r"(http://|[a-c1.:*@/\[\] \r\né]){0,12}") {
            if let Some(Address { host, .. }) = Address::parse(&text) {
                prop_assert!(!host.is_empty() && host.bytes().all(|it| it.is_ascii_alphanumeric() || b".:*".contains(&it)));
            }
        }
    }
}
