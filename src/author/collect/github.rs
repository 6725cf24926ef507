//! A client for GitHub's REST API that follows its pages and waits out its rate limits.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::saved_pages::{SavedPage, SavedPages};
use crate::base::download::{self, Answer, Downloader, without_login};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::one_line;
use crate::base::units::show_duration;

const DEFAULT_API: &str = "https://api.github.com";
const HEADERS: &[(&str, &str)] = &[
    ("Accept", "application/vnd.github+json"),
    ("X-GitHub-Api-Version", "2022-11-28"),
];
const MAX_PAGE_SIZE: u64 = 64 << 20;
/// GitHub may ban a client that keeps asking after it was refused.
const MAX_REFUSALS_IN_A_ROW: u32 = 5;
/// The primary rate limit is reset every hour.
const MAX_WAIT_SECONDS: u64 = 3700;

pub struct GitHub {
    downloader: Downloader,
    /// The root of the API. The token is sent only to its scheme, host and port.
    api: Url,
    repo: String,
    has_token: bool,
    /// How long to wait before the next request, if the last answer said that a rate limit is reached.
    pause: Option<Duration>,
    saved: SavedPages,
}

/// GitHub will not serve this one page, as when a diff is too large or a notice has taken it down.
#[derive(Debug, thiserror::Error)]
#[error("{url}: HTTP {status}: {message}")]
pub struct Withheld {
    url: String,
    status: u16,
    message: String,
}

pub struct Page<T> {
    pub body: T,
    pub next: Option<Url>,
}

impl GitHub {
    /// Creates a client for `repo` that saves its answers in the file `progress`, and reuses those that are there.
    pub fn open(repo: &str, progress: &Path) -> Result<Self> {
        let api = api_root()?;
        let token = variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"));
        Ok(Self {
            has_token: token.is_some(),
            downloader: Downloader::new(None)
                .with_token(api.as_str(), token)
                .with_headers(HEADERS),
            api,
            repo: repo.to_owned(),
            pause: None,
            saved: SavedPages::load(progress),
        })
    }

    /// Returns the address of `path` below the repository.
    pub fn url(&self, path: &str, query: Option<&str>) -> Url {
        let root = self.api.path().trim_end_matches('/');
        let mut url = self.api.clone();
        url.set_path(&format!("{root}/repos/{}/{path}", self.repo));
        url.set_query(query);
        url
    }

    /// Returns the page at `url`, or `None` if GitHub has no such page or hides it.
    pub fn page<T: Serialize + DeserializeOwned>(&mut self, url: &Url) -> Result<Option<Page<T>>> {
        let shown = without_login(url.as_str());
        let saved = match self.saved.get(&shown) {
            Some(saved) => saved,
            None => self.fetch::<T>(url)?,
        };
        if saved.body.is_null() {
            return Ok(None);
        }
        Ok(Some(Page {
            body: T::deserialize(&saved.body)?,
            next: saved.next.as_deref().map(Url::parse).transpose()?,
        }))
    }

    /// Returns the items on all pages of the list at `path`.
    pub fn list<T: Serialize + DeserializeOwned>(&mut self, path: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        let mut next = Some(self.url(path, Some("per_page=100")));
        while let Some(url) = next
            && let Some(page) = self.page::<Vec<T>>(&url)?
        {
            items.extend(page.body);
            next = page.next;
        }
        Ok(items)
    }

    /// Requests `url`, and saves those fields of the answer that `T` has.
    fn fetch<T: Serialize + DeserializeOwned>(&mut self, url: &Url) -> Result<&SavedPage> {
        let shown = without_login(url.as_str());
        let answer = self.request(url)?;
        if answer.status() != 200 {
            return self.saved.add(&shown, Value::Null, None);
        }
        let body: T = serde_json::from_slice(answer.body())
            .with_context(|| format!("{shown}: is not what GitHub's API gives"))?;
        let next = match answer.header("link").and_then(next_link) {
            Some(link) => Some(self.resolve_next_page(url, link).context(shown.clone())?),
            None => None,
        };
        self.saved.add(&shown, serde_json::to_value(body)?, next)
    }

    /// Resolves `link` against the address of the current page, and checks that it leads to a new page of the API.
    fn resolve_next_page(&self, current: &Url, link: &str) -> Result<String> {
        let mut next = current.join(link).context("its next page has no valid address")?;
        next.set_fragment(None);
        let shown = without_login(next.as_str());
        ensure!(
            next.origin() == self.api.origin(),
            "its next page is on another server, {}; check GITHUB_API_URL",
            one_line(&shown, 200)
        );
        ensure!(
            shown != without_login(current.as_str()) && self.saved.get(&shown).is_none(),
            "its next page is one that was read already, so the list would never end"
        );
        Ok(shown)
    }

    /// Requests `url`, waiting out rate limits. The answer has the status 200, 404 or 410.
    fn request(&mut self, url: &Url) -> Result<Answer> {
        let shown = without_login(url.as_str());
        for refusals in 0..MAX_REFUSALS_IN_A_ROW {
            self.wait_for_rate_limit()?;
            let answer = self.downloader.ask(url.as_str(), MAX_PAGE_SIZE)?;
            let status = answer.status();
            tracing::debug!("{shown}: HTTP {status}");
            self.pause = seconds_to_wait(&answer, refusals).map(|wait| Duration::from_secs(wait.min(MAX_WAIT_SECONDS)));
            match status {
                200 | 404 | 410 => return Ok(answer),
                403 | 429 if self.pause.is_some() => continue,
                422 | 451 => bail!(Withheld {
                    url: shown,
                    status,
                    message: error_message(&answer)
                }),
                401 | 403 => {
                    let message = error_message(&answer);
                    return Err(bad_input!("{shown}: HTTP {status}: {message}; check GITHUB_TOKEN"));
                }
                _ => bail!("{shown}: HTTP {status}: {}", error_message(&answer)),
            }
        }
        bail!("{shown}: still over GitHub's rate limit; run the same command later, and it resumes")
    }

    fn wait_for_rate_limit(&mut self) -> Result<()> {
        if let Some(pause) = self.pause.take() {
            let hint = if self.has_token {
                ""
            } else {
                "; a GITHUB_TOKEN raises it"
            };
            notice::say(format!(
                "waiting {} for GitHub's rate limit{hint}",
                show_duration(pause)
            ));
            download::sleep(pause)?;
        }
        Ok(())
    }
}

/// Returns the value of an environment variable, unless it is unset or blank.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn api_root() -> Result<Url> {
    let address = variable("GITHUB_API_URL").unwrap_or_else(|| DEFAULT_API.into());
    match Url::parse(&address) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        // The value is not quoted, since it may hold a password.
        _ => Err(bad_input!(
            "GITHUB_API_URL is not an http or https address; write it like {DEFAULT_API}"
        )),
    }
}

fn error_message(answer: &Answer) -> String {
    let body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    one_line(body["message"].as_str().unwrap_or_default(), 200)
}

/// Returns how long GitHub's documentation says to send no request after this answer.
fn seconds_to_wait(answer: &Answer, earlier_refusals: u32) -> Option<u64> {
    let number = |header| answer.header(header)?.parse::<u64>().ok();
    if answer.status() != 200
        && let Some(seconds) = number("retry-after")
    {
        return Some(seconds);
    }
    if number("x-ratelimit-remaining") == Some(0)
        && let Some(reset) = number("x-ratelimit-reset")
    {
        return Some(reset.saturating_sub(server_time(answer)).saturating_add(1));
    }
    let is_secondary_limit = match answer.status() {
        403 => error_message(answer).to_lowercase().contains("rate limit"),
        status => status == 429,
    };
    if is_secondary_limit {
        Some(60 << earlier_refusals)
    } else {
        None
    }
}

/// Returns the time of `answer` in seconds since 1970. The server's clock is preferred, since this host's may be off.
fn server_time(answer: &Answer) -> u64 {
    let date = answer
        .header("date")
        .and_then(|date| httpdate::parse_http_date(date).ok());
    let since_1970 = date
        .unwrap_or_else(SystemTime::now)
        .duration_since(SystemTime::UNIX_EPOCH);
    since_1970.unwrap_or_default().as_secs()
}

/// Returns the next page's address, which may be relative, from a header such as
/// `<https://…&page=2>; rel="next", <https://…&page=9>; rel="last"`.
fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (address, _) = links.find(|(_, parameters)| parameters.contains("rel=\"next\""))?;
    Some(address)
}
