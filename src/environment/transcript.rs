//! Reads the output of an instrumented script, and sorts its commands into the build and the tests.

use std::ops::Range;
use std::time::Instant;

use super::fail_fast::TestLog;
use super::file_changes::Snapshots;
use super::pip;
use super::progress::{Progress, Rejection, Step, error_line};
use super::script::{self, GIT_APPLY, REPORT_PREFIX};
use crate::benchmark::markers::{TESTS_END, TESTS_START};
use crate::sandbox::{Changes, Session, Status, Stream};

const MAX_REPORT_LENGTH: usize = 1024;

/// A moment at which bash was about to run a line of the script.
struct LineStart {
    /// The first command on the line.
    command: String,
    /// The last command of the line that was started.
    last_command: String,
    line_number: String,
    /// How the line before ended.
    previous_status: Status,
    log_offset: usize,
    time: Instant,
}

#[derive(Default)]
pub struct Transcript {
    /// The output, without the reports.
    log: Vec<u8>,
    /// Where in `log` the search for the next report goes on.
    searched: usize,
    lines: Vec<LineStart>,
    /// The part of `log` between the markers, as far as they have come.
    tests: Option<Range<usize>>,
    /// What the script's checkpoints have given so far.
    pub snapshots: Snapshots,
}

impl Session for Transcript {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> std::io::Result<()> {
        let mut unread = self.log.split_off(self.searched);
        unread.extend(bytes);
        let opening = format!("\0{}", *REPORT_PREFIX);
        let mut rest = &unread[..];
        while let Some(at) = memchr::memmem::find(rest, opening.as_bytes()) {
            let report = &rest[at + opening.len()..];
            let Some(length) = memchr::memchr(0, &report[..report.len().min(MAX_REPORT_LENGTH)]) else {
                break;
            };
            self.log.extend(&rest[..at]);
            let text = String::from_utf8_lossy(&report[..length]);
            if let [status, line_number, command] = text.splitn(3, ' ').collect::<Vec<_>>()[..] {
                self.add_command(command, line_number, Status::Exited(status.parse().unwrap_or(1)));
            }
            rest = &report[length + 1..];
        }
        // The end of this output may be the beginning of a report.
        self.searched = self.log.len() + rest.len().saturating_sub(opening.len() + MAX_REPORT_LENGTH);
        self.log.extend(rest);
        Ok(())
    }

    /// Code under test can stop bash too, so a checkpoint counts only where the last report calls for one.
    fn checkpoint(&mut self, changes: Changes) {
        let mut commands = self.lines.iter().rev().map(|line| line.command.as_str());
        let current = commands.next().unwrap_or_default();
        let previous = commands.next().unwrap_or_default();
        let snapshots = &mut self.snapshots;
        // If more commands share a line with `git apply`, that line is still the current one.
        let follows_apply = previous.starts_with(GIT_APPLY) || current.starts_with(GIT_APPLY);
        if follows_apply && snapshots.tests_applied.is_none() && snapshots.tests_start.is_none() {
            snapshots.tests_applied = Some(changes.clone());
        }
        if current.contains(TESTS_START) {
            snapshots.tests_start.get_or_insert(changes);
        } else if current.contains(TESTS_END) {
            snapshots.tests_end = Some(changes);
        }
    }
}

impl TestLog for Transcript {
    fn test_output(&self) -> &[u8] {
        match &self.tests {
            Some(tests) => &self.log[tests.start..tests.end.min(self.log.len())],
            None => &[],
        }
    }
}

impl LineStart {
    /// Returns the command whose failure was the line's. In `rm -rf build && make`, that is the last one that ran.
    fn deciding_command(&self, script: &str) -> &str {
        let number: usize = self.line_number.parse().unwrap_or_default();
        let text = script.lines().nth(number.saturating_sub(1)).unwrap_or_default();
        if text.contains("&&") || text.contains(';') {
            &self.last_command
        } else {
            &self.command
        }
    }
}

impl Transcript {
    /// Returns one for a script that has no markers, so that any of its output may be the tests'.
    pub fn without_markers() -> Self {
        Self {
            tests: Some(0..usize::MAX),
            ..Self::default()
        }
    }

    /// Pipelines and substitutions report each of their parts, in no fixed order, so a line counts as one command.
    fn add_command(&mut self, command: &str, line_number: &str, previous_status: Status) {
        match &mut self.tests {
            None if command.contains(TESTS_START) => self.tests = Some(self.log.len()..usize::MAX),
            Some(tests) if command.contains(TESTS_END) => tests.end = tests.end.min(self.log.len()),
            _ => {}
        }
        let is_marker = |command: &str| command.contains(TESTS_START) || command.contains(TESTS_END);
        if let Some(last) = self.lines.last_mut()
            && last.line_number == line_number
            && !is_marker(command)
            && !is_marker(&last.command)
        {
            last.last_command = command.to_owned();
            return;
        }
        self.lines.push(LineStart {
            command: command.to_owned(),
            last_command: command.to_owned(),
            line_number: line_number.to_owned(),
            previous_status,
            log_offset: self.log.len(),
            time: Instant::now(),
        });
    }

    /// Adds a last entry for the end of the script, and returns its position.
    fn close(&mut self, status: Status) -> usize {
        self.add_command("", "", status);
        self.lines.len() - 1
    }

    /// Returns the lines from `from` up to `to` as one step.
    fn step(&self, from: usize, to: usize) -> Step {
        Step {
            command: self.lines[from].command.clone(),
            status: self.lines[to].previous_status,
            output: self.lines[from].log_offset..self.lines[to].log_offset,
        }
    }

    fn add_time(&self, progress: &mut Progress, name: &str, from: usize, to: usize) {
        progress.add_time(name, self.lines[to].time - self.lines[from].time);
    }

    /// Fills in `progress` for a script with markers, which ended with `status`, and returns the log.
    pub fn finish(mut self, script: &str, status: Status, needs_install: bool, progress: &mut Progress) -> Vec<u8> {
        let end = self.close(status);
        let is_start = |line: &LineStart| line.command.contains(TESTS_START);
        let tests_start = self.lines.iter().position(is_start);
        // Code under test can learn the reports' prefix, and so forge a start marker before the real one.
        let starts_in_script = script.lines().filter(|line| line.contains(TESTS_START)).count();
        progress.has_forged_markers = self.lines.iter().filter(|line| is_start(line)).count() > starts_in_script;

        let build_end = tests_start.unwrap_or(end);
        for at in 0..build_end {
            let step = self.step(at, at + 1);
            if step.status.success() {
                continue;
            }
            let command = self.lines[at].deciding_command(script);
            let is_needless_install = !needs_install && pip::is_install(command);
            if command.starts_with(GIT_APPLY) {
                // The old tests would run in place of the new, and may well pass under the same names.
                let why = error_line(&self.log[step.output], step.status);
                progress.rejection.get_or_insert(Rejection::TestPatch(why));
            } else if !script::may_fail(command) && !is_needless_install {
                progress.failed_build.get_or_insert(step);
            }
        }
        self.add_time(progress, "build", 0, build_end);

        if let Some(start) = tests_start {
            let tests_end = (start + 1..end).find(|&at| self.lines[at].command.contains(TESTS_END));
            progress.test_cut_short = tests_end.is_none() || !matches!(status, Status::Exited(_));
            progress.test = Some(self.step(start, tests_end.unwrap_or(end)));
            self.add_time(progress, "test", start, tests_end.unwrap_or(end));
        }
        self.log
    }

    /// Fills in `progress` for a script without markers, and returns the log.
    ///
    /// All that follows the patches is the test step. A failure that ends the script before `last_line` is the build's.
    pub fn finish_without_markers(mut self, last_line: usize, status: Status, progress: &mut Progress) -> Vec<u8> {
        let end = self.close(status);
        let last = end.saturating_sub(1);
        let apply = self.lines.iter().position(|line| line.command.starts_with(GIT_APPLY));
        if apply == Some(last) && !status.success() {
            let why = error_line(&self.log[self.step(last, end).output], status);
            progress.rejection = Some(Rejection::ByImageScript(why));
            return self.log;
        }
        let stopped_early = self.lines[last]
            .line_number
            .parse()
            .is_ok_and(|line: usize| line < last_line);
        if stopped_early && !status.success() {
            progress.failed_build = Some(self.step(last, end));
            progress.failed_build_may_be_a_test = true;
        }
        progress.test_cut_short = !matches!(status, Status::Exited(_));
        progress.test = Some(self.step(apply.map_or(0, |at| at + 1), end));
        let tests_start = if stopped_early { end } else { last };
        self.add_time(progress, "build", 0, tests_start);
        self.add_time(progress, "test", tests_start, end);
        self.log
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what is made of a script whose first line fails, after bash has started these `commands` of it.
    fn after_failure_of(line: &str, commands: &[&str]) -> Progress {
        let mut transcript = Transcript::default();
        for command in commands {
            transcript.add_command(command, "1", Status::Exited(0));
        }
        transcript.add_command(TESTS_START, "2", Status::Exited(1));
        let mut progress = Progress::default();
        transcript.finish(line, Status::Exited(0), false, &mut progress);
        progress
    }

    #[test]
    fn a_line_of_several_commands_fails_as_the_one_that_gave_its_status() {
        // Each line comes with whether the test patch is rejected, and whether the build has failed.
        for (line, expected) in [
            ("git apply t", (true, false)),
            ("git apply t || git apply --3way t", (true, false)),
            ("git apply t || patch -i t", (true, false)),
            ("cd top && git apply t", (true, false)),
            ("git apply t && make", (false, true)),
            ("git apply t; make", (false, true)),
            ("pip install -e . && make", (false, true)),
            ("cd top && pip install -e .", (false, false)),
        ] {
            let parts = line.split(['&', '|', ';']).map(str::trim);
            let commands: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();
            let progress = after_failure_of(line, &commands);
            let found = (progress.rejection.is_some(), progress.failed_build.is_some());
            assert_eq!(found, expected, "{line}");
        }
    }

    #[test]
    fn reports_are_found_however_the_output_is_cut() {
        let report = |status: i32, command: &str| format!("\0{}{status} {} {command}\0", *REPORT_PREFIX, command.len());
        let forged = format!("\0{}0 1 : '{TESTS_END}'\0", "0".repeat(32));
        let output = [
            report(0, "make distclean"),
            report(2, "make"),
            "boom\n".into(),
            report(2, TESTS_START),
            "ok".into(),
            forged.clone(),
            report(1, TESTS_END),
        ]
        .concat();
        for size in 1..output.len() {
            let mut transcript = Transcript::default();
            for chunk in output.as_bytes().chunks(size) {
                transcript.output(Stream::Stdout, chunk).unwrap();
            }
            let mut progress = Progress::default();
            let log = transcript.finish(TESTS_START, Status::Exited(0), true, &mut progress);
            let build = progress.failed_build.unwrap();
            assert_eq!(build.command, "make");
            assert_eq!(&log[build.output], b"boom\n");
            let test = progress.test.unwrap();
            assert_eq!(test.status, Status::Exited(1));
            assert_eq!(&log[test.output], format!("ok{forged}").as_bytes());
        }
    }
}
