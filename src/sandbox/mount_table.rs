//! The mounts that this process can see.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub struct MountEntry {
    /// The directory of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
}

pub fn read() -> io::Result<Vec<MountEntry>> {
    let table = fs_err::read("/proc/self/mountinfo")?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse_line).collect())
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let words: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    // A dash ends the optional fields.
    let dash = words.iter().position(|word| *word == b"-")?;
    let text = |index: usize| Some(String::from_utf8_lossy(words.get(index)?).into_owned());
    Some(MountEntry {
        root: unescape(words.get(3)?),
        point: unescape(words.get(4)?),
        kind: text(dash + 1)?,
        options: text(dash + 3)?,
    })
}

/// Decodes a path in which the kernel wrote white space and backslashes as three octal digits.
fn unescape(mut word: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        word = match word {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        }
    }
}
