//! The hosts that a workspace may reach.

use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowed {
    /// In lower case, and without brackets. A leading `*.` stands for any subdomain.
    pub(super) host: String,
    /// Without one, 80 and 443.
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

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// The host and port of `host`, `host:port` or a web address, and what follows them. A scheme implies its port.
pub(super) fn split_address(text: &str) -> Option<(String, Option<u16>, &str)> {
    let (usual_port, rest) = match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Some(80), rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Some(443), rest),
        Some(_) => return None,
        None => (None, text),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (host, port) = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed
            .split_once(']')
            .filter(|(host, _)| host.parse::<std::net::Ipv6Addr>().is_ok())?,
        None => Some(authority.split_at(authority.find(':').unwrap_or(authority.len()))).filter(|(host, _)| {
            let name = host.strip_prefix("*.").unwrap_or(host).trim_end_matches('.');
            !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        })?,
    };
    let port = match port {
        "" => usual_port,
        _ => Some(port.strip_prefix(':')?.parse().ok().filter(|&port| port != 0)?),
    };
    Some((host.trim_end_matches('.').to_ascii_lowercase(), port, path))
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port, _) = split_address(text.trim())
            .ok_or("write it like api.example.com, *.example.com, localhost:8000 or https://example.com:8443")?;
        let allowed = Self { host, port };
        match allowed.is_loopback() && port.is_none() {
            true => Err("a loopback address needs its port, as in localhost:8000"),
            false => Ok(allowed),
        }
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
            let (host, port, _) = split_address(asked).unwrap();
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
            if let Some((host, ..)) = split_address(&text) {
                prop_assert!(!host.is_empty() && host.bytes().all(|it| it.is_ascii_alphanumeric() || b".:*".contains(&it)));
            }
        }
    }
}
