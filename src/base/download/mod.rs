//! Fetching one URL, through the user's proxies and with the system's certificates.

mod failure;
mod proxy;
mod resolver;
mod urls;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ureq::RequestBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::unversioned::resolver::DefaultResolver;
use url::Url;

use self::failure::{Failure, Response, failure_of, header, permanent, too_long, transient};
pub use self::failure::{Refusal, Unreachable, is_not_found};
use self::resolver::FilteringResolver;
pub use self::urls::{has_supported_scheme, is_loopback, is_same_origin, without_login};
use super::text::one_line;
use super::{cancel, notice, offline};

/// How many tries in a row may fail without getting further.
const ATTEMPTS: u32 = 3;
/// With pauses that double from one second, this many tries take about four minutes.
const PATIENT_ATTEMPTS: u32 = 9;
const SHORT_PAUSE: Duration = Duration::from_millis(300);
const MAX_REDIRECTS: u32 = 10;
/// Hugging Face counts requests in windows of five minutes.
const MAX_WAIT: Duration = Duration::from_secs(310);

/// Fails if `--offline` forbids `url`.
fn check_allowed(url: &str) -> Result<()> {
    if offline::is_on() && !url.starts_with("file:") {
        let reason =
            "is not in the store, and --offline forbids downloads; run `proofbox fetch` where there is a network";
        return Err(Unreachable::new(url, reason).into());
    }
    Ok(())
}

/// A server's whole answer, whatever its status.
pub struct Answer(ureq::http::Response<Vec<u8>>);

impl Answer {
    pub fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.0, name)
    }

    pub fn body(&self) -> &[u8] {
        self.0.body()
    }
}

/// A check that returns the reason why a URL may not be requested.
type Guard = fn(&Url) -> Result<(), String>;

/// An `Authorization` header, and the only origin that may receive it.
#[derive(Clone)]
struct Authorization {
    origin: url::Origin,
    header: String,
}

/// The body of a response, which begins at byte `start` of the file.
struct Body {
    start: u64,
    reader: Cancellable<Box<dyn Read>>,
}

#[derive(Clone)]
pub struct Downloader {
    agent: ureq::Agent,
    authorization: Option<Authorization>,
    headers: &'static [(&'static str, &'static str)],
    attempts: u32,
    /// Whether requests ask only for the headers.
    is_head: bool,
    /// Whether a busy server is waited for over minutes, even if it does not say for how long.
    is_patient: bool,
    guard: Option<Guard>,
}

impl Downloader {
    /// Creates a downloader that uses `fallback_proxy` when the environment names no proxy.
    pub fn new(fallback_proxy: Option<&str>) -> Self {
        // We supply ring because it builds with a C compiler alone.
        #[allow(deprecated)]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(ureq::Proxy::try_from_env().or_else(|| ureq::Proxy::new(fallback_proxy?).ok()))
            .user_agent(concat!("proofbox/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_recv_response(Some(Duration::from_secs(90)))
            .timeout_per_read(Some(Duration::from_secs(90)))
            .timeout_recv_body(Some(Duration::from_secs(1200)))
            .build();
        Self {
            agent: ureq::Agent::with_parts(
                config,
                proxy::ProxyAwareConnector::default(),
                DefaultResolver::default(),
            ),
            is_head: false,
            is_patient: false,
            authorization: None,
            headers: &[],
            attempts: ATTEMPTS,
            guard: None,
        }
    }

    /// Sends a bearer token to the scheme, host and port of `url`, and to no other.
    pub fn with_token(self, url: &str, token: Option<String>) -> Self {
        self.with_authorization(url, token.map(|token| format!("Bearer {token}")))
    }

    /// Sends an `Authorization` header to the scheme, host and port of `url`, and to no other.
    pub fn with_authorization(self, url: &str, header: Option<String>) -> Self {
        let authorization = match (Url::parse(url), header) {
            (Ok(url), Some(header)) => Some(Authorization {
                origin: url.origin(),
                header,
            }),
            _ => None,
        };
        Self { authorization, ..self }
    }

    pub fn with_attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Has a server that is busy be asked again for about four minutes.
    pub fn with_patience(self) -> Self {
        Self {
            is_patient: true,
            ..self
        }
    }

    /// Has `guard` approve each URL, those of redirects too. Loopback is then reached without a proxy.
    pub fn with_guard(self, guard: Guard) -> Self {
        Self {
            guard: Some(guard),
            ..self
        }
    }

    /// Connects only to addresses that `is_allowed`, and to the user's proxy.
    pub fn only_to(self, is_allowed: fn(IpAddr) -> bool) -> Self {
        let config = self.agent.config().clone();
        let resolver = FilteringResolver {
            proxy: config.proxy().map(|proxy| proxy.uri().clone()),
            is_allowed,
        };
        let agent = ureq::Agent::with_parts(config, proxy::ProxyAwareConnector::default(), resolver);
        Self { agent, ..self }
    }

    pub fn with_headers(self, headers: &'static [(&'static str, &'static str)]) -> Self {
        Self { headers, ..self }
    }

    /// Returns the server's answer even if it is a refusal. Only outages are retried.
    pub fn ask(&self, url: &str, limit: u64) -> Result<Answer> {
        let attempt = || {
            let (head, body) = self.request(url, 0)?.into_parts();
            if head.status.is_server_error() {
                return Err(transient(format!("HTTP {}", head.status.as_u16())));
            }
            let body = read_up_to(Cancellable(body.into_reader()), limit)?;
            Ok(Answer(ureq::http::Response::from_parts(head, body)))
        };
        self.retry(url, attempt, || 0)
    }

    /// Returns the headers of `url`, with no body.
    pub fn head(&self, url: &str) -> Result<Answer> {
        let for_headers = Self {
            is_head: true,
            ..self.clone()
        };
        let attempt = || {
            let response = for_headers.request(url, 0)?;
            match response.status().as_u16() {
                200 | 429 => Ok(Answer(response.map(|_| Vec::new()))),
                _ => Err(failure_of(&response, url)),
            }
        };
        self.retry(url, attempt, || 0)
    }

    /// Returns the body at an `http`, `https` or `file` URL. Fails if it is longer than `limit`.
    pub fn get(&self, url: &str, limit: u64) -> Result<Vec<u8>> {
        self.retry(url, || read_up_to(self.open(url, 0)?.reader, limit), || 0)
    }

    /// Downloads into a file. What the file already holds is taken for the body's start, so the caller must verify it.
    pub fn get_to_file(&self, url: &str, path: &Path, limit: u64) -> Result<()> {
        let file = fs_err::OpenOptions::new().write(true).create(true).open(path)?;
        let file = file.into_file();
        let length = || file.metadata().map_or(0, |metadata| metadata.len());
        let attempt = || {
            let body = self.open(url, length())?;
            let allowed = limit.saturating_add(1).saturating_sub(body.start);
            write_from(&file, body.start, body.reader.take(allowed))?;
            if length() > limit { Err(too_long(limit)) } else { Ok(()) }
        };
        self.retry(url, attempt, length)
    }

    /// Posts a form and returns the answer. The form may hold a secret, so no redirect is followed.
    pub fn post_form(&self, url: &str, fields: &[(&str, &str)], limit: u64) -> Result<Vec<u8>> {
        let attempt = || {
            let parsed = Url::parse(url).map_err(permanent)?;
            let request = self.without_redirects(self.agent.post(parsed.as_str()), &parsed)?;
            let response = request.send_form(fields.to_vec()).map_err(transient)?;
            match response.status().as_u16() {
                200 => read_up_to(Cancellable(response.into_body().into_reader()), limit),
                _ => Err(failure_of(&response, url)),
            }
        };
        self.retry(url, attempt, || 0)
    }

    /// Has the guard approve `url`, and leaves the redirects of `request` to the caller.
    fn without_redirects<B>(&self, request: RequestBuilder<B>, url: &Url) -> Result<RequestBuilder<B>, Failure> {
        let mut config = request.config().max_redirects(0);
        if let Some(guard) = self.guard {
            guard(url).map_err(permanent)?;
            if is_loopback(url) {
                config = config.proxy(None);
            }
        }
        Ok(config.build())
    }

    /// Opens the body from `offset` on, or from its start if the server will not skip.
    fn open(&self, url: &str, offset: u64) -> Result<Body, Failure> {
        if let Some(path) = url.strip_prefix("file:") {
            let file = File::open(path).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => Failure::MissingFile(error),
                _ => permanent(error),
            })?;
            return Ok(Body {
                start: 0,
                reader: Cancellable(Box::new(file)),
            });
        }
        let response = self.request(url, offset)?;
        let range = header(&response, "content-range").unwrap_or_default();
        let start = match response.status().as_u16() {
            206 if range.starts_with(&format!("bytes {offset}-")) => offset,
            206 | 416 if offset > 0 => return self.open(url, 0),
            200 | 203 => 0,
            _ => return Err(failure_of(&response, url)),
        };
        Ok(Body {
            start,
            reader: Cancellable(Box::new(response.into_body().into_reader())),
        })
    }

    fn get_request(&self, url: &str, offset: u64) -> RequestBuilder<WithoutBody> {
        let mut request = if self.is_head {
            self.agent.head(url)
        } else {
            self.agent.get(url)
        };
        for (name, value) in self.headers {
            request = request.header(*name, *value);
        }
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        request
    }

    /// Sends a GET request and follows its redirects.
    ///
    /// With a token or a guard they are followed here, because ureq would send the token to another port of the host.
    fn request(&self, url: &str, offset: u64) -> Result<Response, Failure> {
        if self.authorization.is_none() && self.guard.is_none() {
            return self.get_request(url, offset).call().map_err(transient);
        }
        let mut url = Url::parse(url).map_err(permanent)?;
        for _ in 0..=MAX_REDIRECTS {
            // ureq gets the normalised form, so it cannot see another host in it than the one that was checked.
            let mut request = self.get_request(url.as_str(), offset);
            if let Some(authorization) = &self.authorization
                && authorization.origin == url.origin()
            {
                request = request.header("Authorization", &authorization.header);
            }
            let response = self.without_redirects(request, &url)?.call().map_err(transient)?;
            match header(&response, "location") {
                Some(location) if response.status().is_redirection() => {
                    url = url
                        .join(location)
                        .map_err(|error| permanent(format!("redirects to a malformed address: {error}")))?;
                    tracing::debug!(origin = url.origin().ascii_serialization(), "following a redirect");
                }
                _ => return Ok(response),
            }
        }
        Err(permanent("too many redirects"))
    }

    /// Repeats `attempt` while its failures are transient. An attempt that raises `progress` is not counted.
    fn retry<T>(&self, url: &str, attempt: impl Fn() -> Result<T, Failure>, progress: impl Fn() -> u64) -> Result<T> {
        check_allowed(url)?;
        let url = without_login(url);
        tracing::debug!(url, "downloading");
        let mut failures = 0;
        let mut furthest = progress();
        loop {
            let failure = match attempt() {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            };
            cancel::check()?;
            if progress() > furthest {
                furthest = progress();
                failures = 0;
            } else {
                failures += 1;
            }
            let may_retry = failures < self.attempts;
            match failure {
                Failure::Transient(reason) if may_retry => {
                    tracing::debug!(url, reason = one_line(&reason, 300), "retrying a download");
                    sleep(SHORT_PAUSE * failures)?;
                }
                Failure::Busy { status, wait: None } if self.is_patient && failures < PATIENT_ATTEMPTS => {
                    let seconds = 1 << failures.saturating_sub(1);
                    notice::say(format!("{url}: HTTP {status}; trying again in {seconds} s"));
                    sleep(Duration::from_secs(seconds))?;
                }
                Failure::Busy { wait: None, .. } if may_retry => sleep(SHORT_PAUSE * failures)?,
                Failure::Busy {
                    status,
                    wait: Some(wait),
                } if may_retry && wait <= MAX_WAIT => {
                    let seconds = wait.as_secs();
                    notice::say(format!("{url}: HTTP {status}; waiting {seconds} s, as the server asks"));
                    sleep(wait)?;
                }
                Failure::Busy { status, wait } => {
                    let mut reason = format!("HTTP {status}");
                    if let Some(wait) = wait {
                        reason += &format!("; try again in {} s", wait.as_secs());
                    }
                    return Err(Unreachable::new(&url, &reason).with_status(status));
                }
                Failure::MissingFile(error) => return Err(Unreachable::new(&url, &error.to_string()).with_status(404)),
                Failure::Refused(refusal) => return Err(refusal.into()),
                Failure::Transient(reason) | Failure::Permanent(reason) => {
                    return Err(Unreachable::new(&url, &reason).into());
                }
            }
        }
    }
}

fn read_up_to(reader: impl Read, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    let mut reader = reader.take(limit.saturating_add(1));
    reader.read_to_end(&mut body).map_err(transient)?;
    if body.len() as u64 > limit {
        return Err(too_long(limit));
    }
    Ok(body)
}

/// Replaces all of `file` from byte `start` on with `body`.
fn write_from(mut file: &File, start: u64, mut body: impl Read) -> Result<(), Failure> {
    let unwritable = |error| permanent(format!("cannot be saved: {error}"));
    file.set_len(start).map_err(unwritable)?;
    file.seek(io::SeekFrom::Start(start)).map_err(unwritable)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        match body.read(&mut buffer).map_err(transient)? {
            0 => return Ok(()),
            count => file.write_all(&buffer[..count]).map_err(unwritable)?,
        }
    }
}

/// Sleeps for `time`, or until Ctrl-C.
pub fn sleep(time: Duration) -> io::Result<()> {
    let end = Instant::now() + time;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        cancel::check()?;
        std::thread::sleep(left.min(Duration::from_millis(100)));
    }
    Ok(())
}

/// A reader that fails after Ctrl-C.
struct Cancellable<R>(R);

impl<R: Read> Read for Cancellable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
        self.0.read(buffer)
    }
}
