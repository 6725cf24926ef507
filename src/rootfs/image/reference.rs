//! An image's name, as Docker reads it: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.

use std::fmt;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text::one_line;

pub const HUB: &str = "docker.io";
const HUB_ALIASES: [&str; 3] = [HUB, "index.docker.io", "registry-1.docker.io"];
const LONGEST: usize = 512;

/// Two spellings of one name are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    Tag(String),
    Digest(Digest),
}

/// The one name of a registry that has several.
pub fn canonical_registry(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    if HUB_ALIASES.contains(&host.as_str()) {
        HUB.to_owned()
    } else {
        host
    }
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self> {
        static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            let part = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*";
            [
                r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?$",
                &format!("^{part}(/{part})*$"),
                "^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$",
            ]
            .map(|form| Regex::new(form).unwrap())
        });
        let refuse = |why: &str| {
            bad_input!(
                "{:?} is not an image's name: {why}; write it like owner/name:tag",
                one_line(text, 120)
            )
        };
        let name = text.trim();
        let name = name.strip_prefix("docker://").unwrap_or(name);
        if name.len() > LONGEST {
            return Err(refuse("it is too long"));
        }
        let (name, digest) = name
            .split_once('@')
            .map_or((name, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((name, "latest"));
        // No repository has capitals, though the instances that some are named after do.
        let name = name.to_ascii_lowercase();
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, repository) = name
            .split_once('/')
            .filter(|(first, _)| is_host(first))
            .unwrap_or((HUB, &name));
        let parts = [("registry", registry), ("repository", repository), ("tag", tag)];
        if let Some(((what, _), _)) = parts.iter().zip(&*FORMS).find(|((_, part), form)| !form.is_match(part)) {
            return Err(refuse(&format!("its {what} is malformed")));
        }
        let version = match digest.map(|digest| digest.strip_prefix("sha256:").and_then(|hex| hex.parse().ok())) {
            Some(digest) => Version::Digest(digest.ok_or_else(|| refuse("its digest is not sha256: and 64 digits"))?),
            None => Version::Tag(tag.to_owned()),
        };
        let registry = canonical_registry(registry);
        let library = if registry == HUB && !repository.contains('/') {
            "library/"
        } else {
            ""
        };
        Ok(Self {
            registry,
            repository: format!("{library}{repository}"),
            version,
        })
    }

    /// The nearest valid name to `words` that belongs to no registry.
    pub fn local(words: &str) -> Self {
        let words = words.to_ascii_lowercase();
        let plain = || {
            Vec::from_iter(
                words
                    .split(|c: char| !c.is_ascii_alphanumeric())
                    .filter(|it| !it.is_empty()),
            )
            .join("-")
        };
        let valid = |name: &str| Self::parse(&format!("localhost/{name}:latest")).ok();
        valid(&words)
            .or_else(|| valid(&plain()))
            .or_else(|| valid("proofbox"))
            .expect("the last is valid")
    }

    pub(super) fn at(&self, digest: Digest) -> Self {
        Self {
            version: Version::Digest(digest),
            ..self.clone()
        }
    }

    /// With nothing left to defaults.
    pub fn in_full(&self) -> String {
        format!("{}/{}{}", self.registry, self.repository, self.version.suffix())
    }
}

impl Version {
    fn suffix(&self) -> String {
        format!("{}{self}", if matches!(self, Self::Tag(_)) { ':' } else { '@' })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => f.write_str(tag),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

/// The shortest spelling that means the same.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let full = self.in_full();
        let name = full.strip_suffix(":latest").unwrap_or(&full);
        let shorter = [format!("{HUB}/library/"), format!("{HUB}/")].map(|default| name.strip_prefix(&default));
        let same = shorter
            .into_iter()
            .flatten()
            .find(|it| Self::parse(it).is_ok_and(|it| it == *self));
        f.pad(same.unwrap_or(name))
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
            prop_assert_eq!(Reference::local(&text).registry, "localhost");
        }
    }
}
