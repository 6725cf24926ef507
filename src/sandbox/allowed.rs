//! The hosts that a sandbox may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowed {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Hosts {
    /// A name or address, in lower case and without brackets. A leading `*.` stands for any subdomain.
    Named(String),
    /// The addresses that share this many leading bits with the first.
    Block(Ipv4Addr, u8),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Ports {
    Web,
    One(u16),
    All,
}

impl Allowed {
    /// Returns whether this names `host` and `port`. That is all that an HTTP proxy goes by.
    pub fn admits(&self, host: &str, port: u16) -> bool {
        !self.needs_outbound_network() && self.covers_name(host) && self.covers_port(port)
    }

    /// Returns whether this takes in hosts that it does not name. Only an outbound network keeps the host's own out.
    pub fn needs_outbound_network(&self) -> bool {
        !matches!(self.hosts, Hosts::Named(_))
    }

    pub(super) fn covers_name(&self, host: &str) -> bool {
        match &self.hosts {
            Hosts::Named(ours) => ours
                .strip_prefix('*')
                .map_or(host == ours, |domain| host.ends_with(domain)),
            Hosts::Block(..) => false,
            Hosts::All => true,
        }
    }

    pub(super) fn is_exactly(&self, host: &str) -> bool {
        matches!(&self.hosts, Hosts::Named(ours) if ours == host)
    }

    pub(super) fn covers_address(&self, address: Ipv4Addr) -> bool {
        match self.hosts {
            Hosts::Named(_) => self.is_exactly(&address.to_string()),
            Hosts::Block(first, bits) => is_in_block(address, first, bits),
            Hosts::All => true,
        }
    }

    pub(super) fn covers_port(&self, port: u16) -> bool {
        match self.ports {
            Ports::Web => [80, 443].contains(&port),
            Ports::One(ours) => ours == port,
            Ports::All => true,
        }
    }

    pub fn loopback_host_and_port(&self) -> Option<(&str, u16)> {
        match (&self.hosts, self.ports) {
            (Hosts::Named(host), Ports::One(port)) if is_loopback(host) => Some((host, port)),
            _ => None,
        }
    }

    pub(super) fn on_loopback(&self) -> Option<SocketAddr> {
        let (host, port) = self.loopback_host_and_port()?;
        Some(SocketAddr::new(
            host.parse().unwrap_or(Ipv4Addr::LOCALHOST.into()),
            port,
        ))
    }
}

pub(super) fn is_in_block(address: Ipv4Addr, first: Ipv4Addr, bits: u8) -> bool {
    (address.to_bits() ^ first.to_bits()).leading_zeros() >= bits.into()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The parts of `host`, `host:port` or a web address.
///
/// A URL parser will not do here: it has no `*.`, and it would normalise a path that a proxy must pass on as it is.
pub struct Address<'a> {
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
        let port = parse_port(after_host, default_port)?;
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
        let allowed = parse_allowed(text.trim()).ok_or(
            "write it like api.example.com, *.example.com, example.com:*, 10.0.0.0/8:22, localhost:8000 or https://example.com:8443",
        )?;
        if matches!(&allowed.hosts, Hosts::Named(host) if is_loopback(host)) && allowed.on_loopback().is_none() {
            return Err("a loopback address needs its port, as in localhost:8000");
        }
        Ok(allowed)
    }
}

fn parse_allowed(text: &str) -> Option<Allowed> {
    if let Some(hosts) = text.strip_suffix(":*") {
        let allowed = parse_allowed_with_one_port(hosts).filter(|allowed| allowed.ports == Ports::Web)?;
        return Some(Allowed {
            ports: Ports::All,
            ..allowed
        });
    }
    parse_allowed_with_one_port(text)
}

fn parse_allowed_with_one_port(text: &str) -> Option<Allowed> {
    let (start, after_start) = text.split_at(text.find(':').unwrap_or(text.len()));
    let block = start
        .split_once('/')
        .and_then(|(first, bits)| Some((first.parse().ok()?, bits.parse().ok()?)));
    let (hosts, port) = match block {
        Some((first, bits @ 0..=32)) => (Hosts::Block(first, bits), parse_port(after_start, None)?),
        Some(_) => return None,
        None if start == "*" => (Hosts::All, parse_port(after_start, None)?),
        None => Address::parse(text).map(|address| (Hosts::Named(address.host), address.port))?,
    };
    let ports = port.map_or(Ports::Web, Ports::One);
    Some(Allowed { hosts, ports })
}

/// Parses what follows a host, which is nothing or `:PORT`.
fn parse_port(text: &str, default: Option<u16>) -> Option<Option<u16>> {
    match text {
        "" => Some(default),
        _ => Some(Some(text.strip_prefix(':')?.parse::<NonZeroU16>().ok()?.get())),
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
            ("example.com:*", "example.com:22", true),
            ("*:*", "localhost:22", false),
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
            "10.0.0.0/33",
            "localhost:*",
            "a:1:*",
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
