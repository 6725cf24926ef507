//! Fetching one URL, through the user's proxies and with the system's certificates.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{RequestBuilder, ResponseExt};

use super::text::one_line;
use super::{cancel, notice};

/// In a row, without getting further.
const ATTEMPTS: u32 = 3;
const MOST_REDIRECTS: u32 = 10;
/// Hugging Face counts requests in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(310);

static FORBIDDEN: AtomicBool = AtomicBool::new(false);

type Response = ureq::http::Response<ureq::Body>;

/// From now on, this process fetches only `file` URLs.
pub fn forbid() {
    FORBIDDEN.store(true, Ordering::SeqCst);
}

pub fn is_forbidden() -> bool {
    FORBIDDEN.load(Ordering::SeqCst)
}

/// For whatever is about to reach the network, git included.
pub fn check_allowed(url: &str) -> Result<()> {
    if is_forbidden() && !url.starts_with("file:") {
        bail!(
            "{}: is not in the store, and --offline forbids downloads; run `proofbox fetch` where there is a network",
            without_login(url)
        );
    }
    Ok(())
}

/// Says why a URL may not be asked for.
type Guard = fn(&str) -> Result<(), String>;

#[derive(Clone)]
pub struct Downloader {
    agent: ureq::Agent,
    /// An origin, and the `Authorization` header that is sent to it alone.
    authorization: Option<(String, String)>,
    headers: &'static [(&'static str, &'static str)],
    attempts: u32,
    guard: Option<Guard>,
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

/// A server's answer that asking again would not change.
#[derive(Debug)]
pub struct Refusal {
    url: String,
    pub status: u16,
    /// Its `X-Error-Code` header.
    pub code: Option<String>,
    /// Its `WWW-Authenticate` headers, unless it is another server's than the one that was asked.
    pub challenge: Option<String>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: HTTP {}", self.url, self.status)
    }
}

impl std::error::Error for Refusal {}

enum Failure {
    Passing(String),
    /// The server said when to come back.
    Busy(u16, Duration),
    Refused {
        status: u16,
        code: Option<String>,
        challenge: Option<String>,
    },
    Final(String),
}

fn passing(error: impl ToString) -> Failure {
    Failure::Passing(error.to_string())
}

fn lasting(error: impl ToString) -> Failure {
    Failure::Final(error.to_string())
}

fn too_long(limit: u64) -> Failure {
    Failure::Final(format!("longer than the {limit} bytes expected"))
}

impl Downloader {
    /// `fallback_proxy` is used when the environment names none.
    pub fn new(fallback_proxy: Option<&str>) -> Self {
        // ring builds with a C compiler alone.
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
            agent: config.into(),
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

    /// Likewise for any `Authorization` header.
    pub fn with_authorization(self, url: &str, header: Option<String>) -> Self {
        Self {
            authorization: header.map(|header| (origin(url).to_owned(), header)),
            ..self
        }
    }

    pub fn with_attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Has `guard` approve each URL, those of redirects too. Loopback is then reached without a proxy.
    pub fn only_to(self, guard: Guard) -> Self {
        Self {
            guard: Some(guard),
            ..self
        }
    }

    pub fn with_headers(self, headers: &'static [(&'static str, &'static str)]) -> Self {
        Self { headers, ..self }
    }

    /// For a caller that knows what the server's refusals mean. Only outages are waited out.
    pub fn ask(&self, url: &str, limit: u64) -> Result<Answer> {
        let attempt = || {
            let (head, body) = self.request(url, 0)?.into_parts();
            if head.status.is_server_error() {
                return Err(Failure::Passing(format!("HTTP {}", head.status.as_u16())));
            }
            Ok(Answer(ureq::http::Response::from_parts(
                head,
                read_up_to(Cancellable(body.into_reader()), limit)?,
            )))
        };
        self.persist(url, attempt, || 0)
    }

    /// The body at an `http`, `https` or `file` URL, refused if it is longer than `limit`.
    pub fn get(&self, url: &str, limit: u64) -> Result<Vec<u8>> {
        self.persist(url, || read_up_to(self.open(url, 0)?.1, limit), || 0)
    }

    /// Like `get`, into a file. What the file already holds is taken for the body's start, so the caller must verify it.
    pub fn get_to_file(&self, url: &str, path: &Path, limit: u64) -> Result<()> {
        let file = fs_err::OpenOptions::new()
            .write(true)
            .create(true)
            .open(path)?
            .into_file();
        let length = || file.metadata().map_or(0, |metadata| metadata.len());
        let attempt = || {
            let (start, body) = self.open(url, length())?;
            write_from(&file, start, body.take(limit.saturating_add(1).saturating_sub(start)))?;
            if length() > limit { Err(too_long(limit)) } else { Ok(()) }
        };
        self.persist(url, attempt, length)
    }

    /// The answer to a form. It may hold a secret, so no redirect is followed.
    pub fn post_form(&self, url: &str, fields: &[(&str, &str)], limit: u64) -> Result<Vec<u8>> {
        let attempt = || {
            let response = self
                .by_hand(self.agent.post(url), url)?
                .send_form(fields.to_vec())
                .map_err(passing)?;
            match response.status().as_u16() {
                200 => read_up_to(Cancellable(response.into_body().into_reader()), limit),
                _ => Err(failure_of(&response, url)),
            }
        };
        self.persist(url, attempt, || 0)
    }

    /// A request whose redirects are left to the caller.
    fn by_hand<B>(&self, request: RequestBuilder<B>, url: &str) -> Result<RequestBuilder<B>, Failure> {
        let config = request.config().max_redirects(0);
        let Some(guard) = self.guard else {
            return Ok(config.build());
        };
        guard(url).map_err(lasting)?;
        let is_local = origin(url).split_once("://").is_some_and(|(_, host)| is_loopback(host));
        Ok(if is_local { config.proxy(None) } else { config }.build())
    }

    /// The body from `offset` on, or from 0 if the server will not skip; and which of the two it is.
    fn open(&self, url: &str, offset: u64) -> Result<(u64, impl Read + use<>), Failure> {
        if let Some(path) = url.strip_prefix("file:") {
            return Ok((
                0,
                Cancellable::<Box<dyn Read>>(Box::new(File::open(path).map_err(lasting)?)),
            ));
        }
        let response = self.request(url, offset)?;
        let is_the_rest =
            header(&response, "content-range").is_some_and(|range| range.starts_with(&format!("bytes {offset}-")));
        let start = match response.status().as_u16() {
            206 if is_the_rest => offset,
            206 | 416 if offset > 0 => return self.open(url, 0),
            200 | 203 => 0,
            _ => return Err(failure_of(&response, url)),
        };
        Ok((start, Cancellable(Box::new(response.into_body().into_reader()))))
    }

    /// Redirects are followed here while the token goes along, since ureq takes another port for the same host.
    fn request(&self, url: &str, offset: u64) -> Result<Response, Failure> {
        let mut url = url.to_owned();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self
                .headers
                .iter()
                .fold(self.agent.get(&url), |it, (name, value)| it.header(*name, *value));
            if offset > 0 {
                request = request.header("Range", format!("bytes={offset}-"));
            }
            match self
                .authorization
                .as_ref()
                .filter(|(own, _)| own.eq_ignore_ascii_case(origin(&url)))
            {
                Some((_, authorization)) => request = request.header("Authorization", authorization),
                None if self.guard.is_none() => return request.call().map_err(passing),
                None => {}
            }
            let response = self.by_hand(request, &url)?.call().map_err(passing)?;
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(location) => url = follow(&url, location),
                None => return Ok(response),
            }
        }
        Err(lasting("too many redirects"))
    }

    /// Repeats `attempt` while its failures may pass. One after which `progress` is higher than ever is not counted.
    fn persist<T>(&self, url: &str, attempt: impl Fn() -> Result<T, Failure>, progress: impl Fn() -> u64) -> Result<T> {
        check_allowed(url)?;
        let url = without_login(url);
        let (mut failures, mut furthest) = (0, progress());
        loop {
            let failure = match attempt() {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            };
            cancel::check()?;
            failures = if progress() > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(progress());
            match failure {
                Failure::Passing(_) if failures < self.attempts => sleep(Duration::from_millis(300) * failures)?,
                Failure::Busy(status, wait) if failures < self.attempts && wait <= LONGEST_WAIT => {
                    notice::say(format!(
                        "{url}: HTTP {status}; waiting {} s, as the server asks",
                        wait.as_secs()
                    ));
                    sleep(wait)?
                }
                Failure::Busy(status, wait) => bail!("{url}: HTTP {status}; try again in {} s", wait.as_secs()),
                Failure::Refused {
                    status,
                    code,
                    challenge,
                } => {
                    return Err(Refusal {
                        url,
                        status,
                        code,
                        challenge,
                    }
                    .into());
                }
                Failure::Passing(why) | Failure::Final(why) => bail!("{url}: {}", one_line(&why, 300)),
            }
        }
    }
}

/// What an unwanted answer to a request for `url` means.
fn failure_of(response: &Response, url: &str) -> Failure {
    let status = response.status().as_u16();
    if matches!(status, 408 | 429 | 500..) {
        return asked_wait(response)
            .map_or_else(|| passing(format!("HTTP {status}")), |wait| Failure::Busy(status, wait));
    }
    let challenges = response
        .headers()
        .get_all("www-authenticate")
        .iter()
        .filter_map(|value| value.to_str().ok());
    let is_own = origin(&response.get_uri().to_string()).eq_ignore_ascii_case(origin(url));
    let challenge = Some(challenges.collect::<Vec<_>>().join(", ")).filter(|all| is_own && !all.is_empty());
    Failure::Refused {
        status,
        code: header(response, "x-error-code").map(str::to_owned),
        challenge,
    }
}

fn read_up_to(reader: impl Read, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    reader
        .take(limit.saturating_add(1))
        .read_to_end(&mut body)
        .map_err(passing)?;
    if body.len() as u64 > limit {
        Err(too_long(limit))
    } else {
        Ok(body)
    }
}

/// Ctrl-C ends it.
pub fn sleep(time: Duration) -> io::Result<()> {
    let end = Instant::now() + time;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        cancel::check()?;
        std::thread::sleep(left.min(Duration::from_millis(100)));
    }
    Ok(())
}

fn write_from(mut file: &File, start: u64, mut body: impl Read) -> Result<(), Failure> {
    let unwritable = |error| Failure::Final(format!("cannot be saved: {error}"));
    file.set_len(start)
        .and_then(|()| file.seek(io::SeekFrom::Start(start)))
        .map_err(unwritable)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        match body.read(&mut buffer).map_err(passing)? {
            0 => return Ok(()),
            count => io::Write::write_all(&mut file, &buffer[..count]).map_err(unwritable)?,
        }
    }
}

fn header<'a, Body>(response: &'a ureq::http::Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok().map(str::trim)
}

/// `Retry-After` in seconds or as a date, or the `t=` of `RateLimit`, which is what Hugging Face sends.
fn asked_wait(response: &Response) -> Option<Duration> {
    let seconds = |text: &str| text.parse().ok().map(Duration::from_secs);
    let until = |text| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let window = || {
        header(response, "ratelimit")?
            .split(';')
            .find_map(|part| seconds(part.trim().strip_prefix("t=")?))
    };
    header(response, "retry-after")
        .and_then(|text| seconds(text).or_else(|| until(text)))
        .or_else(|| window().filter(|_| response.status() == 429))
}

/// All before the path.
pub fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |at| at + 3);
    &url[..url[host..].find(['/', '?', '#']).map_or(url.len(), |end| host + end)]
}

/// Whether `HOST[:PORT]` is this machine by its very name.
pub fn is_loopback(authority: &str) -> bool {
    let host = authority
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(authority, |it| it.0);
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

pub fn with_query(url: &str, fields: &[(&str, &str)]) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    fields.iter().fold(url.to_owned(), |url, (name, value)| {
        let joint = if url.contains('?') { '&' } else { '?' };
        format!("{url}{joint}{name}={}", value.bytes().map(escape).collect::<String>())
    })
}

fn follow(url: &str, location: &str) -> String {
    if location.starts_with("//") {
        format!("{}:{location}", url.split(':').next().unwrap_or_default())
    } else if location.starts_with('/') {
        format!("{}{location}", origin(url))
    } else if location
        .split(['/', '?'])
        .next()
        .is_some_and(|scheme| scheme.ends_with(':'))
    {
        location.to_owned()
    } else {
        let path = url[origin(url).len()..].split('?').next().unwrap_or_default();
        format!(
            "{}{}/{location}",
            origin(url),
            path.rsplit_once('/').map_or("", |(folder, _)| folder)
        )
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
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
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
    fn a_redirect_may_be_relative() {
        for (location, url) in [
            ("c?to=http://x", "https://hub.test:1/a/c?to=http://x"),
            ("/c", "https://hub.test:1/c"),
            ("//files.test/c", "https://files.test/c"),
            ("http://hub.test/c", "http://hub.test/c"),
        ] {
            assert_eq!(super::follow("https://hub.test:1/a/b?from=/d", location), url);
        }
    }

    #[test]
    fn passwords_stay_out_of_messages() {
        assert_eq!(
            super::without_login("https://me:p@ss@mirror.test/a@b"),
            "https://mirror.test/a@b"
        );
        assert_eq!(super::without_login("http://mirror.test/a@b"), "http://mirror.test/a@b");
    }
}
