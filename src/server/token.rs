//! The secret that clients must send.

use anyhow::Result;
use subtle::ConstantTimeEq;

use crate::base::digest::Digest;
use crate::base::error::bad_input;

const MIN_LENGTH: usize = 16;

/// Only a digest is kept, so that the time that a comparison takes does not even tell the token's length.
pub struct Token(Digest);

impl Token {
    pub const HOW_TO_MAKE: &str = "make one with `head -c 24 /dev/urandom | base64`";

    /// Checks the token in `text`. `origin` names its file or variable in the error.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let token = text.trim();
        if token.len() < MIN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(bad_input!(
                "{origin}: a token is one word of {MIN_LENGTH} or more ASCII characters; {}",
                Self::HOW_TO_MAKE
            ));
        }
        Ok(Self(Digest::of(token)))
    }

    pub(super) fn matches(&self, offered: &str) -> bool {
        let offered = Digest::of(offered).hex();
        offered.as_bytes().ct_eq(self.0.hex().as_bytes()).into()
    }
}
