//! Checks addresses in the very look-up that a connection uses. A name may lead elsewhere each time that it is looked up.

use std::io;
use std::net::IpAddr;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

#[derive(Debug)]
pub struct FilteringResolver {
    pub proxy: Option<Uri>,
    pub is_allowed: fn(IpAddr) -> bool,
}

impl Resolver for FilteringResolver {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        if self.proxy.as_ref() == Some(uri) || addresses.iter().all(|address| (self.is_allowed)(address.ip())) {
            return Ok(addresses);
        }
        Err(io::Error::other("its name leads to an address that may not be reached").into())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use crate::base::download::Downloader;

    #[test]
    fn a_forbidden_address_is_never_connected_to() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        // With a guard, loopback is reached without any proxy of this host's.
        let downloader = Downloader::new(None).with_guard(|_| Ok(())).with_attempts(1);
        let error = downloader.only_to(|_| false).ask(&url, 10).err().unwrap();
        assert!(format!("{error:#}").contains("may not be reached"), "{error:#}");
        assert!(listener.accept().is_err());
    }
}
