//! Checking the OpenPGP signature of a release file. No other file uses the `pgp` crate.
//!
//! The check is built in rather than left to `gpgv` in a sandbox. Locking is the cure when pinned packages have left
//! the mirrors, and the way to get the VM's kernel, so it can depend on neither a package nor a sandbox.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::types::VerifyingKey;

use crate::base::error::bad_input;

const DEBIAN_KEYS: &str = include_str!("../../rootfs/debian-archive-keys.asc");
const ARMOR_START: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const MAX_KEYRING_SIZE: u64 = 8 << 20;
/// This bounds the work on a damaged file, for which the parser may yield error after error.
const MAX_KEYS: usize = 10_000;

pub struct Keyring {
    keys: Vec<SignedPublicKey>,
    /// Completes the sentence "... has no good signature by".
    description: String,
}

impl Keyring {
    pub(super) fn debian() -> Self {
        Self {
            keys: parse_keys(DEBIAN_KEYS.as_bytes()),
            description: "a Debian archive key".into(),
        }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let refuse = |reason: &dyn std::fmt::Display| {
            bad_input!(
                "keyring {}: {reason}; give the archive's public keys, as from `gpg --export`",
                path.display()
            )
        };
        let metadata = path.metadata().map_err(|error| refuse(&error))?;
        if !metadata.is_file() || metadata.len() > MAX_KEYRING_SIZE {
            return Err(refuse(&"is not a file of 8M or less"));
        }
        let bytes = std::fs::read(path).map_err(|error| refuse(&error))?;
        let keys = parse_keys(&bytes);
        if keys.is_empty() {
            return Err(refuse(&"holds no OpenPGP public key"));
        }
        Ok(Self {
            keys,
            description: format!("a key in {}", path.display()),
        })
    }

    /// Verifies an `InRelease` file. Returns the signed text, and nothing of what surrounds it.
    pub(super) fn verify_inline(&self, in_release: Vec<u8>) -> Result<String> {
        let text = String::from_utf8(in_release)?;
        let (message, _) = CleartextSignedMessage::from_string(&text).context("InRelease is not a signed message")?;
        self.check("InRelease", &Signed::Inline(&message))?;
        Ok(message.signed_text())
    }

    /// Verifies a `Release` file against its `Release.gpg`, and returns its text.
    pub(super) fn verify_detached(&self, release: Vec<u8>, release_gpg: &[u8]) -> Result<String> {
        let (signatures, _) =
            DetachedSignature::from_reader_many(release_gpg).context("Release.gpg is not a signature")?;
        let signed = Signed::Detached {
            signatures: signatures.map_while(Result::ok).collect(),
            text: &release,
        };
        self.check("Release", &signed)?;
        Ok(String::from_utf8(release)?)
    }

    /// Succeeds if one of the keys, or one of their subkeys, has signed `file`.
    fn check(&self, file: &str, signed: &Signed) -> Result<()> {
        let has_signed =
            |key: &SignedPublicKey| signed.is_by(key) || key.public_subkeys.iter().any(|subkey| signed.is_by(subkey));
        ensure!(
            self.keys.iter().any(has_signed),
            "{file} has no good signature by {}",
            self.description
        );
        Ok(())
    }
}

/// Reads armoured or binary keys. A key that cannot be read is skipped, since it is no reason to distrust the others.
fn parse_keys(bytes: &[u8]) -> Vec<SignedPublicKey> {
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(ARMOR_START) {
        let keys = SignedPublicKey::from_bytes_many(bytes).into_iter().flatten();
        return keys.take(MAX_KEYS).filter_map(Result::ok).collect();
    }
    text.match_indices(ARMOR_START)
        .filter_map(|(start, _)| SignedPublicKey::from_string_many(&text[start..]).ok())
        .flat_map(|(keys, _headers)| keys)
        .take(MAX_KEYS)
        .filter_map(Result::ok)
        .collect()
}

enum Signed<'a> {
    Inline(&'a CleartextSignedMessage),
    Detached {
        signatures: Vec<DetachedSignature>,
        text: &'a [u8],
    },
}

impl Signed<'_> {
    fn is_by(&self, key: &impl VerifyingKey) -> bool {
        match self {
            Self::Inline(message) => message.verify(key).is_ok(),
            Self::Detached { signatures, text } => {
                signatures.iter().any(|signature| signature.verify(key, text).is_ok())
            }
        }
    }
}
