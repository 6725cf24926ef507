//! The apt archives that a definition takes its packages from, and the keys that vouch for them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::types::VerifyingKey;

use crate::base::error::bad_input;

const DEBIAN_KEYS: &str = include_str!("../../rootfs/debian-archive-keys.asc");
const ARMOR_START: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const LARGEST_KEYRING: u64 = 8 << 20;

/// One suite of one archive.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    /// `None` for Debian's, wherever that is mirrored.
    pub archive: Option<Foreign>,
    /// Ends with a slash in a flat archive, where it names a folder.
    pub suite: String,
    pub components: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Foreign {
    pub url: String,
    pub keyring: PathBuf,
}

impl Source {
    pub fn debian(suite: &str) -> Self {
        Self {
            archive: None,
            suite: suite.to_owned(),
            components: vec!["main".into()],
        }
    }

    pub fn is_flat(&self) -> bool {
        self.suite.ends_with('/')
    }

    /// From the archive's root, with a slash at its end unless it is the root.
    pub fn folder(&self) -> String {
        match self.is_flat() {
            true => self.suite.trim_start_matches("./").trim_start_matches('/').to_owned(),
            false => format!("dists/{}/", self.suite),
        }
    }

    /// For a lock. It leaves out the address, so that another mirror needs no other lock.
    pub fn summary(&self) -> String {
        let whose = if self.archive.is_some() { "archive" } else { "debian" };
        format!("{whose} {} {}", self.suite, self.components.join(" "))
    }

    pub fn keyring(&self) -> Result<Keyring> {
        match &self.archive {
            None => Ok(Keyring {
                keys: parse_keys(DEBIAN_KEYS.as_bytes()),
                owner: "a Debian archive key".into(),
            }),
            Some(Foreign { keyring, .. }) => Keyring::read(keyring),
        }
    }
}

pub struct Keyring {
    keys: Vec<SignedPublicKey>,
    owner: String,
}

/// Armoured or binary. A key of a kind that cannot be read is no reason to distrust the others.
fn parse_keys(bytes: &[u8]) -> Vec<SignedPublicKey> {
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(ARMOR_START) {
        return SignedPublicKey::from_bytes_many(bytes)
            .into_iter()
            .flatten()
            .take(10_000)
            .flatten()
            .collect();
    }
    let keys = |(start, _)| {
        SignedPublicKey::from_string_many(&text[start..])
            .ok()
            .map(|(keys, _)| keys)
    };
    text.match_indices(ARMOR_START)
        .filter_map(keys)
        .flatten()
        .take(10_000)
        .flatten()
        .collect()
}

impl Keyring {
    fn read(path: &Path) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            bad_input!(
                "keyring {}: {why}; give the archive's public keys, as from `gpg --export`",
                path.display()
            )
        };
        let metadata = path.metadata().map_err(|error| refuse(&error))?;
        if !metadata.is_file() || metadata.len() > LARGEST_KEYRING {
            return Err(refuse(&"is not a file of 8M or less"));
        }
        match parse_keys(&std::fs::read(path).map_err(|error| refuse(&error))?) {
            keys if keys.is_empty() => Err(refuse(&"holds no OpenPGP public key")),
            keys => Ok(Self {
                keys,
                owner: format!("a key in {}", path.display()),
            }),
        }
    }

    /// Succeeds if one of the keys, or of their subkeys, has signed `file`.
    pub fn check(&self, file: &str, signed: &Signed) -> Result<()> {
        if self
            .keys
            .iter()
            .any(|key| signed.is_by(key) || key.public_subkeys.iter().any(|subkey| signed.is_by(subkey)))
        {
            return Ok(());
        }
        bail!("{file} has no good signature by {}", self.owner)
    }
}

pub enum Signed<'a> {
    Inline(&'a CleartextSignedMessage),
    Detached(&'a [DetachedSignature], &'a [u8]),
}

impl Signed<'_> {
    fn is_by(&self, key: &impl VerifyingKey) -> bool {
        match self {
            Self::Inline(message) => message.verify(key).is_ok(),
            Self::Detached(signatures, text) => signatures.iter().any(|signature| signature.verify(key, text).is_ok()),
        }
    }
}
