//! The name of a workspace or of a shell session in one. It is safe as part of a file name.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        if !is_plain || !starts_well || name.len() > 64 {
            return Err("a name is a letter or digit, then up to 63 of those and of _ . -");
        }
        Ok(Self(name.to_owned()))
    }
}

impl Name {
    pub fn random() -> Result<Self> {
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(hex::encode(random)))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
