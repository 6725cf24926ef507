//! The ways in which a download fails, and which of them a server's answer stands for.

use std::io;
use std::time::{Duration, SystemTime};

use ureq::ResponseExt;

use super::urls::{is_same_origin, without_login};
use crate::base::text::one_line;

pub(super) type Response = ureq::http::Response<ureq::Body>;

/// A server's refusal, which asking again would not change.
#[derive(Debug, thiserror::Error)]
#[error("{url}: HTTP {status}")]
pub struct Refusal {
    url: String,
    pub status: u16,
    /// The `X-Error-Code` header.
    pub code: Option<String>,
    /// The `WWW-Authenticate` headers. They are left out if a redirect led to another server.
    pub challenge: Option<String>,
}

/// A download that failed in any other way than by a [`Refusal`].
#[derive(Debug, thiserror::Error)]
#[error("{url}: {reason}")]
pub struct Unreachable {
    url: String,
    reason: String,
    /// The status with which a busy server answered last, if that was the failure. A missing file counts as 404.
    pub status: Option<u16>,
}

impl Unreachable {
    pub(super) fn new(url: &str, reason: &str) -> Self {
        Self {
            url: without_login(url),
            reason: one_line(reason, 300),
            status: None,
        }
    }

    pub(super) fn with_status(self, status: u16) -> anyhow::Error {
        let status = Some(status);
        Self { status, ..self }.into()
    }
}

/// Why one attempt failed.
pub(super) enum Failure {
    Transient(String),
    Busy {
        status: u16,
        /// How long the server asks us to wait, if it says.
        wait: Option<Duration>,
    },
    MissingFile(io::Error),
    Refused(Refusal),
    Permanent(String),
}

pub(super) fn transient(error: impl ToString) -> Failure {
    Failure::Transient(error.to_string())
}

pub(super) fn permanent(error: impl ToString) -> Failure {
    Failure::Permanent(error.to_string())
}

pub(super) fn too_long(limit: u64) -> Failure {
    permanent(format!("longer than the {limit} bytes expected"))
}

/// Classifies an unsuccessful answer to a request for `url`.
pub(super) fn failure_of(response: &Response, url: &str) -> Failure {
    let status = response.status().as_u16();
    if matches!(status, 408 | 429 | 500..) {
        let wait = requested_wait(response);
        return Failure::Busy { status, wait };
    }
    let challenges = response.headers().get_all("www-authenticate").iter();
    let challenges: Vec<&str> = challenges.filter_map(|value| value.to_str().ok()).collect();
    // A server that we were redirected to must not choose where the login goes.
    let challenge = if !challenges.is_empty() && is_same_origin(&response.get_uri().to_string(), url) {
        Some(challenges.join(", "))
    } else {
        None
    };
    Failure::Refused(Refusal {
        url: without_login(url),
        status,
        code: header(response, "x-error-code").map(str::to_owned),
        challenge,
    })
}

/// Reads `Retry-After`, in seconds or as a date, or else the `t=` of `RateLimit`, which Hugging Face sends.
fn requested_wait(response: &Response) -> Option<Duration> {
    if let Some(text) = header(response, "retry-after") {
        if let Ok(seconds) = text.parse() {
            return Some(Duration::from_secs(seconds));
        }
        if let Ok(date) = httpdate::parse_http_date(text) {
            return Some(date.duration_since(SystemTime::now()).unwrap_or_default());
        }
    }
    if response.status() != 429 {
        return None;
    }
    let mut parameters = header(response, "ratelimit")?.split(';');
    let seconds = parameters.find_map(|parameter| parameter.trim().strip_prefix("t=")?.parse().ok())?;
    Some(Duration::from_secs(seconds))
}

pub(super) fn header<'a, B>(response: &'a ureq::http::Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok().map(str::trim)
}

/// Returns whether `error` says that the server answered, and has no such file.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    let status = match error.downcast_ref::<Refusal>() {
        Some(refusal) => Some(refusal.status),
        None => error.downcast_ref::<Unreachable>().and_then(|failure| failure.status),
    };
    matches!(status, Some(404 | 410))
}
