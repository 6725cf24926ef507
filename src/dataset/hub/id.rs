//! Telling a Hugging Face id from a path that is mistyped.

use std::fmt;
use std::path::Path;

use anyhow::Result;

use crate::base::error::bad_input;

const PREFIX: &str = "hf://datasets/";
const MAIN: &str = "main";
const ALIASES: [(&str, &str); 5] = [
    ("full", "SWE-bench/SWE-bench"),
    ("lite", "SWE-bench/SWE-bench_Lite"),
    ("verified", "SWE-bench/SWE-bench_Verified"),
    ("multilingual", "SWE-bench/SWE-bench_Multilingual"),
    ("multimodal", "SWE-bench/SWE-bench_Multimodal"),
];
/// A clone of a benchmark's harness has the name of its owner on the Hub.
const BENCHMARK_OWNERS: [&str; 2] = ["SWE-bench", "SWE-bench-c"];

pub struct HubId {
    /// `owner/name`.
    pub repo: String,
    pub revision: String,
}

impl HubId {
    /// For an argument that names no file. One that looks like a path is an error.
    pub fn parse(argument: &Path) -> Result<Self> {
        let text = argument.to_string_lossy();
        let explicit = text.strip_prefix(PREFIX);
        let id = explicit.unwrap_or(&text);
        let (repo, revision) = id.split_once('@').unwrap_or((id, MAIN));
        let repo = ALIASES
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(repo))
            .map_or(repo, |(_, repo)| repo);
        let missing = |cure: &str| {
            Err(bad_input!(
                "{text}: there is no such file or folder; check the path{cure}"
            ))
        };
        let parts = repo
            .split_once('/')
            .filter(|(owner, name)| is_name(owner) && is_name(name));
        let Some((owner, name)) = parts.filter(|_| revision.split('/').all(is_name)) else {
            return missing(". A Hugging Face id is written owner/name or owner/name@revision");
        };
        let has_extension = name
            .rsplit_once('.')
            .is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
        let is_in_folder =
            Path::new(owner).is_dir() && !BENCHMARK_OWNERS.iter().any(|own| own.eq_ignore_ascii_case(owner));
        if explicit.is_none() && (has_extension || is_in_folder) {
            return missing(&format!(". If it is a Hugging Face id, write {PREFIX}{text}"));
        }
        Ok(Self {
            repo: repo.to_owned(),
            revision: revision.to_owned(),
        })
    }
}

fn is_name(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl fmt::Display for HubId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.revision == MAIN {
            f.write_str(&self.repo)
        } else {
            write!(f, "{}@{}", self.repo, self.revision)
        }
    }
}
