//! Registries' limits on the number of pulls, such as Docker Hub's 100 in six hours.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::base::download::{Answer, Unreachable};

const CURES: &str = "log in with docker, podman or skopeo for a larger quota, or set PROOFBOX_REGISTRY_MIRROR, \
                     or give the same command again later, which resumes with the images that are left";
/// A quota comes back bit by bit, so a process that runs for long asks again after this time.
const PAUSE: Duration = Duration::from_secs(600);

/// When each registry last refused a pull for its quota.
static USED_UP: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Runs `pull` unless `host` has lately refused one for its quota, and notes such a refusal.
pub(super) fn within_quota<T>(host: &str, pull: impl FnOnce() -> Result<T>) -> Result<T> {
    let used_up = || anyhow!("{host} allows no more pulls for now (HTTP 429); {CURES}");
    let last_refusal = USED_UP.lock().unwrap().get(host).copied();
    if last_refusal.is_some_and(|time| time.elapsed() < PAUSE) {
        return Err(used_up());
    }
    pull().map_err(|error| match error.downcast_ref::<Unreachable>() {
        Some(failure) if failure.status == Some(429) => {
            USED_UP.lock().unwrap().insert(host.to_owned(), Instant::now());
            used_up()
        }
        _ => error,
    })
}

/// Returns a warning if `answer`, which came from `host`, says that fewer than `needed` pulls are left.
pub(super) fn shortfall(host: &str, answer: &Answer, needed: usize) -> Option<String> {
    // The header reads like `76;w=21600`, where `w` is the window in seconds.
    let left: usize = answer.header("ratelimit-remaining")?.split(';').next()?.parse().ok()?;
    if left >= needed {
        return None;
    }
    Some(format!(
        "this run needs {needed} images from {host}, which allows {left} more pulls for now; {CURES}"
    ))
}
