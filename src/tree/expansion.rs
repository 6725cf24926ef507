//! Reading compressed tar streams from anyone, within bounds that stop a decompression bomb.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use super::limits::{MAX_BYTES, check_entry_count, refusal};
use crate::base::cancel;
use crate::base::units::{parse_size, show_size};

const LIMIT_VARIABLE: &str = "PROOFBOX_LAYER_LIMIT";
/// Toolchains and data sets shrink 3 to 20 times, and zeros a thousand times or more.
const MAX_GROWTH: u64 = 100;
const ALWAYS_ALLOWED: u64 = 1 << 30;
/// Long names and attributes are read into memory.
const MAX_HEADER_SIZE: u64 = 1 << 20;
const BLOCK: u64 = 512;

/// How many bytes a stream may expand to.
#[derive(Clone, Copy)]
pub struct Allowance(u64);

impl Allowance {
    pub const ANY: Self = Self(u64::MAX);

    /// Returns the allowance for a stream of so many compressed `bytes`, or the one that the user has set.
    pub fn for_packed(bytes: u64) -> io::Result<Self> {
        let most = match std::env::var(LIMIT_VARIABLE)
            .ok()
            .filter(|size| !size.trim().is_empty())
        {
            Some(size) => parse_size(&size).map_err(|why| io::Error::other(format!("{LIMIT_VARIABLE}: {why}")))?,
            None => bytes.saturating_mul(MAX_GROWTH).saturating_add(ALWAYS_ALLOWED),
        };
        Ok(Self(most.min(MAX_BYTES)))
    }

    fn check(self, bytes: u64) -> io::Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        let why = format!(
            "it expands to more than {}, like a decompression bomb; if you trust it, raise {LIMIT_VARIABLE} (to {} at most)",
            show_size(self.0),
            show_size(MAX_BYTES)
        );
        Err(io::Error::new(io::ErrorKind::InvalidData, why))
    }

    /// Copies all of `from`, unless that is too much.
    pub fn copy(self, from: impl Read, to: &mut impl io::Write) -> io::Result<u64> {
        let meter = Meter::default();
        let mut metered = Metered {
            inner: from,
            meter: &meter,
            allowance: self,
            padding: 0,
        };
        io::copy(&mut metered, to)
    }
}

type Decoder = for<'a> fn(Box<dyn BufRead + 'a>) -> io::Result<Box<dyn Read + 'a>>;

/// Returns the decoder for a stream that begins with `start`, or `None` if it is not compressed.
fn decoder_for(start: &[u8]) -> Option<Decoder> {
    Some(match start {
        [0x1f, 0x8b, ..] => |packed| Ok(Box::new(flate2::bufread::MultiGzDecoder::new(packed))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            |packed| Ok(Box::new(zstd::Decoder::with_buffer(packed)?))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => |packed| Ok(Box::new(lzma_rust2::XzReader::new(packed, true))),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => {
            |_| Err(io::Error::other("it is compressed with bzip2; use gzip, zstd or xz"))
        }
        _ => return None,
    })
}

pub fn is_compressed(start: &[u8]) -> bool {
    decoder_for(start).is_some()
}

/// Undoes gzip, zstd or xz, whichever the first bytes announce: media types and file names often lie.
pub fn decompressed<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    stream.by_ref().take(8).read_to_end(&mut start)?;
    let decoder = decoder_for(&start).unwrap_or(|plain| Ok(plain));
    decoder(Box::new(BufReader::with_capacity(
        1 << 17,
        io::Cursor::new(start).chain(stream),
    )))
}

/// Counts for a [`Metered`] reader. It is separate so that it can be read while the tar parser owns the reader.
#[derive(Default)]
struct Meter {
    read: Cell<u64>,
    /// The zeros that were handed out after the stream's end.
    padded: Cell<u64>,
    /// While a header is read, where it must have ended.
    header_ends: Cell<Option<u64>>,
}

/// A reader that fails when its stream passes the allowance, or a header is too long.
pub(super) struct Metered<'a, R> {
    inner: R,
    meter: &'a Meter,
    allowance: Allowance,
    /// How many zeros follow the stream's end, in place of the end mark that some archives lack.
    padding: u64,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
        let Meter {
            read,
            padded,
            header_ends,
        } = self.meter;
        let count = self.inner.read(buffer)?;
        if count == 0 {
            let zeros = io::repeat(0).take(self.padding - padded.get()).read(buffer)?;
            padded.set(padded.get() + zeros as u64);
            return Ok(zeros);
        }
        read.set(read.get() + count as u64);
        if header_ends.get().is_some_and(|end| read.get() > end) {
            return Err(io::Error::other("an entry's name and attributes take more than 1M"));
        }
        self.allowance.check(read.get()).map(|()| count)
    }
}

/// Visits each entry, and reads `stream` to its end. Returns whether it had an end mark: some tools write layers
/// that stop at their last file's last byte.
pub(super) fn each_entry<R: Read>(
    stream: R,
    allowance: Allowance,
    mut visit: impl FnMut(&mut tar::Entry<Metered<R>>) -> io::Result<()>,
) -> io::Result<bool> {
    let meter = Meter::default();
    let mut archive = tar::Archive::new(Metered {
        inner: stream,
        meter: &meter,
        allowance,
        padding: 2 * BLOCK,
    });
    let mut entries = archive.entries()?;
    let mut declared = 0u64;
    for count in 1.. {
        meter.header_ends.set(Some(meter.read.get() + MAX_HEADER_SIZE));
        let next = entries.next().transpose()?;
        meter.header_ends.set(None);
        let Some(mut entry) = next else { break };
        let path = entry.path()?.into_owned();
        check_entry_count(&path, count)?;
        // The declared size stops a bomb before it is read, and counts a sparse file's holes, which are not in the stream.
        declared = declared.saturating_add(entry.size());
        allowance.check(declared)?;
        let visited = visit(&mut entry).and_then(|()| io::copy(&mut entry, &mut io::sink()));
        if meter.padded.get() > 0 {
            return Err(refusal(&path, "is cut short"));
        }
        visited?;
    }
    let has_end_mark = meter.padded.get() == 0;
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(has_end_mark)
}
