//! The descriptors that a program is started with.

use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

use rustix::pipe::SpliceFlags;
use serde::Serialize;

use super::facts::Identity;

const NULL_DEVICE: u64 = libc::makedev(1, 3);

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Role {
    /// Gives nothing, and swallows whatever it is given.
    Void,
    /// make's pipe of job tokens.
    Jobserver,
    PipeOut,
    FileOut,
}

pub struct Descriptor {
    pub number: i32,
    pub role: Role,
    pub identity: Identity,
}

pub struct Descriptors(Vec<Descriptor>);

pub fn metadata(pid: i32, number: i32) -> Option<std::fs::Metadata> {
    std::fs::metadata(format!("/proc/{pid}/fd/{number}")).ok()
}

pub fn identity(metadata: &std::fs::Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// Whether a pipe is empty and has no writer, which is what `make -j` gives most jobs as their input.
fn is_exhausted(path: &str) -> bool {
    let peek = || {
        let pipe = std::fs::File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let (_reader, copy) = std::io::pipe()?;
        std::io::Result::Ok(rustix::pipe::tee(pipe, copy, 1, SpliceFlags::NONBLOCK)?)
    };
    matches!(peek(), Ok(0))
}

impl Descriptors {
    /// `None` if any could give the program input, which is why no read has to be watched.
    pub fn of(pid: i32, jobserver: &[i32]) -> Option<Self> {
        let mut all = Vec::new();
        for entry in std::fs::read_dir(format!("/proc/{pid}/fd")).ok()? {
            let entry = entry.ok()?;
            let number = entry.file_name().to_str()?.parse().ok()?;
            // The link's own mode tells how the file was opened.
            let (is_readable, target) = (entry.metadata().ok()?.mode() & 0o400 != 0, metadata(pid, number)?);
            let kind = target.file_type();
            let role = match is_readable {
                _ if kind.is_char_device() && target.rdev() == NULL_DEVICE => Role::Void,
                _ if kind.is_fifo() && jobserver.contains(&number) => Role::Jobserver,
                true if kind.is_fifo() && is_exhausted(entry.path().to_str()?) => Role::Void,
                false if kind.is_fifo() => Role::PipeOut,
                false if kind.is_file() => Role::FileOut,
                _ => return None,
            };
            all.push(Descriptor {
                number,
                role,
                identity: identity(&target),
            });
        }
        all.sort_by_key(|descriptor| descriptor.number);
        Some(Self(all))
    }

    /// All that a program can tell of them: each one's number and role, and the first that leads to the same place.
    pub fn shape(&self) -> Vec<(i32, Role, Option<i32>)> {
        let first_like = |own: &Descriptor| self.output(own.identity, -1).map(|first| first.number);
        self.0
            .iter()
            .map(|descriptor| (descriptor.number, descriptor.role, first_like(descriptor)))
            .collect()
    }

    /// The one that leads to `identity`, by preference the one with that number.
    pub fn find(&self, identity: Identity, number: i32) -> Option<&Descriptor> {
        self.0
            .iter()
            .filter(|known| known.identity == identity)
            .min_by_key(|known| known.number != number)
    }

    /// Like [`Self::find`], among those whose bytes someone may read.
    pub fn output(&self, identity: Identity, number: i32) -> Option<&Descriptor> {
        self.find(identity, number)
            .filter(|found| matches!(found.role, Role::PipeOut | Role::FileOut))
    }
}
