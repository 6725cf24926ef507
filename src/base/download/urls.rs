//! Questions about a URL that need no network.

use url::{Host, Url};

/// Returns whether `url` begins like one that a [`Downloader`] can fetch.
pub fn has_supported_scheme(url: &str) -> bool {
    ["https://", "http://", "file:/"]
        .iter()
        .any(|scheme| url.starts_with(scheme))
}

/// Returns whether two URLs are valid and have the same scheme, host and port.
pub fn is_same_origin(first: &str, second: &str) -> bool {
    match (Url::parse(first), Url::parse(second)) {
        (Ok(first), Ok(second)) => first.origin() == second.origin(),
        _ => false,
    }
}

/// Returns whether `url` names this machine, without a look-up.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Returns `url` without its user name and password, for messages that end up in logs and results.
///
/// It works on the text because a URL that does not parse is quoted too, and may still hold a password.
pub fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    let host_start = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_a_scheme_a_host_and_a_port() {
        let hub = "https://hub.test/a";
        for same in ["HTTPS://Hub.Test", "https://hub.test:443/b", "https://hub.test?page=2"] {
            assert!(is_same_origin(hub, same), "{same}");
        }
        for other in [
            "http://hub.test/a",
            "https://hub.test:444/a",
            "https://hub.test.other.test/a",
            "https://hub.test@other.test/a",
            "/a",
        ] {
            assert!(!is_same_origin(hub, other), "{other}");
        }
    }

    #[test]
    fn passwords_stay_out_of_messages() {
        for (url, shown) in [
            ("https://me:p@ss@mirror.test/a@b", "https://mirror.test/a@b"),
            ("https://me:p#ss@mirror.test/a", "https://mirror.test/a"),
            ("http://mirror.test/a@b", "http://mirror.test/a@b"),
        ] {
            assert_eq!(without_login(url), shown);
        }
    }
}
