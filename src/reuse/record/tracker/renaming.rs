//! Noting a directory's renaming, as the removal and the creation of all that it holds.

use super::{Tracker, Write};
use crate::reuse::file_state::{Entry, FileState};
use crate::reuse::record::calls::Operation;
use crate::reuse::record::history::{Learnt, SpanId};

const MAX_MOVED_ENTRIES: usize = 10_000;

impl Tracker {
    /// Notes the first half of a directory's renaming, as the removal of all that it holds.
    pub(super) fn note_directory_leaving(&mut self, span: SpanId, directory: &str, state: FileState) {
        // Only a new directory can be renamed on an overlay as on a copy, and one trace serves both.
        if !self.created.contains(directory) {
            let why = format!("it renames the directory {directory}, which this step has not made");
            return self.history.mark_unrecordable(span, why);
        }
        let mut moved = Vec::new();
        let mut waiting = vec![(directory.to_owned(), state)];
        while let Some((path, state)) = waiting.pop() {
            if moved.len() == MAX_MOVED_ENTRIES || state.entry == Entry::Unpredictable {
                let why = format!("it renames the directory {directory}, which is large or holds a special file");
                return self.history.mark_unrecordable(span, why);
            }
            self.inspect(span, &path, state.clone(), Learnt::CONTENT | Learnt::ORDER);
            if state.entry.is_directory() {
                let names = self.list(span, &path).unwrap_or_default().into_keys();
                let paths = names.map(|name| format!("{path}/{name}"));
                waiting.extend(paths.map(|path| (path.clone(), FileState::at(&path))));
            }
            moved.push((path, state));
        }
        let suffixes = moved.iter().map(|(path, _)| path[directory.len()..].to_owned());
        self.moving = Some(suffixes.collect());
        for (path, state) in moved {
            self.note_write(span, &path, state, Operation::RenameFrom, Write::REMOVAL);
        }
    }

    /// Notes the second half, as the creation of all that the directory holds.
    pub(super) fn note_directory_arriving(&mut self, span: SpanId, directory: &str, state: FileState) {
        let suffixes = self.moving.take().unwrap_or_default();
        if !state.entry.is_absent() {
            let why = format!("it renames a directory over {directory}");
            return self.history.mark_unrecordable(span, why);
        }
        for suffix in suffixes {
            let path = format!("{directory}{suffix}");
            self.note_write(span, &path, state.clone(), Operation::RenameTo, Write::CREATION);
        }
    }
}
