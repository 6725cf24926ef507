//! Everything that a build's programs did to files, in order.

use std::ops::Range;
use std::rc::Rc;

use crate::base::digest::Digest;
use crate::reuse::context::{Context, NoContext};
use crate::reuse::file_state::{FileId, FileState, Listing};
use crate::reuse::invocation::{Generator, Invocation};
use crate::reuse::program::Program;
use crate::reuse::trace::Probe;

bitflags::bitflags! {
    /// What a program has learnt of a path, beyond the kind and mode of what is there.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub struct Learnt: u8 {
        const SIZE = 1;
        const CONTENT = 1 << 1;
        /// Whether it was written since the sandbox was made.
        const AGE = 1 << 2;
        /// Its age, and whether it is older or newer than other such paths.
        const ORDER = Self::AGE.bits() | 1 << 3;
    }
}

/// A path at one moment, with the digest of its content if that was read.
pub struct Snapshot {
    pub state: FileState,
    pub content: Option<Digest>,
}

pub enum Action {
    Inspected {
        path: Rc<str>,
        learnt: Learnt,
        snapshot: Rc<Snapshot>,
    },
    Listed {
        path: Rc<str>,
        listing: Box<Listing>,
    },
    /// Changed what is at `path`, which was inspected just before.
    Wrote {
        path: Rc<str>,
        removes: bool,
        creates: bool,
    },
    /// Added or removed an entry of this directory, which changes its time.
    ChangedEntries(Rc<str>),
    /// Stands in place of a change whose system call then failed.
    Failed,
    Printed {
        file: FileId,
        fd: i32,
        bytes: Box<[u8]>,
        /// The new time of modification, for a regular file.
        modified: Option<i64>,
    },
    /// Changed an open file in a way that printing to it does not reproduce.
    ModifiedOpenFile(FileId),
    Probed(Box<Probe>),
    /// Started a program that is not a plain compiler.
    RanNonCompiler,
    /// Asked about the kernel or the processor, or started a program that may do so unseen.
    AskedAboutTheHost,
    /// Did something, named here, that keeps every command that it is part of out of the trace.
    Unrecordable(Box<str>),
}

/// A span's place among all spans. A span comes after those that it is part of.
pub type SpanId = usize;

/// One program, from its loading to the end of its process, with all that it starts.
pub struct Span {
    pub parent: Option<SpanId>,
    /// The probe that it is, or is part of.
    pub probe: Option<SpanId>,
    pub program: Program,
    pub is_compiler: bool,
    /// The programs that it starts may be recorded by themselves.
    pub is_followed: bool,
    pub generator: Option<Generator>,
    /// A replay takes no time, so a sleep keeps most commands out of the trace.
    pub may_sleep: bool,
    /// This is kept until the span ends, if it may be recorded or is a probe.
    pub start: Option<Box<Start>>,
}

/// How a span began.
pub struct Start {
    pub span: SpanId,
    pub invocation: Invocation,
    pub context: Result<Context, NoContext>,
    /// The place of its first action in the history.
    pub first_action: usize,
    pub time: i64,
}

/// Why a command cannot be recorded, in words for `eval -v`.
pub type Refusal = String;

impl Start {
    pub fn context(&self) -> Result<&Context, Refusal> {
        self.context.as_ref().map_err(NoContext::to_string)
    }
}

#[derive(Default)]
pub struct History {
    /// Each action with the span that took it.
    pub actions: Vec<(SpanId, Action)>,
    pub spans: Vec<Span>,
}

impl History {
    pub fn add(&mut self, span: SpanId, action: Action) {
        self.actions.push((span, action));
    }

    pub fn mark_unrecordable(&mut self, span: SpanId, why: impl Into<Box<str>>) {
        self.add(span, Action::Unrecordable(why.into()));
    }

    /// Takes back the changes among the actions of a failed call. What it inspected stays an input.
    pub fn retract(&mut self, call: Range<usize>) {
        for (_, action) in &mut self.actions[call] {
            if matches!(action, Action::Wrote { .. } | Action::ChangedEntries(_)) {
                *action = Action::Failed;
            }
        }
    }

    /// Returns `span` and those that it is part of, innermost first.
    pub fn lineage(&self, span: SpanId) -> impl Iterator<Item = SpanId> {
        std::iter::successors(Some(span), |&span| self.spans[span].parent)
    }

    pub fn is_within(&self, span: SpanId, outer: SpanId) -> bool {
        self.lineage(span).find(|&span| span <= outer) == Some(outer)
    }
}
