//! Standard output, which holds a command's results and nothing else.

use std::io::{ErrorKind, Write};

use anyhow::Result;

use super::progress;

/// Writes `text` to standard output.
pub fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

/// Writes `bytes` to standard output. If the reader has gone, as `head` does, the command carries on with its work.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    match progress::suspended(|| std::io::stdout().write_all(bytes)) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
