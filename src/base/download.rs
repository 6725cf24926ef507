//! Fetching one URL, through the user's proxies and with the system's certificates.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ureq::tls::{RootCerts, TlsConfig};

use super::cancel;

const ATTEMPTS: u32 = 3;

pub struct Downloader {
    agent: ureq::Agent,
}

enum Failure {
    Passing(String),
    Final(String),
}

impl Downloader {
    /// `fallback_proxy` is used when the environment names none.
    pub fn new(fallback_proxy: Option<&str>) -> Self {
        // ring builds with a C compiler alone, and what we download is public and checked by hash or signature.
        #[allow(deprecated)]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(ureq::Proxy::try_from_env().or_else(|| ureq::Proxy::new(fallback_proxy?).ok()))
            .user_agent(concat!("proofbox/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_recv_response(Some(Duration::from_secs(90)))
            .timeout_recv_body(Some(Duration::from_secs(1200)))
            .build();
        Self { agent: config.into() }
    }

    /// The body at an `http`, `https` or `file` URL, refused if it is longer than `limit`.
    pub fn get(&self, url: &str, limit: u64) -> Result<Vec<u8>> {
        let mut attempt = 1;
        loop {
            let failure = match self.try_get(url, limit) {
                Ok(body) => return Ok(body),
                Err(failure) => failure,
            };
            cancel::check()?;
            match failure {
                Failure::Passing(_) if attempt < ATTEMPTS => std::thread::sleep(Duration::from_millis(300) * attempt),
                Failure::Passing(why) | Failure::Final(why) => bail!("{}: {why}", without_login(url)),
            }
            attempt += 1;
        }
    }

    fn try_get(&self, url: &str, limit: u64) -> Result<Vec<u8>, Failure> {
        let source: Box<dyn Read> = match url.strip_prefix("file:") {
            Some(path) => Box::new(std::fs::File::open(path).map_err(|error| Failure::Final(error.to_string()))?),
            None => match self.agent.get(url).call() {
                Ok(response) => Box::new(response.into_body().into_reader()),
                Err(ureq::Error::StatusCode(code @ (408 | 429 | 500..))) => {
                    return Err(Failure::Passing(format!("HTTP {code}")));
                }
                Err(ureq::Error::StatusCode(code)) => return Err(Failure::Final(format!("HTTP {code}"))),
                Err(error) => return Err(Failure::Passing(error.to_string())),
            },
        };
        let mut body = Vec::new();
        Cancellable(source.take(limit + 1))
            .read_to_end(&mut body)
            .map_err(|error| Failure::Passing(error.to_string()))?;
        if body.len() as u64 > limit {
            return Err(Failure::Final(format!("longer than the {limit} bytes expected")));
        }
        Ok(body)
    }
}

struct Cancellable<R>(R);

impl<R: Read> Read for Cancellable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
        self.0.read(buffer)
    }
}

/// A URL fit for messages, which end up in logs and result records.
pub fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

/// Undoes the compression that a file's name announces.
pub fn decompress<'a>(name: &str, bytes: &'a [u8]) -> Result<Box<dyn Read + 'a>> {
    Ok(match name.rsplit('.').next() {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(bytes, true)),
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        Some("zst") => Box::new(zstd::Decoder::with_buffer(bytes)?),
        Some("tar" | "ko") => Box::new(bytes),
        _ => return Err(anyhow!("{name} is compressed in a way that proofbox does not read")),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn passwords_stay_out_of_messages() {
        assert_eq!(super::without_login("https://me:p@ss@mirror.test/a@b"), "https://mirror.test/a@b");
        assert_eq!(super::without_login("http://mirror.test/a@b"), "http://mirror.test/a@b");
    }
}
