//! GitHub's REST API: paging, rate limits, and a file of the answers so far, from which a run resumes.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::download::{self, Answer, Downloader, is_same_origin, without_login};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::one_line;
use crate::base::units::show_duration;

const FORMAT: u32 = 1;
const DEFAULT_API: &str = "https://api.github.com";
const HEADERS: &[(&str, &str)] = &[
    ("Accept", "application/vnd.github+json"),
    ("X-GitHub-Api-Version", "2022-11-28"),
];
const LARGEST_PAGE: u64 = 64 << 20;
/// In a row. GitHub may ban a client that keeps asking.
const MOST_REFUSALS: u32 = 5;
/// The primary limit is counted by the hour.
const LONGEST_WAIT: u64 = 3700;

pub struct GitHub {
    downloader: Downloader,
    /// The repository's address in the API.
    root: String,
    has_token: bool,
    /// When the last answer said that no request is left, how long that lasts.
    pause: Option<Duration>,
    known: HashMap<String, Page>,
    progress: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Page {
    format: u32,
    url: String,
    next: Option<String>,
    /// Only the fields that are read. Null for what is gone or hidden.
    body: Value,
}

impl GitHub {
    pub fn open(repo: &str, progress: &Path) -> Result<Self> {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .map(|it| it.trim().to_owned())
                .filter(|it| !it.is_empty())
        };
        let api = variable("GITHUB_API_URL").unwrap_or_else(|| DEFAULT_API.into());
        let token = variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN"));
        let saved = std::fs::read(progress).unwrap_or_default();
        let pages = saved
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<Page>(line).ok());
        let known: HashMap<_, _> = pages
            .filter(|it| it.format == FORMAT)
            .map(|it| (it.url.clone(), it))
            .collect();
        if !known.is_empty() {
            notice::say(format!(
                "resuming: {} answers are in {}",
                known.len(),
                progress.display()
            ));
        }
        Ok(Self {
            has_token: token.is_some(),
            downloader: Downloader::new(None).with_token(&api, token).with_headers(HEADERS),
            root: format!("{}/repos/{repo}", api.trim_end_matches('/')),
            pause: None,
            known,
            progress: progress.to_owned(),
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.root)
    }

    /// What is at `url`, unless it is gone or hidden, and the address of the next page.
    pub fn page<T: Serialize + DeserializeOwned>(&mut self, url: &str) -> Result<(Option<T>, Option<String>)> {
        let key = without_login(url);
        if !self.known.contains_key(&key) {
            let answer = self.ask(url)?;
            let body = (answer.status() == 200)
                .then(|| serde_json::from_slice::<T>(answer.body()))
                .transpose();
            let body = serde_json::to_value(body.with_context(|| format!("{key}: is not what GitHub's API gives"))?)?;
            let next = answer.header("link").and_then(next_page).map(str::to_owned);
            let is_onward = |next: &String| is_same_origin(next, &key) && *next != key;
            ensure!(
                next.iter().all(|it| is_onward(it) && !self.known.contains_key(it)),
                "{key}: its next page is amiss"
            );
            let page = Page {
                format: FORMAT,
                url: key.clone(),
                next,
                body,
            };
            // What is hidden may be seen with the next run's token.
            if !page.body.is_null() {
                // The newline ends a line that a kill has torn.
                let mut file = fs_err::OpenOptions::new()
                    .append(true)
                    .create(true)
                    .open(&self.progress)?;
                file.write_all(format!("\n{}", serde_json::to_string(&page)?).as_bytes())?;
            }
            self.known.insert(key.clone(), page);
        }
        let page = &self.known[&key];
        Ok((Deserialize::deserialize(&page.body)?, page.next.clone()))
    }

    pub fn list<T: Serialize + DeserializeOwned>(&mut self, path: &str) -> Result<Vec<T>> {
        let (mut all, mut url) = (Vec::new(), Some(self.url(&format!("{path}?per_page=100"))));
        while let Some(own) = url {
            let (items, next) = self.page::<Vec<T>>(&own)?;
            all.extend(items.unwrap_or_default());
            url = next;
        }
        Ok(all)
    }

    fn ask(&mut self, url: &str) -> Result<Answer> {
        let shown = without_login(url);
        for refusals in 0..MOST_REFUSALS {
            if let Some(pause) = self.pause.take() {
                let cure = if self.has_token {
                    ""
                } else {
                    "; a GITHUB_TOKEN raises it"
                };
                notice::say(format!(
                    "waiting {} for GitHub's rate limit{cure}",
                    show_duration(pause)
                ));
                download::sleep(pause)?;
            }
            let answer = self.downloader.ask(url, LARGEST_PAGE)?;
            self.pause = wait(&answer, refusals);
            match answer.status() {
                200 | 404 | 410 => return Ok(answer),
                403 | 429 if self.pause.is_some() => {}
                status @ (401 | 403) => {
                    return Err(bad_input!(
                        "{shown}: HTTP {status}: {}; check GITHUB_TOKEN",
                        message(&answer)
                    ));
                }
                status => bail!("{shown}: HTTP {status}: {}", message(&answer)),
            }
        }
        bail!("{shown}: still over GitHub's rate limit; run the same command later, and it resumes")
    }
}

fn message(answer: &Answer) -> String {
    let body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    one_line(body["message"].as_str().unwrap_or_default(), 200)
}

/// How long GitHub's rules say to ask nothing after this answer.
fn wait(answer: &Answer, earlier_refusals: u32) -> Option<Duration> {
    let number = |name| answer.header(name)?.parse::<u64>().ok();
    let until_reset = || {
        // By the server's clock, since ours may be off.
        let now = answer
            .header("date")
            .and_then(|date| httpdate::parse_http_date(date).ok());
        let now = now
            .unwrap_or_else(SystemTime::now)
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()?
            .as_secs();
        Some(number("x-ratelimit-reset")?.saturating_sub(now).saturating_add(1))
    };
    let is_secondary = || match answer.status() {
        403 => message(answer).to_lowercase().contains("rate limit"),
        status => status == 429,
    };
    let seconds = (number("retry-after").filter(|_| answer.status() != 200))
        .or_else(|| until_reset().filter(|_| number("x-ratelimit-remaining") == Some(0)))
        .or_else(|| is_secondary().then_some(60 << earlier_refusals))?;
    Some(Duration::from_secs(seconds.min(LONGEST_WAIT)))
}

/// From `<https://…&page=2>; rel="next", <https://…&page=9>; rel="last"`.
fn next_page(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links
        .find(|(_, parameters)| parameters.contains("rel=\"next\""))
        .map(|(url, _)| url)
}
