//! Tells a Hugging Face id from a mistyped path.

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
/// A folder with one of these names is likely a clone of that benchmark's harness, so it does not make an id a path.
const BENCHMARK_OWNERS: [&str; 2] = ["SWE-bench", "SWE-bench-c"];

pub struct HubId {
    pub owner: String,
    pub name: String,
    pub revision: String,
}

impl HubId {
    /// Parses an argument that names no file. One that looks like a path is an error.
    pub fn parse(argument: &Path) -> Result<Self> {
        let text = argument.to_string_lossy();
        let no_such_path = |hint: &str| bad_input!("{text}: there is no such file or folder; check the path. {hint}");
        let id = text.strip_prefix(PREFIX).unwrap_or(&text);
        let (repo, revision) = id.split_once('@').unwrap_or((id, MAIN));
        let repo = ALIASES
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(repo))
            .map_or(repo, |(_, repo)| repo);
        let (owner, name) = repo.split_once('/').unwrap_or_default();
        if !is_name(owner) || !is_name(name) || !revision.split('/').all(is_name) {
            return Err(no_such_path(
                "A Hugging Face id is written owner/name or owner/name@revision",
            ));
        }
        if !text.starts_with(PREFIX) && looks_like_a_path(owner, name) {
            return Err(no_such_path(&format!(
                "If it is a Hugging Face id, write {PREFIX}{text}"
            )));
        }
        Ok(Self {
            owner: owner.to_owned(),
            name: name.to_owned(),
            revision: revision.to_owned(),
        })
    }

    /// Returns `owner/name`.
    pub fn repo(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }
}

fn looks_like_a_path(owner: &str, name: &str) -> bool {
    let has_extension = name
        .rsplit_once('.')
        .is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
    let is_a_benchmark = BENCHMARK_OWNERS.iter().any(|known| known.eq_ignore_ascii_case(owner));
    has_extension || (Path::new(owner).is_dir() && !is_a_benchmark)
}

fn is_name(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl fmt::Display for HubId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.revision == MAIN {
            f.write_str(&self.repo())
        } else {
            write!(f, "{}@{}", self.repo(), self.revision)
        }
    }
}
