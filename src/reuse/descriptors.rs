//! The descriptors that a program is started with.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::pipe::SpliceFlags;
use serde::Serialize;

use super::file_state::FileId;
use crate::sandbox::observer::Pid;

const NULL_DEVICE: u64 = libc::makedev(1, 3);

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Role {
    /// It gives nothing, and discards whatever it is given.
    Null,
    /// It is make's pipe of job tokens.
    Jobserver,
    OutputPipe,
    OutputFile,
}

pub struct Descriptor {
    pub number: i32,
    pub role: Role,
    pub file: FileId,
}

/// All that a program can tell of one descriptor.
#[derive(Serialize)]
pub struct Shape {
    number: i32,
    role: Role,
    /// The first descriptor that leads to the same output.
    same_as: Option<i32>,
}

/// The descriptors of a process, in order.
pub struct Descriptors(Vec<Descriptor>);

/// Returns the metadata of the file that a process has open as `number`.
pub fn metadata(pid: Pid, number: i32) -> Option<Metadata> {
    std::fs::metadata(format!("/proc/{pid}/fd/{number}")).ok()
}

/// Returns whether a pipe is empty and has no writer, which is what `make -j` gives most jobs as their input.
fn is_exhausted(pipe: &Path) -> bool {
    let peek = || {
        let pipe = std::fs::File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(pipe)?;
        let (_reader, copy) = std::io::pipe()?;
        std::io::Result::Ok(rustix::pipe::tee(pipe, copy, 1, SpliceFlags::NONBLOCK)?)
    };
    matches!(peek(), Ok(0))
}

impl Descriptors {
    /// Returns `None` if any descriptor could give the program input. That is why no read has to be traced.
    pub fn of(pid: Pid, jobserver: &[i32]) -> Option<Self> {
        let mut all = Vec::new();
        for link in std::fs::read_dir(format!("/proc/{pid}/fd")).ok()? {
            let link = link.ok()?;
            let number = link.file_name().to_str()?.parse().ok()?;
            // The link's own mode tells how the file was opened.
            let is_readable = link.metadata().ok()?.mode() & 0o400 != 0;
            let target = metadata(pid, number)?;
            let kind = target.file_type();
            let role = match is_readable {
                _ if kind.is_char_device() && target.rdev() == NULL_DEVICE => Role::Null,
                _ if kind.is_fifo() && jobserver.contains(&number) => Role::Jobserver,
                true if kind.is_fifo() && is_exhausted(&link.path()) => Role::Null,
                false if kind.is_fifo() => Role::OutputPipe,
                false if kind.is_file() => Role::OutputFile,
                _ => return None,
            };
            let file = FileId::of(&target);
            all.push(Descriptor { number, role, file });
        }
        all.sort_by_key(|descriptor| descriptor.number);
        Some(Self(all))
    }

    pub fn shapes(&self) -> Vec<Shape> {
        let shape = |descriptor: &Descriptor| Shape {
            number: descriptor.number,
            role: descriptor.role,
            same_as: self.find_output(descriptor.file, None).map(|first| first.number),
        };
        self.0.iter().map(shape).collect()
    }

    /// Returns a descriptor that leads to `file`: the `preferred` one if it does, or else the first.
    pub fn find(&self, file: FileId, preferred: Option<i32>) -> Option<&Descriptor> {
        let to_file = self.0.iter().filter(|known| known.file == file);
        to_file.min_by_key(|known| Some(known.number) != preferred)
    }

    /// Does as [`Self::find`], but only for a descriptor whose bytes someone may read.
    pub fn find_output(&self, file: FileId, preferred: Option<i32>) -> Option<&Descriptor> {
        self.find(file, preferred)
            .filter(|found| matches!(found.role, Role::OutputPipe | Role::OutputFile))
    }

    pub fn has_output(&self, file: FileId) -> bool {
        self.find_output(file, None).is_some()
    }
}
