//! The `.deb` format: an `ar` archive of a version, a control tarball and a data tarball.

use std::io::{Read, Write};
use std::ops::Range;

use anyhow::{Context, Result};

use crate::base::compression::decompress;

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_SIZE: usize = 60;
const NAME_FIELD: Range<usize> = 0..16;
const SIZE_FIELD: Range<usize> = 48..58;

/// A package with its tarballs decompressed.
#[derive(Default)]
pub struct Deb {
    control: Vec<u8>,
    pub data: Vec<u8>,
}

impl Deb {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut rest = bytes.strip_prefix(MAGIC).context("not a Debian package")?;
        let mut deb = Self::default();
        while let Some((header, body)) = rest.split_at_checked(HEADER_SIZE) {
            let name = std::str::from_utf8(&header[NAME_FIELD])?.trim_end_matches([' ', '/']);
            let size: usize = std::str::from_utf8(&header[SIZE_FIELD])?.trim().parse()?;
            let content = body.get(..size).context("the package is cut short")?;
            // Members are padded to an even size.
            rest = body.get(size.next_multiple_of(2)..).unwrap_or_default();
            let tarball = match name.split('.').next() {
                Some("control") => &mut deb.control,
                Some("data") => &mut deb.data,
                _ => continue,
            };
            decompress(name, content)?.read_to_end(tarball)?;
        }
        Ok(deb)
    }

    /// Returns the same package without compression. We decompress on every core, where dpkg would use one.
    pub fn to_uncompressed(&self) -> Result<Vec<u8>> {
        let mut archive = MAGIC.to_vec();
        append_member(&mut archive, "debian-binary", b"2.0\n")?;
        append_member(&mut archive, "control.tar", &self.control)?;
        append_member(&mut archive, "data.tar", &self.data)?;
        Ok(archive)
    }
}

fn append_member(archive: &mut Vec<u8>, name: &str, content: &[u8]) -> Result<()> {
    // The fields are name, time, owner, group, mode and size.
    let size = content.len();
    writeln!(archive, "{name:<16}{:<12}{:<6}{:<6}{:<8}{size:<10}`", 0, 0, 0, 100644)?;
    archive.extend(content);
    archive.resize(archive.len().next_multiple_of(2), b'\n');
    Ok(())
}
