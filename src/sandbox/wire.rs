//! The messages between supervisor, keeper and init. A frame is two lengths, a JSON message and raw bytes.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sandbox::diagnose::SetupError;
use crate::sandbox::plan::Plan;
use crate::sandbox::{ChangeQuery, Command, Errand, LayerQuery, Observed, Report, Status, Stream, Strikes};
use crate::tree::Times;

/// The most bytes sent at once. It is well under a socket's buffer, so that sending one chunk never blocks.
pub const CHUNK: usize = 1 << 16;
const HEADER: usize = 8;
const MAX_PART_SIZE: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
pub enum ToKeeper {
    Start(Box<Plan>),
    IdsMapped,
    /// From now on, a broken limit ends the processes and not the sandbox, where it can.
    Share,
    /// Asks a shared sandbox's keeper for its `Strikes`.
    AskStrikes {
        check_limits_first: bool,
    },
    /// The answer is chunks of JSON, then `Listed`.
    ListChanges(ChangeQuery),
    /// The answer is chunks of a tar stream, then `Listed`.
    WriteLayer(LayerQuery),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum FromKeeper {
    /// Asks the supervisor to write the id maps, and to answer with `IdsMapped`.
    MapIds,
    /// At the start, a socket for the gateway follows if the plan has one.
    Ready,
    Failed(SetupError),
    Strikes(Strikes),
    Chunk,
    Listed(Result<(), String>),
    Ended(Result<Report, String>),
}

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    Exec {
        command: Box<Command>,
        has_input: bool,
    },
    /// Bytes for the command's input; none means its end. The next may be sent after `InputTaken`.
    Input,
    Signal(i32),
    /// Continues a command after a `Checkpoint`.
    Resume,
    Resize {
        rows: u16,
        columns: u16,
    },
    /// From the answer on, the socket is a switchboard's.
    Share {
        ports: Vec<u16>,
    },
    /// This takes the place of `Exec` on a line of a shared sandbox. Chunks follow if it takes an archive.
    Errand(Errand),
    /// Kills every process but init.
    KillOthers,
    /// The answer is a chunk with the user's uid, then `Done`.
    PrepareForUser {
        user: String,
        directory: PathBuf,
    },
    /// Chunks of a tar stream follow.
    Import,
    /// The answer is chunks with the paths that a glob matches, each ended by a zero byte.
    Match {
        directory: PathBuf,
        pattern: PathBuf,
    },
    Export {
        directory: PathBuf,
        path: PathBuf,
        times: Times,
    },
    /// Part of a tar stream; an empty one ends it.
    Chunk,
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    Output(Stream),
    InputTaken,
    /// The command has stopped itself, and all its output so far has been sent.
    Checkpoint,
    Exited {
        status: Status,
        observed: Option<Observed>,
    },
    Chunk,
    Done(Result<(), String>),
}

/// In a shared sandbox, init and the keeper exchange single bytes.
pub mod shared {
    /// From init: there are other processes.
    pub const BUSY: u8 = b'+';
    /// From init: it is alone.
    pub const IDLE: u8 = b'-';
    /// From the keeper: kill all other processes.
    pub const KILL_ALL: u8 = b'!';
    /// From init: the answer to `KILL_ALL`.
    pub const KILLED_ALL: u8 = b'0';
}

pub fn send(mut channel: impl Write, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    let mut frame = vec![0; HEADER];
    serde_json::to_writer(&mut frame, message)?;
    let lengths = [(frame.len() - HEADER) as u32, bytes.len() as u32];
    frame[..HEADER].copy_from_slice(lengths.map(u32::to_le_bytes).as_flattened());
    frame.extend_from_slice(bytes);
    channel.write_all(&frame)
}

/// Ends a channel that cannot be closed.
pub fn send_hang_up(mut channel: impl Write) -> io::Result<()> {
    channel.write_all(&[0; HEADER])
}

/// Reads the next frame. Returns `None` once the other side is gone, even if it died in mid-frame.
pub fn receive<T: DeserializeOwned>(mut channel: impl Read) -> io::Result<Option<(T, Vec<u8>)>> {
    let mut read = || {
        let mut lengths = [[0; 4]; 2];
        channel.read_exact(lengths.as_flattened_mut())?;
        let [message_length, bytes_length] = decode_lengths(lengths)?;
        if message_length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut frame = vec![0; message_length + bytes_length];
        channel.read_exact(&mut frame)?;
        let bytes = frame.split_off(message_length);
        Ok((serde_json::from_slice(&frame).map_err(io::Error::other)?, bytes))
    };
    match read() {
        Err(error) if is_hang_up(&error) => Ok(None),
        other => other.map(Some),
    }
}

fn decode_lengths(lengths: [[u8; 4]; 2]) -> io::Result<[usize; 2]> {
    let lengths = lengths.map(|length| u32::from_le_bytes(length) as usize);
    if lengths.iter().any(|&length| length > MAX_PART_SIZE) {
        return Err(io::Error::other("a message to or from the sandbox is too long"));
    }
    Ok(lengths)
}

/// Returns the length of the frame that `bytes` begin with, if they hold all of it.
pub fn whole_frame(bytes: &[u8]) -> io::Result<Option<usize>> {
    let Some(&lengths) = bytes.as_chunks().0.first_chunk() else {
        return Ok(None);
    };
    let [message_length, bytes_length] = decode_lengths(lengths)?;
    let length = HEADER + message_length + bytes_length;
    Ok(if length <= bytes.len() { Some(length) } else { None })
}

pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe
    )
}

/// Writes a byte stream as frames of one message. Wrap it in a buffer.
pub struct ChunkWriter<W, M>(pub W, pub M);

impl<W: Write, M: Serialize> Write for ChunkWriter<W, M> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        if !chunk.is_empty() {
            send(&mut self.0, &self.1, chunk)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a byte stream from a source of chunks, which ends with an empty one.
pub struct ChunkReader<F> {
    next: F,
    current: io::Cursor<Vec<u8>>,
    ended: bool,
}

impl<F: FnMut() -> io::Result<Vec<u8>>> ChunkReader<F> {
    pub fn new(next: F) -> Self {
        Self {
            next,
            current: io::Cursor::default(),
            ended: false,
        }
    }
}

impl<F: FnMut() -> io::Result<Vec<u8>>> Read for ChunkReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.current.position() == self.current.get_ref().len() as u64 {
            // A source that failed is not asked again.
            self.ended = true;
            self.current = io::Cursor::new((self.next)()?);
            self.ended = self.current.get_ref().is_empty();
        }
        self.current.read(buffer)
    }
}
