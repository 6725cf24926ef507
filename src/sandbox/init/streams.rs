//! A command's standard input, output and error: pipes or a terminal.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::sandbox::{Stream, Streams};

/// Init's ends, which never block.
pub struct InitsEnds {
    pub input: Option<File>,
    pub outputs: Vec<Output>,
}

pub struct Output {
    pub stream: Stream,
    pub pipe: File,
}

pub struct CommandsEnds {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

pub fn open(streams: Streams, has_input: bool) -> io::Result<(InitsEnds, CommandsEnds)> {
    let mut ours = InitsEnds {
        input: None,
        outputs: Vec::new(),
    };
    let stdin;
    let stdout;
    if let Streams::Terminal { rows, columns, .. } = streams {
        stdin = ours.add_terminal(rows, columns)?;
        stdout = stdin.try_clone()?;
    } else {
        stdin = if has_input {
            ours.add_input_pipe()?
        } else {
            File::open("/dev/null")?.into()
        };
        stdout = ours.add_output_pipe(Stream::Stdout)?;
    }
    let stderr = match streams {
        Streams::Merged | Streams::Terminal { with_stderr: true, .. } => stdout.try_clone()?,
        _ => ours.add_output_pipe(Stream::Stderr)?,
    };
    Ok((ours, CommandsEnds { stdin, stdout, stderr }))
}

/// Each of these keeps our end, and returns the command's.
impl InitsEnds {
    fn add_input_pipe(&mut self) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        self.input = Some(nonblocking(writer.into())?);
        Ok(reader.into())
    }

    fn add_output_pipe(&mut self, stream: Stream) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        let pipe = nonblocking(reader.into())?;
        self.outputs.push(Output { stream, pipe });
        Ok(writer.into())
    }

    fn add_terminal(&mut self, rows: u16, columns: u16) -> io::Result<OwnedFd> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = nonblocking(rustix::pty::openpt(flags)?)?;
        rustix::pty::unlockpt(&controller)?;
        resize(&controller, rows, columns);
        let terminal = rustix::pty::ioctl_tiocgptpeer(&controller, flags)?;
        self.input = Some(controller.try_clone()?);
        self.outputs.push(Output {
            stream: Stream::Stdout,
            pipe: controller,
        });
        Ok(terminal)
    }
}

fn nonblocking(fd: OwnedFd) -> io::Result<File> {
    rustix::fs::fcntl_setfl(&fd, OFlags::NONBLOCK)?;
    Ok(fd.into())
}

pub fn resize(terminal: &File, rows: u16, columns: u16) {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let _ = rustix::termios::tcsetwinsize(terminal, size);
}

/// Returns how many bytes were there to read, or `None` at the stream's end, which a terminal reports as an error.
pub fn read_available(mut stream: &File, buffer: &mut [u8]) -> Option<usize> {
    match stream.read(buffer) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Some(0),
        Ok(0) | Err(_) => None,
        Ok(count) => Some(count),
    }
}
