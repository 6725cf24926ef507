//! Capturing what recorded commands write to the descriptors that they were started with.

use std::collections::HashMap;

use super::calls::Buffer;
use super::history::{Action, History, SpanId};
use crate::reuse::file_state::FileId;
use crate::reuse::{clock, descriptors};
use crate::sandbox::observer::{Pid, read_memory};

/// All that is printed stays in memory until the build ends.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Printing {
    /// The write that each thread is in. How much of it takes effect is not known until it returns.
    pending: HashMap<Pid, PendingWrite>,
    total_bytes: u64,
}

struct PendingWrite {
    span: SpanId,
    file: FileId,
    fd: i32,
    bytes: Vec<u8>,
    /// The size before the write, for a regular file.
    old_size: Option<u64>,
}

impl Printing {
    pub fn is_pending(&self, pid: Pid) -> bool {
        self.pending.contains_key(&pid)
    }

    /// Notes that a thread is about to write to a descriptor.
    pub fn begin(&mut self, history: &mut History, span: SpanId, pid: Pid, fd: i32, buffers: &[Buffer]) {
        let Some(metadata) = descriptors::metadata(pid, fd) else {
            return;
        };
        let file = FileId::of(&metadata);
        if is_captured(history, span, file, fd)
            && let Some(bytes) = self.read(pid, buffers)
        {
            let write = PendingWrite {
                span,
                file,
                fd,
                bytes,
                old_size: metadata.is_file().then_some(metadata.len()),
            };
            self.pending.insert(pid, write);
            return;
        }
        // A compiler writes its own file a page at a time, and one mention is enough.
        let is_repeated = matches!(
            history.actions.last(),
            Some((last_span, Action::ModifiedOpenFile(last_file))) if *last_span == span && *last_file == file
        );
        if !is_repeated {
            history.add(span, Action::ModifiedOpenFile(file));
        }
    }

    /// Notes that a thread's call has returned `result`, if it was such a write.
    pub fn end(&mut self, history: &mut History, pid: Pid, result: i64) {
        if let Some(write) = self.pending.remove(&pid) {
            let action = write.as_printed(pid, result);
            history.add(write.span, action.unwrap_or(Action::ModifiedOpenFile(write.file)));
        }
    }

    fn read(&mut self, pid: Pid, buffers: &[Buffer]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for buffer in buffers {
            self.total_bytes = self.total_bytes.saturating_add(buffer.length);
            if self.total_bytes > MAX_BYTES {
                return None;
            }
            bytes.extend(read_memory(pid, buffer.address, buffer.length as usize).ok()?);
        }
        Some(bytes)
    }
}

impl PendingWrite {
    /// Returns `None` unless the write simply added to the end. Nothing else can be done again by printing.
    fn as_printed(&self, pid: Pid, result: i64) -> Option<Action> {
        let written = self.bytes.get(..usize::try_from(result).ok()?)?;
        let mut modified = None;
        if let Some(old_size) = self.old_size {
            let now = descriptors::metadata(pid, self.fd)?;
            if now.len() != old_size + written.len() as u64 {
                return None;
            }
            modified = Some(clock::modified(&now));
        }
        Some(Action::Printed {
            file: self.file,
            fd: self.fd,
            bytes: written.into(),
            modified,
        })
    }
}

/// Returns whether the span, or one that it is part of, may be recorded and was started with `file` as an output.
fn is_captured(history: &History, span: SpanId, file: FileId, fd: i32) -> bool {
    history.lineage(span).any(|span| {
        let span = &history.spans[span];
        let Some(Ok(context)) = span.start.as_ref().map(|start| &start.context) else {
            return false;
        };
        if span.probe.is_some() {
            // A probe's answer includes what it sends to /dev/null, since it is run again with pipes.
            context.descriptors.find(file, Some(fd)).is_some()
        } else {
            context.descriptors.find_output(file, Some(fd)).is_some()
        }
    })
}
