//! Reading compressed files.

use std::io::Read;

use anyhow::{Result, bail};

/// Undoes the compression that a file's name announces.
pub fn decompress<'a>(name: &str, bytes: &'a [u8]) -> Result<Box<dyn Read + 'a>> {
    Ok(match name.rsplit('.').next() {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(bytes, true)),
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        Some("zst") => Box::new(zstd::Decoder::with_buffer(bytes)?),
        Some("tar" | "ko") => Box::new(bytes),
        _ => bail!("{name} is compressed in a way that proofbox does not read"),
    })
}
