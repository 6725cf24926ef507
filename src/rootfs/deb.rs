//! The outside of a `.deb`: an `ar` archive of a version, a control tarball and a data tarball.

use std::io::{Read, Write};

use anyhow::{Context, Result};

use crate::base::download::decompress;

const MAGIC: &[u8] = b"!<arch>\n";
const MEMBER_HEADER: usize = 60;

/// A package with its tarballs decompressed.
pub struct Deb {
    control: Vec<u8>,
    pub data: Vec<u8>,
}

impl Deb {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut rest = bytes.strip_prefix(MAGIC).context("not a Debian package")?;
        let (mut control, mut data) = (Vec::new(), Vec::new());
        while let Some((header, body)) = rest.split_at_checked(MEMBER_HEADER) {
            let name = std::str::from_utf8(&header[..16])?.trim_end_matches([' ', '/']);
            let size: usize = std::str::from_utf8(&header[48..58])?.trim().parse()?;
            let content = body.get(..size).context("the package is cut short")?;
            match name.split('.').next() {
                Some("control") => drop(decompress(name, content)?.read_to_end(&mut control)?),
                Some("data") => drop(decompress(name, content)?.read_to_end(&mut data)?),
                _ => {}
            }
            rest = body.get(size.next_multiple_of(2)..).unwrap_or_default();
        }
        Ok(Self { control, data })
    }

    /// The same package without compression. We decompress on every core; dpkg would do it on one.
    pub fn to_uncompressed(&self) -> Result<Vec<u8>> {
        let mut out = MAGIC.to_vec();
        for (name, content) in [
            ("debian-binary", &b"2.0\n"[..]),
            ("control.tar", &self.control),
            ("data.tar", &self.data),
        ] {
            writeln!(
                out,
                "{name:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`",
                0,
                0,
                0,
                100644,
                content.len()
            )?;
            out.extend(content);
            out.resize(out.len().next_multiple_of(2), b'\n');
        }
        Ok(out)
    }
}
