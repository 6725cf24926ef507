//! An image's name, as Docker reads it: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::LazyLock;

use anyhow::Result;
use oci_spec::distribution;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::one_line;

pub const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_ALIASES: [&str; 3] = [DOCKER_HUB, "index.docker.io", "registry-1.docker.io"];
const MAX_LENGTH: usize = 512;

static REGISTRY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?$").unwrap());
static REPOSITORY: LazyLock<Regex> = LazyLock::new(|| Regex::new("^[a-z0-9]+(([./_]|__|-+)[a-z0-9]+)*$").unwrap());
static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$").unwrap());

/// A name in its one canonical form, so that two spellings of it are equal. It has a tag or a digest, never both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference(distribution::Reference);

/// Returns the one name of a registry that has several.
pub fn canonical_registry(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    if DOCKER_HUB_ALIASES.contains(&host.as_str()) {
        DOCKER_HUB.to_owned()
    } else {
        host
    }
}

/// Splits a name into its parts, or says what is wrong with it.
///
/// oci-spec's own parser refuses IPv6 registries, and compiling its Unicode pattern takes longer than starting a sandbox.
fn parse_parts(text: &str) -> Result<distribution::Reference, &'static str> {
    if text.len() > MAX_LENGTH {
        return Err("it is too long");
    }
    let (text, digest) = match text.split_once('@') {
        Some((text, digest)) => (text, Some(digest)),
        None => (text, None),
    };
    // A colon before a slash belongs to the registry's port.
    let (name, tag) = match text.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, tag),
        _ => (text, "latest"),
    };
    // No repository has capitals, though the instances that some are named after do.
    let (registry, repository) = split_registry(&name.to_ascii_lowercase());
    if !REGISTRY.is_match(&registry) {
        return Err("its registry is malformed");
    }
    if !REPOSITORY.is_match(&repository) {
        return Err("its repository is malformed");
    }
    if !TAG.is_match(tag) {
        return Err("its tag is malformed");
    }
    let Some(digest) = digest else {
        return Ok(distribution::Reference::with_tag(registry, repository, tag.to_owned()));
    };
    let digest = digest
        .strip_prefix("sha256:")
        .and_then(|hex| hex.parse::<Digest>().ok());
    let digest = digest.ok_or("its digest is not sha256: and 64 digits")?.to_string();
    Ok(distribution::Reference::with_digest(registry, repository, digest))
}

/// Returns the registry and the repository of `name`, with Docker's defaults filled in.
fn split_registry(name: &str) -> (String, String) {
    let (registry, repository) = match name.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (canonical_registry(first), rest),
        _ => (DOCKER_HUB.to_owned(), name),
    };
    if registry == DOCKER_HUB && !repository.contains('/') {
        (registry, format!("library/{repository}"))
    } else {
        (registry, repository.to_owned())
    }
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self> {
        let name = text.trim();
        let name = name.strip_prefix("docker://").unwrap_or(name);
        parse_parts(name).map(Self).map_err(|reason| {
            let text = one_line(text, 120);
            bad_input!("{text:?} is not an image's name: {reason}; write it like owner/name:tag")
        })
    }

    /// Returns the valid name under `localhost/` that is nearest to `text`.
    pub fn local(text: &str) -> Self {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        [text, &words.join("-"), "proofbox"]
            .into_iter()
            .find_map(|name| Self::parse(&format!("localhost/{name}:latest")).ok())
            .expect("the last name is valid")
    }

    pub(super) fn registry(&self) -> &str {
        self.0.registry()
    }

    pub(super) fn repository(&self) -> &str {
        self.0.repository()
    }

    pub fn digest(&self) -> Option<&str> {
        self.0.digest()
    }

    pub(super) fn tag_or_digest(&self) -> &str {
        self.0.tag().or(self.0.digest()).expect("a name has a tag or a digest")
    }

    /// Returns the name of the image with this digest in the same repository.
    pub(super) fn with_digest(&self, digest: Digest) -> Self {
        Self(self.0.clone_with_digest(digest.to_string()))
    }

    /// Returns the spelling that Docker shows: without the default registry, but with the tag.
    pub fn familiar(&self) -> String {
        match self.0.tag() {
            Some("latest") if self.digest().is_none() => format!("{self}:latest"),
            _ => self.to_string(),
        }
    }

    /// Returns the spelling that leaves nothing to defaults.
    pub fn in_full(&self) -> String {
        self.0.whole()
    }
}

/// Shows the shortest spelling that means the same.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let full = self.in_full();
        let name = full.strip_suffix(":latest").unwrap_or(&full);
        let shortest = ["docker.io/library/", "docker.io/"]
            .into_iter()
            .filter_map(|default| name.strip_prefix(default))
            .find(|shorter| Self::parse(shorter).is_ok_and(|parsed| parsed == *self));
        f.pad(shortest.unwrap_or(name))
    }
}

impl Ord for Reference {
    fn cmp(&self, other: &Self) -> Ordering {
        self.in_full().cmp(&other.in_full())
    }
}

impl PartialOrd for Reference {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl TryFrom<String> for Reference {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.in_full()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_read_as_docker_reads_them() {
        let digest = Digest::of("");
        for (text, full, short) in [
            ("gcc", "docker.io/library/gcc:latest", "gcc"),
            ("index.docker.io/library/gcc:12", "docker.io/library/gcc:12", "gcc:12"),
            (
                " docker://Own/a.x86_64.B__c-1:V1\n",
                "docker.io/own/a.x86_64.b__c-1:V1",
                "own/a.x86_64.b__c-1:V1",
            ),
            ("localhost/a", "localhost/a:latest", "localhost/a"),
            ("localhost:5000", "docker.io/library/localhost:5000", "localhost:5000"),
            ("[::1]:5000/a/b", "[::1]:5000/a/b:latest", "[::1]:5000/a/b"),
            ("docker.io/a.b/c", "docker.io/a.b/c:latest", "docker.io/a.b/c"),
            (
                &format!("a:1@{digest}"),
                &format!("docker.io/library/a@{digest}"),
                &format!("a@{digest}"),
            ),
        ] {
            let name = Reference::parse(text).unwrap();
            assert_eq!((name.in_full().as_str(), name.to_string().as_str()), (full, short));
        }
        for text in [
            "",
            "a b",
            "a/../b",
            "a:",
            "a//b",
            "a@sha512:00",
            "me:secret@host/a",
            "a?b",
            "/a",
            "a:b/c",
        ] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn both_spellings_of_a_name_lead_back_to_it(text in "(docker.io/|library/|localhost|[abB1]|[./:_é-]){1,7}") {
            if let Ok(name) = Reference::parse(&text) {
                prop_assert_eq!(&Reference::parse(&name.in_full()).unwrap(), &name);
                prop_assert_eq!(&Reference::parse(&name.to_string()).unwrap(), &name);
            }
            let local = Reference::local(&text);
            prop_assert_eq!(local.registry(), "localhost");
        }

        #[test]
        fn names_are_read_as_oci_spec_reads_them(text in "(docker[.]io/|a[.]b:1/|localhost/)?([ab1]{1,2}([./_-]|__)?){1,4}(:[vV.1]{1,2})?") {
            let theirs = text.parse::<distribution::Reference>().ok();
            // oci-spec lets a repository's name pass for a registry's, though no host has an underscore.
            prop_assume!(theirs.as_ref().is_none_or(|name| !name.registry().contains('_')));
            prop_assert_eq!(Reference::parse(&text).ok().map(|name| name.0), theirs);
        }
    }
}
