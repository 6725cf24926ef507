//! The settings that Hugging Face's own tools read from the environment.

use std::path::PathBuf;

use anyhow::Result;
use url::Url;

use crate::base::error::bad_input;
use crate::base::text;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

pub fn endpoint() -> Result<Url> {
    match Url::parse(variable("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT)) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(bad_input!(
            "HF_ENDPOINT should begin with https:// or http://, followed by a host"
        )),
    }
}

pub fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

pub fn token() -> Result<Option<String>> {
    let token = variable("HF_TOKEN").or_else(saved_token).unwrap_or_default();
    if token.is_empty() {
        return Ok(None);
    }
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(bad_input!(
            "the Hugging Face token should be one word; check HF_TOKEN, or run `hf auth login`"
        ));
    }
    Ok(Some(token))
}

fn saved_token() -> Option<String> {
    let path = |name| variable(name).map(PathBuf::from);
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
    let bytes = std::fs::read(file).ok()?;
    Some(text::decode(&bytes).trim().to_owned())
}

/// Returns a variable's trimmed value, unless that is empty.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
