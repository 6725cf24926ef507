//! What one command did with each path, collected from its part of the history.

use std::collections::{HashMap, HashSet};

use super::history::{Action, History, Learnt, Refusal, Snapshot, Start};
use super::paths::parent;
use crate::base::digest::Digest;
use crate::reuse::descriptors::Descriptors;
use crate::reuse::file_state::{FileId, FileState, Listing};
use crate::reuse::trace::Probe;

/// What a command did with one path.
pub struct PathUse<'a> {
    pub before: FileState,
    /// The digest of its content before, if that is an input.
    pub content: Option<Digest>,
    pub learnt: Learnt,
    pub listings: Vec<&'a Listing>,
    pub is_written: bool,
    pub is_removed: bool,
    /// It is a directory in which the command has added or removed an entry.
    pub has_changed_entries: bool,
    /// How many entries the command had created when it last created this one.
    pub creation_rank: usize,
}

#[derive(Default)]
pub struct Summary<'a> {
    pub paths: HashMap<&'a str, PathUse<'a>>,
    /// What it wrote to the descriptors that it was started with, in order.
    pub printed: Vec<(i32, Vec<u8>)>,
    /// When it last printed to each of those that is a regular file.
    pub printed_at: HashMap<FileId, i64>,
    pub probes: Vec<Probe>,
    pub ran_non_compiler: bool,
    pub asked_about_the_host: bool,
    creations: usize,
    written_by_others: HashSet<&'a str>,
    printed_to_by_others: HashSet<FileId>,
    inspected_by_probes: HashSet<&'a str>,
    listed_by_probes: HashSet<&'a str>,
}

pub fn changed_while_running(path: &str) -> Refusal {
    format!("{path} changed while it ran")
}

impl<'a> Summary<'a> {
    /// Summarises a command that has just ended, and that was started with `descriptors`.
    pub fn of(history: &'a History, start: &Start, descriptors: &Descriptors) -> Result<Self, Refusal> {
        let mut summary = Self::default();
        for (span, action) in &history.actions[start.first_action..] {
            let is_own = history.is_within(*span, start.span);
            let is_in_probe = history.spans[*span].probe.is_some();
            match action {
                Action::Printed {
                    file,
                    fd,
                    bytes,
                    modified,
                } if is_own => {
                    if let Some(output) = descriptors.find_output(*file, Some(*fd)) {
                        summary.add_printed(output.number, bytes);
                        summary.printed_at.extend(modified.map(|time| (*file, time)));
                    }
                }
                Action::ModifiedOpenFile(file) if is_own && descriptors.has_output(*file) => {
                    return Err("it rewrites a file that it was given open".into());
                }
                Action::Inspected { path, .. } if is_own && is_in_probe => {
                    summary.inspected_by_probes.insert(path);
                }
                Action::Listed { path, .. } if is_own && is_in_probe => {
                    summary.listed_by_probes.insert(path);
                }
                _ if is_own && !is_in_probe => summary.add_own(action)?,
                _ => summary.add_foreign(action),
            }
        }
        Ok(summary)
    }

    /// Refuses a command that another may have had a hand in, as under `make -j`.
    ///
    /// Its own probes count as others, because a replay runs them before it makes any change.
    pub fn check_for_races(&self, descriptors: &Descriptors) -> Result<(), Refusal> {
        for path in &self.written_by_others {
            let is_listed = self
                .paths
                .get(parent(path))
                .is_some_and(|used| !used.listings.is_empty());
            if is_listed || self.paths.contains_key(path) {
                return Err(format!("another command wrote {path} meanwhile"));
            }
        }
        for (path, used) in &self.paths {
            let file = used.before.id;
            if self.printed_to_by_others.contains(&file) || descriptors.has_output(file) {
                return Err(format!("{path} was open for writing when it began"));
            }
            let is_probed = self.inspected_by_probes.contains(path) || self.listed_by_probes.contains(parent(path));
            if used.is_written && is_probed {
                return Err(format!("it asks git about {path}, which it also writes"));
            }
        }
        Ok(())
    }

    fn add_printed(&mut self, fd: i32, bytes: &[u8]) {
        match self.printed.last_mut() {
            Some((last, text)) if *last == fd => text.extend(bytes),
            _ => self.printed.push((fd, bytes.to_vec())),
        }
    }

    fn add_foreign(&mut self, action: &'a Action) {
        match action {
            Action::Wrote { path, .. } => {
                self.written_by_others.insert(path);
            }
            Action::Printed { file, .. } | Action::ModifiedOpenFile(file) => {
                self.printed_to_by_others.insert(*file);
            }
            _ => {}
        }
    }

    fn add_own(&mut self, action: &'a Action) -> Result<(), Refusal> {
        match action {
            Action::Inspected { path, learnt, snapshot } => self.add_inspection(path, *learnt, snapshot)?,
            Action::Listed { path, listing } => self.use_of(path)?.listings.push(listing),
            Action::Wrote { path, removes, creates } => self.add_write(path, *removes, *creates)?,
            Action::ChangedEntries(path) => self.use_of(path)?.has_changed_entries = true,
            Action::Probed(probe) if !self.probes.contains(probe) => self.probes.push(Probe::clone(probe)),
            Action::RanNonCompiler => self.ran_non_compiler = true,
            Action::AskedAboutTheHost => self.asked_about_the_host = true,
            Action::Unrecordable(why) => return Err(why.to_string()),
            Action::Failed | Action::Probed(_) | Action::Printed { .. } | Action::ModifiedOpenFile(_) => {}
        }
        Ok(())
    }

    fn use_of(&mut self, path: &str) -> Result<&mut PathUse<'a>, Refusal> {
        let used = self.paths.get_mut(path);
        used.ok_or_else(|| format!("{path} was not seen before it was used"))
    }

    fn add_write(&mut self, path: &str, removes: bool, creates: bool) -> Result<(), Refusal> {
        self.creations += usize::from(creates);
        let rank = self.creations;
        let used = self.use_of(path)?;
        if !used.is_written && !removes && used.before.entry.has_hard_links() {
            return Err(format!("it changes {path}, which has other names"));
        }
        used.is_written = true;
        used.is_removed |= removes;
        if creates {
            used.creation_rank = rank;
        }
        Ok(())
    }

    fn add_inspection(&mut self, path: &'a str, mut learnt: Learnt, snapshot: &Snapshot) -> Result<(), Refusal> {
        let Snapshot { state, content } = snapshot;
        let used = self.paths.entry(path).or_insert_with(|| PathUse {
            before: state.clone(),
            content: None,
            learnt: Learnt::empty(),
            listings: Vec::new(),
            is_written: false,
            is_removed: false,
            has_changed_entries: false,
            creation_rank: 0,
        });
        // What the command has written itself is no input. Nor is a time that it has given a directory.
        if used.is_written {
            return Ok(());
        }
        if used.has_changed_entries {
            learnt -= Learnt::ORDER;
        }
        let has_other_time = learnt.contains(Learnt::AGE) && state.modified != used.before.modified;
        let has_other_content = used.content.zip(*content).is_some_and(|(before, now)| before != now);
        if !used.before.is_same_as(state) || has_other_time || has_other_content {
            return Err(changed_while_running(path));
        }
        used.learnt |= learnt;
        if learnt.contains(Learnt::CONTENT) {
            used.content = used.content.or(*content);
        }
        Ok(())
    }
}
