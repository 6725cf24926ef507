//! The evidence that watching gives, and its bounds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The most entries in any one set or map.
const MAX_ENTRIES: usize = 1000;
/// The most command lines of all programs together.
const MAX_COMMAND_LINES: usize = 5000;
/// The most bytes of a path or a command line.
const MAX_TEXT_LENGTH: usize = 400;

/// What the processes of a build or of the tests did, as seen from outside them.
///
/// A *project program* is an ELF file beneath the checkout, or one anywhere that is newer than the sandbox. Its name
/// is its path, relative to the checkout if it lies there. All but the first two fields are about the tests only.
#[derive(Clone, Default, Debug, PartialEq, Serialize, Deserialize)]
pub struct Processes {
    /// The signals that came from outside the sandbox, but for those of job control.
    pub signals_from_outside: BTreeSet<i32>,
    /// How often a process was killed, or was told to end, by a sender that cannot be known.
    pub unexplained_kills: u64,
    /// The paths of other programs that a project program beneath them may have killed.
    pub killed_runners: BTreeSet<String>,
    /// The project programs that exited with status 0, or executed another program, before they reached `main`.
    pub exited_before_main: BTreeSet<String>,
    /// The runs of each project program.
    pub runs: BTreeMap<String, Runs>,
    /// The absolute path of every program and `#!` script that was executed, both as named and with links resolved.
    pub programs: BTreeSet<String>,
    /// An entry was left out or cut short.
    pub is_truncated: bool,
}

#[derive(Clone, Default, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runs {
    pub succeeded: u64,
    pub failed: u64,
    /// It outlived the step, executed another program, or its exit status was not seen.
    pub unknown: u64,
    /// Whether it was ever a script, and not a compiled program.
    pub is_script: bool,
    pub outputs: BTreeSet<Output>,
    /// Each distinct command line, without the program's name and with spaces between the arguments.
    pub arguments: BTreeSet<String>,
}

/// Where a program's standard output leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Output {
    /// The step's own standard output.
    Log,
    /// A pipe, a socket or a terminal.
    Pipe,
    File,
    Discarded,
}

impl Processes {
    /// Adds the evidence of a later command.
    pub fn add(&mut self, more: Self) {
        self.signals_from_outside.extend(more.signals_from_outside);
        self.unexplained_kills = self.unexplained_kills.saturating_add(more.unexplained_kills);
        self.is_truncated |= more.is_truncated;
        more.killed_runners.iter().for_each(|path| self.add_killed_runner(path));
        more.exited_before_main
            .iter()
            .for_each(|name| self.add_early_exit(name));
        more.programs.iter().for_each(|path| self.add_program(path));
        for (name, more) in more.runs {
            more.arguments
                .iter()
                .for_each(|line| self.add_command_line(&name, line));
            if let Some(runs) = self.runs_of(&name) {
                runs.succeeded += more.succeeded;
                runs.failed += more.failed;
                runs.unknown += more.unknown;
                runs.is_script |= more.is_script;
                runs.outputs.extend(more.outputs);
            }
        }
    }

    pub(super) fn add_killed_runner(&mut self, path: &str) {
        self.is_truncated |= !insert(&mut self.killed_runners, path);
    }

    pub(super) fn add_early_exit(&mut self, name: &str) {
        self.is_truncated |= !insert(&mut self.exited_before_main, name);
    }

    pub(super) fn add_program(&mut self, path: &str) {
        self.is_truncated |= !insert(&mut self.programs, path);
    }

    pub(super) fn add_command_line(&mut self, name: &str, line: &str) {
        let count: usize = self.runs.values().map(|runs| runs.arguments.len()).sum();
        let Some(runs) = self.runs_of(name) else { return };
        let is_kept = if count < MAX_COMMAND_LINES {
            insert(&mut runs.arguments, line)
        } else {
            runs.arguments.contains(line)
        };
        self.is_truncated |= !is_kept;
    }

    /// Returns the entry of a project program, unless there is no room for another.
    pub(super) fn runs_of(&mut self, name: &str) -> Option<&mut Runs> {
        let key = shorten(name);
        let has_room = self.runs.len() < MAX_ENTRIES || self.runs.contains_key(key);
        self.is_truncated |= !has_room || key != name;
        if has_room {
            Some(self.runs.entry(key.to_owned()).or_default())
        } else {
            None
        }
    }
}

/// Adds as much of `text` as the bounds allow, and returns whether the set now holds all of it.
fn insert(set: &mut BTreeSet<String>, text: &str) -> bool {
    if set.len() < MAX_ENTRIES {
        set.insert(shorten(text).to_owned());
    }
    set.contains(text)
}

fn shorten(text: &str) -> &str {
    let end = (0..=MAX_TEXT_LENGTH.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_run(name: &str, line: &str) -> Processes {
        let mut processes = Processes::default();
        processes.add_command_line(name, line);
        processes.runs_of(name).unwrap().succeeded += 1;
        processes
    }

    #[test]
    fn evidence_adds_up_within_its_bounds() {
        let mut sum = one_run("check", "a");
        sum.add(one_run("check", "b"));
        assert_eq!(sum.runs["check"].succeeded, 2);
        assert_eq!(sum.runs["check"].arguments.len(), 2);
        assert!(!sum.is_truncated);

        sum.add(one_run("check", &"é".repeat(MAX_TEXT_LENGTH)));
        assert_eq!(sum.runs["check"].arguments.last().unwrap().len(), MAX_TEXT_LENGTH);
        assert!(sum.is_truncated);

        for number in 0..MAX_ENTRIES {
            sum.add(one_run(&number.to_string(), ""));
        }
        sum.add(one_run("check", "a"));
        assert_eq!(sum.runs.len(), MAX_ENTRIES);
        assert_eq!(sum.runs["check"].succeeded, 4);
    }
}
