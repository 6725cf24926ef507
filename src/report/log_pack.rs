//! A large run's logs: one file for each writer, instead of a folder for each candidate.
//!
//! An entry is a line of JSON, then each of the files that it names as one zstd frame. A half-written last entry is
//! ignored.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MAX_HEADER_LENGTH: u64 = 1 << 16;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    index: usize,
    /// The name and the compressed length of each file.
    files: Vec<(String, u32)>,
}

pub fn path(run_directory: &Path, writer: &str) -> PathBuf {
    run_directory.join(format!("writers/{writer}.logs"))
}

pub struct Writer {
    file: fs_err::File,
    compressor: zstd::bulk::Compressor<'static>,
}

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(3)?;
        compressor.include_checksum(true)?;
        Ok(Self {
            file: fs_err::File::create_new(path)?,
            compressor,
        })
    }

    /// Adds one candidate's files, given by name and content.
    pub fn append<'a>(&mut self, index: usize, files: impl Iterator<Item = (&'a str, &'a [u8])>) -> io::Result<()> {
        let mut header = Header {
            format: FORMAT,
            index,
            files: Vec::new(),
        };
        let mut frames = Vec::new();
        for (name, bytes) in files {
            let frame = self.compressor.compress(bytes)?;
            let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
            header.files.push((name.to_owned(), length));
            frames.extend(frame);
        }
        self.file
            .write_all(&[&serde_json::to_vec(&header)?[..], b"\n", &frames].concat())
    }
}

pub struct Reader {
    file: BufReader<fs_err::File>,
    /// Where each candidate's entry begins, by the candidate's index.
    offsets: HashMap<usize, u64>,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut reader = Self {
            file: BufReader::new(fs_err::File::open(path)?),
            offsets: HashMap::new(),
        };
        let mut offset = 0;
        while let Some((header, length)) = reader.read_header()? {
            let size: u64 = header.files.iter().map(|(_, size)| u64::from(*size)).sum();
            reader.offsets.insert(header.index, offset);
            reader.file.seek_relative(size as i64)?;
            offset += length + size;
        }
        Ok(reader)
    }

    /// Reads the next header, and returns it with its length in the file.
    fn read_header(&mut self) -> io::Result<Option<(Header, u64)>> {
        let mut line = Vec::new();
        self.file
            .by_ref()
            .take(MAX_HEADER_LENGTH)
            .read_until(b'\n', &mut line)?;
        let header = serde_json::from_slice::<Header>(&line)
            .ok()
            .filter(|header| header.format == FORMAT);
        Ok(header.map(|header| (header, line.len() as u64)))
    }

    /// Returns the file called `wanted` of the candidate at `index`, if the pack has it.
    pub fn read(&mut self, index: usize, wanted: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(&offset) = self.offsets.get(&index) else {
            return Ok(None);
        };
        self.file.seek(SeekFrom::Start(offset))?;
        for (name, size) in self.read_header()?.map(|(header, _)| header.files).unwrap_or_default() {
            if name == wanted {
                return zstd::decode_all(self.file.by_ref().take(size.into())).map(Some);
            }
            self.file.seek_relative(size.into())?;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_anywhere_never_gives_other_text() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("pack");
        let mut writer = Writer::create(&path).unwrap();
        writer
            .append(7, [("a", &b"first\n"[..]), ("b", b"")].into_iter())
            .unwrap();
        writer.append(20, [("a", &b"second"[..])].into_iter()).unwrap();
        let whole = std::fs::read(&path).unwrap();
        for at in 0..=whole.len() {
            let mut zeroed = whole.clone();
            zeroed[at..].iter_mut().take(3).for_each(|byte| *byte = 0);
            for damaged in [&zeroed[..], &whole[..at]] {
                std::fs::write(&path, damaged).unwrap();
                let mut reader = Reader::open(&path).unwrap();
                for (index, text) in [(20, &b"second"[..]), (7, b"first\n")] {
                    let found = reader.read(index, "a").ok().flatten();
                    assert!(found.map_or(at < whole.len(), |found| found == text), "{at}");
                }
            }
        }
    }
}
